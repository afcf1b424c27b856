"""What a bare network reads: taken from the agent's sensors, or found by trying the widths of its weights."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from bridge.errors import BridgeError, InputError, MissingKeyError
from bridge.policy import Input
from bridge.profile import Observation, Profile


def sensor_keys(profile: Profile) -> list[str]:
    """The names that the profile gives its observations. Numbers are only places."""
    keys = (sensor.key for sensor in profile.read_sensors)
    return list(dict.fromkeys(key for key in keys if key and not key.isdigit()))


def given_inputs(profile: Profile, count: int) -> tuple[Input, ...]:
    """One input for each key of the sensors. Without keys, `count` inputs: one of them all, or one of each."""
    sensors = profile.read_sensors
    keys = sensor_keys(profile)
    if keys and all(sensor.key in keys for sensor in sensors):
        groups = {key: [sensor for sensor in sensors if sensor.key == key] for key in keys}
    elif not keys and count == 1 and sensors:
        groups = {"": sensors}
    elif not keys and count == len(sensors):
        places = [sensor.key or str(at) for at, sensor in enumerate(sensors)]
        groups = {str(at): [sensors[places.index(str(at))]] for at in range(count) if str(at) in places}
    else:
        groups = {}
    if sum(map(len, groups.values())) != len(sensors) or not groups:
        raise InputError(
            f"The network reads {count} observations, and it is not clear how the {len(sensors)} sensors feed them. "
            "Give each entry of `observations` a `key`.",
            code="observation-mismatch",
        )
    if profile.source.index_inputs and not any(sensor.categories for sensor in sensors):
        raise MissingKeyError(
            "source.index_inputs is set, and no sensor says how many values its indices have.",
            {"observations": "[{shape: [1], categories: [16]}]"},
        )
    return tuple(
        _indices(key, group)
        if profile.source.index_inputs and any(sensor.categories for sensor in group)
        else _joined(key, group, profile.source.frame_stack)
        for key, group in groups.items()
    )


def found_input(module: nn.Module, run: Callable[[Tensor], object], label: str) -> Input:
    """The one width of a flat observation with which the network runs."""

    def runs(width: int) -> bool:
        try:
            run(torch.zeros(2, width))
        except BridgeError:
            raise
        except Exception:
            return False
        return True

    weights = [x for x in (*module.parameters(), *module.buffers()) if not nn.parameter.is_lazy(x)]
    fitting = [width for width in sorted({x.shape[-1] for x in weights if x.ndim > 1}) if runs(width)]
    fitting = [width for width in fitting if width > 1] or fitting  # One value broadcasts over any normalizer.
    if len(fitting) == 1 and not runs(fitting[0] + 1):
        return Input((fitting[0],))
    if tables := [part for part in module.modules() if isinstance(part, nn.Embedding)]:
        raise MissingKeyError(
            f"{label} has an Embedding, and does not record which observations are indices into it.",
            {
                "observations": f"[{{shape: [1], categories: [{tables[0].num_embeddings}]}}]",
                "source.index_inputs": "true",
            },
        )
    raise MissingKeyError(
        f"{label} does not record the shape of its observation.",
        {"observations": "[{shape: [8]}]  # an image is {shape: [3, 84, 84], range: [0, 255]}"},
    )


def _indices(key: str, sensors: Sequence[Observation]) -> Input:
    if not all(sensor.categories for sensor in sensors):
        raise InputError(
            "With source.index_inputs, indices and real numbers cannot be joined into one observation. Give the "
            "sensors with `categories` a `key` of their own, and take them as an argument of their own.",
            code="observation-mismatch",
        )
    categories = tuple(size for sensor in sensors for size in sensor.categories)
    return Input((len(categories),), key, categories)


def _joined(key: str, sensors: Sequence[Observation], frames: int) -> Input:
    first = sensors[0]
    if all(len(sensor.shape) == 3 and sensor.shape[1:] == first.shape[1:] for sensor in sensors):
        image = Input((frames * sum(sensor.shape[0] for sensor in sensors), *first.shape[1:]), key, layout="chw")
        last = (*image.shape[1:], image.shape[0])
        return dataclasses.replace(image, shape=last, layout="hwc") if first.layout == "hwc" else image
    if len(sensors) == 1 and len(first.shape) == 2:
        return Input((first.shape[0], frames * first.shape[1]), key)
    return Input((frames * sum(sum(sensor.categories) or math.prod(sensor.shape) for sensor in sensors),), key)
