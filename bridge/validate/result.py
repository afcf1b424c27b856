"""What a validation found."""

from dataclasses import dataclass
from typing import Literal

from bridge.checks.observations import SensorComparison
from bridge.ranking import ScoredResult

DifferenceCause = Literal["memory", "sampling", "sampling-or-model", "no-model", "rounding", "another-model"]


@dataclass(frozen=True)
class ContinuousAction:
    """The values sent for one continuous action. `counts` are equal bins over `span`.

    `bounds` are the limits that the model itself keeps to or, where it shows none, the usual -1 and 1.
    """

    min: float
    max: float
    mean: float
    bounds: tuple[float, float]
    span: tuple[float, float]
    counts: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class BehaviorScore:
    """One behavior of one team. An episode's reward is the agent's own plus its group's; its length is in decisions."""

    name: str
    model: str
    rewards: tuple[float, ...]
    lengths: tuple[int, ...]
    interrupted: int
    mean_reward: float | None
    reward_std: float | None
    mean_group_reward: float | None
    random_mean_reward: float | None = None
    continuous_actions: tuple[ContinuousAction, ...]
    branch_counts: tuple[tuple[int, ...], ...]
    observations: tuple[SensorComparison, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ReplayResult:
    """One behavior's recorded decisions against the model's greedy actions.

    Of its `decisions`, `compared` could be compared, which none can if they were `sampled`. `largest` counts another
    discrete action as 1. `first_difference` is a decision's number in its demo, from 1, and `cause` its likely cause.
    """

    behavior: str
    decisions: int
    compared: int
    differing: int
    largest: float | None
    first_difference: int | None
    cause: DifferenceCause | None
    sampled: bool


@dataclass(frozen=True)
class EngineDifference:
    """One output in the player's engine against onnxruntime, over `compared` decisions, `failed` of them too far."""

    model: str
    output: str
    largest: float
    compared: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class ValidationResult(ScoredResult):
    """The totals are over all behaviors. `engine` is the player's runtime; it is None where onnxruntime played.

    In the `mode` "demo", `build` names the demos, and `seed` and `time_scale` say nothing of how they were recorded.
    """

    build: str
    mode: Literal["connected", "shipped", "demo"] = "connected"
    package_version: str | None = None
    episodes: int = 0
    mean_episode_length: float | None = None
    min_mean_reward: float | None = None
    random_mean_reward: float | None = None
    seed: int
    time_scale: float
    deterministic: bool
    environment_parameters: dict[str, float]
    steps: int = 0
    behaviors: tuple[BehaviorScore, ...] = ()
    engine: str | None = None
    tolerance: float | None = None
    engine_differences: tuple[EngineDifference, ...] = ()
    replays: tuple[ReplayResult, ...] = ()
