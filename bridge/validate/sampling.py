"""Whether recorded actions could be samples of a model.

Unity's noise is not recorded, so a sampled action cannot be reproduced. But it can be put among fresh samples for the
same decision. If it came from the same model, then it is on average no nearer to the greedy action than they are, no
further, no rarer, not to one side, and no easier to predict from the observations.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.unity.branches import branch_starts
from bridge.validate.engine import allowed_gap
from bridge.validate.models import LoadedModel
from bridge.validate.replay import ReplayedDecision

SAMPLES = 32
# With fewer decisions, another model's actions would pass for samples too.
MIN_DECISIONS = 40
# A policy that is nearly uniform may take any action, so it takes longer to see that another model is choosing.
MIN_DECISIONS_IF_UNIFORM = 100
MAX_DECISIONS = 1000
# An upper bound on the chance that true samples are taken for something else.
FALSE_ALARM = 0.005
_MAX_VALUES = 100_000_000
_MAX_STATISTICS = 256
_MAX_FEATURES = 256
_MIN_EPISODES = 4


class SamplingTest:
    """Draws samples for some of the `replayed` decisions, from all over the recording. `tested` lists those."""

    def __init__(
        self, model: LoadedModel, behavior: Behavior, replayed: Sequence[ReplayedDecision], tolerance: float
    ) -> None:
        self._behavior = behavior
        self._tolerance = tolerance
        self._runner = model.runner(behavior, seed=0, deterministic=False)
        self._runner.engine = self._run
        self._memory_input = model.signature.inputs.get(contract.RECURRENT_IN)
        self._last_memories: Array | None = None
        self._nearest_sample: int | None = None
        self._predictor = _ChoicePredictor(behavior.branches)
        self._has_noise = False

        values_per_decision = SAMPLES * max(1, sum(sensor.size for sensor in behavior.sensors))
        count = int(np.clip(_MAX_VALUES // values_per_decision, MIN_DECISIONS_IF_UNIFORM, MAX_DECISIONS))
        self.tested = _evenly_spaced(replayed, count, whole_episodes=model.has_memory)
        # [decisions, samples + 1, statistics]. Each decision's last row is for the recorded action.
        self._statistics = np.array([self._sample_and_measure(step) for step in self.tested])

    def fits(self, chosen: Sequence[bool] | None = None) -> bool:
        """Whether the recorded actions, or the `chosen` ones of those tested, are like the model's samples."""
        statistics = self._statistics
        if chosen is not None:
            statistics = statistics[np.array(chosen, bool)]
        if not self._has_noise or not len(statistics) or not np.isfinite(statistics).all():
            return False
        # For each statistic: how far the recorded actions' total is from the expected one, and that total's variance.
        centered = statistics - statistics.mean(axis=1, keepdims=True)
        deviation = np.abs(centered[:, -1].sum(axis=0))
        variance = (centered**2).mean(axis=1).sum(axis=0)
        largest_term = np.abs(centered).max(axis=(0, 1))
        # Bernstein's inequality, which also holds for rare actions, where a normal approximation does not.
        p_values = 2 * np.exp(-(deviation**2) / (2 * (variance + largest_term * deviation / 3) + 1e-12))
        # Bonferroni's correction for testing them all.
        return bool(p_values.min() * len(p_values) >= FALSE_ALARM)

    def has_enough_decisions(self) -> bool:
        """Whether a fit means something: it needs more decisions, the less the model prefers some actions to others."""
        if len(self.tested) < MIN_DECISIONS:
            return False
        if self._behavior.continuous or len(self.tested) >= MIN_DECISIONS_IF_UNIFORM:
            return True
        # In between, the greedy action must have been taken three deviations more often than a uniform policy would.
        greedy_count = 0
        expected = variance = 0.0
        starts = branch_starts(self._behavior.branches)
        for step in self.tested:
            allowed_counts = np.array(self._behavior.branches)
            if step.decision.blocked is not None:
                allowed_counts -= np.add.reduceat(step.decision.blocked[0].astype(int), starts)
            chance = 1 / np.maximum(allowed_counts, 1)
            greedy_count += int((step.decision.actions.discrete == step.greedy.discrete).sum())
            expected += chance.sum()
            variance += (chance * (1 - chance)).sum()
        return greedy_count > expected + 3 * math.sqrt(variance)

    def _run(self, feed: dict[str, Array]) -> dict[str, Array]:
        """Memory may hold the last action, so every sample goes on from the one that was nearest to the recorded."""
        if self._memory_input and self._last_memories is not None and self._nearest_sample is not None:
            name = self._memory_input.name
            if len(self._last_memories) == len(feed[name]) == SAMPLES:
                memory = self._last_memories[[self._nearest_sample]]
                feed[name] = np.repeat(memory, SAMPLES, axis=0).reshape(feed[name].shape)
        outputs = self._runner.run(feed)
        self._last_memories = outputs.get(self._runner.signature.outputs.get(contract.RECURRENT_OUT, ""))
        return outputs

    def _sample_and_measure(self, step: ReplayedDecision) -> Array:
        """Statistics of fresh samples for one decision, and last of its recorded action: [samples + 1, statistics]."""
        decision, greedy = step.decision, step.greedy
        if decision.step == 1:
            self._runner.reset()
            self._nearest_sample = None
        observations = [np.repeat(values, SAMPLES, axis=0) for values in decision.observations()]
        blocked = None if decision.blocked is None else decision.blocked[0]
        samples = self._runner.act(observations, blocked=blocked)

        # Continuous actions as offsets from the greedy one, in units of their root mean square.
        offsets = np.concatenate([samples.continuous, decision.actions.continuous]) - greedy.continuous
        offsets[np.abs(offsets) <= allowed_gap(greedy.continuous, self._tolerance)] = 0
        offsets /= np.sqrt((offsets**2).mean(axis=0)) + 1e-12
        choices = np.concatenate([samples.discrete, decision.actions.discrete])
        not_greedy = choices != greedy.discrete
        if offsets[:-1].any() or not_greedy[:-1].any():
            self._has_noise = True

        # Another discrete choice outweighs any continuous offset.
        distances = np.abs(offsets[:-1] - offsets[-1]).sum(axis=1) + 1e3 * (choices[:-1] != choices[-1]).sum(axis=1)
        self._nearest_sample = int(distances.argmin())

        frequency = (choices[:, None] == choices[None]).mean(axis=1)
        statistics = [
            np.abs(offsets).sum(axis=1),  # The distance from the greedy action.
            not_greedy.sum(axis=1),
            -np.log(frequency).sum(axis=1),  # How rare the choices are.
        ]
        if self._behavior.branches:
            statistics.append(self._predictor.rate_and_learn([values[0] for values in observations], choices))
        # A bias shows in each offset by itself, and in whether each discrete action was taken.
        statistics.extend(offsets.T)
        for branch_choices, size in zip(choices.T, self._behavior.branches, strict=True):
            statistics.extend(branch_choices == action for action in range(min(size, _MAX_STATISTICS)))
        return np.array(statistics[:_MAX_STATISTICS], np.float32).T


