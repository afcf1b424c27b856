"""The simplest change that would make the game's values look like training's: one factor, or another order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.checks.observations.rules import TrainingValues, misfit, off_values, size_of, tells_scale

# Orders are searched only among this many values, and for blocks as long as a quaternion.
_MAX_REORDERED = 128
_MAX_BLOCK = 4
_MAX_SWAPS_TRIED = 400
_KNOWN_FACTORS = {180 / np.pi: "degrees for radians", np.pi / 180: "radians for degrees"}


@dataclass(frozen=True)
class _Guess:
    """A sentence for the user, and the game's values as they would be if it were acted on."""

    text: str
    corrected: Array


def explain(game: Array, expected: TrainingValues, off: Array, labels: Sequence[str]) -> str:
    """A sentence on what explains all the values that are `off`, or "" if nothing does. `labels` names each value."""
    guesses = [*_factors(game, expected, off), *_orders(game, expected, off, labels)]
    guesses = [guess for guess in guesses if not off_values(guess.corrected, expected).any()]
    if not guesses:
        return ""
    return min(guesses, key=lambda guess: np.nansum(misfit(guess.corrected, expected.mean, expected.std))).text


def _factors(game: Array, expected: TrainingValues, off: Array) -> Iterator[_Guess]:
    whole_sensors = np.isin(expected.sensor, expected.sensor[off])
    for scaled, subject in ((whole_sensors, "all values of the sensor"), (off, "these values")):
        factor = _factor(game, expected, scaled)
        if factor is None:
            continue
        text = f"One factor explains it: in the game, {subject} are about {float(f'{factor:.2g}'):g} times training's"
        if np.isnan(expected.mean[scaled]).all():
            text = f"One factor may explain it: {subject} fit the bounds once divided by {float(f'{factor:.2g}'):g}"
        for known, meaning in _KNOWN_FACTORS.items():
            if 0.8 < factor / known < 1.25:
                text += f", as with {meaning}"
        yield _Guess(f"{text}.", np.where(scaled, game / factor, game))


def _factor(game: Array, expected: TrainingValues, scaled: Array) -> float | None:
    """The factor from training's values to the game's, among the values that are `scaled`."""
    telling = scaled & tells_scale(game, expected)
    steady = telling & expected.steady  # These show a change of sign too.
    if steady.any():
        return float(np.median(game[1:-1, steady].mean(axis=0) / expected.mean[steady])) or None
    # Where values that used to cross zero now keep far from it, they have been moved and not scaled.
    moved = telling & (np.abs(game.mean(axis=0)) > 3 * game.std(axis=0)) & (np.abs(expected.mean) < expected.std)
    if 2 * moved.sum() > telling.sum():
        return None
    if telling.any():
        return float(np.median(size_of(game)[telling] / expected.size[telling]))
    bound = np.fmax(np.abs(expected.low), np.abs(expected.high))
    bounded = scaled & (bound > 0)
    if bounded.sum() < 2:  # Some factor brings any single value within its bounds.
        return None
    return float((np.abs(game[:, bounded]).max(axis=0) / bound[bounded]).max()) or None


def _orders(game: Array, expected: TrainingValues, off: Array, labels: Sequence[str]) -> Iterator[_Guess]:
    count = len(off)

    def block(start: int, length: int) -> str:
        return labels[start] if length == 1 else f"{labels[start]} to {labels[start + length - 1]}"

    for first, second, length in _swaps(expected, off)[:_MAX_SWAPS_TRIED]:
        order = np.arange(count)
        order[first : first + length] = np.arange(second, second + length)
        order[second : second + length] = np.arange(first, first + length)
        text = f"A swap explains it: {block(first, length)} and {block(second, length)} fit in each other's place."
        yield _Guess(f"{text} Neighbors of a like size may have moved with them.", game[:, order])
    if 2 < count <= _MAX_REORDERED:
        for start in range(1, count):
            text = f"A swap of order explains it: training had {block(start, count - start)} before the rest."
            yield _Guess(text, np.roll(game, -start, axis=1))


def _swaps(expected: TrainingValues, off: Array) -> list[tuple[int, int, int]]:
    """Pairs of blocks, (start, start, length), that between them hold every value that is off."""
    count, wrong = len(off), np.flatnonzero(off)
    _, starts, lengths = np.unique(expected.sensor, return_index=True, return_counts=True)
    pairs = []
    for index, (first, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        for second in starts[index + 1 :][lengths[index + 1 :] == length].tolist():
            pairs.append((first, second, length))
    for length in range(1, _MAX_BLOCK + 1):
        for first in range(max(0, wrong[0] - length + 1), min(wrong[0], count - length) + 1):
            for second in range(count - length + 1):
                if abs(first - second) >= length:
                    pairs.append((min(first, second), max(first, second), length))

    def holds_all(pair: tuple[int, int, int]) -> bool:
        first, second, length = pair
        return bool(off[first : first + length].sum() + off[second : second + length].sum() == len(wrong))

    return list(filter(holds_all, dict.fromkeys(pairs)))
