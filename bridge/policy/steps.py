"""The steps around a network: what is done to an observation on its way in, and to an action on its way out.

Each step holds its numbers, and has two forms. `forward` is torch, and becomes part of the model. `numpy` is the
formula as training wrote it, in float64, and is what the model is compared with. Both take [batch, *shape].
`Policy.with_steps` puts steps ahead of a network.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from bridge.arrays import Array
from bridge.errors import InputError
from bridge.policy.constants import Constants, Values, limit_tensor

MAX_FRAMES = 1024
_FLOAT32_LIMIT = 3e38


class Step(Constants):
    """The base of all steps."""

    def numpy(self, x: Array) -> Array:
        """Do in numpy what `forward` does."""
        raise NotImplementedError


class Normalize(Step):
    """`(x - mean) / std`, clipped to +-`clip`. The caller puts its framework's epsilon into `std`.

    `statistics` is the mean and the std in float64. `origin` says where they were found.
    """

    mean: Tensor
    residue: Tensor | None
    scale: Tensor

    def __init__(self, mean: ArrayLike, std: ArrayLike, clip: float | None = None, *, origin: str = "") -> None:
        mean, std = np.asarray(mean, np.float64), np.asarray(std, np.float64)
        with np.errstate(all="ignore"):
            scale = (1 / std).astype(np.float32)
            residue = mean - mean.astype(np.float32)
        if not (np.isfinite(residue).all() and np.isfinite(scale).all()):
            raise InputError(
                "The observation statistics hold NaN, infinity or a zero deviation. Use an earlier checkpoint.",
                code="nan-weights",
            )
        # Statistics are float64. Where an input hardly varies, what float32 rounds off its mean is a visible error.
        residue_shows = np.abs(residue * scale).max() > 1e-6
        super().__init__(mean=mean, scale=scale, residue=residue if residue_shows else None)
        self.statistics = (mean.copy(), std.copy())
        self.clip = None if clip is None or clip >= _FLOAT32_LIMIT else clip
        self.origin = origin

    def forward(self, x: Tensor) -> Tensor:
        x = x - self.mean
        if self.residue is not None:
            x = x - self.residue
        x = x * self.scale
        return x if self.clip is None else x.clamp(-self.clip, self.clip)

    def numpy(self, x: Array) -> Array:
        mean, std = self.statistics
        normalized: Array = (x - mean) / std
        return normalized if self.clip is None else normalized.clip(-self.clip, self.clip)


class Affine(Step):
    """`x * scale + offset`."""

    scale: Tensor
    offset: Tensor

    def __init__(self, scale: Values, offset: Values = 0.0) -> None:
        super().__init__(scale=scale, offset=offset)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.offset

    def numpy(self, x: Array) -> Array:
        scaled: Array = np.asarray(x, np.float64) * self.scale.numpy() + self.offset.numpy()
        return scaled


class Clip(Step):
    """Clips to `low` and `high`, which may be arrays, and infinite."""

    low: Tensor
    high: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__(
            low=np.clip(low, -_FLOAT32_LIMIT, _FLOAT32_LIMIT), high=np.clip(high, -_FLOAT32_LIMIT, _FLOAT32_LIMIT)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.minimum(torch.maximum(x, self.low), self.high)

    def numpy(self, x: Array) -> Array:
        clipped: Array = np.clip(x, self.low.numpy(), self.high.numpy())
        return clipped


class Tanh(Step):
    """Squashes into -1..1."""

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def numpy(self, x: Array) -> Array:
        return np.tanh(x)


class OneHot(Step):
    """Encodes indices, counted from 0: [batch, len(categories)] becomes [batch, sum(categories)]."""

    spread: Tensor
    values: Tensor

    def __init__(self, categories: Sequence[int]) -> None:
        limit_tensor(len(categories) * sum(categories), f"An observation of {len(categories):,} choices")
        spread = np.repeat(np.eye(len(categories), dtype=np.float32), categories, axis=0)
        super().__init__(spread=spread, values=np.concatenate([np.arange(size) for size in categories]))
        self.categories = tuple(categories)

    def forward(self, x: Tensor) -> Tensor:
        repeated = functional.linear(x, self.spread)  # Each index, once for every value that it may have.
        return torch.relu(1 - torch.abs(repeated - self.values))

    def numpy(self, x: Array) -> Array:
        parts = [x[:, [column]] == np.arange(size) for column, size in enumerate(self.categories)]
        return np.concatenate(parts, 1).astype(np.float64)


class Permute(Step):
    """Reorders the axes after the batch: (2, 0, 1) turns HWC into CHW."""

    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = (0, *(axis + 1 for axis in axes))

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.axes)

    def numpy(self, x: Array) -> Array:
        return x.transpose(self.axes)


class Reshape(Step):
    """Gives the axes after the batch another shape."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(-1, *self.shape)

    def numpy(self, x: Array) -> Array:
        return x.reshape(len(x), *self.shape)


