"""The shapes of observations on either side of a list of wrappers.

Wrappers are listed from the game outward. Some sources know only the policy's side, and a bare network knows neither,
so shapes are followed in both directions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.messages import BLANK
from bridge.policy import Input
from bridge.policy.inputs import Layout
from bridge.profile import Observation
from bridge.profile.wrappers import FrameStack, Wrapper
from bridge.sources.bare.inputs import fitted, input_index, input_of_indices, joined_input

_ELEMENTWISE = ("normalize", "clip", "rescale")
_TRANSPOSED: dict[tuple[Layout | None, tuple[int, ...]], Layout] = {
    ("hwc", (2, 0, 1)): "chw",
    ("chw", (1, 2, 0)): "hwc",
}


def affected_inputs(wrapper: Wrapper, inputs: Sequence[Input]) -> list[int]:
    """Find which of `inputs` a wrapper changes."""
    if not wrapper.changes_observations:
        return []
    if wrapper.observation_key or wrapper.kind in ("normalize", "transpose", "reshape"):
        return [input_index(wrapper.observation_key, inputs, f"`{wrapper.kind}` in `wrappers`")]
    if wrapper.kind in _ELEMENTWISE and len(inputs) > 1:
        return [index for index, one in enumerate(inputs) if not one.categories]
    return list(range(len(inputs)))


def join_order(wrapper: Wrapper, inputs: Sequence[Input]) -> list[int] | None:
    """For a wrapper that flattens several inputs into one, find their order in it."""
    if wrapper.flatten is None or wrapper.key or len(inputs) == 1:
        return None
    keys = [one.key for one in inputs]
    if wrapper.flatten is True:  # As gymnasium orders a Dict or a Tuple.
        is_tuple = all(key.isdigit() for key in keys)
        order = sorted(keys, key=int) if is_tuple else sorted(keys)
    elif sorted(wrapper.flatten) == sorted(keys):
        order = list(wrapper.flatten)
    else:
        message = f"`flatten` in `wrappers` lists {list(wrapper.flatten)}, but the observations' keys are {keys}."
        raise InputError(f"{message} List each once.", code="bad-profile")
    return [keys.index(key) for key in order]


def stack_axis(stack: FrameStack, one: Input) -> Literal["new", "first", "last"]:
    """The stack's axis. Where the profile leaves it out, only a vector or an image's channels go without saying."""
    if stack.axis:
        return stack.axis
    if one.layout == "chw":
        return "first"
    if len(one.shape) == 1 or (one.layout == "hwc" and one.shape[0] != stack.frames):
        return "last"
    raise MissingKeyError(
        f"Frames of {one} can be stacked in more than one way. gymnasium's FrameStackObservation adds a `new` axis, "
        "and SB3's VecFrameStack joins them on the `last` one, or the `first` with channels_order='first'.",
        {"wrappers": f"[{{stack: {{frames: {stack.frames}, padding: {stack.padding}, axis: {BLANK}}}}}]"},
    )


def after_wrapper(wrapper: Wrapper, inputs: Sequence[Input]) -> list[Input]:
    """Work out what a wrapper makes of these inputs."""
    results = list(inputs)
    for index in affected_inputs(wrapper, inputs):
        results[index] = _one_after(wrapper, inputs[index])
    if wrapper.flatten is not None and not wrapper.key:
        return [Input((sum(one.size for one in results),))]
    return results


def policy_side(wrappers: Sequence[Wrapper], inputs: Sequence[Input]) -> list[Input]:
    """Work out what the policy reads when the game gives `inputs`."""
    results = list(inputs)
    for wrapper in wrappers:
        results = after_wrapper(wrapper, results)
    return results


def game_side(wrappers: Sequence[Wrapper], inputs: Sequence[Input]) -> list[Input]:
    """Work out what the game gives when the policy reads `inputs`. What was flattened is taken to be a vector."""
    results = list(inputs)
    for wrapper in reversed(wrappers):
        for index in affected_inputs(wrapper, results):
            results[index] = _one_before(wrapper, results[index])
    return results


def game_inputs(sensors: Sequence[Observation], wrappers: Sequence[Wrapper]) -> list[Input]:
    """Take the game's observations from the profile's sensors: one for each key, or one vector of them all."""
    keys_are_used = any(wrapper.observation_key or isinstance(wrapper.flatten, tuple) for wrapper in wrappers)
    sensors = [_with_layout(sensor, wrappers) for sensor in sensors]
    named = keys_are_used or any(sensor.key and not sensor.key.isdigit() for sensor in sensors)
    if not named and (len(sensors) == 1 or all(len(sensor.shape) == 1 for sensor in sensors)):
        return [_joined_sensors("", sensors)]
    groups: dict[str, list[Observation]] = {}
    for place, sensor in enumerate(sensors):
        groups.setdefault(sensor.key or str(place), []).append(sensor)
    return [_joined_sensors(key, group) for key, group in groups.items()]


def sensor_for(one: Input) -> Observation:
    """Describe an input as the one sensor that would send it."""
    shape = one.shape
    if len(shape) > 3:
        shape = tuple(size for size in shape if size > 1)
    keys: dict[str, object] = {"shape": shape if 1 <= len(shape) <= 3 else (one.size,)}
    if one.key:
        keys["key"] = one.key
    if one.categories:
        keys |= {"shape": (one.size,), "categories": one.categories}
    elif len(shape) == 3:
        keys["layout"] = one.layout or "chw"
        if one.layout == "hwc":
            keys["shape"] = (shape[2], *shape[:2])
        if one.pixel_range:
            keys["range"] = one.pixel_range
    return Observation.model_validate(keys)


def compact(values: Array) -> float | list[float]:
    """Values as a profile writes them: one number where they are all the same, and otherwise a flat list."""
    numbers: list[float] = values.ravel().tolist()
    return numbers[0] if len(set(numbers)) == 1 else numbers


def mapped_bounds(one: Input, change: Callable[[Array], Array]) -> tuple[Array, Array] | None:
    """An input's bounds, if it has any, with the low and the high rearranged as its values are."""
    if one.bounds is None:
        return None
    low, high = one.bounds
    return change(low), change(high)


