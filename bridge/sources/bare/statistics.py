"""Observation statistics that a profile gives, or points at."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.archives import ZIP_MAGIC, Archive
from bridge.checkpoints.flat import flatten
from bridge.checkpoints.torch_files import load_torch_file
from bridge.errors import MAY_BE_OURS, InputError, MissingKeyError
from bridge.files import parse_json, read_bytes
from bridge.messages import BLANK
from bridge.policy import Input, Policy
from bridge.policy.steps import Normalize
from bridge.profile import Profile
from bridge.profile.network import Normalizer
from bridge.sources.bare.inputs import fitted, input_index


@dataclass(frozen=True)
class SavedValues:
    """A checkpoint's contents by name, where statistics are looked up if no `file` is given."""

    values: Mapping[str, Any]
    path: Path


def with_normalizers(policy: Policy, profile: Profile, values: Mapping[str, Any]) -> Policy:
    """Put `source.normalizer` ahead of a policy. `values` are the flattened checkpoint's."""
    saved = SavedValues(values, profile.source.checkpoint)
    steps: list[list[Normalize]] = [[] for _ in policy.inputs]
    facts = []
    for normalizer in profile.source.normalizer or ():
        index = input_index(normalizer.key, policy.inputs, "source.normalizer")
        one = policy.inputs[index]
        steps[index].append(normalize_step(normalizer, one, saved, "source.normalizer"))
        where = (normalizer.file or saved.path).name if isinstance(normalizer.mean, str) else "the profile"
        facts.append(f"{one.key or 'the observation'} is normalized with the statistics in {where}")
    return policy.with_steps(steps, facts=facts)


def normalize_step(normalizer: Normalizer, one: Input, saved: SavedValues, setting: str) -> Normalize:
    """Make the step for one input that a profile describes under the key `setting`."""
    if normalizer.file:
        saved = SavedValues(read_values(normalizer.file), normalizer.file)
    mean, std = _mean_and_std(normalizer, saved, setting)
    return Normalize(fitted(mean, one), fitted(std, one), normalizer.clip, origin=setting)


def read_values(path: Path) -> dict[str, Any]:
    """Read the flattened contents of an .npz, JSON, torch or pickle file. No code runs."""
    data, label = read_bytes(path), str(path)
    try:
        if path.suffix.lower() == ".json":
            return flatten(parse_json(data, path), label)
        npz = Archive(data, label) if data.startswith(ZIP_MAGIC) else None
        if npz and all(name.endswith(".npy") for name in npz.names):
            return {name.removesuffix(".npy"): np.load(io.BytesIO(npz.read(name))) for name in npz.names}
    except InputError:
        raise
    except Exception as error:  # numpy parses an array's header as Python, and lets most errors through.
        message = f"{path} is damaged, or holds more than numbers ({str(error)[:100]}). Save plain arrays in it."
        raise InputError(f"{message} {MAY_BE_OURS}", code="damaged-file") from error
    return flatten(load_torch_file(data, label), label)


def look_up(values: Mapping[str, Any], name: str, label: str, setting: str) -> tuple[str, Array]:
    """Find the numbers with this name, or with the only name that ends in it. Returns their full name too."""
    numeric = {}
    for key, value in values.items():
        if (array := _numbers(value)) is not None:
            numeric[key] = array
    names = [name] if name in numeric else [key for key in numeric if key.endswith(f".{name}")]
    if len(names) == 1:
        return names[0], numeric[names[0]].astype(np.float64)
    if names:
        message = f"{label} has several values named {name}. It has: {', '.join(names[:12])}."
        raise MissingKeyError(message, {setting: f"{BLANK}  # one of them, or the numbers"})
    choices = sorted(numeric, key=lambda key: key.endswith(("weight", "bias")))
    message = f"{label} has no value named {name}. It has: {', '.join(choices[:12]) or 'no named numbers'}."
    raise MissingKeyError(message, {setting: f"{BLANK}  # a name, or the numbers"})


def _numbers(value: Any) -> Array | None:
    if not isinstance(value, np.ndarray | list | tuple | int | float):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "fiub" and array.size else None


def _mean_and_std(normalizer: Normalizer, saved: SavedValues, setting: str) -> tuple[Array, Array]:
    """The std has its epsilon in it. Without `var` or `std`, the one that is named as the mean is taken."""

    def read(field: str, value: Any) -> Array:
        if isinstance(value, str):
            _, value = look_up(saved.values, value, str(saved.path), f"{setting}.{field}")
        return np.asarray(value, np.float64)

    var, std = normalizer.var, normalizer.std
    if var is not None and std is not None:
        raise InputError(f"{setting} has both `var` and `std`. Keep one.", code="bad-profile")
    if isinstance(normalizer.mean, str):
        mean_name, mean = look_up(saved.values, normalizer.mean, str(saved.path), f"{setting}.mean")
    else:
        mean_name, mean = "mean", read("mean", normalizer.mean)
    if var is None and std is None:
        var_name, std_name = _name_beside(mean_name, "var"), _name_beside(mean_name, "std")
        if var_name not in saved.values and std_name in saved.values:
            std = std_name
        else:
            var = var_name
    if std is not None:
        return mean, read("std", std) + normalizer.epsilon
    with np.errstate(invalid="ignore"):  # Normalize refuses what is not finite.
        return mean, np.sqrt(read("var", var) + normalizer.epsilon)


def _name_beside(mean_name: str, word: str) -> str:
    """`obs_rms.mean` and `var` give `obs_rms.var`."""
    return word.join(mean_name.rsplit("mean", 1)) if "mean" in mean_name else word
