"""What one validation played, and how that becomes its result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bridge.behavior import Behavior
from bridge.findings import Finding
from bridge.profile.validation import Validation
from bridge.validate import scores
from bridge.validate.models import LoadedModel
from bridge.validate.result import EngineDifference, ValidationResult
from bridge.validate.scores import BehaviorLog


@dataclass(kw_only=True)
class Run:
    """Filled in as the game is played. `logs` and `random_logs` are by behavior; `behaviors` has all that appeared."""

    logs: dict[str, BehaviorLog] = field(default_factory=dict)
    random_logs: dict[str, BehaviorLog] = field(default_factory=dict)
    behaviors: dict[str, Behavior] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    simulated: bool = False
    package_version: str | None = None
    steps: int = 0
    engine: str | None = None
    engine_differences: list[EngineDifference] = field(default_factory=list)


def summarize(run: Run, models: Mapping[str | None, LoadedModel], settings: Validation) -> ValidationResult:
    """The result of a run, with the findings that do not depend on how it was played."""
    findings = list(run.findings)
    behaviors = []
    lengths: list[int] = []
    for name, log in run.logs.items():
        findings += log.model.fit(log.behavior).findings
        findings += scores.remarks(log, settings)
        behaviors.append(log.score(run.random_logs.get(name)))
        lengths += behaviors[-1].lengths
    findings += _camera_warning(run, models, settings)
    rewards = scores.rewards_of(run.logs.values())
    return ValidationResult(
        input=", ".join(dict.fromkeys(str(model.path) for model in models.values())),
        findings=tuple(findings),
        build=settings.build or "editor",
        simulated=run.simulated,
        package_version=run.package_version,
        episodes=len(rewards),
        mean_reward=scores.mean(rewards),
        reward_std=scores.std(rewards),
        mean_episode_length=scores.mean(lengths),
        min_mean_reward=settings.min_mean_reward,
        random_mean_reward=scores.mean(scores.rewards_of(run.random_logs.values())),
        seed=settings.seed,
        time_scale=settings.time_scale,
        deterministic=settings.deterministic,
        environment_parameters=dict(settings.environment_parameters),
        steps=run.steps,
        behaviors=tuple(behaviors),
        engine=run.engine,
        tolerance=settings.tolerance if settings.in_engine else None,
        engine_differences=tuple(run.engine_differences),
    )


def _camera_warning(run: Run, models: Mapping[str | None, LoadedModel], settings: Validation) -> Iterator[Finding]:
    if not settings.build or settings.graphics:
        return
    # Models count too, since a camera can crash the player before it has shown its sensors.
    behaviors = [model.signature.behavior for model in models.values()] + list(run.behaviors.values())
    for behavior in behaviors:
        if any(sensor.kind == "image" for sensor in behavior.sensors):
            yield Finding(
                "camera-without-graphics",
                "warning",
                "An agent has an image sensor, and the player ran with -nographics, where cameras and render textures "
                "give blank pictures or crash it; grid sensors are not affected. Run again with "
                f"{settings.option('graphics')}, and on a Linux server under `xvfb-run`.",
            )
            return
