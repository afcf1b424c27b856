"""The shapes of observations on either side of a list of wrappers.

Wrappers are listed from the game outward. Some sources know only the policy's side, and a bare network knows neither,
so shapes are followed in both directions.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.messages import BLANK
from bridge.policy import Input
from bridge.policy.inputs import Layout
from bridge.profile import Observation
from bridge.profile.wrappers import FrameStack, Wrapper
from bridge.sources.bare.statistics import fitted, input_index

_ELEMENTWISE = ("normalize", "clip", "rescale")
_TRANSPOSED: dict[tuple[Layout | None, tuple[int, ...]], Layout] = {
    ("hwc", (2, 0, 1)): "chw",
    ("chw", (1, 2, 0)): "hwc",
}


def targets(wrapper: Wrapper, inputs: Sequence[Input]) -> list[int]:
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
        order = sorted(keys, key=int if all(key.isdigit() for key in keys) else str)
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


def after(wrapper: Wrapper, inputs: Sequence[Input]) -> list[Input]:
    """Work out what a wrapper makes of these inputs."""
    results = list(inputs)
    for index in targets(wrapper, inputs):
        results[index] = _one_after(wrapper, inputs[index])
    if wrapper.flatten is not None and not wrapper.key:
        return [Input((sum(one.size for one in results),))]
    return results


def policy_side(wrappers: Sequence[Wrapper], inputs: Sequence[Input]) -> list[Input]:
    """Work out what the policy reads when the game gives `inputs`."""
    results = list(inputs)
    for wrapper in wrappers:
        results = after(wrapper, results)
    return results


def game_side(wrappers: Sequence[Wrapper], inputs: Sequence[Input]) -> list[Input]:
    """Work out what the game gives when the policy reads `inputs`. What was flattened is taken to be a vector."""
    results = list(inputs)
    for wrapper in reversed(wrappers):
        for index in targets(wrapper, results):
            results[index] = _one_before(wrapper, results[index])
    return results


def inputs_from_sensors(sensors: Sequence[Observation], wrappers: Sequence[Wrapper]) -> list[Input]:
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
    first = sensors[0]
    if all(sensor.categories for sensor in sensors):
        categories = tuple(size for sensor in sensors for size in sensor.categories)
        return Input((len(categories),), key, categories)
    if all(len(sensor.shape) == 3 and sensor.shape[1:] == first.shape[1:] for sensor in sensors):
        channels = sum(sensor.shape[0] for sensor in sensors)
        if first.layout == "hwc":
            return Input((*first.shape[1:], channels), key, layout="hwc")
        return Input((channels, *first.shape[1:]), key, layout="chw")
    if len(sensors) == 1:
        return Input(first.shape, key)
    return Input((sum(sensor.width for sensor in sensors),), key)


def _one_after(wrapper: Wrapper, one: Input) -> Input:
    if wrapper.kind in _ELEMENTWISE:
        return Input(one.shape, one.key, layout=one.layout)
    if wrapper.flatten is not None:
        return Input((sum(one.categories) or one.size,), one.key)
    if wrapper.stack is not None:
        frames, axis = wrapper.stack.frames, stack_axis(wrapper.stack, one)
        stacked = replace(one, categories=one.categories * frames, bounds=None)
        if axis == "new":
            return replace(stacked, shape=(frames, *one.shape), layout="chw" if len(one.shape) == 2 else None)
        shape = list(one.shape)
        shape[0 if axis == "first" else -1] *= frames
        return replace(stacked, shape=tuple(shape))
    if wrapper.transpose is not None:
        return _transposed(one, wrapper.transpose)
    if math.prod(wrapper.reshape or ()) != one.size:
        raise ObservationMismatchError(f"`wrappers` reshapes {one} to {wrapper.reshape}. Correct the shape.")
    return replace(one, shape=wrapper.reshape or (), layout=None, bounds=None)


def _one_before(wrapper: Wrapper, one: Input) -> Input:
    if wrapper.rescale is not None and one.bounds is not None:
        scale, offset = (fitted(np.ravel(values), one) for values in (wrapper.rescale.scale, wrapper.rescale.offset))
        if scale.all():
            low, high = (one.bounds[0] - offset) / scale, (one.bounds[1] - offset) / scale
            return replace(one, pixel_range=None, bounds=(np.minimum(low, high), np.maximum(low, high)), whole=False)
    if wrapper.kind in _ELEMENTWISE:
        return replace(one, pixel_range=None, bounds=None, whole=False)
    if wrapper.stack is not None:
        return _one_frame(one, wrapper.stack)
    if wrapper.transpose is not None:
        return _transposed(one, tuple(int(axis) for axis in np.argsort(wrapper.transpose)))
    bounds = None if one.bounds is None else (one.bounds[0].ravel(), one.bounds[1].ravel())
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
    bounds = None if frame.bounds is None else (frame.bounds[0][0], frame.bounds[1][0])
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
    bounds = None if one.bounds is None else (one.bounds[0].transpose(axes), one.bounds[1].transpose(axes))
    layout = _TRANSPOSED.get((one.layout, axes))
    if layout is None and len(shape) == 3:
        return replace(Input.of_image(shape, one.key, bounds), pixel_range=one.pixel_range)
    return replace(one, shape=shape, layout=layout, bounds=bounds, layout_guessed=False)
