"""What a VecNormalize holds, and how its statistics line up with a model's observations."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.pickles import load_pickle, read_pickle
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import leaves, read_space
from bridge.errors import MAY_BE_OURS, InputError, UnsupportedError
from bridge.files import peek
from bridge.policy.inputs import input_of
from bridge.policy.steps import Normalize, Step
from bridge.sources.sb3.observations import is_image
from bridge.sources.sb3.saved import PACKAGES, ArraysByKey, SavedModel

# Far more than the statistics and the last observations of large images need.
_MAX_UNTRACKED_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class VecNormalizeState:
    """A VecNormalize's arrays, with their axes in the model's order. `mean` and `std` hold only the normalized keys.

    `last_raw` is the last observations before normalizing, and `count` how many went into the statistics. `frames` is
    how many normalized observations were then stacked into one, or 0 if they do not fit the model at all.
    """

    label: str
    shapes: dict[str, tuple[int, ...]]
    mean: ArraysByKey
    std: ArraysByKey
    epsilon: float
    clip: float
    last_raw: ArraysByKey
    count: float
    frames: int = 0

    def steps(self, key: str) -> list[Step]:
        """What is done to the input with this key."""
        if key not in self.mean:
            return []
        return [Normalize(self.mean[key], self.std[key], self.clip, origin=self.label)]

    def distance(self, raw: ArraysByKey, normalized: ArraysByKey) -> float:
        """How far `raw`, once normalized, is from the newest frame of `normalized`. Infinite if their shapes differ."""
        distances = []
        for key in self.mean or self.shapes:
            if key not in raw or key not in normalized or raw[key].shape[1:] != self.shapes[key]:
                return np.inf
            ours, theirs = raw[key], normalized[key]
            if ours.ndim != theirs.ndim or len(ours) != len(theirs):
                return np.inf
            # A stack's newest frame comes last, on whichever axis the frames were joined.
            newest = theirs[tuple(slice(-size, None) for size in ours.shape)]
            if newest.shape != ours.shape:
                return np.inf
            if key in self.mean:
                with np.errstate(all="ignore"):  # These may be another run's statistics, and that may have diverged.
                    ours = np.clip((ours - self.mean[key]) / self.std[key], -self.clip, self.clip)
            distances.append(np.abs(ours - newest.astype(float)).max())
        return float(np.max(distances))

    def before_last_update(self) -> "VecNormalizeState":
        """The statistics as they were one step earlier, before `last_raw` went into them."""
        mean, std = dict(self.mean), dict(self.std)
        for key in self.mean:
            batch = self.last_raw.get(key)
            if batch is None or batch.shape[1:] != self.mean[key].shape or self.count <= len(batch):
                continue
            batch = batch.astype(float)
            earlier_count = self.count - len(batch)
            mean[key] = (self.mean[key] * self.count - batch.sum(0)) / earlier_count
            squares = (self.std[key] ** 2 - self.epsilon) * self.count - batch.var(0) * len(batch)
            squares -= (batch.mean(0) - mean[key]) ** 2 * earlier_count * len(batch) / self.count
            std[key] = np.sqrt(np.maximum(squares / earlier_count, 0) + self.epsilon)
        return dataclasses.replace(self, mean=mean, std=std)

    def tiled(self, saved: SavedModel) -> "VecNormalizeState":
        """The same statistics, repeated for each frame of the model's stack."""
        shapes = model_shapes(saved)
        mean, std = {}, {}
        for key in self.mean:
            repeats = np.floor_divide(shapes[key], self.mean[key].shape)
            mean[key] = np.tile(self.mean[key], repeats)
            std[key] = np.tile(self.std[key], repeats)
        return dataclasses.replace(self, shapes=shapes, mean=mean, std=std, last_raw={}, frames=1)


def model_shapes(saved: SavedModel) -> dict[str, tuple[int, ...]]:
    """The shape of each of the model's inputs."""
    return {key: input_of(key, space).shape for key, space in leaves(saved.observation_space).items()}


