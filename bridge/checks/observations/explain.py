"""The simplest change that would make the game's values look like training's: one factor, or another order."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.checks.observations.rules import (
    GOOD_FIT,
    TrainingValues,
    can_show_factor,
    misfit,
    off_values,
    root_mean_square,
)

# Orders are searched only among this many values, and for blocks as long as a quaternion.
_MAX_REORDERED = 128
_MAX_BLOCK = 4
_MAX_SWAPS_TRIED = 400
_MAX_SENSORS = 16
# A guess explains nothing unless it leaves the values that it changes with at most this share of their misfit.
_MUST_SHRINK_TO = 0.6
# Where no value is off by itself, a guess must bring the mean misfit of so many values down to this.
_MIN_CHANGED = 3
_CLOSE_FIT = 0.3
# A mean of this many deviations is more than a distance or a speed has when it lies near zero.
_CLEAR_OF_ZERO = 1.5
_KNOWN_FACTORS = {180 / np.pi: "degrees for radians", np.pi / 180: "radians for degrees"}


@dataclass(frozen=True)
class _Guess:
    """A sentence for the user, and the game's values as they would be if it were acted on."""

    text: str
    corrected: Array

    def changed(self, game: Array) -> Array:
        """Which of the game's values it changes."""
        return np.asarray((self.corrected != game).any(axis=0))


def explain(game: Array, expected: TrainingValues, off: Array, labels: Sequence[str]) -> str:
    """A sentence on what explains all the values that are `off`, or "" if nothing does. `labels` names each value."""
    guesses = [*_factors(game, expected, off), *_sensor_orders(game, expected, labels)]
    guesses += _orders(game, expected, off, labels)
    before = misfit(game, expected.mean, expected.std)
    best = ""
    best_misfit = np.inf
    for guess in guesses:
        changed = guess.changed(game)
        after = misfit(guess.corrected, expected.mean, expected.std)
        if not changed[off].any() or np.nansum(after[changed]) > _MUST_SHRINK_TO * np.nansum(before[changed]):
            continue
        # Of two guesses that come to the same, the first is the plainer.
        if np.nansum(after) < best_misfit - 1e-6 and not off_values(guess.corrected, expected).any():
            best, best_misfit = guess.text, np.nansum(after)
    return best


def off_by_one_change(game: Array, expected: TrainingValues, labels: Sequence[str]) -> Array:
    """The values that fit poorly, if one factor or another order makes whole sensors fit closely.

    A player who acts otherwise than in training could explain any one of them, but not that one change mends them all.
    """
    guesses = [*_sensor_orders(game, expected, labels), *_sensor_factors(game, expected)]
    before = misfit(game, expected.mean, expected.std)
    off = np.zeros(len(before), bool)
    for guess in guesses:
        changed = guess.changed(game) & np.isfinite(before)
        if changed.sum() < _MIN_CHANGED or before[changed].mean() < GOOD_FIT:
            continue
        after = misfit(guess.corrected, expected.mean, expected.std)[changed]
        if after.mean() < _CLOSE_FIT and np.quantile(after, 0.9) < GOOD_FIT:
            off |= changed & (before > GOOD_FIT)
    return off


def _sensor_factors(game: Array, expected: TrainingValues) -> Iterator[_Guess]:
    """A guess without a sentence for each sensor whose means come much nearer to training's by one factor."""
    for sensor in np.unique(expected.sensor):
        usable = (expected.sensor == sensor) & can_show_factor(game, expected)
        # Another player may also change how much all values vary, but does not move their means by that factor.
        clear_of_zero = usable & (np.abs(expected.mean) > _CLEAR_OF_ZERO * expected.std)
        if not clear_of_zero.any():
            continue
        factor = _median_ratio(game, expected, usable)
        game_mean = game[1:-1, clear_of_zero].mean(axis=0)
        training_mean = expected.mean[clear_of_zero]
        if (3 * np.abs(game_mean / factor - training_mean) < np.abs(game_mean - training_mean)).all():
            yield _Guess("", np.where(usable, game / factor, game))


def _median_ratio(game: Array, expected: TrainingValues, values: Array) -> float:
    """How many times as large as in training the `values` (a mask) typically are."""
    return float(np.median(root_mean_square(game)[values] / expected.size[values]))


def _factors(game: Array, expected: TrainingValues, off: Array) -> Iterator[_Guess]:
    """One factor for the whole of each sensor with a value that is `off`, and then one for only those values."""
    whole_sensors = np.isin(expected.sensor, expected.sensor[off])
    for scaled, subject in ((whole_sensors, "all values of the sensor"), (off, "these values")):
        factor = _factor(game, expected, scaled)
        if factor is None:
            continue
        rounded = float(f"{factor:.2g}")
        text = f"One factor explains it: in the game, {subject} are about {rounded:g} times training's"
        if np.isnan(expected.mean[scaled]).all():
            text = f"One factor may explain it: {subject} fit the bounds once divided by {rounded:g}"
        for known, meaning in _KNOWN_FACTORS.items():
            if 0.8 < factor / known < 1.25:
                text += f", as with {meaning}"
        yield _Guess(f"{text}.", np.where(scaled, game / factor, game))


