"""Replaying recorded decisions through a model, to see whether the game acted as the model's greedy policy does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.runner import Actions, Runner
from bridge.runner.session import open_engine
from bridge.validate.engine import NUDGES, allowed_gap, nudged
from bridge.validate.models import LoadedModel
from bridge.validate.recording import RecordedDecision, RecordedEpisode


@dataclass(frozen=True, slots=True, eq=False)
class ReplayedDecision:
    """A decision with the model's greedy answer to it. `gap` is the largest difference, with 1 for another index."""

    episode: RecordedEpisode
    decision: RecordedDecision
    greedy: Actions
    gap: float
    differs: bool


class Replayer:
    """Plays episodes greedily, each from empty memory, as training did."""

    def __init__(self, model: LoadedModel, behavior: Behavior, tolerance: float) -> None:
        self.model = model
        self.behavior = behavior
        self.tolerance = tolerance
        self._random = np.random.default_rng(0)
        self._feed: dict[str, Array] = {}
        signature = model.signature
        greedy_outputs = (contract.DETERMINISTIC_CONTINUOUS, contract.DETERMINISTIC_DISCRETE)
        has_greedy_outputs = signature.legacy or any(name in signature.outputs for name in greedy_outputs)
        self._runner = Runner(model.proto, deterministic=has_greedy_outputs, branches=behavior.branches or None)
        # A model from before the Deterministic Inference box is greedy once its noise is taken away.
        self._engine = self._runner.run if has_greedy_outputs else open_engine(model.proto, quiet=True)
        self._runner.engine = self._run
        self._discrete_output = None
        if behavior.branches and not signature.legacy:
            _, discrete = signature.action_outputs(deterministic=has_greedy_outputs)
            self._discrete_output = signature.outputs[discrete]

    def replay(self, episode: RecordedEpisode, earlier: Sequence[list[Array]] = ()) -> Iterator[ReplayedDecision]:
        """Replay one episode, after showing the model the `earlier` observations."""
        self._runner.reset()
        for observations in earlier:
            self._runner.act(observations)
        for decision in episode.decisions:
            greedy = self._runner.act(decision.observations(), blocked=decision.blocked)
            gaps = np.abs(decision.actions.continuous - greedy.continuous)
            differs = not (gaps <= allowed_gap(greedy.continuous, self.tolerance)).all()
            gap = float(np.nan_to_num(gaps, nan=np.inf).max(initial=0))
            if (decision.actions.discrete != greedy.discrete).any() and not self._is_tie(decision):
                differs, gap = True, max(gap, 1.0)
            yield ReplayedDecision(episode, decision, greedy, gap, differs)

    def agrees(self, episode: RecordedEpisode, earlier: Sequence[list[Array]] = ()) -> bool:
        """Whether `replay` reproduces every decision of the episode."""
        return not any(replayed.differs for replayed in self.replay(episode, earlier))

    def _run(self, feed: dict[str, Array]) -> dict[str, Array]:
        """Run the model without noise, and keep its inputs for `_is_tie`."""
        noise = self._runner.signature.inputs.get(contract.EPSILON)
        if noise:
            feed[noise.name] = np.zeros_like(feed[noise.name])
        self._feed = feed
        return dict(self._engine(feed))

    def _is_tie(self, decision: RecordedDecision) -> bool:
        """Whether the model makes the recorded choice too, once its last inputs move by as much as rounding does."""
        if self._discrete_output is None:
            return False
        for _ in range(NUDGES):
            outputs = self._engine({name: nudged(values, self._random) for name, values in self._feed.items()})
            if np.array_equal(outputs[self._discrete_output].ravel(), decision.actions.discrete.ravel()):
                return True
        return False
