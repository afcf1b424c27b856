"""A bounded sample of the observations that a game sent."""

from collections.abc import Iterable, Sequence

import numpy as np

from bridge.arrays import Array

MAX_ROWS = 2048
# With very many agents, a few steps fill all the rows, but do not show a whole episode.
_MIN_STEPS_TO_THIN = 48


class ObservationLog:
    """Keeps steps that are spread evenly over the run, however long it is, of the sensors with these `indices`."""

    def __init__(self, indices: Iterable[int]) -> None:
        self._indices = list(indices)
        self._kept: list[dict[int, Array]] = []
        self._rows = 0
        self._steps = 0
        self._stride = 1

    def wants_step(self) -> bool:
        """Count one step, and say whether to `add` it. The first always is, since it shows how episodes begin."""
        self._steps += 1
        return bool(self._indices) and (self._steps - 1) % self._stride == 0

    def add(self, observations: Sequence[Array]) -> None:
        """`observations` has [agents, *shape] for every sensor."""
        self._kept.append({index: observations[index] for index in self._indices})
        self._rows += len(observations[0])
        # Thinning by three keeps the sample from falling into step with episodes of an even length.
        if self._rows > MAX_ROWS and len(self._kept) >= _MIN_STEPS_TO_THIN:
            self._kept = self._kept[::3]
            self._rows = sum(len(step[self._indices[0]]) for step in self._kept)
            self._stride *= 3

    def sample(self) -> dict[int, Array]:
        """[rows, *shape] by sensor."""
        if not self._kept:
            return {}
        return {index: np.concatenate([step[index] for step in self._kept]) for index in self._indices}