def read_vec_normalize(path: Path, saved: SavedModel, *, tracked: bool = True) -> VecNormalizeState:
    """Read a file from `VecNormalize.save`. Unless it is `tracked`, the conversion does not come to depend on it."""
    wrapper = read_pickle(path) if tracked else load_pickle(peek(path, _MAX_UNTRACKED_BYTES), str(path))
    if not isinstance(wrapper, Record) or wrapper.get("clip_obs") is None:
        raise InputError(f"{path} is not a file that VecNormalize.save wrote. Correct source.vecnormalize.")
    if not wrapper.name.startswith(PACKAGES):
        raise UnsupportedError(
            f"{path} holds a {wrapper.name}, which may normalize in a way of its own. If it does not, copy its "
            "obs_rms into a plain VecNormalize and save that."
        )
    try:
        return describe_vec_normalize(wrapper, str(path), saved)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        message = f"{path} could not be read ({error}). It may be damaged: copy or save it again. {MAY_BE_OURS}"
        raise InputError(message, code="damaged-file") from error


def describe_vec_normalize(wrapper: Any, label: str, saved: SavedModel) -> VecNormalizeState:
    """The state of a VecNormalize, alive or pickled."""
    epsilon = float(_attribute(wrapper, "epsilon"))
    mean, std = {}, {}
    count = 0.0
    for key, moments in _running_moments(wrapper).items():
        mean[key] = np.array(_attribute(moments, "mean"), float, ndmin=1)
        with np.errstate(all="ignore"):
            std[key] = np.sqrt(np.array(_attribute(moments, "var"), float, ndmin=1) + epsilon)
        if mean[key].shape != std[key].shape:
            raise ValueError("its means and variances differ in shape")
        count = max(count, float(_attribute(moments, "count")))
    mean, std = saved.by_key(mean), saved.by_key(std)

    # Arrays stand for the shapes, so that `by_key` can join those of old HER.
    placeholders = {}
    for key, space in leaves(read_space(_attribute(wrapper, "observation_space"), label)).items():
        placeholders[key] = np.broadcast_to(False, input_of(key, space).shape)
    shaped = saved.by_key(placeholders) | mean
    state = VecNormalizeState(
        label=label,
        shapes={key: array.shape for key, array in shaped.items()},
        mean=mean,
        std=std,
        epsilon=epsilon,
        clip=float(_attribute(wrapper, "clip_obs")),
        last_raw=saved.by_key(_attribute(wrapper, "old_obs")),
        count=count,
    )
    return _aligned_with_model(state, saved)


def _running_moments(wrapper: Any) -> dict[str, Any]:
    """The RunningMeanStd of each key that is normalized."""
    if not _attribute(wrapper, "norm_obs"):
        return {}
    moments = _attribute(wrapper, "obs_rms")
    if not isinstance(moments, Mapping):
        moments = {"": moments}
    keys = _attribute(wrapper, "norm_obs_keys")
    if keys is None or not moments:
        return dict(moments)
    return {key: moments[key] for key in keys}


def _aligned_with_model(state: VecNormalizeState, saved: SavedModel) -> VecNormalizeState:
    """Transpose the images that SB3 transposed after VecNormalize, and count the frames."""
    wanted = model_shapes(saved)
    if set(wanted) != set(state.shapes):
        return state
    spaces = leaves(saved.observation_space)
    shapes, mean, std, last_raw = dict(state.shapes), dict(state.mean), dict(state.std), dict(state.last_raw)
    for key, shape in state.shapes.items():
        if len(shape) == 3 and is_image(spaces[key]) and not _frame_count(shape, wanted[key]):
            height, width, channels = shape
            shapes[key] = (channels, height, width)
            for arrays in (mean, std, last_raw):
                if key in arrays:
                    arrays[key] = np.moveaxis(arrays[key], -1, -3)
    counts = {_frame_count(shapes[key], wanted[key]) for key in wanted}
    frames = counts.pop() if len(counts) == 1 else 0
    return dataclasses.replace(state, shapes=shapes, mean=mean, std=std, last_raw=last_raw, frames=frames)


def _frame_count(frame: tuple[int, ...], stack: tuple[int, ...]) -> int:
    """How many frames make `stack`, or 0. VecFrameStack joins them on the last or the first axis."""
    if len(frame) != len(stack):
        return 0
    if frame[:-1] == stack[:-1] and stack[-1] % frame[-1] == 0:
        return stack[-1] // frame[-1]
    if frame[1:] == stack[1:] and stack[0] % frame[0] == 0:
        return stack[0] // frame[0]
    return 0


def _attribute(value: Any, name: str) -> Any:
    if isinstance(value, Record):
        return value.get(name)
    return vars(value).get(name)  # A live wrapper would pass an unknown attribute on to the environment.
