"""What a policy knows of the observations that it was trained on, traced back to Unity's sensors."""

from collections.abc import Iterator, Mapping, Sequence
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


def recorded_in_source(checkpoint: Path) -> dict[str, TrainingSensor]:
    """What a model that this tool wrote records of training, by the key of each input when it is read as a policy."""
    if not is_converted(checkpoint):
        return {}
    model = read_model(checkpoint)
    sensors = read_signature(model).behavior.sensors
    recorded = {}
    for index, sensor in read_training(model, sensors).items():
        recorded[contract.observation(index) if len(sensors) > 1 else ""] = sensor
    return recorded


def training_observations(
    module: ContractModule, recording: Sequence[Array] | None, earlier: Mapping[str, TrainingSensor]
) -> dict[int, TrainingSensor]:
    """By sensor: a normalizer's statistics or else the `recording`'s, and the space's bounds. Images are left out.

    `earlier` is what `recorded_in_source` gave, and is kept wherever the profile now puts those values.
    """
    sizes = [0 if sensor.kind == "image" else sensor.size for sensor in module.behavior.sensors]
    mean, std, low, high = known = np.full((4, sum(sizes)), np.nan)
    policy = module.policy
    has_bounds = any(one.bounds is not None for one in policy.inputs)
    sources = np.full(sum(sizes), "normalizer", object)
    if (has_bounds or earlier or isinstance(policy.network, SteppedNetwork)) and 0 < sum(sizes) <= _MAX_PROBED_VALUES:
        probes = _probes(sum(sizes))
        fed = _feed(module, probes, sizes)
        for normalizer, arrived in _reach_normalizers(policy.network, fed):
            _add_statistics(normalizer, arrived, probes, mean, std)
        for one, steps, values in zip(policy.inputs, policy.steps, fed, strict=True):
            # A wrapper that rescales or clips may or may not have changed the space that was saved.
            if one.bounds is not None and not any(isinstance(step, Affine | Clip) for step in steps):
                _add_bounds(one.bounds, values, probes, low, high)
            if one.key in earlier and not steps:
                _add_earlier(earlier[one.key], values, probes, known, sources)

    sensors = {}
    starts = np.cumsum([0, *sizes])
    for index, own in enumerate(np.split(known, starts[1:-1], axis=1)):
        with_statistics = np.flatnonzero(np.isfinite(own[0]))
        source = sources[starts[index] + with_statistics[0]] if len(with_statistics) else ""
        if not source and sizes[index] and recording and len(recording[index]) >= MIN_RECORDED_STEPS:
            rows = recording[index].reshape(len(recording[index]), -1).astype(np.float64)
            source, own[0], own[1] = "recording", rows.mean(axis=0), rows.std(axis=0)
        if np.isfinite(own).any():
            sensors[index] = TrainingSensor(source, *own)
    return sensors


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


def _trace(arrived: Array, probes: Array) -> tuple[Array, Array, Array, Array]:
    """Find the cells of `arrived` that are one sensor value times a scale plus an offset.

    Returns those cells, the index of each one's sensor value, the scales and the offsets.
    """
    offset, one, numbered, noise = arrived.reshape(len(probes), -1)
    scale = one - offset
    with np.errstate(all="ignore"):
        origin = np.nan_to_num(np.round((numbered - offset) / scale), nan=-1).clip(-1, probes.shape[1]).astype(int)
        confirmed = np.abs((noise - offset) / scale - probes[3, origin % probes.shape[1]]) < 1e-5
    cells = np.flatnonzero(confirmed & (origin >= 0) & (origin < probes.shape[1]))
    return cells, origin[cells], scale[cells], offset[cells]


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


def _add_statistics(normalizer: Normalize, arrived: Array, probes: Array, mean: Array, std: Array) -> None:
    """Write a normalizer's statistics into `mean` and `std`, undoing the steps ahead of it."""
    cells, origin, scale, offset = _trace(arrived, probes)
    step_mean, step_std = (np.broadcast_to(part, arrived[:1].shape).ravel()[cells] for part in normalizer.statistics)
    # Where a stack holds a value several times, the newest frame is written last. Only it is never padding.
    mean[origin] = (step_mean - offset) / scale
    std[origin] = step_std / np.abs(scale)


def _add_bounds(bounds: tuple[Array, Array], fed: Array, probes: Array, low: Array, high: Array) -> None:
    cells, origin, scale, offset = _trace(fed, probes)
    copied = (scale == 1) & (offset == 0)
    for target, values in zip((low, high), bounds, strict=True):
        if values.size in (1, fed[0].size):
            flat = np.resize(values.astype(np.float64), fed[0].size)[cells[copied]]
            # Gym writes an open bound as the largest float32.
            target[origin[copied]] = np.where(np.abs(flat) < 1e30, flat, np.nan)


def _add_earlier(earlier: TrainingSensor, fed: Array, probes: Array, known: Array, sources: Array) -> None:
    """Copy a record into `known`, which is the mean, deviation, low and high of every sensor value."""
    cells, origin, scale, offset = _trace(fed, probes)
    copied = (scale == 1) & (offset == 0) & (cells < len(earlier.mean))
    known[:, origin[copied]] = np.array([earlier.mean, earlier.std, earlier.low, earlier.high])[:, cells[copied]]
    sources[origin[copied]] = earlier.source
