"""Matching what a profile says, of sensors, keys and numbers, to the inputs of a policy."""

from collections.abc import Sequence

from bridge.arrays import Array
from bridge.errors import InputError, ObservationMismatchError
from bridge.policy import Input
from bridge.profile import Observation


def joined_input(key: str, sensors: Sequence[Observation], frames: int = 1) -> Input:
    """The one input that `sensors` feed together, stacked `frames` times.

    Images of one size are joined along their channels, and anything else into one vector.
    """
    first = sensors[0]
    if all(len(sensor.shape) == 3 and sensor.shape[1:] == first.shape[1:] for sensor in sensors):
        channels = frames * sum(sensor.shape[0] for sensor in sensors)
        if first.layout == "hwc":
            return Input((*first.shape[1:], channels), key, layout="hwc")
        return Input((channels, *first.shape[1:]), key, layout="chw")
    if len(sensors) == 1 and len(first.shape) == 2:
        return Input((first.shape[0], frames * first.shape[1]), key)
    width = sum(sensor.width for sensor in sensors)
    return Input((frames * width,), key)


def input_of_indices(key: str, sensors: Sequence[Observation]) -> Input:
    """The one input that sensors with `categories` feed together, as indices and not one-hot."""
    categories: list[int] = []
    for sensor in sensors:
        categories += sensor.categories
    return Input((len(categories),), key, tuple(categories))


def input_index(key: str | None, inputs: Sequence[Input], setting: str) -> int:
    """Find the input that the profile's key `setting` means. `key` may be left out where there is only one."""
    keys = [one.key for one in inputs]
    if key is None and len(keys) == 1:
        return 0
    if key is not None and key in keys:
        return keys.index(key)
    raise InputError(
        f"{setting} needs the key of one observation, not {key}. The keys are: {keys}.", code="bad-profile"
    )


def fitted(values: Array, one: Input, what: str = "The statistics") -> Array:
    """Shape numbers so that they broadcast over an input: there is one in all, one each, or one for each channel."""
    if values.size in (1, one.size):
        return values.reshape(one.shape if values.size > 1 else 1)
    if one.layout == "chw" and values.size == one.shape[0]:
        return values.reshape(-1, 1, 1)
    if one.layout != "chw" and values.size == one.shape[-1]:
        return values.reshape(-1)
    raise ObservationMismatchError(
        f"{what} have {values.size} values, but the policy reads {one}. Use those of this training run."
    )