class _ChoicePredictor:
    """Learns, decision by decision, how the recorded choices depart from the model's as the observations change.

    Noise does not depend on observations, so for true samples it learns nothing. Another model's choices do.
    """

    def __init__(self, branches: Sequence[int]) -> None:
        self._starts = branch_starts(branches)
        self._action_count = sum(branches)
        self._features: deque[Array] = deque(maxlen=MIN_DECISIONS_IF_UNIFORM)
        # For each decision and action: 1 if it was the recorded choice, less its share of the samples.
        self._residuals: deque[Array] = deque(maxlen=MIN_DECISIONS_IF_UNIFORM)

    def rate_and_learn(self, observations: Sequence[Array], choices: Array) -> Array:
        """How well earlier decisions predict each row of `choices`, from -1 to 1. The last row is the recorded one."""
        flat = np.concatenate([values.ravel() for values in observations])
        features = flat[:: 1 + len(flat) // _MAX_FEATURES].astype(np.float64)
        columns = choices + self._starts
        ratings = np.zeros(len(choices))
        if self._features:
            earlier = np.array(self._features)
            mean = earlier.mean(axis=0)
            variance = earlier.var(axis=0) + 1e-12
            similarity = (earlier - mean) @ ((features - mean) / variance)
            predicted_residual = similarity @ np.array(self._residuals)
            ratings = predicted_residual[columns].sum(axis=1)
            ratings -= ratings.mean()
            ratings /= np.abs(ratings).max() + 1e-12

        residual = -np.bincount(columns[:-1].ravel(), minlength=self._action_count) / SAMPLES
        residual[columns[-1]] += 1
        self._features.append(features)
        self._residuals.append(residual)
        return ratings


def _evenly_spaced(replayed: Sequence[ReplayedDecision], count: int, *, whole_episodes: bool) -> list[ReplayedDecision]:
    """At most `count` decisions from all over. A model with memory must be shown each episode from its start."""
    stride = math.ceil(len(replayed) / count)
    if stride == 1 or not whole_episodes:
        return list(replayed[::stride])
    episodes = list(dict.fromkeys(step.episode for step in replayed))
    episode_stride = min(stride, math.ceil(len(episodes) / _MIN_EPISODES))
    chosen = set(episodes[::episode_stride])
    steps_each = max(1, count // len(chosen))
    return [step for step in replayed if step.episode in chosen and step.decision.step <= steps_each]
