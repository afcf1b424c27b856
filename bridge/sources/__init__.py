"""Sources turn a framework's files or live objects into a neutral `Policy`.

Each is a subpackage with a row in `table.py`, an empty `__init__` and up to three modules:
- `find`, which does not import torch: `recognize(path) -> bool` and `survey(path) -> Contents`;
- `load`: `load(profile) -> Policy`;
- `live`: `from_object(value, profile) -> Policy`.
"""
