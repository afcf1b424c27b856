"""What a policy knows of the observations that it was trained on, traced back to Unity's sensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bridge import contract
from bridge.arrays import Array
from bridge.builder import ContractModule
from bridge.checks.observations import TrainingSensor, read_training
from bridge.files import is_converted
from bridge.policy.stepped import SteppedNetwork
from bridge.policy.steps import Affine, Clip, Normalize, Stack
from bridge.runner import read_model, read_signature

MIN_RECORDED_STEPS = 8
# The probes number every value in float32, which counts exactly only so far.
_MAX_PROBED_VALUES = 1 << 16


@dataclass(frozen=True)
class _TrainingValues:
    """What is known of each sensor value, with all sensors in one row. NaN stands for not known.

    `sources` says where each value's mean and deviation come from.
    """

    mean: Array
    std: Array
    low: Array
    high: Array
    sources: Array

    @staticmethod
    def unknown(count: int) -> "_TrainingValues":
        mean, std, low, high = np.full((4, count), np.nan)
        return _TrainingValues(mean, std, low, high, sources=np.full(count, "normalizer", object))


@dataclass(frozen=True)
class _Traced:
    """Where values came from: value `cells[i]` is sensor value `origins[i]` times `scales[i]` plus `offsets[i]`."""

    cells: Array
    origins: Array
    scales: Array
    offsets: Array

    @property
    def unchanged(self) -> Array:
        """Which of the cells are plain copies."""
        return np.asarray((self.scales == 1) & (self.offsets == 0))


def recorded_in_source(checkpoint: Path) -> dict[str, TrainingSensor]:
    """What a model that this tool wrote records of training, by the key of each input when it is read as a policy."""
    if not is_converted(checkpoint):
        return {}
    model = read_model(checkpoint)
    sensors = read_signature(model).behavior.sensors
    recorded = {}
    for index, sensor in read_training(model, sensors).items():
        key = contract.observation(index) if len(sensors) > 1 else ""
        recorded[key] = sensor
    return recorded


def training_observations(
    module: ContractModule, recording: Sequence[Array] | None, earlier: Mapping[str, TrainingSensor]
) -> dict[int, TrainingSensor]:
    """What each sensor sent in training, by its index, so that `validate` can compare the game with it.

    That is a normalizer's statistics or else the `recording`'s, and the space's bounds. Images are left out.
    `earlier` is what `recorded_in_source` gave, and is kept wherever the profile now puts those values.
    """
    sizes = [0 if sensor.kind == "image" else sensor.size for sensor in module.behavior.sensors]
    known = _known_to_policy(module, sizes, earlier)
    sensors = {}
    start = 0
    for index, size in enumerate(sizes):
        own = slice(start, start + size)
        start += size
        mean, std, low, high = known.mean[own], known.std[own], known.low[own], known.high[own]
        source = ""
        if np.isfinite(mean).any():
            source = known.sources[own][np.isfinite(mean)][0]
        if not source and size and recording and len(recording[index]) >= MIN_RECORDED_STEPS:
            rows = recording[index].reshape(len(recording[index]), -1).astype(np.float64)
            source = "recording"
            mean = rows.mean(axis=0)
            std = rows.std(axis=0)
        if np.isfinite([mean, std, low, high]).any():
            sensors[index] = TrainingSensor(source, mean, std, low, high)
    return sensors


def _known_to_policy(
    module: ContractModule, sizes: Sequence[int], earlier: Mapping[str, TrainingSensor]
) -> _TrainingValues:
    """Send probes from the sensors to the policy, to learn which statistics and bounds belong to which value."""
    count = sum(sizes)
    known = _TrainingValues.unknown(count)
    policy = module.policy
    has_bounds = any(one.bounds is not None for one in policy.inputs)
    may_know = has_bounds or earlier or isinstance(policy.network, SteppedNetwork)
    if not may_know or not 0 < count <= _MAX_PROBED_VALUES:
        return known

    probes = _probes(count)
    fed = _feed(module, probes, sizes)
    for normalizer, arrived in _reach_normalizers(policy.network, fed):
        _add_statistics(known, normalizer, arrived, probes)
    for one, steps, values in zip(policy.inputs, policy.steps, fed, strict=True):
        # A wrapper that rescales or clips may or may not have changed the space that was saved.
        if one.bounds is not None and not any(isinstance(step, Affine | Clip) for step in steps):
            _add_bounds(known, one.bounds, values, probes)
        if one.key in earlier and not steps:
            _add_earlier(known, earlier[one.key], values, probes)
    return known


def _probes(count: int) -> Array:
    """Four observations that show where each value goes: zeros, ones, each value's number, and noise to confirm it."""
    noise = np.random.default_rng(0).uniform(2, 3, count)
    return np.stack([np.zeros(count), np.ones(count), np.arange(count), noise]).astype(np.float32)


