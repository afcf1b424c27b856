"""What a bare network reads: taken from the agent's sensors, or found by trying the widths of its weights."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from bridge.errors import BridgeError, MissingKeyError, ObservationMismatchError
from bridge.messages import BLANK, flow_yaml
from bridge.policy import Input
from bridge.profile import Observation, Profile
from bridge.sources.bare.inputs import input_of_indices, joined_input

SENSORS_TO_FILL = f"[{{shape: {BLANK}}}]  # as [8]; an image is as {{shape: [3, 84, 84], range: [0, 255]}}"


def sensor_keys(profile: Profile) -> list[str]:
    """The names that the profile gives its observations. A key that is a number only gives a position."""
    keys = []
    for sensor in profile.read_sensors:
        if sensor.key and not sensor.key.isdigit() and sensor.key not in keys:
            keys.append(sensor.key)
    return keys


def inputs_from_sensors(profile: Profile, count: int) -> tuple[Input, ...]:
    """One input for each key of the sensors. Without keys, `count` inputs: all sensors joined, or one each."""
    sensors = profile.read_sensors
    groups = _group_sensors(sensors, sensor_keys(profile), count)
    if not groups or sum(len(group) for group in groups.values()) != len(sensors):
        raise ObservationMismatchError(
            f"The network reads {count} observations, and it is not clear how the {len(sensors)} sensors feed them. "
            "Give each entry of `observations` a `key`."
        )
    if profile.source.index_inputs and not any(sensor.categories for sensor in sensors):
        raise MissingKeyError(
            "source.index_inputs is set, and no sensor says how many values its indices have.",
            {"observations": flow_yaml([{"shape": BLANK, "categories": BLANK}])},
        )
    inputs = []
    for key, group in groups.items():
        if not profile.source.index_inputs or not any(sensor.categories for sensor in group):
            inputs.append(joined_input(key, group, profile.source.frame_stack))
        elif all(sensor.categories for sensor in group):
            inputs.append(input_of_indices(key, group))
        else:
            raise ObservationMismatchError(
                "With source.index_inputs, indices and real numbers cannot be joined into one observation. Give the "
                "sensors with `categories` a `key` of their own, and take them as an argument of their own."
            )
    return tuple(inputs)


def find_input(module: nn.Module, run: Callable[[Tensor], object], label: str) -> Input:
    """Find the one width of a flat observation with which `run` works."""

    def runs(width: int, agents: int) -> bool:
        try:
            run(torch.zeros(agents, width))
        except BridgeError:
            raise
        except Exception:
            return False
        return True

    for agents in (2, 1):  # That it runs for one agent only is explained later.
        fitting = [width for width in weight_widths(module) if runs(width, agents)]
        if len(fitting) > 1 and 1 in fitting:  # One value broadcasts over any normalizer.
            fitting.remove(1)
        if len(fitting) == 1 and not runs(fitting[0] + 1, agents):
            return Input((fitting[0],))
    for part in module.modules():
        if isinstance(part, nn.Embedding):
            raise MissingKeyError(
                f"{label} has an Embedding, and does not record which observations are indices into it.",
                {
                    "observations": f"[{{shape: {BLANK}, categories: {BLANK}}}]  # it has {part.num_embeddings} rows",
                    "source.index_inputs": "true",
                },
            )
    raise MissingKeyError(
        f"{label} does not record the shape of its observation.",
        {"observations": SENSORS_TO_FILL},
    )


def weight_widths(module: nn.Module) -> list[int]:
    """How many values each of the module's matrices reads, smallest first."""
    widths = set()
    for weight in (*module.parameters(), *module.buffers()):
        if not nn.parameter.is_lazy(weight) and weight.ndim > 1:
            widths.add(weight.shape[-1])
    return sorted(widths)


def _group_sensors(sensors: Sequence[Observation], keys: Sequence[str], count: int) -> dict[str, list[Observation]]:
    """The sensors of each input, by its key. A sensor that has no clear place is left out."""
    groups: dict[str, list[Observation]] = {}
    if keys:
        for key in keys:
            groups[key] = [sensor for sensor in sensors if sensor.key == key]
    elif count == 1 and sensors:
        groups[""] = list(sensors)
    elif count == len(sensors):
        positions = [sensor.key or str(index) for index, sensor in enumerate(sensors)]
        for position in map(str, range(count)):
            if position in positions:
                groups[position] = [sensors[positions.index(position)]]
    return groups
