"""Which of Unity's sensors feed which of a policy's inputs."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.findings import Finding
from bridge.messages import BLANK, flow_yaml
from bridge.policy import Input
from bridge.profile import Observation

_NUMBERED = re.compile(r"(?P<stem>.*?)(?P<number>\d{1,9})")


@dataclass(frozen=True)
class SensorLink:
    """Sensors that, joined, hold these inputs, joined. At least one side has a single member.

    With `one_hot`, the sensors send each index input as a row of one-hots.
    """

    sensors: tuple[int, ...]
    inputs: tuple[int, ...]
    one_hot: bool = False


def default_sensors(inputs: Sequence[Input]) -> tuple[Observation, ...]:
    """One sensor for each input: what the agent has when nothing else is said."""
    ordered = [inputs[index] for index in _in_unity_order(list(range(len(inputs))), inputs)]
    return tuple(Observation.model_construct(shape=sensor_shape(one), key=one.key or None) for one in ordered)


def doubt_numbered_keys(sensors: Sequence[Observation]) -> list[Finding]:
    """Warn if default sensors have numbered keys that were sorted as text, so that `ray10` comes before `ray2`."""
    for first, second in itertools.pairwise(sensor.key or "" for sensor in sensors):
        first_number, second_number = _NUMBERED.fullmatch(first), _NUMBERED.fullmatch(second)
        if not (first_number and second_number and first_number["stem"] == second_number["stem"]):
            continue
        if first < second and int(first_number["number"]) > int(second_number["number"]):
            message = (
                f"The sensors are taken in the order of the policy's keys, which were sorted as text: {first} comes "
                f"before {second}. List `observations` in the agent's order, each with its `key`."
            )
            return [Finding("sensor-order-assumed", "warning", message)]
    return []


def _in_unity_order(indices: list[int], inputs: Sequence[Input]) -> list[int]:
    """`indices` in the order of their keys' numbers, if all the keys are such as `obs_10` or `10`.

    Those name Unity's own sensors, and a Dict space sorts them as text.
    """
    numbers = {}
    for index in indices:
        match = _NUMBERED.fullmatch(inputs[index].key)
        if not match or match["stem"].rpartition(".")[2].lower() not in ("", "obs", "obs_"):
            return indices
        numbers[index] = (match["stem"], int(match["number"]))
    if len({stem for stem, _ in numbers.values()}) > 1:
        return indices
    return sorted(indices, key=numbers.__getitem__)


def sensor_shape(policy_input: Input) -> tuple[int, ...]:
    """The shape of a sensor that feeds this input alone. Unity's images are [C, H, W]."""
    if policy_input.layout == "hwc":
        height, width, channels = policy_input.shape
        return (channels, height, width)
    if policy_input.layout or len(policy_input.shape) == 2:
        return policy_input.shape
    return (policy_input.size,)


def input_width(policy_input: Input, *, one_hot: bool) -> int:
    """How many values the sensors send for an input."""
    if one_hot and policy_input.categories:
        return sum(policy_input.categories)
    return policy_input.size


def describe(link: SensorLink, inputs: Sequence[Input]) -> str:
    """Such as "sensor 0 + sensor 2 -> position [6]"."""
    sensor_names = " + ".join(f"sensor {index}" for index in link.sensors)
    input_names = " + ".join(str(inputs[index]) for index in link.inputs)
    return f"{sensor_names} -> {input_names}"


def bind(sensors: Sequence[Observation], inputs: Sequence[Input]) -> tuple[list[SensorLink], list[Finding]]:
    """Match sensors to inputs: by their keys, then in order, then by their shapes. A guess comes with a warning."""
    used = [index for index, sensor in enumerate(sensors) if not sensor.ignore and sensor.width]
    links: list[SensorLink] = []
    if len(inputs) == 1 and not inputs[0].key:
        used = _sorted_by_place(used, sensors)
    else:
        for keyed_inputs, keyed_sensors in _group_by_key(used, sensors, inputs).items():
            keyed_links = _link_in_order(keyed_sensors, list(keyed_inputs), sensors, inputs)
            if not keyed_links:
                raise _mismatch(sensors, inputs)
            links += keyed_links

    free_sensors, free_inputs = used, list(range(len(inputs)))
    for link in links:
        free_sensors = [index for index in free_sensors if index not in link.sensors]
        free_inputs = [index for index in free_inputs if index not in link.inputs]
    if not free_sensors and not free_inputs:
        return links, []
    unkeyed_links, findings = _link_without_keys(free_sensors, free_inputs, sensors, inputs)
    return links + unkeyed_links, findings


