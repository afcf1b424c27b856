"""Sources turn a framework's files or live objects into a neutral `Policy`.

Each has a row in `bridge.profile.frameworks`, and these functions:
- `load(profile) -> Policy`;
- `survey(path) -> Contents`, if its checkpoints have steps, runs or named policies (it also takes the
  `kind`, if the source has the key `checkpoint_kind`);
- `policy_name(text) -> str`, if a policy's name has several spellings;
- `from_object(value, profile) -> Policy`, if it has live objects, and `environment_of(value)` if they hold theirs.

A source is a package with an empty `__init__`: `load.py`, `live.py` if it has live objects, and always a `find.py`,
which does not import torch and holds any `survey` and `policy_name`. A checkpoint is detected by the `signs` in its
framework's row or, where the row has none, by `recognize(path) -> bool` in `find.py`.
"""