def _feed(module: ContractModule, probes: Array, sizes: Sequence[int]) -> list[Array]:
    """The probes as each of the policy's inputs gets them. Images are black."""
    observations = []
    for sensor, values in zip(module.behavior.sensors, np.split(probes, np.cumsum(sizes)[:-1], axis=1), strict=True):
        if sensor.kind == "image":
            observations.append(torch.zeros(len(probes), *sensor.shape))
        else:
            observations.append(torch.tensor(values).reshape(len(probes), *sensor.shape))
    with torch.no_grad():
        return [values.numpy().astype(np.float64) for values in module.observations(observations)]


def _trace(arrived: Array, probes: Array) -> _Traced:
    """Find the values of `arrived` [4, ...] that are one sensor value times a scale plus an offset."""
    count = probes.shape[1]
    from_zeros, from_ones, from_numbers, from_noise = arrived.reshape(len(probes), -1)
    offsets = from_zeros
    scales = from_ones - from_zeros
    with np.errstate(all="ignore"):
        numbers = np.round((from_numbers - offsets) / scales)
        origins = np.nan_to_num(numbers, nan=-1).clip(-1, count).astype(int)
        noise = (from_noise - offsets) / scales
        confirmed = np.abs(noise - probes[3, origins % count]) < 1e-5
    cells = np.flatnonzero(confirmed & (origins >= 0) & (origins < count))
    return _Traced(cells, origins[cells], scales[cells], offsets[cells])


def _reach_normalizers(network: nn.Module, fed: list[Array]) -> Iterator[tuple[Normalize, Array]]:
    """Put the probes through the steps ahead of the network, and yield each normalizer with what arrives at it."""
    while isinstance(network, SteppedNetwork):
        results = []
        for values, steps in zip(fed, network.steps, strict=True):
            for step in steps:
                if isinstance(step, Normalize):
                    yield step, values
                    values = np.zeros_like(values)  # A second normalizer says nothing new about the sensors.
                elif isinstance(step, Stack):
                    # Each probe is held until it fills the stack.
                    values = np.stack([step.numpy(np.repeat(row[None], step.frames, axis=0))[-1] for row in values])
                elif not isinstance(step, Clip):  # It would cut off the probes, and leaves usual values as they are.
                    values = step.numpy(values)
            results.append(values)
        if network.join is not None:
            results = [np.concatenate([results[index] for index in network.join], axis=1)]
        fed, network = results, network.network


def _add_statistics(known: _TrainingValues, normalizer: Normalize, arrived: Array, probes: Array) -> None:
    """Write a normalizer's statistics into `known`, undoing the steps ahead of it."""
    traced = _trace(arrived, probes)
    mean, std = normalizer.statistics
    mean = np.broadcast_to(mean, arrived[:1].shape).ravel()[traced.cells]
    std = np.broadcast_to(std, arrived[:1].shape).ravel()[traced.cells]
    # Where a stack holds a value several times, the newest frame is written last. Only it is never padding.
    known.mean[traced.origins] = (mean - traced.offsets) / traced.scales
    known.std[traced.origins] = std / np.abs(traced.scales)


def _add_bounds(known: _TrainingValues, bounds: tuple[Array, Array], fed: Array, probes: Array) -> None:
    """Write the bounds of an input's space into `known`, for the values that reach the input unchanged."""
    traced = _trace(fed, probes)
    cells = traced.cells[traced.unchanged]
    origins = traced.origins[traced.unchanged]
    for target, values in zip((known.low, known.high), bounds, strict=True):
        if values.size in (1, fed[0].size):
            flat = np.resize(values.astype(np.float64), fed[0].size)[cells]
            # Gym writes an open bound as the largest float32.
            target[origins] = np.where(np.abs(flat) < 1e30, flat, np.nan)


def _add_earlier(known: _TrainingValues, earlier: TrainingSensor, fed: Array, probes: Array) -> None:
    """Copy an earlier model's record of an input into `known`, for the values that reach the input unchanged."""
    traced = _trace(fed, probes)
    copied = traced.unchanged & (traced.cells < len(earlier.mean))
    cells = traced.cells[copied]
    origins = traced.origins[copied]
    known.mean[origins] = earlier.mean[cells]
    known.std[origins] = earlier.std[cells]
    known.low[origins] = earlier.low[cells]
    known.high[origins] = earlier.high[cells]
    known.sources[origins] = earlier.source
