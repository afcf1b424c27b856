"""VecNormalize's statistics, and how they lie against a model's observations."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import leaves, read_space
from bridge.errors import InputError, UnsupportedError
from bridge.policy.inputs import input_of
from bridge.sources.sb3.features import is_image
from bridge.sources.sb3.saved import PACKAGES, Batch, Saved


@dataclass(frozen=True, eq=False)
class Statistics:
    """Arrays are by key, with their axes in the model's order. `mean` and `std` hold only the keys that are normalized.

    `frames` is how many normalized observations were then stacked into one, or 0 if they do not fit the model at all.
    `last` is the last observations before normalizing, and `count` how many went into the statistics.
    """

    label: str
    shapes: dict[str, tuple[int, ...]]
    mean: Batch
    std: Batch
    clip: float
    last: Batch
    count: float
    frames: int = 0

    def apply(self, key: str, values: Array) -> Array:
        if key not in self.mean:
            return values
        with np.errstate(all="ignore"):
            normalized: Array = np.clip((values - self.mean[key]) / self.std[key], -self.clip, self.clip)
        return normalized

    def error(self, raw: Batch, normalized: Batch) -> float:
        """How far `raw`, normalized, is from the newest frame of `normalized`; infinite if they cannot be compared."""
        errors = []
        for key in self.mean or self.shapes:
            if key not in raw or key not in normalized or raw[key].shape[1:] != self.shapes[key]:
                return np.inf
            ours, theirs = self.apply(key, raw[key]), normalized[key]
            if ours.ndim != theirs.ndim or len(ours) != len(theirs):
                return np.inf
            newest = theirs[tuple(slice(-size, None) for size in ours.shape)]
            errors.append(np.abs(ours - newest.astype(float)).max() if newest.shape == ours.shape else np.inf)
        return float(np.max(errors))

    def tiled(self, saved: Saved) -> "Statistics":
        """The same statistics, repeated for each frame of the stack."""
        shapes = model_shapes(saved)

        def tile(arrays: Batch) -> Batch:
            return {key: np.tile(one, np.floor_divide(shapes[key], one.shape)) for key, one in arrays.items()}

        return dataclasses.replace(self, shapes=shapes, mean=tile(self.mean), std=tile(self.std), last={}, frames=1)


def model_shapes(saved: Saved) -> dict[str, tuple[int, ...]]:
    return {key: input_of(key, space).shape for key, space in leaves(saved.observation_space).items()}


def read_statistics(path: Path, saved: Saved) -> Statistics:
    wrapper = read_pickle(path)
    if not isinstance(wrapper, Record) or wrapper.get("clip_obs") is None:
        raise InputError(f"{path} is not a file that VecNormalize.save wrote. Correct source.vecnormalize.")
    if not wrapper.name.startswith(PACKAGES):
        raise UnsupportedError(
            f"{path} holds a {wrapper.name}, which may normalize in a way of its own. If it does not, copy its "
            "obs_rms into a plain VecNormalize and save that."
        )
    try:
        return statistics_of(wrapper, str(path), saved)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy or save it again.", code="damaged-file") from error


def statistics_of(wrapper: Any, label: str, saved: Saved) -> Statistics:
    """From a VecNormalize, alive or pickled."""
    moments = _get(wrapper, "obs_rms") if _get(wrapper, "norm_obs") else {}
    moments = dict(moments) if isinstance(moments, Mapping) else {"": moments}
    if (keys := _get(wrapper, "norm_obs_keys")) is not None and moments:
        moments = {key: moments[key] for key in keys}
    epsilon = float(_get(wrapper, "epsilon"))
    mean = saved.batch({key: np.array(_get(one, "mean"), float, ndmin=1) for key, one in moments.items()})
    with np.errstate(all="ignore"):
        std = saved.batch({k: np.sqrt(np.array(_get(m, "var"), float, ndmin=1) + epsilon) for k, m in moments.items()})
    space = leaves(read_space(_get(wrapper, "observation_space"), label))
    blanks = saved.batch({key: np.broadcast_to(False, input_of(key, leaf).shape) for key, leaf in space.items()})
    shapes = {key: one.shape for key, one in (blanks | mean).items()}
    if {key: one.shape for key, one in std.items()} != {key: shapes[key] for key in mean}:
        raise ValueError("its means and variances differ in shape")
    count = max((float(_get(one, "count")) for one in moments.values()), default=0.0)
    last = saved.batch(_get(wrapper, "old_obs"))
    return _aligned(Statistics(label, shapes, mean, std, float(_get(wrapper, "clip_obs")), last, count), saved)


def _aligned(statistics: Statistics, saved: Saved) -> Statistics:
    """Turn the images that SB3 transposed after VecNormalize, and count the frames."""
    wanted, spaces = model_shapes(saved), leaves(saved.observation_space)
    if set(wanted) != set(statistics.shapes):
        return statistics
    shapes = dict(statistics.shapes)
    mean, std, last = (dict(one) for one in (statistics.mean, statistics.std, statistics.last))
    for key, shape in statistics.shapes.items():
        if len(shape) == 3 and is_image(spaces[key]) and not _frames(shape, wanted[key]):
            shapes[key] = (shape[2], *shape[:2])
            for arrays in (mean, std, last):
                if key in arrays:
                    arrays[key] = np.moveaxis(arrays[key], -1, -3)
    frames = {_frames(shapes[key], wanted[key]) for key in wanted}
    count = frames.pop() if len(frames) == 1 else 0
    return dataclasses.replace(statistics, shapes=shapes, mean=mean, std=std, last=last, frames=count)


def _frames(frame: tuple[int, ...], stack: tuple[int, ...]) -> int:
    """VecFrameStack joins frames on the first or the last axis."""
    for axis, rest in ((-1, slice(-1)), (0, slice(1, None))):
        if len(frame) == len(stack) and frame[rest] == stack[rest] and stack[axis] % frame[axis] == 0:
            return stack[axis] // frame[axis]
    return 0


def _get(value: Any, attribute: str) -> Any:
    # A live wrapper would pass an unknown attribute on to the environment.
    return value.get(attribute) if isinstance(value, Record) else vars(value).get(attribute)
