"""Saving an environment's wrappers as a profile, so that its checkpoint can be converted later and elsewhere."""

import glob
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from bridge.arrays import Array
from bridge.checkpoints.spaces import leaves
from bridge.errors import InputError, as_bridge_errors
from bridge.files import decode_text, link_chain, peek, read_bytes, read_text, write_atomically
from bridge.files.tracking import digest, find
from bridge.findings import Finding
from bridge.policy import Input
from bridge.profile import Profile, load_profile, make_profile
from bridge.profile.load import merge
from bridge.profile.section import resolve_path
from bridge.sources.detect import open_checkpoint
from bridge.sources.wrappers.environment import outermost_layer
from bridge.sources.wrappers.listed import left_to_game
from bridge.sources.wrappers.live import LiveWrappers, action_keys, keys_for_source, live_findings, read_wrappers
from bridge.sources.wrappers.shapes import compact, sensor_for

_HEADER = "# Written by bridge.save_wrappers, which writes it anew when it is called again.\n"
_DIGEST_LABEL = "# The checkpoint's SHA-256: "


def save_wrappers(env: Any, checkpoint: str | Path, **keys: Any) -> Path:
    """Save the wrappers of `env` as a profile beside a checkpoint that was trained in it, and return its path.

    For `model.zip` it is `model.yaml`, with any statistics in `model.wrappers.npz`. `keys` are further top-level keys
    for the profile, such as `source={"factory": "ppo.py:Agent"}`; paths in them start from the checkpoint's folder.
    `env` is not changed. A wrapper that cannot be saved is named in a warning, now and when the profile is converted.
    """
    with as_bridge_errors():
        path = resolve_path(checkpoint, Path()).absolute()
        with open_checkpoint(make_profile({"source": {"checkpoint": path}}).source) as opened:
            framework = opened.framework
        profile_path = _profile_path(path)
        if profile_path.exists() and not _is_ours(profile_path):
            raise InputError(f"{profile_path} exists, and was not written by save_wrappers. Move it away first.")

        found = read_wrappers(outermost_layer(env))
        statistics_path = profile_path.with_suffix(".wrappers.npz")
        entries, statistics = _entries(found, statistics_path.name)
        values = {
            "source": {"checkpoint": path.name, "normalizer": "none", **keys_for_source(found, framework)},
            "observations": [_sensor(one) for one in _in_policy_order(found)],
            "actions": action_keys(found.actions_to),
            "wrappers": entries,
        }
        values = _plain(merge(values, keys))
        make_profile(values, path.parent)  # Refuses a wrong key now, while it is cheap to correct.

        if statistics:
            buffer = io.BytesIO()
            np.savez(buffer, **statistics)  # type: ignore[arg-type]
            write_atomically(statistics_path, buffer.getvalue())
        text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
        write_atomically(profile_path, (_HEADER + _digest_line(path) + text).encode())
    for finding in (*left_to_game(found.left_out), *live_findings(found)):
        warnings.warn(finding.message, stacklevel=2)
    return profile_path


def check_saved_wrappers(profile: Profile) -> list[Finding]:
    """Warn when a checkpoint is converted without the wrappers that were saved beside it, or with outdated ones."""
    if isinstance(profile.wrappers, str):
        return []
    checkpoint = profile.source.checkpoint
    path = _saved_profile(checkpoint)
    if path is None:
        return []
    saved_kinds = _kinds_in(path)
    if profile.wrappers is None:
        if saved_kinds == []:
            return []
        message = (
            f"{path} holds the wrappers that this checkpoint was trained behind, and they are not in the model. "
            "Convert that profile instead, or set `wrappers` to none if the game does their work."
        )
        return [Finding("wrappers-unused", "warning", message)]

    uses_saved = saved_kinds == [wrapper.kind for wrapper in profile.wrappers]
    text = read_text(path)
    if not uses_saved or _DIGEST_LABEL not in text or _digest_line(checkpoint).strip() in text:
        return []
    message = (
        f"{checkpoint} has changed since its wrappers were saved in {path}, so they and their statistics may be those "
        "of an earlier run. Call bridge.save_wrappers again, or delete that file's SHA-256 line if they still hold."
    )
    return [Finding("wrappers-outdated", "warning", message)]


def _kinds_in(path: Path) -> list[str] | None:
    """The kinds of the wrappers in a saved profile. None if it has been edited into something else."""
    try:
        wrappers = load_profile(path).wrappers
    except InputError:
        return None
    return [wrapper.kind for wrapper in wrappers] if isinstance(wrappers, tuple) else None


def _digest_line(checkpoint: Path) -> str:
    """A comment that ties a profile to one file. A folder has none, since training goes on adding to it."""
    if checkpoint.is_dir():
        return ""
    return f"{_DIGEST_LABEL}{digest(read_bytes(checkpoint))}\n"


def _saved_profile(checkpoint: Path) -> Path | None:
    """Find the profile that was saved for a checkpoint, or for the one that it is a link to."""
    for place in link_chain(checkpoint.absolute()):
        path = _profile_path(place)
        if find(path.parent, glob.escape(path.name)) and _is_ours(path):
            return path
    return None


def _in_policy_order(found: LiveWrappers) -> list[Input]:
    """A wrapper may sort a Dict. The sensors follow the policy's order, as when the live model is converted."""
    keys = list(leaves(found.outer.space("observation")))
    if sorted(keys) != sorted(one.key for one in found.inputs):
        return found.inputs
    return sorted(found.inputs, key=lambda one: keys.index(one.key))


def _profile_path(checkpoint: Path) -> Path:
    name = checkpoint.name if checkpoint.is_dir() else checkpoint.stem
    return checkpoint.parent / f"{name}.yaml"


def _is_ours(path: Path) -> bool:
    return decode_text(peek(path, 512)).startswith(_HEADER.partition(",")[0])


def _entries(found: LiveWrappers, file_name: str) -> tuple[list[Any], dict[str, Array]]:
    """The profile's `wrappers`, and the arrays that its normalizers name in a file."""
    entries: list[Any] = [{"in_game": name} for name in found.left_out]
    statistics: dict[str, Array] = {}
    for wrapper in found.wrappers:
        entry = wrapper.model_dump(exclude_unset=True, exclude_none=True)
        if normalizer := entry.get("normalize"):
            number = len(statistics) // 2
            normalizer["file"] = file_name
            for field in ("mean", "var"):
                statistics[f"{field}_{number}"] = np.array(normalizer[field])
                normalizer[field] = f"{field}_{number}"
        entries.append("flatten" if entry == {"flatten": True} else entry)
    return entries, statistics


def _sensor(one: Input) -> dict[str, Any]:
    sensor = sensor_for(one).model_dump(exclude_unset=True)
    if one.layout_guessed and len(set(one.shape)) == 1:  # The space does not show it, so the conversion must say so.
        del sensor["layout"]
    if one.bounds is not None and not one.layout:
        for name, bound in zip(("low", "high"), one.bounds, strict=True):
            if np.isfinite(bound).any():
                sensor[name] = compact(bound)
    return sensor


def _plain(value: Any) -> Any:
    """Only what YAML writes without tags."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.as_posix() if isinstance(value, Path) else value
