"""A behavior's sensors and actions as Gymnasium spaces, and the way between those and the player's arrays."""

import typing
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.envs import ImageFormat
from bridge.errors import InputError, UnsupportedError
from bridge.unity.branches import branch_starts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# SB3 gives every uint8 image to NatureCNN, whose convolutions need this many pixels on each side.
MIN_UINT8_SIDE = 36


def check_image_format(images: str) -> None:
    """Refuse a wrong `images` argument before any player is started."""
    if images not in typing.get_args(ImageFormat):
        raise InputError(f"`images` is {images!r}. It should be one of {', '.join(typing.get_args(ImageFormat))}.")


class BehaviorSpaces:
    """The spaces of one agent of a behavior.

    One sensor is a Box, and several are a Dict whose keys sort in sensor order. Continuous actions are a Box, one
    branch is a Discrete, several are a MultiDiscrete, and both kinds together are a Tuple.
    """

    def __init__(self, behavior: Behavior, images: ImageFormat, sample: Sequence[Array]) -> None:
        """`sample` holds some agents' values for each sensor."""
        if not behavior.sensors or not (behavior.continuous or behavior.branches):
            raise UnsupportedError(
                f"There is nothing to train in {behavior.name}, which has {behavior}. Give the agent a sensor and an "
                "action, or set its Behavior Type to Heuristic Only."
            )
        self.behavior = behavior
        self._channels_last = images == "channels_last"
        self._branch_sizes = np.array(behavior.branches, np.int64)
        self._branch_starts = branch_starts(behavior.branches)
        self._warned_of_mask = False

        self._boxes = []
        for sensor, values in zip(behavior.sensors, sample, strict=True):
            self._boxes.append(_sensor_space(values, images, is_png=sensor.compressed))
        self._keys = _keys(self._boxes, channels_last=self._channels_last)
        self.observation_space: spaces.Space[Any] = self._boxes[0]
        if self._keys:
            self.observation_space = spaces.Dict(dict(zip(self._keys, self._boxes, strict=True)))
        self.action_space = _action_space(behavior)

    def convert_sensors(self, sensors: Sequence[Array]) -> list[Array]:
        """The player's arrays, one [agents, ...] for each sensor, with images in the form that the space has."""
        converted = []
        for values, box in zip(sensors, self._boxes, strict=True):
            if box.dtype == np.uint8:
                values = np.rint(values * 255).astype(np.uint8)
            elif values.ndim == 4 and self._channels_last:
                values = np.ascontiguousarray(values.transpose(0, 2, 3, 1))
            converted.append(values)
        return converted

    def observation(self, sensors: Sequence[Array], row: int | slice = slice(None)) -> Any:
        """One agent's observation, or a batch of all, from what `convert_sensors` gave."""
        if not self._keys:
            return sensors[0][row]
        return {key: values[row] for key, values in zip(self._keys, sensors, strict=True)}

    def action_mask(self, allowed: Array) -> Any:
        """One agent's mask, [sum of branch sizes], in the form that `action_space.sample(mask)` takes."""
        branches = np.split(allowed.astype(np.int8), self._branch_starts[1:])
        mask = branches[0] if len(branches) == 1 else tuple(branches)
        if self.behavior.continuous:
            return None, mask
        return mask

    def batch(self, actions: Sequence[Any]) -> Any:
        """Several agents' actions as one batch."""
        if not isinstance(self.action_space, spaces.Tuple):
            return actions
        try:
            return tuple(zip(*actions, strict=True))
        except (TypeError, ValueError) as error:
            raise self._bad_actions(f"they are not pairs ({error})") from error

    def split_actions(self, actions: Any, agents: int, allowed: Array | None) -> tuple[Array, Array]:
        """A batch of actions as the player takes it: continuous [agents, n] and discrete [agents, branches]."""
        behavior = self.behavior
        continuous: ArrayLike = ()
        discrete: ArrayLike = ()
        try:
            if behavior.continuous and behavior.branches:
                continuous, discrete = actions
            elif behavior.continuous:
                continuous = actions
            else:
                discrete = actions
            floats = _as_rows(np.asarray(continuous, np.float32), agents, behavior.continuous)
            given = _as_rows(np.asarray(discrete, np.float64), agents, len(behavior.branches))
        except (TypeError, ValueError) as error:
            raise self._bad_actions(str(error)) from error
        if not np.isfinite(floats).all():
            raise self._bad_actions("they hold NaN or infinity, so training may have diverged")
        if not behavior.branches:
            return floats, given
        if not ((given >= 0) & (given < self._branch_sizes) & (given == np.floor(given))).all():
            raise self._bad_actions("they hold a choice that its branch does not have")
        choices = given.astype(np.int64)
        if allowed is not None and not self._warned_of_mask:
            self._warn_if_masked(choices, allowed)
        return floats, choices

    def _warn_if_masked(self, choices: Array, allowed: Array) -> None:
        if np.take_along_axis(allowed, choices + self._branch_starts, axis=1).all():
            return
        self._warned_of_mask = True
        message = (
            f"An agent of {self.behavior.name} was sent an action that the game had masked. The converted model never "
            "takes one, so it will not act quite as in training. Train with the masks, as MaskablePPO does."
        )
        warnings.warn(message=message, stacklevel=5)

    def _bad_actions(self, problem: str) -> InputError:
        return InputError(f"The actions do not fit {self.behavior.name}, where each is {self.action_space}: {problem}.")


