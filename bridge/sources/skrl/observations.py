"""What an skrl model reads: the shape of each key of its observation, and the scaler ahead of it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.settings import RunSettings
from bridge.errors import ObservationMismatchError
from bridge.messages import BLANK
from bridge.policy import Input
from bridge.policy.layers import Conv, Linear
from bridge.policy.steps import Normalize, Step
from bridge.policy.weights import Weights
from bridge.profile import Observation, Profile
from bridge.sources.bare.inputs import input_of_indices
from bridge.sources.isaac_lab.messages import (
    RunQuestions,
    custom_network,
    settings_mismatch,
)
from bridge.sources.isaac_lab.networks import (
    first_image,
    observation_size,
    weights_of,
)
from bridge.sources.skrl.find import SCALERS
from bridge.sources.skrl.network import (
    OBSERVATION_NAMES,
    Container,
    ContainerNetwork,
    observation_keys,
)


@dataclass(frozen=True)
class ObservationScaler:
    """A RunningStandardScaler. `statistics` is empty if there is none. `release` is skrl's, if the scalers show it."""

    statistics: Weights
    arguments: RunSettings
    release: int | None


def find_scaler(modules: Mapping[str, Any], settings: RunSettings, file: Path) -> ObservationScaler:
    """Find the scaler of the observations among an agent's `modules`.

    Release 1 calls it `state_preprocessor`, a name that release 2 keeps for the privileged state. Release 2 also
    renames the key when it reads older settings, so the checkpoint and the settings may call it differently.
    """
    agent = settings.section("agent")
    new_name, old_name = SCALERS
    stated = new_name if new_name in agent.values else old_name
    if new_name in modules:
        saved, release = new_name, 2
    elif old_name not in modules:
        saved, release = None, None
    elif not agent.get(stated) and (stated == new_name or agent.get("shared_state_preprocessor")):
        saved, release = None, 2  # What is saved is the scaler of the privileged state.
    else:
        saved, release = old_name, 1
        stated = old_name if agent.get(old_name) else stated
    if saved is None and agent.get(stated):
        difference = f"it has agent.{stated}, and no such statistics are in the file or, under its name, beside it"
        raise settings_mismatch(settings, file, difference)
    kind = agent.text(stated, "RunningStandardScaler")
    if kind.rpartition(".")[2] != "RunningStandardScaler":
        raise custom_network(file, f"the preprocessor {kind}")
    statistics = weights_of(modules[saved] if saved else None, file)
    return ObservationScaler(statistics, agent.section(f"{stated}_kwargs"), release)


def scaler_steps(scaler: ObservationScaler, inputs: Sequence[Input], profile: Profile) -> list[list[Step]]:
    """Give each input its part of the scaler.

    The scaler sees a Dict flattened in sorted order, with the keys that only the critic reads.
    """
    statistics = scaler.statistics
    if not statistics:
        return [[] for _ in inputs]
    mean = statistics.array("running_mean", 1)
    variance = statistics.array("running_variance", 1).astype(np.float64)
    std = np.sqrt(variance) + scaler.arguments.number("epsilon", 1e-8)
    clip = scaler.arguments.number("clip_threshold", 5.0)

    sizes = {one.key: one.size for one in inputs}
    for sensor in profile.observations or ():
        if sensor.ignore and sensor.key and "" not in sizes:
            sizes.setdefault(sensor.key, observation_size([sensor], profile))
    if sum(sizes.values()) != len(mean):
        raise ObservationMismatchError(
            f"The scaler in {statistics.label} is for {len(mean)} values, and `observations` has "
            f"{sum(sizes.values())}. List every key of the observation space, also those that only the critic reads."
        )
    columns = {}
    start = 0
    for key in _in_flat_order(sizes):
        columns[key] = slice(start, start + sizes[key])
        start += sizes[key]
    steps: list[list[Step]] = []
    for one in inputs:
        own_mean = mean[columns[one.key]].reshape(one.shape)
        own_std = std[columns[one.key]].reshape(one.shape)
        steps.append([Normalize(own_mean, own_std, clip, origin=statistics.label)])
    return steps


def _in_flat_order(keys: Iterable[str]) -> list[str]:
    """The keys of a Dict are sorted as text, and the places in a Tuple as numbers."""

    def levels(key: str) -> list[str]:
        return [part.zfill(9) if part.isdigit() else part for part in key.split(".")]

    return sorted(keys, key=levels)


def network_inputs(
    network: ContainerNetwork, statistics: Weights, profile: Profile, questions: RunQuestions
) -> tuple[Input, ...] | None:
    """One input for each key of the observation, in the scaler's order. None if their shapes must be asked for."""
    keys: set[str] = set()
    for expression in network.expressions:
        keys.update(observation_keys(expression))
    sensors = profile.read_sensors
    sensors_by_key = {}
    if keys == {""}:
        sensors_by_key[""] = sensors
    else:
        keys.update(sensor.key for sensor in sensors if sensor.key)
        for key in _in_flat_order(keys):
            sensors_by_key[key] = [sensor for sensor in sensors if sensor.key == key]

    inputs = []
    for key, own_sensors in sensors_by_key.items():
        one = _input(key, own_sensors, network, statistics, profile)
        if one is None:
            _ask_for_shapes(sensors_by_key, network, questions)
            return None
        inputs.append(one)
    return tuple(inputs)


def _ask_for_shapes(keys: Iterable[str], network: ContainerNetwork, questions: RunQuestions) -> None:
    entries = []
    for key in keys:
        fields = [f"shape: {BLANK}"]
        if network.reads("OBSERVATION_SPACE"):
            fields.append(f"categories: {BLANK}")
        if key:
            fields.append(f"key: {key}")
        entries.append("{" + ", ".join(fields) + "}")
    hint = "in Unity's order, with any key that only the critic reads; an image is [channels, height, width]"
    questions.add("the shapes of its observations", {"observations": f"[{', '.join(entries)}]  # {hint}"})


def _input(
    key: str, sensors: Sequence[Observation], network: ContainerNetwork, statistics: Weights, profile: Profile
) -> Input | None:
    """The input for one key, or for "" in a space that has none. None if nothing shows its shape."""
    readers = [container for container in network.containers if key in observation_keys(container.input)]
    for reader in readers:
        if reader.layers and isinstance(reader.layers[0], Conv):
            return _image(key, sensors, reader, profile)
        if re.search(rf"OBSERVATION_SPACE\W*{re.escape(key.partition('.')[0])}", reader.input.text):
            # A Discrete or MultiDiscrete observation, which the network encodes with `one_hot_encoding`.
            return input_of_indices(key, sensors) if any(sensor.categories for sensor in sensors) else None
    if not key and statistics:
        return Input(statistics.array("running_mean", 1).shape)
    for reader in readers:
        weights = [layer.weight for layer in reader.layers if isinstance(layer, Linear | Conv)]
        if not key and weights and reader.input.text.strip() in OBSERVATION_NAMES:
            return Input((int(weights[0].shape[1]),))
    if not sensors:
        return None
    return Input((observation_size(sensors, profile),), key)


def _image(key: str, sensors: Sequence[Observation], reader: Container, profile: Profile) -> Input | None:
    """A convolution takes its channels first, so an image that is permuted for one had them last."""
    camera = first_image(sensors)
    if camera is None:
        return None
    channels = sum(sensor.shape[0] for sensor in sensors) * profile.source.frame_stack
    if "permute" in reader.input.text:
        return Input((*camera.shape[1:], channels), key, layout="hwc")
    return Input((channels, *camera.shape[1:]), key, layout="chw")
