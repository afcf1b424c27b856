"""Which of an agent's sensors a policy reads, where the two do not simply line up."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.behavior import Sensor
from bridge.messages import flow_yaml
from bridge.profile import Observation

# Every subset of the sensors of one kind is tried.
_MAX_SENSORS = 12


@dataclass(frozen=True)
class SensorArrangement:
    """The `observations` with which a profile would fit the agent.

    Unless it is `certain`, only sizes speak for it, and the user must confirm it.
    """

    observations: tuple[Observation, ...]
    certain: bool

    def as_lines(self) -> str:
        """The indented lines to put in a profile."""
        lines = ["    observations:"]
        for one in self.observations:
            entry = {key: getattr(one, key) for key in ("shape", "key", "goal", "ignore") if getattr(one, key)}
            lines.append(f"      - {flow_yaml(entry)}")
        return "\n".join(lines)


def arrange_sensors(sensors: Sequence[Sensor], wanted: Sequence[Observation]) -> SensorArrangement | None:
    """Give the agent's images to the policy's images, its vectors to the policy's vectors, and so on.

    `wanted` has one entry for each input of the policy. Vectors are joined in the agent's order, as Unity's gym wrapper
    joins them. Sensors that are left over are ignored. None means that the sizes do not add up.
    """
    keys: dict[int, str | None] = {}  # For each sensor that is read, the key of its input.
    certain = True
    for kind in ("vector", "buffer", "image"):
        inputs = [one for one in wanted if Sensor(one.shape).kind == kind]
        if not inputs:
            continue
        available = [index for index, sensor in enumerate(sensors) if sensor.kind == kind]
        choices = _choices(available, sensors, inputs)
        if not choices:
            return None
        # An image's shape tells it from another. That some vectors add up may be chance.
        if len(choices) > 1 or (kind == "vector" and len(choices[0]) < len(available)):
            certain = False
        for index in choices[0]:
            # Among several inputs of one kind, the builder matches by order or shape, and warns of it.
            keys[index] = inputs[0].key if len(inputs) == 1 else None
    observations = []
    for index, sensor in enumerate(sensors):
        unread = index not in keys
        observations.append(
            Observation.model_construct(shape=sensor.shape, goal=sensor.goal, key=keys.get(index), ignore=unread)
        )
    return SensorArrangement(tuple(observations), certain)


def _choices(available: list[int], sensors: Sequence[Sensor], inputs: Sequence[Observation]) -> list[tuple[int, ...]]:
    """The sets of sensors that hold as many values as `inputs`: all that are available, or else each smaller set."""
    size = sum(math.prod(one.shape) for one in inputs)
    if sum(sensors[index].size for index in available) == size:
        return [tuple(available)]
    if len(available) > _MAX_SENSORS:
        return []
    # Sensors are joined on their first axis, so the others must match.
    trailing_shapes = {one.shape[1:] for one in inputs}
    alike = [index for index in available if sensors[index].shape[1:] in trailing_shapes]
    choices = []
    for count in range(1, len(alike) + 1):
        for chosen in itertools.combinations(alike, count):
            if sum(sensors[index].size for index in chosen) == size:
                choices.append(chosen)
    return choices
