"""What one validation played, and how that becomes its result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from bridge.behavior import Behavior, without_team
from bridge.checks.images import check_image_sensors
from bridge.checks.observations import compare_observations
from bridge.errors import BridgeError
from bridge.findings import Finding, Severity
from bridge.profile.validation import Validation
from bridge.runtimes.releases import version_numbers
from bridge.unity import simulated
from bridge.unity.player.images import has_camera
from bridge.validate import scores
from bridge.validate.models import LoadedModel
from bridge.validate.result import EngineDifference, ReplayResult, ValidationResult
from bridge.validate.scores import BehaviorLog


@dataclass(kw_only=True)
class ValidationRun:
    """Filled in as the game is played. `logs` and `random_logs` are by behavior; `behaviors` has all that appeared."""

    logs: dict[str, BehaviorLog] = field(default_factory=dict)
    random_logs: dict[str, BehaviorLog] = field(default_factory=dict)
    behaviors: dict[str, Behavior] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    simulated: bool = False
    package_version: str | None = None
    steps: int = 0
    time_scale: float | None = None
    replays: list[ReplayResult] = field(default_factory=list)
    engine: str | None = None
    engine_differences: list[EngineDifference] = field(default_factory=list)

    def fail(self, error: BridgeError) -> None:
        """Keep `error` as a finding, so that what was played before it is still reported."""
        self.findings.append(Finding(error.code, "error", str(error)))


def summarize(run: ValidationRun, models: Mapping[str | None, LoadedModel], settings: Validation) -> ValidationResult:
    """The result of a run, with the findings that do not depend on how it was played."""
    findings = list(run.findings)
    behaviors = []
    lengths: list[int] = []
    for name, log in run.logs.items():
        findings += log.model.fit(log.behavior).findings
        findings += scores.remarks(log, settings)
        findings += check_image_sensors(log.behavior)
        findings += _memory_not_reset(log, run)
        findings += _no_deterministic_box(log, run, settings)
        sensors, differences = compare_observations(
            log.model.training, log.behavior.sensors, log.observations.sample(), name
        )
        findings += differences
        random = run.random_logs.get(name)
        if random:
            findings += scores.compare_with_random(log, random)
        behaviors.append(log.score(random, sensors))
        lengths += behaviors[-1].lengths
    findings += _camera_warning(run, models, settings)
    deterministic = settings.deterministic
    if run.replays:
        deterministic = not any(replay.sampled for replay in run.replays)
    rewards = scores.rewards_of(run.logs.values())
    return ValidationResult(
        input=", ".join(dict.fromkeys(str(model.path) for model in models.values())),
        findings=tuple(dict.fromkeys(findings)),
        build=settings.build or ", ".join(settings.demo) or "editor",
        mode=_mode(settings),
        simulated=run.simulated,
        played=_played(run, settings),
        package_version=run.package_version,
        episodes=len(rewards),
        mean_reward=scores.mean(rewards),
        reward_std=scores.std(rewards),
        mean_episode_length=scores.mean(lengths),
        min_mean_reward=settings.min_mean_reward,
        random_mean_reward=scores.mean(scores.rewards_of(run.random_logs.values())),
        seed=settings.seed,
        time_scale=run.time_scale or settings.time_scale,
        deterministic=deterministic,
        environment_parameters=dict(settings.environment_parameters),
        steps=run.steps,
        behaviors=tuple(behaviors),
        engine=run.engine,
        tolerance=settings.tolerance if settings.in_engine or run.replays else None,
        engine_differences=tuple(run.engine_differences),
        replays=tuple(run.replays),
    )


def _played(run: ValidationRun, settings: Validation) -> str:
    """The behaviors and the game. Rewards compare only where these are the same."""
    if not run.logs:
        return ""
    behaviors = ", ".join(sorted({without_team(name) for name in run.logs}))
    game = settings.build or ", ".join(settings.demo) or "the Unity Editor"
    if simulated.is_named_by(settings.build) or (settings.editor and run.simulated):
        game = "the simulated player"
    parameters = [f"{name}={value:g}" for name, value in sorted(settings.environment_parameters.items())]
    return ", ".join([f"{behaviors} in {game}", *parameters])


def _mode(settings: Validation) -> Literal["connected", "shipped", "demo"]:
    if settings.demo:
        return "demo"
    if settings.shipped:
        return "shipped"
    return "connected"


def _memory_not_reset(log: BehaviorLog, run: ValidationRun) -> Iterator[Finding]:
    """The sign of memory that survives an episode's end: an agent ends on a step on which it does not also decide."""
    if not log.model.has_memory or not log.episodes.decides_late:
        return
    replay = next((replay for replay in run.replays if replay.behavior == log.name), None)
    severity: Severity = "warning"
    if replay is None:
        effect = "the shipped game will differ from this run, in which memory was cleared as in training"
    elif replay.compared and not replay.differing:
        effect = "their episodes begin with memory left over, although that changed no action in this run"
    elif replay.cause == "memory":
        return  # The replay's own finding says it.
    else:
        severity = "error"
        effect = "memory is kept across episodes, and they do not begin as in training"
    yield Finding(
        "memory-not-reset",
        severity,
        f"{log.model.path} has memory, and agents of {log.name} do not decide in the step in which they end, "
        f"so {effect}. {scores.MEMORY_FIX}",
    )


def _no_deterministic_box(log: BehaviorLog, run: ValidationRun, settings: Validation) -> Iterator[Finding]:
    version = version_numbers(run.package_version or "")
    if settings.deterministic and log.model.samples and version and version < (2, 2):
        yield Finding(
            "no-deterministic-box",
            "warning",
            f"The game has ML-Agents {run.package_version}, which has no Deterministic Inference box, so it always "
            f"samples the actions of {log.model.path}, and cannot play the greedy ones. Convert with `deterministic: "
            f"true`, or leave out {settings.option('deterministic')} to score what it will do.",
        )


def _camera_warning(
    run: ValidationRun, models: Mapping[str | None, LoadedModel], settings: Validation
) -> Iterator[Finding]:
    if not settings.build or settings.graphics:
        return
    # A camera can crash the player before it has shown its sensors. A model's own do not tell cameras from grids.
    played = [log.model for log in run.logs.values()]
    behaviors = list(run.behaviors.values())
    behaviors += [model.signature.behavior for model in models.values() if model not in played]
    if any(map(has_camera, behaviors)):
        yield Finding(
            "camera-without-graphics",
            "warning",
            "An agent has an image sensor, and the player ran with -nographics, where cameras and render textures "
            "give blank pictures or crash it; grid sensors are not affected. Run again with "
            f"{settings.option('graphics')}, and on a Linux server under `xvfb-run`.",
        )
