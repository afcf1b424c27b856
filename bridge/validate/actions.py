"""The actions that were sent: their ranges and histograms, and whether the agent may take them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.errors import CheckError
from bridge.runner import Actions
from bridge.unity.branches import best_in_branches, branch_starts
from bridge.validate.result import ContinuousAction

BINS = 64
_PENDING_STEPS = 256


class ActionLog:
    """Tallies one behavior's actions, in the same memory however long the run.

    `forbidden` counts the choices that a mask had ruled out. `who` names the model and the behavior in errors.
    """

    def __init__(self, behavior: Behavior, bounds: Sequence[tuple[float, float]], who: str) -> None:
        self.forbidden = 0
        self._who = who
        self._branches = np.array(behavior.branches, int)
        self._starts = branch_starts(behavior.branches)
        self._choice_counts = np.zeros(sum(behavior.branches), int)
        self._pending: list[Array] = []
        self._histograms = [_Histogram(limits) for limits in bounds]

    def record(self, actions: Actions, masks: NDArray[np.float32] | None) -> None:
        """Raises `CheckError` for actions that no game could use, since Unity would pass them on unchecked."""
        if self._histograms:
            self._record_continuous(actions.continuous)
        if len(self._branches):
            self._record_discrete(actions.discrete, masks)

    def continuous(self) -> tuple[ContinuousAction, ...]:
        """The range and histogram of each continuous action; nothing if none was sent."""
        self._flush()
        return tuple(histogram.summary() for histogram in self._histograms if histogram.total)

    def branch_counts(self) -> tuple[tuple[int, ...], ...]:
        """How often each action of each branch was chosen."""
        counts = []
        for start, size in zip(self._starts, self._branches, strict=True):
            counts.append(tuple(self._choice_counts[start : start + size].tolist()))
        return tuple(counts)

    def _record_continuous(self, values: Array) -> None:
        if not np.isfinite(values).all():
            raise self._unusable("a continuous action that is NaN or infinite")
        self._pending.append(values)
        if len(self._pending) >= _PENDING_STEPS:
            self._flush()

    def _record_discrete(self, choices: Array, masks: NDArray[np.float32] | None) -> None:
        outside = (choices < 0) | (choices >= self._branches)
        if outside.any():
            row = choices[outside.any(axis=1)][0]
            raise self._unusable(f"the action {row.tolist()} for the branches {self._branches.tolist()}")
        columns = choices + self._starts
        self._choice_counts += np.bincount(columns.ravel(), minlength=len(self._choice_counts))
        if masks is not None:
            allowed = np.take_along_axis(masks, columns, axis=1)
            self.forbidden += columns.size - int(allowed.sum())

    def _flush(self) -> None:
        """Move the pending steps into the histograms, which would be slow one step at a time."""
        if self._pending:
            columns = np.concatenate(self._pending, dtype=float).T
            for histogram, values in zip(self._histograms, columns, strict=True):
                histogram.add(values)
            self._pending = []

    def _unusable(self, what: str) -> CheckError:
        message = f"{self._who} gave {what}. Run `mlagents-bridge check` on the model, and convert it again."
        return CheckError(message, code="unusable-action")


class _Histogram:
    """Its bins span the bounds at first. The span doubles to take in new values, and pairs of bins then become one."""

    def __init__(self, bounds: tuple[float, float]) -> None:
        self.total = 0
        self._counts = np.zeros(BINS, int)
        self._bounds = bounds
        self._span = bounds
        self._min = np.inf
        self._max = -np.inf
        self._sum = 0.0

    def add(self, values: NDArray[np.float64]) -> None:
        self._min = min(self._min, float(values.min()))
        self._max = max(self._max, float(values.max()))
        self._sum += float(values.sum())
        self.total += len(values)
        low, high = self._span
        while self._min < low or self._max > high:
            margin = (high - low) / 2
            low, high = low - margin, high + margin
            merged_pairs = self._counts.reshape(-1, 2).sum(axis=1)
            self._counts = np.pad(merged_pairs, BINS // 4)
        self._span = low, high
        self._counts += np.histogram(values, BINS, self._span)[0]

    def summary(self) -> ContinuousAction:
        counts = tuple(self._counts.tolist())
        return ContinuousAction(self._min, self._max, self._sum / self.total, self._bounds, self._span, counts)


class RandomPolicy:
    """Uniform actions, within `bounds` and the masks: the score for a model to beat. It stands in for a `Runner`."""

    def __init__(self, behavior: Behavior, bounds: Sequence[tuple[float, float]], seed: int) -> None:
        self._branches = behavior.branches
        self._low, self._high = np.reshape(bounds, (-1, 2)).T
        self._random = np.random.default_rng(seed)

    def act(self, observations: object, masks: NDArray[np.float32] | None, agent_ids: Sequence[int]) -> Actions:
        agents = len(agent_ids)
        continuous = self._random.uniform(self._low, self._high, (agents, len(self._low))).astype(np.float32)
        # Each branch takes its highest score, and an allowed action always scores above a masked one.
        scores = self._random.random((agents, sum(self._branches)))
        if masks is not None:
            scores += masks
        return Actions(continuous, best_in_branches(scores, self._branches))

    def reset(self, agent_ids: Sequence[int]) -> None:
        """It remembers nothing."""
