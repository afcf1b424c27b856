"""Which of Unity's sensors feed which of a policy's inputs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.errors import MissingKeyError, ObservationMismatchError
from bridge.findings import Finding
from bridge.policy import Input
from bridge.profile import Observation


@dataclass(frozen=True)
class SensorLink:
    """Sensors that, joined, hold these inputs, joined. At least one side has a single member.

    With `one_hot`, the sensors send each index input as a row of one-hots.
    """

    sensors: tuple[int, ...]
    inputs: tuple[int, ...]
    one_hot: bool = False


def own_sensors(inputs: Sequence[Input]) -> tuple[Observation, ...]:
    """One sensor for each input: what the agent has when nothing else is said."""
    return tuple(Observation.model_construct(shape=sensor_shape(one), key=one.key or None) for one in inputs)


def sensor_shape(one: Input) -> tuple[int, ...]:
    if one.layout == "hwc":
        return (one.shape[2], *one.shape[:2])
    return one.shape if one.layout or len(one.shape) == 2 else (one.size,)


def sensor_width(sensor: Observation) -> int:
    return sum(sensor.categories) or math.prod(sensor.shape)


def input_width(one: Input, one_hot: bool) -> int:
    return sum(one.categories) if one_hot and one.categories else one.size


def bind(sensors: Sequence[Observation], inputs: Sequence[Input]) -> tuple[list[SensorLink], list[Finding]]:
    read = [index for index, sensor in enumerate(sensors) if not sensor.ignore and sensor_width(sensor)]
    if len(inputs) == 1 and not inputs[0].key:
        read, keyed = _by_place(read, sensors), {}
    else:
        keyed = _by_key(read, sensors, inputs)
    links: list[SensorLink] = []
    for own_inputs, own in keyed.items():
        links += _in_order(own, list(own_inputs), sensors, inputs) or _refuse(sensors, inputs)
    free_sensors = [index for index in read if not any(index in link.sensors for link in links)]
    free_inputs = [index for index in range(len(inputs)) if not any(index in link.inputs for link in links)]
    if not free_sensors and not free_inputs:
        return links, []
    in_order = _in_order(free_sensors, free_inputs, sensors, inputs)
    shapes = [sensors[index].shape for index in free_sensors], [sensor_shape(inputs[index]) for index in free_inputs]
    if shapes[0] != shapes[1] and sorted(shapes[0]) == sorted(shapes[1]):
        in_order = []  # The same sensors in another order, although their sizes may add up as a regrouping would.
    rest = in_order or _by_shape(free_sensors, free_inputs, sensors, inputs) or _refuse(sensors, inputs)
    # A Tuple is in sensor order; the order of a Dict says nothing about the agent's.
    named = any(not part.isdigit() for index in free_inputs for part in inputs[index].key.split(".") if part)
    if len(free_inputs) > 1 and (named or not in_order):
        pairs = "; ".join(describe(link, inputs) for link in rest)
        message = (
            f"No key says which sensor feeds which observation, so they were matched by size and order: {pairs}. "
            "Check this, and give each entry of `observations` its `key`."
        )
        return links + rest, [Finding("sensor-order-assumed", "warning", message)]
    return links + rest, []


def describe(link: SensorLink, inputs: Sequence[Input]) -> str:
    sensors = " + ".join(f"sensor {index}" for index in link.sensors)
    return f"{sensors} -> {' + '.join(str(inputs[index]) for index in link.inputs)}"


def _by_place(read: list[int], sensors: Sequence[Observation]) -> list[int]:
    """The pieces of one flat observation. Keys, if given, are their places in it."""
    keys = [sensors[index].key for index in read]
    if len(read) == 1 or not any(keys):
        return read
    if sorted(map(str, keys)) != sorted(map(str, range(len(read)))):
        raise ObservationMismatchError(
            f"The policy was trained on one flat observation, so the keys under `observations` can only be places in "
            f"it, each of 0 to {len(read) - 1} once; they are {keys}. Correct them, or leave them all out."
        )
    return sorted(read, key=lambda index: int(str(sensors[index].key)))


def _by_key(
    read: list[int], sensors: Sequence[Observation], inputs: Sequence[Input]
) -> dict[tuple[int, ...], list[int]]:
    """The sensors for each key's inputs. A key may name a nested space, and several sensors may share one."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index in read:
        if (key := sensors[index].key) is None:
            continue
        own = tuple(at for at, one in enumerate(inputs) if one.key == key)
        own = own or tuple(at for at, one in enumerate(inputs) if one.key.startswith(f"{key}."))
        if not own or any(set(own) & set(other) for other in groups if other != own):
            raise ObservationMismatchError(
                f"observations[{index}].key is {key}, which {'overlaps another key' if own else 'the policy lacks'}. "
                f"Its keys are: {', '.join(one.key for one in inputs)}."
            )
        groups.setdefault(own, []).append(index)
    return groups


