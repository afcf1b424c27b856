"""The actions that were sent: their ranges and histograms, and whether the agent may take them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.behavior import Behavior
from bridge.errors import CheckError
from bridge.runner import Actions
from bridge.validate.result import ContinuousAction

BINS = 64
_PENDING_STEPS = 256


class ActionLog:
    """Uses the same memory however long the run. `forbidden` counts the choices that a mask had ruled out."""

    def __init__(self, behavior: Behavior, bounds: Sequence[tuple[float, float]], who: str) -> None:
        self.forbidden = 0
        self._who = who
        self._branches = np.array(behavior.branches, int)
        self._offsets = np.array([0, *accumulate(behavior.branches)])
        self._choices = np.zeros(self._offsets[-1], int)
        self._pending: list[NDArray[Any]] = []
        self._histograms = [_Histogram(limits) for limits in bounds]

    def record(self, actions: Actions, masks: NDArray[np.float32] | None) -> None:
        """Raises `CheckError` for actions that no game could use, since Unity would pass them on unchecked."""
        if self._histograms:
            if not np.isfinite(actions.continuous).all():
                raise self._unusable("a continuous action that is NaN or infinite")
            self._pending.append(actions.continuous)
            if len(self._pending) >= _PENDING_STEPS:
                self._fold()
        if len(self._branches):
            if (outside := (actions.discrete < 0) | (actions.discrete >= self._branches)).any():
                row = actions.discrete[outside.any(axis=1)][0]
                raise self._unusable(f"the action {row.tolist()} for the branches {self._branches.tolist()}")
            columns = actions.discrete + self._offsets[:-1]
            self._choices += np.bincount(columns.ravel(), minlength=len(self._choices))
            if masks is not None:
                self.forbidden += columns.size - int(masks[np.arange(len(columns))[:, None], columns].sum())

    def continuous(self) -> tuple[ContinuousAction, ...]:
        self._fold()
        return tuple(histogram.summary() for histogram in self._histograms if histogram.total)

    def branch_counts(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(part.tolist()) for part in np.split(self._choices, self._offsets[1:])[:-1])

    def _fold(self) -> None:
        if self._pending:
            for histogram, values in zip(self._histograms, np.concatenate(self._pending, dtype=float).T, strict=True):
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
        self._bounds = self._span = bounds
        self._min, self._max, self._sum = np.inf, -np.inf, 0.0

    def add(self, values: NDArray[np.float64]) -> None:
        self._min, self._max = min(self._min, float(values.min())), max(self._max, float(values.max()))
        self._sum += float(values.sum())
        self.total += len(values)
        low, high = self._span
        while self._min < low or self._max > high:
            low, high = low - (high - low) / 2, high + (high - low) / 2
            self._counts = np.pad(self._counts.reshape(-1, 2).sum(axis=1), BINS // 4)
        self._span = low, high
        self._counts += np.histogram(values, BINS, self._span)[0]

    def summary(self) -> ContinuousAction:
        counts = tuple(self._counts.tolist())
        return ContinuousAction(self._min, self._max, self._sum / self.total, self._bounds, self._span, counts)


class RandomPolicy:
    """Uniform actions, within `bounds` and the masks: the score for a model to beat. It stands in for a `Runner`."""

    def __init__(self, behavior: Behavior, bounds: Sequence[tuple[float, float]], seed: int) -> None:
        self._offsets = [0, *accumulate(behavior.branches)]
        self._low, self._high = np.reshape(bounds, (-1, 2)).T
        self._random = np.random.default_rng(seed)

    def act(self, observations: object, masks: NDArray[np.float32] | None, agent_ids: Sequence[int]) -> Actions:
        agents = len(agent_ids)
        continuous = self._random.uniform(self._low, self._high, (agents, len(self._low))).astype(np.float32)
        scores = self._random.random((agents, self._offsets[-1])) + (0 if masks is None else masks)
        choices = [part.argmax(axis=1) for part in np.split(scores, self._offsets[1:], axis=1)[:-1]]
        return Actions(continuous, np.array(choices, np.int32).reshape(len(choices), agents).T)

    def reset(self, agent_ids: Sequence[int]) -> None:
        """It remembers nothing."""