def _link_without_keys(
    free_sensors: list[int], free_inputs: list[int], sensors: Sequence[Observation], inputs: Sequence[Input]
) -> tuple[list[SensorLink], list[Finding]]:
    """Match the sensors and inputs that no key has joined: in order, or else by their shapes."""
    given_shapes = [sensors[index].shape for index in free_sensors]
    in_unity_order = _in_unity_order(free_inputs, inputs)
    if given_shapes == [sensor_shape(inputs[index]) for index in in_unity_order]:
        free_inputs = in_unity_order
    wanted_shapes = [sensor_shape(inputs[index]) for index in free_inputs]
    # The same sensors in another order may add up as a regrouping would.
    is_reordered = given_shapes != wanted_shapes and sorted(given_shapes) == sorted(wanted_shapes)
    in_order = [] if is_reordered else _link_in_order(free_sensors, free_inputs, sensors, inputs)
    unkeyed_links = in_order or _link_by_shape(free_sensors, free_inputs, sensors, inputs)
    if not unkeyed_links:
        raise _mismatch(sensors, inputs)

    # A Tuple is in sensor order; the order of a Dict says nothing about the agent's.
    has_names = any(_is_in_a_dict(inputs[index]) for index in free_inputs)
    findings = []
    if len(free_inputs) > 1 and (has_names or not in_order):
        pairs = "; ".join(describe(link, inputs) for link in unkeyed_links)
        message = (
            f"No key says which sensor feeds which observation, so they were matched by size and order: {pairs}. "
            "Check this, and give each entry of `observations` its `key`."
        )
        findings.append(Finding("sensor-order-assumed", "warning", message))
    return unkeyed_links, findings


def _is_in_a_dict(policy_input: Input) -> bool:
    return any(part and not part.isdigit() for part in policy_input.key.split("."))


def _sorted_by_place(used: list[int], sensors: Sequence[Observation]) -> list[int]:
    """Order the sensors that are pieces of one flat observation. Keys, if given, are their places in it."""
    keys = [sensors[index].key for index in used]
    if len(used) == 1 or not any(keys):
        return used
    if sorted(map(str, keys)) != sorted(map(str, range(len(used)))):
        raise ObservationMismatchError(
            f"The policy was trained on one flat observation, so the keys under `observations` can only be places in "
            f"it, each of 0 to {len(used) - 1} once; they are {keys}. Correct them, or leave them all out."
        )
    return sorted(used, key=lambda index: int(str(sensors[index].key)))


