"""Comparing a sample of the game's observations with training's, and saying what is off."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Sensor
from bridge.checks.observations.explain import explain, off_by_one_change
from bridge.checks.observations.metadata import TrainingSensor, read_training
from bridge.checks.observations.rules import QUANTILES, TrainingValues, off_values
from bridge.findings import Finding
from bridge.messages import listing

MIN_STEPS = 8

_SOURCES = {"normalizer": "its normalizer's statistics", "recording": "its recording"}


@dataclass(frozen=True, kw_only=True)
class SensorComparison:
    """One sensor in training and in the game, value by value. Of training, what is not known is None.

    `game_low` and `game_high` are the 5th and 95th percentiles over `steps` decisions. `off` lists the indices that
    do not look like training's.
    """

    input: str
    name: str
    source: str
    steps: int
    training_mean: tuple[float | None, ...]
    training_std: tuple[float | None, ...]
    bound_low: tuple[float | None, ...]
    bound_high: tuple[float | None, ...]
    game_low: tuple[float, ...]
    game_median: tuple[float, ...]
    game_high: tuple[float, ...]
    off: tuple[int, ...]

    @property
    def label(self) -> str:
        """The sensor as messages and plots call it, such as `obs_0 (Ball)`."""
        return f"{self.input} ({self.name})" if self.name else self.input


def check_observations(
    model: onnx.ModelProto, expected: Sequence[Sensor], agent: Sequence[Sensor], recorded: Sequence[Array], game: str
) -> list[Finding]:
    """Warn if the observations `recorded` in a demo do not look like those that `model` was trained on.

    `expected` are the model's sensors, and `agent` the demo's. A sensor of another shape is left out, since that is a
    fault of its own.
    """
    observations = {}
    for index, (sensor, values) in enumerate(zip(expected, recorded, strict=False)):
        if index < len(agent) and values.shape[1:] == sensor.shape:
            observations[index] = values
    _, findings = compare_observations(read_training(model, expected), agent, observations, game)
    return findings


def compare_observations(
    training: Mapping[int, TrainingSensor], sensors: Sequence[Sensor], observations: Mapping[int, Array], game: str
) -> tuple[list[SensorComparison], list[Finding]]:
    """Compare each sensor that is in both `training` and `observations`, which holds [steps, *shape] for each.

    `sensors` are the agent's, for their names. `game` says where the observations came from, for the message.
    """
    samples = {}
    for index, known in training.items():
        if index in observations and len(observations[index]) >= MIN_STEPS and len(known.mean):
            rows = observations[index].reshape(len(observations[index]), -1)
            samples[index] = _without_padding(rows, sensors[index])[:, : len(known.mean)].astype(np.float64)
    if not samples:
        return [], []
    expected = TrainingValues.of([training[index] for index in samples])
    sensor_quantiles = [np.quantile(rows, QUANTILES, axis=0, method="nearest") for rows in samples.values()]
    quantiles = np.concatenate(sensor_quantiles, axis=1)
    labels: list[str] = []
    for index, rows in samples.items():
        labels += [f"{contract.observation(index)}[{column}]" for column in range(rows.shape[1])]
    off = off_values(quantiles, expected) | off_by_one_change(quantiles, expected, labels)

    comparisons = []
    for position, (index, rows) in enumerate(samples.items()):
        comparisons.append(_describe(index, sensors[index], training[index], rows, off[expected.sensor == position]))
    if not off.any():
        return comparisons, []
    sentences = [f"The observations of {game} do not look like training's."]
    sentences += [_what_is_off(comparison) for comparison in comparisons if comparison.off][:6]
    sentences.append(explain(quantiles, expected, off, labels))
    sentences.append("Compare the order, units and scaling of what the agent collects with the training environment.")
    return comparisons, [Finding("observations-differ", "warning", " ".join(filter(None, sentences)))]


def _without_padding(rows: Array, sensor: Sensor) -> Array:
    """Unity fills a stack with zeros when an episode begins. Those steps are left out, unless that leaves too few."""
    if sensor.stacked_frames == 1:
        return rows
    oldest_frame = rows[:, : rows.shape[1] // sensor.stacked_frames]
    filled = rows[oldest_frame.any(axis=1)]
    return filled if len(filled) >= MIN_STEPS else rows


def _describe(index: int, sensor: Sensor, training: TrainingSensor, rows: Array, off: Array) -> SensorComparison:
    low, median, high = np.quantile(rows, [0.05, 0.5, 0.95], axis=0)
    return SensorComparison(
        input=contract.observation(index),
        name=sensor.name,
        source=training.source,
        steps=len(rows),
        training_mean=_known(training.mean),
        training_std=_known(training.std),
        bound_low=_known(training.low),
        bound_high=_known(training.high),
        game_low=tuple(low.tolist()),
        game_median=tuple(median.tolist()),
        game_high=tuple(high.tolist()),
        off=tuple(np.flatnonzero(off).tolist()),
    )


def _known(values: Array) -> tuple[float | None, ...]:
    return tuple(None if math.isnan(value) else value for value in values.tolist())


def _what_is_off(sensor: SensorComparison) -> str:
    index = sensor.off[0]
    mean, std = sensor.training_mean[index], sensor.training_std[index]
    low, high = sensor.bound_low[index], sensor.bound_high[index]
    known = []
    if mean is not None and std is not None:
        known.append(f"{mean:.3g} with a deviation of {std:.3g}, by {_SOURCES.get(sensor.source, 'its record')}")
    if low is not None or high is not None:
        low = -math.inf if low is None else low
        high = math.inf if high is None else high
        known.append(f"the bounds {low:g} to {high:g}")
    which = f"index {index} is off: it"
    if len(sensor.off) > 1:
        which = f"indices {listing(map(str, sensor.off), 12)} are off: {index}"
    return (
        f"In {sensor.label}, {which} runs from {sensor.game_low[index]:.3g} to {sensor.game_high[index]:.3g}, "
        f"where training had {', and '.join(known)}."
    )