def _factor(game: Array, expected: TrainingValues, scaled: Array) -> float | None:
    """The factor from training's values to the game's, among the values that are `scaled`."""
    usable = scaled & can_show_factor(game, expected)
    steady = usable & expected.steady  # These show a change of sign too.
    if steady.any():
        return float(np.median(game[1:-1, steady].mean(axis=0) / expected.mean[steady])) or None
    # Where values that crossed zero in training keep far from it, they have been moved and not scaled.
    moved = usable & (np.abs(game.mean(axis=0)) > 3 * game.std(axis=0)) & (np.abs(expected.mean) < expected.std)
    if 2 * moved.sum() > usable.sum():
        return None
    if usable.any():
        return _median_ratio(game, expected, usable)
    bound = np.fmax(np.abs(expected.low), np.abs(expected.high))
    bounded = scaled & (bound > 0)
    if bounded.sum() < 2:  # Some factor brings any single value within its bounds.
        return None
    return float((np.abs(game[:, bounded]).max(axis=0) / bound[bounded]).max()) or None


def _sensor_orders(game: Array, expected: TrainingValues, labels: Sequence[str]) -> Iterator[_Guess]:
    """Two sensors in each other's place, and then each sensor backward or begun from the middle."""
    _, starts, lengths = np.unique(expected.sensor, return_index=True, return_counts=True)
    sensors = list(zip(starts.tolist(), lengths.tolist(), strict=True))[:_MAX_SENSORS]
    for (first, length), (second, other_length) in itertools.combinations(sensors, 2):
        if length == other_length:
            swap = _swap(game, first, second, length, labels)
            yield _Guess(f"{swap.text} Unity puts sensors in the order of their names.", swap.corrected)
    for start, length in sensors:
        if 2 < length <= _MAX_REORDERED:
            backward = np.arange(game.shape[1])
            backward[start : start + length] = range(start + length - 1, start - 1, -1)
            text = f"A swap of order explains it: training had {_block(labels, start, length)} in reverse."
            yield _Guess(text, game[:, backward])
            yield from _rotations(game, start, length, labels)


def _orders(game: Array, expected: TrainingValues, off: Array, labels: Sequence[str]) -> Iterator[_Guess]:
    """Swaps that move the values that are `off`, and then all sensors together begun from the middle."""
    for first, second, length in _swaps(off)[:_MAX_SWAPS_TRIED]:
        swap = _swap(game, first, second, length, labels)
        yield _Guess(f"{swap.text} Neighbors of a like size may have moved with them.", swap.corrected)
    has_several_sensors = expected.sensor.any()
    if has_several_sensors and len(off) <= _MAX_REORDERED:
        yield from _rotations(game, 0, len(off), labels)


def _swap(game: Array, first: int, second: int, length: int, labels: Sequence[str]) -> _Guess:
    order = np.arange(game.shape[1])
    order[first : first + length] = np.arange(second, second + length)
    order[second : second + length] = np.arange(first, first + length)
    blocks = f"{_block(labels, first, length)} and {_block(labels, second, length)}"
    return _Guess(f"A swap explains it: {blocks} fit in each other's place.", game[:, order])


def _rotations(game: Array, start: int, length: int, labels: Sequence[str]) -> Iterator[_Guess]:
    """Each way to move the end of a block of values to its front."""
    for shift in range(1, length):
        order = np.arange(game.shape[1])
        order[start : start + length] = np.roll(order[start : start + length], -shift)
        moved = _block(labels, start + shift, length - shift)
        yield _Guess(f"A swap of order explains it: training had {moved} before the rest.", game[:, order])


def _block(labels: Sequence[str], start: int, length: int) -> str:
    return labels[start] if length == 1 else f"{labels[start]} to {labels[start + length - 1]}"


def _swaps(off: Array) -> list[tuple[int, int, int]]:
    """Pairs of blocks, (start, start, length), that between them hold every value that is off."""
    count = len(off)
    first_off = int(off.argmax())
    off_count = off.sum()
    swaps = []
    for length in range(1, _MAX_BLOCK + 1):
        # One block must hold the first value that is off.
        for one in range(max(0, first_off - length + 1), min(first_off, count - length) + 1):
            for other in range(count - length + 1):
                held = off[one : one + length].sum() + off[other : other + length].sum()
                if abs(one - other) >= length and held == off_count:
                    swaps.append((min(one, other), max(one, other), length))
    return list(dict.fromkeys(swaps))
