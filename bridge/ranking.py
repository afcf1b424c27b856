"""Ranking models by their mean reward, and telling a real lead from luck."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from bridge.findings import Result

# At most this often are equally good models said to differ from a given one of them.
FALSE_LEAD_RATE = 0.05
# Rewards arrive as float32, so means that agree to this many digits are one mean.
_DIGITS = 6
# Beyond this, Student's t is as good as normal, and counting fewer only errs toward a tie.
_MAX_DEGREES_OF_FREEDOM = 1000


@dataclass(frozen=True, kw_only=True)
class ScoredResult(Result):
    """The result for a model that may have been played. `played` says as what and where.

    Among several models, those that `played` alike are ranked together, and equal means share a `rank`. One is the
    `winner`, unless it is below the minimum. The first is a `leader`, as is each that cannot be told apart from it.
    """

    episodes: int | None = None
    mean_reward: float | None = None
    reward_std: float | None = None
    simulated: bool = False
    played: str = ""
    rank: int | None = None
    winner: bool = False
    leader: bool = False

    @property
    def below_minimum(self) -> bool:
        """Whether its only fault is a mean reward below the minimum."""
        return {finding.code for finding in self.errors} == {"low-reward"} and self.mean_reward is not None


ScoredT = TypeVar("ScoredT", bound=ScoredResult)


def rank_results(results: Sequence[ScoredT]) -> list[ScoredT]:
    """`results` in the same order, with their ranks. A model that failed has none, whatever it had scored by then.

    Of models with the best mean, the one with the least spread wins, and then the last: a run's latest checkpoint.
    """
    contests: defaultdict[str, list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        has_score = result.mean_reward is not None and math.isfinite(result.mean_reward)
        if has_score and (result.ok or result.below_minimum):
            contests[result.played].append(index)

    ranked = list(results)
    for indices in contests.values():
        indices.sort(key=lambda index: (-_mean(results[index]), _spread(results[index]), -index))
        best = results[indices[0]]
        # Bonferroni's correction, since the best is tested against each of the others.
        threshold = FALSE_LEAD_RATE / max(1, len(indices) - 1)
        rank_of_mean: dict[float, int] = {}
        for place, index in enumerate(indices, 1):
            result = results[index]
            ranked[index] = dataclasses.replace(
                result,
                rank=rank_of_mean.setdefault(_mean(result), place),
                winner=place == 1 and not result.below_minimum,
                leader=place == 1 or chance_of_lead(best, result) > threshold,
            )
    return ranked


def chance_of_lead(first: ScoredResult, second: ScoredResult) -> float:
    """How often luck alone would put two equally good models this far apart: the p-value of Welch's t-test."""
    lead = abs(_mean(first) - _mean(second))
    first_count, second_count = first.episodes or 0, second.episodes or 0
    if not lead or min(first_count, second_count) < 2:
        return 1.0
    # `reward_std` divides by n, so these are the squared standard errors of the two means.
    first_variance = _spread(first) ** 2 / (first_count - 1)
    second_variance = _spread(second) ** 2 / (second_count - 1)
    variance = first_variance + second_variance
    if not variance:
        # With no spread there is no t. Of all the ways to deal out these episodes, two part them so cleanly.
        return 2 / math.comb(first_count + second_count, first_count)
    share = first_variance / variance
    # The Welch-Satterthwaite degrees of freedom, rounded down.
    freedom = 1 / (share**2 / (first_count - 1) + (1 - share) ** 2 / (second_count - 1))
    whole_freedom = min(math.floor(freedom + 1e-9), _MAX_DEGREES_OF_FREEDOM)
    return _student_tails(lead / math.sqrt(variance), whole_freedom)


def _student_tails(t: float, freedom: int) -> float:
    """P(|T| > t) for Student's T, by the finite series that it has for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(freedom))
    first_power = freedom % 2
    term = math.cos(angle) ** first_power
    total = 0.0
    for power in range(first_power, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    if freedom % 2:
        return 1 - (angle + math.sin(angle) * total) * 2 / math.pi
    return 1 - math.sin(angle) * total


def _mean(result: ScoredResult) -> float:
    return float(f"{result.mean_reward or 0:.{_DIGITS}g}")


def _spread(result: ScoredResult) -> float:
    spread = result.reward_std or 0.0
    return spread if spread > abs(_mean(result)) / 10**_DIGITS else 0.0
