"""Observation statistics that a profile gives, or points at."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bridge.arrays import Array
from bridge.checkpoints.archives import ZIP_MAGIC, Archive
from bridge.checkpoints.flat import flatten
from bridge.checkpoints.torch_files import load_torch_file
from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.files import decode_text, read_bytes
from bridge.policy import Input
from bridge.policy.layers import Normalize
from bridge.profile import Profile
from bridge.profile.network import Normalizer


@dataclass(frozen=True, eq=False)
class Scaling:
    """`(x - mean) / std` on the input with this `index`, clipped to +-`clip`. `origin` is where it was found."""

    index: int
    mean: Array
    std: Array
    clip: float | None
    origin: str


@dataclass(frozen=True, eq=False)
class Statistics:
    """The scalings of a policy's `inputs`, in the order in which they apply."""

    inputs: tuple[Input, ...]
    scalings: tuple[Scaling, ...]

    @property
    def steps(self) -> list[nn.Module]:
        """One module for each input."""
        return [
            nn.Sequential(*(Normalize(s.mean, s.std, s.clip) for s in self.scalings if s.index == index))
            for index in range(len(self.inputs))
        ]

    @property
    def facts(self) -> tuple[str, ...]:
        names = [one.key or "the observation" for one in self.inputs]
        return tuple(f"{names[s.index]} is normalized with the statistics in {s.origin}" for s in self.scalings)

    def apply(self, observations: Sequence[Array]) -> list[Array]:
        """The same in numpy and float64, for a `Reference`."""
        values = list(observations)
        for s in self.scalings:
            scaled = (values[s.index].astype(np.float64) - s.mean) / s.std
            values[s.index] = (scaled if s.clip is None else scaled.clip(-s.clip, s.clip)).astype(np.float32)
        return values


def normalizers(profile: Profile, inputs: Sequence[Input], saved: Mapping[str, Any] | None = None) -> Statistics:
    """What `source.normalizer` says. Without a `file`, names are looked up in `saved`, the flattened checkpoint."""
    scalings = []
    for said in profile.source.normalizer or ():
        index = input_index(said.key, inputs, "source.normalizer")
        values, origin = (read_values(said.file), said.file) if said.file else (saved or {}, profile.source.checkpoint)
        mean, std = _moments(said, values, str(origin))
        where = origin.name if isinstance(said.mean, str) else "the profile"
        scalings.append(Scaling(index, fitted(mean, inputs[index]), fitted(std, inputs[index]), said.clip, where))
    return Statistics(tuple(inputs), tuple(scalings))


def input_index(key: str | None, inputs: Sequence[Input], setting: str) -> int:
    keys = [one.key for one in inputs]
    if key in keys or (key is None and len(keys) == 1):
        return keys.index(key) if key else 0
    raise InputError(
        f"{setting} needs the key of one observation, not {key}. The keys are: {keys}.", code="bad-profile"
    )


def read_values(path: Path) -> dict[str, Any]:
    """The flattened contents of an .npz, JSON, torch or pickle file. No code runs."""
    data, label = read_bytes(path), str(path)
    try:
        if path.suffix.lower() == ".json":
            return flatten(json.loads(decode_text(data)), label)
        npz = Archive(data, label) if data.startswith(ZIP_MAGIC) else None
        if npz and all(name.endswith(".npy") for name in npz.names):
            return {name.removesuffix(".npy"): np.load(io.BytesIO(npz.read(name))) for name in npz.names}
    except InputError:
        raise
    except Exception as error:  # numpy parses an array's header as Python, and lets most errors through.
        message = f"{path} is damaged, or holds more than numbers ({str(error)[:100]}). Save plain arrays in it."
        raise InputError(message, code="damaged-file") from error
    return flatten(load_torch_file(data, label), label)


def look_up(values: Mapping[str, Any], name: str, label: str, setting: str) -> tuple[str, Array]:
    """The numbers with this name, or with the only name that ends in it, and their full name."""
    numeric = {key: array for key, value in values.items() if (array := _numbers(value)) is not None}
    names = [name] if name in numeric else [key for key in numeric if key.endswith(f".{name}")]
    if len(names) != 1:
        choices = names or sorted(numeric, key=lambda key: key.endswith(("weight", "bias")))
        raise MissingKeyError(
            f"{label} has {'several values' if names else 'no value'} named {name}. It has: "
            f"{', '.join(choices[:12]) or 'no named numbers'}.",
            {setting: f"{choices[0]}  # or the numbers" if names else "NAME  # or the numbers"},
        )
    return names[0], numeric[names[0]].astype(np.float64)


def fitted(values: Array, one: Input) -> Array:
    """Statistics in a shape that broadcasts over one input: one number, one each, or one for each channel."""
    if values.size in (1, one.size):
        return values.reshape(one.shape if values.size > 1 else 1)
    if one.layout == "chw" and values.size == one.shape[0]:
        return values.reshape(-1, 1, 1)
    if one.layout != "chw" and values.size == one.shape[-1]:
        return values.reshape(-1)
    raise ObservationMismatchError(
        f"The statistics have {values.size} values, but the policy reads {one}. Use those of this training run."
    )


def _numbers(value: Any) -> Array | None:
    if not isinstance(value, np.ndarray | list | tuple | int | float):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "fiub" and array.size else None


def _moments(said: Normalizer, values: Mapping[str, Any], label: str) -> tuple[Array, Array]:
    def read(field: str, value: Any) -> tuple[str, Array]:
        if isinstance(value, str):
            return look_up(values, value, label, f"source.normalizer.{field}")
        return "mean", np.asarray(value, np.float64)

    if said.var is not None and said.std is not None:
        raise InputError("source.normalizer has both `var` and `std`. Keep one.", code="bad-profile")
    (name, mean), var, std = read("mean", said.mean), said.var, said.std
    if var is None and std is None:
        beside = {word: word.join(name.rsplit("mean", 1)) if "mean" in name else word for word in ("var", "std")}
        var, std = (
            (None, beside["std"]) if beside["var"] not in values and beside["std"] in values else (beside["var"], None)
        )
    with np.errstate(invalid="ignore"):  # Normalize refuses what is not finite.
        return mean, np.sqrt(read("var", var)[1] + said.epsilon) if std is None else read("std", std)[1] + said.epsilon
