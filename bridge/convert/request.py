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
    keys = _as_keys(changes)
    if isinstance(input, Mapping):
        return make_profile(merge(input, keys)), None
    if isinstance(input, str | os.PathLike):
        path = resolve_path(os.fspath(input), Path())
        if is_profile(path):
            return amend(with_default_output(load_profile(path), path), **changes), None
        return make_profile(merge({"source": {"checkpoint": path}}, keys)), None
    # A live object has no path, so its class names it.
    return make_profile(merge({"source": {"checkpoint": type(input).__name__}}, keys)), input


def amend(profile: Profile, **changes: Any) -> Profile:
    """`profile` with other values for some keys. `policy` is `source.policy`, and None changes nothing."""
    keys = _as_keys(changes)
    if not keys:
        return profile
    return make_profile(merge(profile.model_dump(exclude_unset=True, by_alias=True), keys))


def with_default_output(profile: Profile, path: Path) -> Profile:
    """A profile with no `output` writes beside its own file, `path`."""
    if profile.output:
        return profile
    output = path.with_suffix(".onnx")
    if output.absolute() == profile.source.checkpoint.absolute():
        output = path.with_suffix(".unity.onnx")
    return profile.with_output(output)


def _as_keys(changes: Mapping[str, Any]) -> dict[str, Any]:
    keys = {key: value for key, value in changes.items() if value is not None}
    if "policy" in keys:
        policy = keys.pop("policy")
        keys = merge(keys, {"source": {"policy": str(policy)}})
    if "build" in keys:
        # A build both shows the agent and plays the model, unless other keys say otherwise.
        build = keys.pop("build")
        keys = merge({"behavior": build, "validate": {"build": build}}, keys)
    return keys