def _in_order(
    own_sensors: list[int], own_inputs: list[int], sensors: Sequence[Observation], inputs: Sequence[Input]
) -> list[SensorLink]:
    """Links that keep both orders, if each sensor lies within one input or holds whole inputs."""
    sensor_ends = list(itertools.accumulate(sensor_width(sensors[index]) for index in own_sensors))
    for one_hot in (False, True):
        input_ends = list(itertools.accumulate(input_width(inputs[index], one_hot) for index in own_inputs))
        if not sensor_ends or sensor_ends[-1:] != input_ends[-1:]:
            continue
        links = []
        for start, end in itertools.pairwise([0, *sorted(set(sensor_ends) & set(input_ends))]):
            fed = tuple(index for index, at in zip(own_inputs, input_ends, strict=True) if start < at <= end)
            feeding = tuple(index for index, at in zip(own_sensors, sensor_ends, strict=True) if start < at <= end)
            links.append(SensorLink(feeding, fed, one_hot))
        if all(len(link.sensors) == 1 or len(link.inputs) == 1 for link in links):
            return links
    return []


def _by_shape(
    own_sensors: list[int], own_inputs: list[int], sensors: Sequence[Observation], inputs: Sequence[Input]
) -> list[SensorLink]:
    """Links in another order, if the shapes leave only one way."""
    shapes = {sensor_shape(inputs[index]): index for index in own_inputs}
    if len(shapes) < len(own_inputs) or sorted(shapes) != sorted(sensors[index].shape for index in own_sensors):
        return []
    return [SensorLink((index,), (shapes[sensors[index].shape],)) for index in own_sensors]


def _refuse(sensors: Sequence[Observation], inputs: Sequence[Input]) -> list[SensorLink]:
    given = sum(sensor_width(sensor) for sensor in sensors if not sensor.ignore)
    wanted = sum(one.size for one in inputs)
    sides = (
        f"The agent's sensors (observations) do not fit the policy. The agent has "
        f"{', '.join(str(list(sensor.shape)) for sensor in sensors) or 'none'}: {given} values. "
        f"The policy reads {', '.join(map(str, inputs))}: {wanted} values."
    )
    if given == wanted and len(inputs) > 1:
        entries = ", ".join(f"{{shape: {list(sensor_shape(one))}, key: {one.key}}}" for one in inputs)
        raise MissingKeyError(f"{sides} Which feeds which is not clear.", {"observations": f"[{entries}]"})
    fix = "Correct the shapes under `observations`, or mark a sensor that the policy never saw with `ignore: true`."
    if 0 < given < wanted and wanted % given == 0:
        # Unity stacks each sensor by itself, which for the pieces of one observation is not training's order.
        in_unity = ", or stack as many in Unity" * (sum(not sensor.ignore for sensor in sensors) <= len(inputs))
        fix += f" If training stacked {wanted // given} frames, set source.frame_stack{in_unity}."
    raise ObservationMismatchError(f"{sides} {fix}")
