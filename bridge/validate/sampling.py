"""Whether recorded actions could be samples of a model.

Unity's noise is not recorded, so a sampled action cannot be reproduced. But it can be put among fresh samples for the
same decision. If it came from the same model, then it is on average no nearer to the greedy action than they are, no
further, no rarer, not to one side, and no easier to predict from the observations.
"""

import math
from collections.abc import Sequence

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.validate.models import LoadedModel
from bridge.validate.replay import Replayed

SAMPLES = 32
# With fewer decisions, another model's actions would pass for samples too.
MIN_DECISIONS = 40
# A policy that is nearly uniform may take any action, so it takes longer to see that another model is choosing.
MIN_DECISIONS_IF_UNIFORM = 100
MAX_DECISIONS = 1000
# An upper bound on the chance that true samples are taken for something else.
FALSE_ALARM = 0.005
_MAX_VALUES = 100_000_000
_MAX_COLUMNS = 256
_MAX_FEATURES = 256
_MIN_EPISODES = 4


class SamplingTest:
    """Draws samples for some of the `replayed` decisions, from all over the recording. `tested` lists those."""

    def __init__(self, model: LoadedModel, behavior: Behavior, replayed: Sequence[Replayed], tolerance: float) -> None:
        self._behavior, self._tolerance = behavior, tolerance
        self._runner = model.runner(behavior, seed=0, deterministic=False)
        self._runner.engine = self._run
        self._memory_in = model.signature.inputs.get(contract.RECURRENT_IN)
        self._memories: Array | None = None
        self._nearest: int | None = None
        self._predictor = _ChoicePredictor(behavior.branches)
        self.has_noise = False

        values = SAMPLES * max(1, sum(sensor.size for sensor in behavior.sensors))
        count = int(np.clip(_MAX_VALUES // values, MIN_DECISIONS_IF_UNIFORM, MAX_DECISIONS))
        self.tested = _spread(replayed, count, whole_episodes=bool(model.signature.memory_size))
        self._scores = np.array([self._score(one) for one in self.tested])

    def fits(self, chosen: Sequence[bool] | None = None) -> bool:
        """Whether the recorded actions, or the `chosen` ones of them, are like the model's samples."""
        scores = self._scores if chosen is None else self._scores[np.array(chosen, bool)]
        if not self.has_noise or not len(scores) or not np.isfinite(scores).all():
            return False
        # scores is [decisions, samples + 1, measures], and each decision's last row is the recorded action.
        centered = scores - scores.mean(axis=1, keepdims=True)
        excess = np.abs(centered[:, -1].sum(axis=0))
        variance = (centered**2).mean(axis=1).sum(axis=0)
        reach = np.abs(centered).max(axis=(0, 1))
        # Bernstein's inequality, which also holds for rare actions, where a normal approximation does not.
        chance = 2 * np.exp(-(excess**2) / (2 * (variance + reach * excess / 3) + 1e-12))
        return bool(chance.min() * len(chance) >= FALSE_ALARM)

    def is_telling(self) -> bool:
        """Whether a fit means something: it needs more decisions, the less the model prefers some actions to others."""
        if len(self.tested) < MIN_DECISIONS:
            return False
        if self._behavior.continuous or len(self.tested) >= MIN_DECISIONS_IF_UNIFORM:
            return True
        greedy, expected, variance = 0, 0.0, 0.0
        starts = np.cumsum([0, *self._behavior.branches[:-1]])
        for one in self.tested:
            allowed = np.array(self._behavior.branches)
            if one.decision.blocked is not None:
                allowed = allowed - np.add.reduceat(one.decision.blocked[0].astype(int), starts)
            chance = 1 / np.maximum(allowed, 1)
            greedy += int((one.decision.actions.discrete == one.greedy.discrete).sum())
            expected += chance.sum()
            variance += (chance * (1 - chance)).sum()
        return greedy > expected + 3 * math.sqrt(variance)

    def _run(self, feed: dict[str, Array]) -> dict[str, Array]:
        """Memory may hold the last action, so every sample goes on from the one that was nearest to the recorded."""
        if self._memory_in and self._memories is not None and self._nearest is not None:
            name = self._memory_in.name
            if len(self._memories) == len(feed[name]) == SAMPLES:
                feed[name] = np.repeat(self._memories[[self._nearest]], SAMPLES, axis=0).reshape(feed[name].shape)
        outputs = self._runner.run(feed)
        self._memories = outputs.get(self._runner.signature.outputs.get(contract.RECURRENT_OUT, ""))
        return outputs

    def _score(self, replayed: Replayed) -> Array:
        """[samples + 1, measures] for one decision: fresh samples, and then the recorded action."""
        decision = replayed.decision
        if decision.step == 1:
            self._runner.reset()
            self._nearest = None
        observations = [np.repeat(values, SAMPLES, axis=0) for values in decision.observations()]
        blocked = None if decision.blocked is None else decision.blocked[0]
        samples = self._runner.act(observations, blocked=blocked)

        offsets = np.concatenate([samples.continuous, decision.actions.continuous]) - replayed.greedy.continuous
        offsets[np.abs(offsets) <= self._tolerance * np.maximum(1, np.abs(replayed.greedy.continuous))] = 0
        offsets /= np.sqrt((offsets**2).mean(axis=0)) + 1e-12
        choices = np.concatenate([samples.discrete, decision.actions.discrete])
        not_greedy = choices != replayed.greedy.discrete
        self.has_noise |= bool(offsets[:-1].any() or not_greedy[:-1].any())

        apart = np.abs(offsets[:-1] - offsets[-1]).sum(axis=1) + 1e3 * (choices[:-1] != choices[-1]).sum(axis=1)
        self._nearest = int(apart.argmin())

        frequency = (choices[:, None] == choices[None]).mean(axis=1)
        measures = [np.abs(offsets).sum(axis=1), not_greedy.sum(axis=1), -np.log(frequency).sum(axis=1)]
        if self._behavior.branches:
            measures.append(self._predictor.rate_and_learn([values[0] for values in observations], choices))
        measures.extend(offsets.T)
        for column, size in zip(choices.T, self._behavior.branches, strict=True):
            measures.extend(column == action for action in range(min(size, _MAX_COLUMNS)))
        return np.array(measures[:_MAX_COLUMNS], np.float32).T


class _ChoicePredictor:
    """Learns, decision by decision, how the recorded choices depart from the model's as the observations change.

    Noise does not depend on observations, so for true samples it learns nothing. Another model's choices do.
    """

    def __init__(self, branches: Sequence[int]) -> None:
        self._starts = np.cumsum([0, *branches[:-1]])
        self._actions = sum(branches)
        self._features: list[Array] = []
        self._surprises: list[Array] = []

    def rate_and_learn(self, observations: Sequence[Array], choices: Array) -> Array:
        """How well earlier decisions predict each row of `choices`, from -1 to 1. The last row is the recorded one."""
        flat = np.concatenate([values.ravel() for values in observations])
        features = flat[:: 1 + len(flat) // _MAX_FEATURES].astype(np.float64)
        columns = choices + self._starts
        ratings = np.zeros(len(choices))
        if self._features:
            earlier = np.array(self._features[-MIN_DECISIONS_IF_UNIFORM:])
            mean, variance = earlier.mean(axis=0), earlier.var(axis=0) + 1e-12
            similarity = (earlier - mean) @ ((features - mean) / variance)
            votes = similarity @ np.array(self._surprises[-MIN_DECISIONS_IF_UNIFORM:])
            ratings = votes[columns].sum(axis=1)
            ratings -= ratings.mean()
            ratings /= np.abs(ratings).max() + 1e-12

        surprise = -np.bincount(columns[:-1].ravel(), minlength=self._actions) / SAMPLES
        surprise[columns[-1]] += 1
        self._features.append(features)
        self._surprises.append(surprise)
        return ratings


def _spread(replayed: Sequence[Replayed], count: int, *, whole_episodes: bool) -> list[Replayed]:
    """At most `count` decisions, evenly spaced. A model with memory must be shown each episode from its start."""
    stride = math.ceil(len(replayed) / count)
    if not whole_episodes:
        return list(replayed[::stride])
    episodes = list(dict.fromkeys(one.episode for one in replayed))
    chosen = set(episodes[:: min(stride, math.ceil(len(episodes) / _MIN_EPISODES))])
    steps = math.inf if stride == 1 else max(1, count // len(chosen))
    return [one for one in replayed if one.episode in chosen and one.decision.step <= steps]
