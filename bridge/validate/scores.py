"""From what was played to scores, and to what is worth saying about them."""

import math
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence

from bridge.behavior import Behavior
from bridge.checks import memory
from bridge.checks.observations import SensorComparison
from bridge.findings import Finding
from bridge.profile.validation import Validation
from bridge.validate.actions import ActionLog
from bridge.validate.episodes import EpisodeLog
from bridge.validate.models import LoadedModel
from bridge.validate.observations import ObservationLog
from bridge.validate.result import BehaviorScore

MEMORY_FIX = f"{memory.CAUSE} {memory.FIX}"


class BehaviorLog:
    """What one model played as one behavior of one team."""

    def __init__(self, name: str, behavior: Behavior, model: LoadedModel, episodes: int) -> None:
        self.name = name
        self.behavior = behavior
        self.model = model
        self.episodes = EpisodeLog(episodes)
        self.actions = ActionLog(behavior, model.bounds, f"{model.path}, playing {name},")
        self.observations = ObservationLog(model.training)

    def score(self, random: "BehaviorLog | None", observations: Sequence[SensorComparison]) -> BehaviorScore:
        """The figures for the result. `random` is the same behavior, played with random actions."""
        episodes = self.episodes.finished
        rewards = rewards_of([self])
        return BehaviorScore(
            name=self.name,
            model=str(self.model.path),
            rewards=tuple(rewards),
            lengths=tuple(episode.decisions for episode in episodes),
            interrupted=sum(episode.interrupted for episode in episodes),
            mean_reward=mean(rewards),
            reward_std=std(rewards),
            mean_group_reward=mean([episode.group_reward for episode in episodes]),
            random_mean_reward=mean(rewards_of([random])) if random else None,
            continuous_actions=self.actions.continuous(),
            branch_counts=self.actions.branch_counts(),
            observations=tuple(observations),
        )


def mean(values: Sequence[float]) -> float | None:
    """The mean, or None of no values."""
    return statistics.fmean(values) if values else None


def std(values: Sequence[float]) -> float | None:
    """The standard deviation, dividing by n, or None of no values."""
    return statistics.pstdev(values) if values else None


def rewards_of(logs: Iterable[BehaviorLog]) -> list[float]:
    """The reward of every scored episode."""
    rewards: list[float] = []
    for log in logs:
        rewards.extend(episode.reward for episode in log.episodes.finished)
    return rewards


def low_rewards(logs: Collection[BehaviorLog], settings: Validation) -> Iterator[Finding]:
    """Judge each model against the minimum by itself, so that a good one cannot carry a bad one."""
    minimum = settings.min_mean_reward
    if minimum is None:
        return
    for model in dict.fromkeys(log.model for log in logs):
        own_logs = [log for log in logs if log.model is model]
        rewards = rewards_of(own_logs)
        if not rewards:
            message = f"{model.path} has no whole episode, so it cannot be shown to reach the minimum of {minimum:g}."
            yield Finding("low-reward", "error", message)
            continue
        found = statistics.fmean(rewards)
        # Rewards arrive as float32, in which 0.7 is a little less than 0.7.
        if found < minimum and not math.isclose(found, minimum, rel_tol=2e-7):
            names = ", ".join(log.name for log in own_logs)
            shown = f"{round(found, 6) + 0.0:.4g}"
            if float(shown) >= minimum:  # Rounding must not hide a narrow miss.
                shown = f"{found:.7g}"
            yield Finding(
                "low-reward",
                "error",
                f"The mean reward of {model.path} as {names} is {shown} over {len(rewards)} episodes, "
                f"below the minimum of {minimum:g}. If it scored more in training, compare the build, its sensor "
                "order, the time scale and the environment parameters with those of training.",
            )


def compare_with_random(log: BehaviorLog, random: BehaviorLog) -> Iterator[Finding]:
    """Warn unless the model's mean reward is above the random one by two standard errors of their difference."""
    own, other = rewards_of([log]), rewards_of([random])
    if not own or not other:
        return
    variance = sum(statistics.variance(rewards) / len(rewards) for rewards in (own, other) if len(rewards) > 1)
    lead = statistics.fmean(own) - statistics.fmean(other)
    if lead <= 2 * math.sqrt(variance):
        yield Finding(
            "no-better-than-random",
            "warning",
            f"The mean reward of {log.model.path} as {log.name}, {statistics.fmean(own):.4g}, cannot be told to be "
            f"above that of random actions, {statistics.fmean(other):.4g} (the standard error of the difference is "
            f"{math.sqrt(variance):.2g}). If it did well in training, compare the game's observations and actions with "
            "training's. If the gap is only small, play more episodes.",
        )


def remarks(log: BehaviorLog, settings: Validation) -> Iterator[Finding]:
    """What was amiss in one behavior's episodes and actions, whatever the score."""
    if log.actions.forbidden:
        yield Finding(
            "masked-action",
            "error",
            f"{log.model.path} chose an action that {log.name} had masked, {log.actions.forbidden} times. Unity "
            "leaves masking to the model; `mlagents-bridge convert` builds it in.",
        )
    if log.episodes.replaced:
        yield Finding(
            "episodes-replaced",
            "warning",
            f"{log.episodes.replaced} of the first episodes of {log.name} had not ended after {settings.max_steps} "
            "steps, so later ones were scored in their place, which favors short episodes. Set Max Step on the agent, "
            f"or raise {settings.option('max_steps')}.",
        )
    for index, action in enumerate(log.actions.continuous()):
        low, high = action.bounds
        if action.min < low or action.max > high:
            yield Finding(
                "action-range",
                "note",
                f"Continuous action {index} of {log.name} ran from {action.min:.4g} to {action.max:.4g}, beyond "
                f"{low:g} to {high:g}. Unity does not clip actions, so make sure that OnActionReceived expects these.",
            )
            break
