"""From what was played to scores, and to what is worth saying about them."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence

from bridge.findings import Finding
from bridge.validate.result import BehaviorScore
from bridge.validate.rollout import Rollout, Seat


def mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return statistics.fmean(listed) if listed else None


def spread(values: Sequence[float]) -> float | None:
    return statistics.pstdev(values) if values else None


def rewards_of(seats: Iterable[Seat]) -> list[float]:
    return [episode.reward for seat in seats for episode in seat.episodes.finished]


def score(name: str, seat: Seat, random: Seat | None) -> BehaviorScore:
    episodes, rewards = seat.episodes.finished, rewards_of([seat])
    return BehaviorScore(
        name=name,
        model=str(seat.model.path),
        rewards=tuple(rewards),
        lengths=tuple(episode.decisions for episode in episodes),
        interrupted=sum(episode.interrupted for episode in episodes),
        mean_reward=mean(rewards),
        reward_std=spread(rewards),
        mean_group_reward=mean(episode.group for episode in episodes),
        random_mean_reward=mean(rewards_of([random])) if random else None,
        continuous_actions=seat.actions.continuous(),
        branch_counts=seat.actions.branch_counts(),
    )


def low_rewards(rollout: Rollout, minimum: float) -> Iterator[Finding]:
    """Each model is judged by itself, so that a good one cannot carry a bad one."""
    for model in dict.fromkeys(seat.model for seat in rollout.seats.values()):
        seats = {name: seat for name, seat in rollout.seats.items() if seat.model is model}
        rewards = rewards_of(seats.values())
        found = statistics.fmean(rewards)
        # Rewards arrive as float32, in which 0.7 is a little less than 0.7.
        if found < minimum and not math.isclose(found, minimum, rel_tol=2e-7):
            yield Finding(
                "low-reward",
                "error",
                f"The mean reward of {model.path} as {', '.join(seats)} is {found:.7g} over {len(rewards)} episodes, "
                f"below the minimum of {minimum:g}. If it scored more in training, compare the build, its sensor "
                "order, --time-scale and the environment parameters with those of training.",
            )


def remarks(rollout: Rollout) -> Iterator[Finding]:
    if rollout.seats and (idle := [name for name in rollout.behaviors if name not in rollout.seats]):
        yield Finding(
            "behavior-not-played",
            "warning",
            f"No model was given for {', '.join(idle)}, so those agents got zeros as actions and were not scored. "
            "To have them play, give each a model as NAME=MODEL.",
        )
    for name, seat in rollout.seats.items():
        if seat.actions.forbidden:
            yield Finding(
                "masked-action",
                "error",
                f"{seat.model.path} chose an action that {name} had masked, {seat.actions.forbidden} times. Unity "
                "leaves masking to the model; `mlagents-bridge convert` builds it in.",
            )
        if seat.replaced:
            yield Finding(
                "episodes-replaced",
                "warning",
                f"{seat.replaced} of the first episodes of {name} had not ended after --max-steps, so later ones were "
                "scored in their place, which favours short episodes. Set Max Step on the agent, or raise --max-steps.",
            )
        for index, action in enumerate(seat.actions.continuous()):
            if action.min < action.bounds[0] or action.max > action.bounds[1]:
                yield Finding(
                    "action-range",
                    "note",
                    f"Continuous action {index} of {name} ran from {action.min:.4g} to {action.max:.4g}, beyond "
                    f"{action.bounds[0]:g} to {action.bounds[1]:g}. Unity does not clip actions, so make sure that "
                    "OnActionReceived expects these.",
                )
                break
