"""Which of the game's values are off, given what is known of training's.

A better player stays in a small part of what training saw, and a worse one strays far beyond it. Both begin their
episodes where training did, and neither changes every value by the same factor. The rules ask for what no player does.

`game` is always [quantiles, values]: each column is one value's distribution, from its least to its greatest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.checks.observations.metadata import TrainingSensor

QUANTILES = np.linspace(0, 1, 65)

# A value is off if it never comes within this many of training's standard deviations,
NEVER_WITHIN = 5.0
# or if a quarter of the time it is this many times as large as in training, beyond how far the player strays,
TIMES_LARGER = 25.0
# or if for this share of the time it is outside the space's bounds by this share of their width.
OUTSIDE_BOUNDS = 0.1
# A sensor is off if all its values are this many times too large, or at their greatest this many times too small.
ALL_LARGER = 7.0
ALL_SMALLER = 10.0
# How far apart the factors of a sensor's values may lie and still be one factor.
FACTOR_SPREAD = 2.0
# Values have changed places if each one's `misfit` is poor where it is, and good in the place of another.
POOR_FIT = 1.2
GOOD_FIT = 0.7
_MAX_MISPLACED = 16


@dataclass(frozen=True, eq=False)
class TrainingValues:
    """The values of all compared sensors, side by side. `sensor` gives the sensor that each value belongs to."""

    mean: Array
    std: Array
    low: Array
    high: Array
    sensor: Array

    @staticmethod
    def of(sensors: Sequence[TrainingSensor]) -> "TrainingValues":
        """The values of `sensors`, in their order."""
        mean = np.concatenate([sensor.mean for sensor in sensors])
        std = np.concatenate([_trusted_std(sensor) for sensor in sensors])
        # Spaces are often declared carelessly. A bound that training itself broke says nothing about the game.
        seen = 2 * np.concatenate([sensor.std for sensor in sensors])
        low = np.concatenate([sensor.low for sensor in sensors])
        high = np.concatenate([sensor.high for sensor in sensors])
        broken = (mean - seen < low) | (mean + seen > high)
        owners = np.repeat(np.arange(len(sensors)), [len(sensor.mean) for sensor in sensors])
        return TrainingValues(mean, std, np.where(broken, np.nan, low), np.where(broken, np.nan, high), owners)

    @property
    def size(self) -> Array:
        """The root mean square of each value."""
        return np.asarray(np.hypot(self.mean, self.std))

    @property
    def steady(self) -> Array:
        """Which values kept away from zero. Such a value has much the same mean for any player."""
        return np.asarray(np.abs(self.mean) > 3 * self.std)


def misfit(game: Array, mean: Array, std: Array) -> Array:
    """How unlike training each value is, by where it lies and how much it varies: 0 if alike, 1 at a factor of e."""
    spread = game[1:-1].std(axis=0)
    floor = 0.01 * (np.hypot(mean, std) + root_mean_square(game)) + 1e-12
    apart = np.abs(game[1:-1].mean(axis=0) - mean) / (std + spread + floor)
    return np.asarray(np.log1p(apart) + np.abs(np.log((spread + floor) / (std + floor))))


def root_mean_square(game: Array) -> Array:
    """The root mean square of each value, without its extremes."""
    return np.asarray(np.sqrt(np.mean(game[1:-1] ** 2, axis=0)))


def off_values(game: Array, expected: TrainingValues) -> Array:
    """For each value, whether it is off: by itself, or as part of a sensor that is on another scale."""
    off = _never_near(game, expected) | _far_larger(game, expected) | _outside_bounds(game, expected)
    off |= _changed_places(game, expected)
    for sensor in np.unique(expected.sensor):
        usable = (expected.sensor == sensor) & can_show_factor(game, expected)
        if _on_another_scale(game[:, usable], expected.size[usable]):
            off |= usable
    return np.asarray(off)


def can_show_factor(game: Array, expected: TrainingValues) -> Array:
    """Which values can show a factor: those with statistics that are neither flags nor nearly always zero."""
    return np.asarray((expected.size > 0) & (root_mean_square(game) > 0) & ~_is_flag(game, expected))


def _trusted_std(sensor: TrainingSensor) -> Array:
    """Training's standard deviations, widened if they come from a recording.

    A recording is one episode, in which a goal or a layout stays fixed, so it understates how much values vary.
    """
    if sensor.source != "recording" or np.isnan(sensor.mean).all():
        return sensor.std
    size = np.hypot(sensor.mean, sensor.std)
    typical = np.median(size[size > 0]) if (size > 0).any() else 1.0
    return np.asarray(np.maximum(sensor.std, np.maximum(size, typical) / 2))


def _is_flag(game: Array, expected: TrainingValues) -> Array:
    """Which values are only ever 0 or 1. One that was rare in training may be set all the time for another player."""
    return np.asarray(np.isin(game, (0, 1)).all(axis=0) & (expected.mean >= 0) & (expected.mean <= 1))


def _never_near(game: Array, expected: TrainingValues) -> Array:
    # The mean is stored to seven digits, which a value that never varied would show.
    reach = NEVER_WITHIN * expected.std + 1e-5 * np.abs(expected.mean)
    away = (game.min(axis=0) > expected.mean + reach) | (game.max(axis=0) < expected.mean - reach)
    varied_in_training = expected.std > 1e-3
    return np.asarray(away & ~(_is_flag(game, expected) & varied_in_training))


def _far_larger(game: Array, expected: TrainingValues) -> Array:
    # A poor player makes most free values larger, and a product of two of them much larger.
    free = can_show_factor(game, expected) & ~expected.steady
    ratios = root_mean_square(game)[free] / expected.size[free]
    straying = np.quantile(ratios, 0.5, method="lower") if len(ratios) > 1 else 1.0
    if not 1 <= straying <= TIMES_LARGER:
        straying = 1.0
    often = np.mean(np.abs(game) > TIMES_LARGER * straying * expected.size, axis=0) >= 0.25
    return np.asarray(often & ~_is_flag(game, expected))


def _outside_bounds(game: Array, expected: TrainingValues) -> Array:
    width = expected.high - expected.low
    margin = OUTSIDE_BOUNDS * np.where(np.isnan(width), root_mean_square(game), width)
    outside = (game < expected.low - margin) | (game > expected.high + margin)
    return np.asarray(outside.mean(axis=0) >= OUTSIDE_BOUNDS)


def _changed_places(game: Array, expected: TrainingValues) -> Array:
    """The values that fit poorly, if there are few and every one of them fits well in the place of another."""
    poor = misfit(game, expected.mean, expected.std) > POOR_FIT
    indices = np.flatnonzero(poor)
    if 2 <= len(indices) <= _MAX_MISPLACED:
        fits = misfit(game[:, indices, None], expected.mean[indices], expected.std[indices]) < GOOD_FIT
        if fits.any(axis=0).all() and fits.any(axis=1).all():
            return np.asarray(poor)
    return np.zeros_like(poor)


def _on_another_scale(game: Array, training_size: Array) -> bool:
    if len(training_size) < 2:
        return False
    if (np.abs(game).max(axis=0) * ALL_SMALLER < training_size).mean() >= 0.8:
        return True
    least, median, most = np.quantile(root_mean_square(game) / training_size, [0.1, 0.5, 0.9])
    one_factor = len(training_size) >= 3 and most <= least * FACTOR_SPREAD
    return bool(least >= ALL_LARGER and (one_factor or median >= TIMES_LARGER))