def _with_layout(sensor: Observation, wrappers: Sequence[Wrapper]) -> Observation:
    """Unity sends an image channel first. Some wrappers show that training's had them last, and some hide it."""
    if len(sensor.shape) != 3 or sensor.layout:
        return sensor
    for wrapper in wrappers:
        if wrapper.observation_key not in (None, sensor.key):
            continue
        if wrapper.transpose == (2, 0, 1) or (wrapper.stack and wrapper.stack.axis == "last"):
            return sensor.model_copy(update={"layout": "hwc"})
        if wrapper.kind in ("flatten", "reshape", "transpose") and sensor.shape[0] > 1:
            raise MissingKeyError(
                f"The image {list(sensor.shape)} meets `{wrapper.kind}` in `wrappers`, so the order of its axes in "
                "training matters.",
                {"observations": f"[{{shape: {list(sensor.shape)}, layout: {BLANK}}}]  # hwc or chw"},
            )
    return sensor


def _joined_sensors(key: str, sensors: Sequence[Observation]) -> Input:
    if all(sensor.categories for sensor in sensors):
        return input_of_indices(key, sensors)
    return joined_input(key, sensors)


def _one_after(wrapper: Wrapper, one: Input) -> Input:
    """What `wrapper` makes of the input `one`."""
    if wrapper.kind in _ELEMENTWISE:
        return Input(one.shape, one.key, layout=one.layout)
    if wrapper.flatten is not None:
        return Input((sum(one.categories) or one.size,), one.key)
    if wrapper.stack is not None:
        return _stacked(one, wrapper.stack)
    if wrapper.transpose is not None:
        return _transposed(one, wrapper.transpose)
    if math.prod(wrapper.reshape or ()) != one.size:
        raise ObservationMismatchError(f"`wrappers` reshapes {one} to {wrapper.reshape}. Correct the shape.")
    return replace(one, shape=wrapper.reshape or (), layout=None, bounds=None)


def _stacked(frame: Input, stack: FrameStack) -> Input:
    axis = stack_axis(stack, frame)
    stacked = replace(frame, categories=frame.categories * stack.frames, bounds=None)
    if axis == "new":
        # The frames of a gray image become its channels.
        layout: Layout | None = "chw" if len(frame.shape) == 2 else None
        return replace(stacked, shape=(stack.frames, *frame.shape), layout=layout)
    shape = list(frame.shape)
    position = -1 if axis == "last" else 0
    shape[position] *= stack.frames
    return replace(stacked, shape=tuple(shape))


def _one_before(wrapper: Wrapper, one: Input) -> Input:
    """The input of which `wrapper` makes `one`."""
    if wrapper.rescale is not None and one.bounds is not None:
        scale = fitted(np.ravel(wrapper.rescale.scale), one)
        offset = fitted(np.ravel(wrapper.rescale.offset), one)
        if scale.all():
            low, high = (one.bounds[0] - offset) / scale, (one.bounds[1] - offset) / scale
            return replace(one, pixel_range=None, bounds=(np.minimum(low, high), np.maximum(low, high)), whole=False)
    if wrapper.kind in _ELEMENTWISE:
        return replace(one, pixel_range=None, bounds=None, whole=False)
    if wrapper.stack is not None:
        return _one_frame(one, wrapper.stack)
    if wrapper.transpose is not None:
        return _transposed(one, tuple(int(axis) for axis in np.argsort(wrapper.transpose)))
    bounds = mapped_bounds(one, np.ravel)
    return replace(one, shape=(one.size,), layout=None, pixel_range=None, bounds=bounds)


def _one_frame(stacked: Input, stack: FrameStack) -> Input:
    axis = stack_axis(stack, stacked)
    position = -1 if axis == "last" else 0
    size, left_over = divmod(stacked.shape[position], stack.frames)
    if left_over or (axis == "new" and len(stacked.shape) > 1 and size != 1):
        raise ObservationMismatchError(
            f"`wrappers` stacks {stack.frames} frames on the {axis} axis, but the policy reads {stacked}, which is no "
            "such stack. Correct the entry."
        )
    frame = stacked.first_part(position, size)
    is_camera = stacked.layout == "chw" and stacked.pixel_range is not None
    if axis != "new" or len(frame.shape) == 1 or is_camera:  # A gray image keeps its one channel.
        return frame
    shape = frame.shape[1:]
    bounds = mapped_bounds(frame, lambda bound: bound[0])
    if len(shape) != 3:
        return replace(frame, shape=shape, layout=None, pixel_range=None, bounds=bounds)
    return Input.of_image(shape, frame.key, bounds)


def _transposed(one: Input, axes: tuple[int, ...]) -> Input:
    if sorted(axes) != list(range(len(one.shape))):
        raise ObservationMismatchError(
            f"`transpose` in `wrappers` must list each axis of {one} once. Correct it, or give the game's own shapes "
            "under `observations`."
        )
    shape = tuple(one.shape[axis] for axis in axes)
    bounds = mapped_bounds(one, lambda bound: bound.transpose(axes))
    layout = _TRANSPOSED.get((one.layout, axes))
    if layout is None and len(shape) == 3:
        return replace(Input.of_image(shape, one.key, bounds), pixel_range=one.pixel_range)
    return replace(one, shape=shape, layout=layout, bounds=bounds, layout_guessed=False)
