"""From what the caller handed over to a profile."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.profile import Profile, is_profile, load_profile, make_profile
from bridge.profile.load import merge
from bridge.profile.section import resolve_path


def as_profile(input: object, **changes: Any) -> tuple[Profile, object | None]:
    """The profile, with `changes`, and the live object if `input` is one."""
    if isinstance(input, Profile):
        return amend(input, **changes), None
    if isinstance(input, str | os.PathLike):
        path = resolve_path(os.fspath(input), Path())
        if is_profile(path):
            return amend(named_after(load_profile(path), path), **changes), None
        return make_profile(merge({"source": {"checkpoint": path}}, _as_keys(changes))), None
    if isinstance(input, Mapping):
        return make_profile(merge(input, _as_keys(changes))), None
    return make_profile(merge({"source": {"checkpoint": type(input).__name__}}, _as_keys(changes))), input


def amend(profile: Profile, **changes: Any) -> Profile:
    """`profile` with other values for some keys. `policy` is `source.policy`, and None changes nothing."""
    if not (keys := _as_keys(changes)):
        return profile
    return make_profile(merge(profile.model_dump(exclude_unset=True, by_alias=True), keys))


def named_after(profile: Profile, path: Path) -> Profile:
    """A profile with no `output` writes beside itself."""
    output = path.with_suffix(".onnx")
    if output.absolute() == profile.source.checkpoint.absolute():
        output = path.with_suffix(".unity.onnx")
    return profile if profile.output else profile.model_copy(update={"output": output})


def _as_keys(changes: Mapping[str, Any]) -> dict[str, Any]:
    keys = {key: value for key, value in changes.items() if value is not None}
    policy = keys.pop("policy", None)
    return keys if policy is None else dict(merge(keys, {"source": {"policy": str(policy)}}))