class Flatten(Step):
    """Makes one vector of the axes after the batch."""

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)

    def numpy(self, x: Array) -> Array:
        return x.reshape(len(x), -1)


class Stack(Step):
    """Stacks the last `frames` observations, oldest first. The earlier ones are kept in the policy's state.

    `axis` is "new" for a new first axis, as in gymnasium, or joins frames along their "first" or "last" axis, as in
    SB3. `padding` is what stands for the frames before an episode began: "zeros", or its "first" frame.
    """

    def __init__(
        self,
        frames: int,
        axis: Literal["new", "first", "last"] = "last",
        padding: Literal["zeros", "first"] = "zeros",
    ) -> None:
        super().__init__()
        if not 1 <= frames <= MAX_FRAMES:
            message = f"The policy stacks {frames:,} frames. The limit is {MAX_FRAMES:,}. Check where it came from."
            raise InputError(message, code="too-large")
        self.frames, self.axis, self.padding = frames, axis, padding

    def state_size(self, frame_size: int) -> int:
        """Count the values to keep: the earlier frames and, to pad with the first, whether the episode has begun."""
        size = (self.frames - 1) * frame_size
        return size + 1 if self.padding == "first" else size

    def forward(self, x: Tensor, state: Tensor, *, hwc: bool = False) -> tuple[Tensor, Tensor]:
        """Return the stack and the next state. `hwc` says that `x` is an image with its channels last."""
        # Images are kept channel-first, as Unity sends them, so that storing and stacking them moves no pixel.
        transposed = hwc and self.axis != "first"
        newest = x.permute(0, 3, 1, 2) if transposed else x
        frames = [*self._earlier_frames(state, newest), newest]

        kept = [frame.flatten(1) for frame in frames[1:]]
        if self.padding == "first":
            kept.append(state[:, -1:].clamp(min=1))  # The episode has now begun.
        next_state = torch.cat(kept, 1) if kept else state
        return self._stacked(frames, transposed=transposed), next_state

    def _earlier_frames(self, state: Tensor, newest: Tensor) -> list[Tensor]:
        """The frames in `state`, oldest first, each with the shape of `newest`."""
        size = newest.shape[1:].numel()
        frames = []
        for index in range(self.frames - 1):
            frame = state[:, index * size : (index + 1) * size]
            if self.padding == "first":  # The state is zero until the episode has begun.
                frame = frame + (1 - state[:, -1:]) * newest.flatten(1)
            frames.append(frame.reshape(-1, *newest.shape[1:]))
        return frames

    def _stacked(self, frames: list[Tensor], *, transposed: bool) -> Tensor:
        """Join the frames. Those that were `transposed` to be stored get their channels last again."""
        if self.axis == "new":
            stack = torch.stack(frames, 1)
            return stack.permute(0, 1, 3, 4, 2) if transposed else stack
        if transposed:
            return torch.cat(frames, 1).permute(0, 2, 3, 1)
        return torch.cat(frames, 1 if self.axis == "first" else -1)

    def numpy(self, x: Array) -> Array:
        """Stack a whole episode, [steps, *shape]."""
        filler = x[:1] if self.padding == "first" else np.zeros_like(x[:1])
        padded = np.concatenate([np.repeat(filler, self.frames - 1, 0), x])
        frames = [padded[start : start + len(x)] for start in range(self.frames)]
        if self.axis == "new":
            return np.stack(frames, 1)
        return np.concatenate(frames, 1 if self.axis == "first" else -1)


def run_numpy(steps: Sequence[Step], x: Array) -> Array:
    """Put one episode, [steps, *shape], through the numpy form of each step in turn."""
    for step in steps:
        x = step.numpy(x)
    return x


def action_steps(low: ArrayLike, high: ArrayLike, *, rescale: bool, clip: bool) -> list[Step]:
    """List the steps that bring an action to its bounds: rescaled from -1..1, then clipped; either, both or neither."""
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    steps: list[Step] = []
    if rescale:
        steps.append(Affine((high - low) / 2, (high + low) / 2))
    if clip:
        steps.append(Clip(low, high))
    return steps


def action_mapping(low: ArrayLike, high: ArrayLike, *, rescale: bool, clip: bool) -> nn.Sequential:
    """Make the `mapping` of a `Continuous` head from the bounds of its actions. See `action_steps`."""
    return nn.Sequential(*action_steps(low, high, rescale=rescale, clip=clip))