def _as_rows(values: Array, agents: int, width: int) -> Array:
    if values.size != agents * width or (values.ndim > 1 and len(values) != agents):
        raise ValueError(f"their shape is {list(values.shape)}, not {[agents, width]}")
    return values.reshape(agents, width)


def _sensor_space(sample: Array, images: ImageFormat, *, is_png: bool) -> spaces.Box:
    shape = sample.shape[1:]
    if len(shape) != 3:
        return spaces.Box(-np.inf, np.inf, shape, np.float32)
    channels, height, width = shape
    # Only a PNG is known to hold bytes. SB3 takes the smallest axis of an image for its channels.
    if images == "uint8" and is_png and min(height, width) >= max(MIN_UINT8_SIDE, channels + 1):
        return spaces.Box(0, 255, shape, np.uint8)
    if images == "channels_last":
        shape = (height, width, channels)
    # Cameras and one-hot grids lie in 0..1. An uncompressed grid of the game's own may hold any number.
    if sample.min() < 0 or sample.max() > 1:
        return spaces.Box(-np.inf, np.inf, shape, np.float32)
    return spaces.Box(0, 1, shape, np.float32)


def _keys(boxes: Sequence[spaces.Box], *, channels_last: bool) -> list[str]:
    """The key of each sensor in a Dict; none for a lone sensor whose Box says all.

    A checkpoint records only the space, so the keys carry what converting needs. Their numbers are padded, since
    Gymnasium and RLlib sort keys as text. An image's key ends in its layout, which is otherwise guessed from its shape.
    """
    first = boxes[0].shape
    would_be_misread = len(first) == 3 and (first[0] >= first[2]) != channels_last
    if len(boxes) == 1 and not would_be_misread:
        return []
    digits = len(str(len(boxes) - 1))
    keys = []
    for index, box in enumerate(boxes):
        key = f"{contract.OBSERVATION_PREFIX}{index:0{digits}}"
        if len(box.shape) == 3:
            key += "_hwc" if channels_last else "_chw"
        keys.append(key)
    return keys


def _action_space(behavior: Behavior) -> spaces.Space[Any]:
    parts: list[spaces.Space[Any]] = []
    if behavior.continuous:
        parts.append(spaces.Box(-1, 1, (behavior.continuous,), np.float32))
    if len(behavior.branches) == 1:
        parts.append(spaces.Discrete(behavior.branches[0]))
    elif behavior.branches:
        parts.append(spaces.MultiDiscrete(list(behavior.branches)))
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)