def _group_by_key(
    used: list[int], sensors: Sequence[Observation], inputs: Sequence[Input]
) -> dict[tuple[int, ...], list[int]]:
    """The sensors for each key's inputs. A key may name a nested space, and several sensors may share one."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index in used:
        key = sensors[index].key
        if key is None:
            continue
        named = tuple(place for place, one in enumerate(inputs) if one.key == key)
        if not named:
            named = tuple(place for place, one in enumerate(inputs) if one.key.startswith(f"{key}."))
        overlaps = any(other != named and set(other) & set(named) for other in groups)
        if overlaps or not named:
            fault = "overlaps another key" if overlaps else "the policy lacks"
            known = ", ".join(one.key for one in inputs)
            raise ObservationMismatchError(f"observations[{index}].key is {key}, which {fault}. Its keys are: {known}.")
        groups.setdefault(named, []).append(index)
    return groups


def _link_in_order(
    sensor_indices: list[int], input_indices: list[int], sensors: Sequence[Observation], inputs: Sequence[Input]
) -> list[SensorLink]:
    """Links that keep both orders, if each sensor lies within one input or holds whole inputs."""
    sensor_ends = list(itertools.accumulate(sensors[index].width for index in sensor_indices))
    for one_hot in (False, True):
        input_ends = list(itertools.accumulate(input_width(inputs[index], one_hot=one_hot) for index in input_indices))
        if not sensor_ends or not input_ends or sensor_ends[-1] != input_ends[-1]:
            continue
        links = []
        common_ends = sorted(set(sensor_ends) & set(input_ends))
        for start, end in itertools.pairwise([0, *common_ends]):
            linked_sensors = _ending_within(sensor_indices, sensor_ends, start, end)
            linked_inputs = _ending_within(input_indices, input_ends, start, end)
            links.append(SensorLink(linked_sensors, linked_inputs, one_hot=one_hot))
        if all(len(link.sensors) == 1 or len(link.inputs) == 1 for link in links):
            return links
    return []


def check_categories(link: SensorLink, sensors: Sequence[Observation], inputs: Sequence[Input]) -> None:
    """Refuse indices whose one-hots add up to the policy's, but are cut in other places. They would be misread."""
    if not link.one_hot:
        return
    sent = _one_hot_ranges([(sensors[index].categories, sensors[index].width) for index in link.sensors])
    read = _one_hot_ranges([(inputs[index].categories, inputs[index].size) for index in link.inputs])
    for columns in set(sent) - set(read):
        if any(columns.start < other.stop and other.start < columns.stop for other in read):
            names = " and ".join(f"observations[{index}]" for index in link.sensors)
            raise ObservationMismatchError(
                f"The categories of {names} are {[len(one) for one in sent]}, but the policy reads indices into "
                f"{[len(one) for one in read]}. Correct `categories`, or the order of the sensors."
            )


def _one_hot_ranges(parts: Sequence[tuple[Sequence[int], int]]) -> list[range]:
    """The columns of each one-hot in a flat row. A part is its categories, and the width that it has without any."""
    ranges = []
    start = 0
    for categories, width in parts:
        for size in categories:
            ranges.append(range(start, start + size))
            start += size
        if not categories:
            start += width
    return ranges


def _ending_within(indices: list[int], ends: list[int], start: int, end: int) -> tuple[int, ...]:
    """Those of `indices` whose values, which stop at `ends`, lie between `start` and `end` of the flat observation."""
    return tuple(index for index, own_end in zip(indices, ends, strict=True) if start < own_end <= end)


def _link_by_shape(
    sensor_indices: list[int], input_indices: list[int], sensors: Sequence[Observation], inputs: Sequence[Input]
) -> list[SensorLink]:
    """Links in another order, if the shapes leave only one way."""
    input_of_shape = {sensor_shape(inputs[index]): index for index in input_indices}
    given_shapes = [sensors[index].shape for index in sensor_indices]
    if len(input_of_shape) < len(input_indices) or sorted(input_of_shape) != sorted(given_shapes):
        return []
    return [SensorLink((index,), (input_of_shape[sensors[index].shape],)) for index in sensor_indices]


def _mismatch(sensors: Sequence[Observation], inputs: Sequence[Input]) -> InputError:
    used = [sensor for sensor in sensors if not sensor.ignore]
    given = sum(sensor.width for sensor in used)
    wanted = sum(one.size for one in inputs)
    shapes = ", ".join(str(list(sensor.shape)) for sensor in sensors) or "none"
    sides = (
        f"The agent's sensors (observations) do not fit the policy. The agent has {shapes}: {given} values. "
        f"The policy reads {', '.join(map(str, inputs))}: {wanted} values."
    )
    if given == wanted and len(inputs) > 1:
        entries = flow_yaml([{"shape": sensor.shape, "key": BLANK} for sensor in sensors])
        reason = f"{sides} Which feeds which is not clear. Sensors that share a key are joined in their order."
        return MissingKeyError(reason, {"observations": entries})
    fix = "Correct the shapes under `observations`, or mark a sensor that the policy never saw with `ignore: true`."
    if 0 < given < wanted and wanted % given == 0:
        fix += f" If training stacked {wanted // given} frames, set source.frame_stack"
        # Unity stacks each sensor by itself, which for the pieces of one observation is not training's order.
        fix += ", or stack as many in Unity." if len(used) <= len(inputs) else "."
    return ObservationMismatchError(f"{sides} {fix}")
