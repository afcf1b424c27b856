"""`validate`: start a player, play the models in it, and judge what happened."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from bridge.behavior import Behavior
from bridge.errors import CheckError, InputError, PlayerError
from bridge.findings import Finding
from bridge.runner import Runner
from bridge.unity import simulated
from bridge.unity.probe import PROBE_FLAG, Probe
from bridge.validate import scores, settings
from bridge.validate.actions import RandomPolicy
from bridge.validate.engine import Comparison
from bridge.validate.models import Cast, Model
from bridge.validate.result import ValidationResult
from bridge.validate.rollout import Progress, Rollout
from bridge.validate.settings import PathLike

if TYPE_CHECKING:
    from bridge.unity.player.session import Player


def validate(
    model: PathLike | Mapping[str, PathLike],
    build: PathLike | None = None,
    *,
    editor: bool = False,
    behavior_name: str | None = None,
    episodes: int = 24,
    min_mean_reward: float | None = None,
    seed: int = 0,
    timeout: float = 60.0,
    deterministic: bool = False,
    in_engine: bool = False,
    tolerance: float = 1e-4,
    time_scale: float = 20.0,
    environment_parameters: Mapping[str, float] | None = None,
    graphics: bool = False,
    baseline: bool = False,
    player_args: Sequence[str] = (),
    max_steps: int = 10_000,
    port: int | None = None,
    progress: Progress | None = None,
) -> ValidationResult:
    """Play `model` in `build`, in the simulated player (`build="simulated"`), or in the Editor (`editor=True`).

    `model` is an ONNX file, or one for each behavior name, with or without `?team=N`. It runs in onnxruntime unless
    `in_engine` is set. Each behavior and team plays `episodes` episodes; `baseline` then plays as many with random
    actions. `progress` gets (episodes done, episodes in all). docs/validate.md describes the other arguments.

    Bad input raises `InputError`. A low score, a model that does not fit, and a fault of the player are findings.
    """
    parameters = dict(environment_parameters or {})
    settings.require_whole("--episodes", episodes, 1)
    settings.require_whole("--max-steps", max_steps, 1)
    settings.require_whole("--seed", seed, 0)
    settings.require_whole("--port", port or 0, 0, 65535)
    settings.require_number("--min-mean-reward", min_mean_reward or 0)
    for option, value in (("--timeout", timeout), ("--time-scale", time_scale), ("--tolerance", tolerance)):
        settings.require_number(option, value, positive=True)
    settings.require_parameters(parameters)
    paths = settings.model_paths(model, behavior_name)
    models = {name: Model.load(path, deterministic=deterministic) for name, path in paths.items()}
    command = settings.player_command(build, editor=editor)

    from bridge.unity.player.session import Launch, open_player  # gRPC is slow to import, and cannot survive a fork.

    launch = Launch(
        command=command,
        arguments=[*[PROBE_FLAG] * in_engine, *player_args],
        graphics=graphics,
        port=port,
        timeout=timeout,
        seed=seed,
        time_scale=time_scale,
        parameters=parameters,
    )
    played, random = (Rollout(Cast(models), episodes, max_steps, timeout) for _ in range(2))
    policies = _ModelPolicies(seed, tolerance)
    report = progress or (lambda done, total: None)
    player = None
    findings: list[Finding] = []
    try:
        with open_player(launch) as player:
            reports = player.reset()
            if in_engine:
                policies.probe = Probe(player.exchange_side_channel)
            played.play(player, reports, policies, lambda done, total: report(done, total * (1 + baseline)))
            if min_mean_reward is not None:
                findings += scores.low_rewards(played, min_mean_reward)
            if baseline:
                findings += _play_at_random(player, random, seed, lambda done, total: report(total + done, 2 * total))
    except (PlayerError, CheckError) as error:
        findings.append(Finding(error.code, "error", str(error)))
        if isinstance(error, PlayerError) and (misfit := played.misfit()):
            findings.append(Finding(misfit.code, "error", str(misfit)))

    is_simulated = command == simulated.command() or (player is not None and player.name == simulated.PLAYER_NAME)
    findings += [finding for comparison in policies.comparisons.values() for finding in comparison.findings()]
    findings += scores.remarks(played)
    if command and not graphics:
        findings += _camera_warning([*(one.signature.behavior for one in models.values()), *played.behaviors.values()])
    if player:
        findings += _scrambled_images(player, played)
    behaviors = tuple(scores.score(name, seat, random.seats.get(name)) for name, seat in played.seats.items())
    rewards = scores.rewards_of(played.seats.values())
    return ValidationResult(
        input=", ".join(dict.fromkeys(map(str, paths.values()))),
        findings=tuple(findings),
        build=os.fspath(build) if build else "editor",
        simulated=is_simulated,
        package_version=player.package_version if player else None,
        episodes=len(rewards),
        mean_reward=scores.mean(rewards),
        reward_std=scores.spread(rewards),
        mean_episode_length=scores.mean(length for behavior in behaviors for length in behavior.lengths),
        min_mean_reward=min_mean_reward,
        random_mean_reward=scores.mean(scores.rewards_of(random.seats.values())),
        seed=seed,
        time_scale=time_scale,
        deterministic=deterministic,
        environment_parameters=parameters,
        steps=played.steps,
        behaviors=behaviors,
        engine=policies.probe.runtime if policies.probe else None,
        tolerance=tolerance if in_engine else None,
        engine_differences=tuple(row for one in policies.comparisons.values() for row in one.differences()),
    )


@dataclasses.dataclass
class _ModelPolicies:
    """Makes a runner, with noise of its own, for each behavior. Once there is a `probe`, they run in its engine."""

    seed: int
    tolerance: float
    probe: Probe | None = None
    comparisons: dict[Model, Comparison] = dataclasses.field(default_factory=dict)

    def __call__(self, model: Model, behavior: Behavior, number: int) -> Runner:
        runner = model.runner(behavior, self.seed + number)
        if self.probe:
            if model not in self.comparisons:
                self.comparisons[model] = Comparison(self.probe, model, self.tolerance)
            runner.engine = self.comparisons[model].engine_for(runner)
        return runner


def _play_at_random(player: "Player", rollout: Rollout, seed: int, progress: Progress) -> Iterator[Finding]:
    """Random actions may never end an episode or reach a late behavior, and that is no fault of the model."""
    try:
        rollout.play(
            player, player.reset(), lambda m, behavior, n: RandomPolicy(behavior, m.bounds, seed + n), progress
        )
    except (CheckError, InputError) as error:
        rollout.seats.clear()
        yield Finding("no-baseline", "warning", f"Random actions could not be scored. {error}")


def _camera_warning(behaviors: Sequence[Behavior]) -> Iterator[Finding]:
    """Models count too, since a camera can crash the player before it has shown its sensors."""
    if any(sensor.kind == "image" for behavior in behaviors for sensor in behavior.sensors):
        yield Finding(
            "camera-without-graphics",
            "warning",
            "An agent has an image sensor, and the player ran with -nographics, where cameras and render textures "
            "give blank pictures or crash it; grid sensors are not affected. Run again with --graphics, and on a Linux "
            "server under `xvfb-run`.",
        )


def _scrambled_images(player: "Player", rollout: Rollout) -> Iterator[Finding]:
    for name in rollout.seats:
        for sensor in player.scrambled_images(name):
            yield Finding(
                "scrambled-image",
                "warning",
                f"{name} sends its {sensor} uncompressed. ML-Agents 3.0 to 4.0.0 hand such an image to a trainer with "
                "its pixels out of place, but give a model in the game the true picture, as this run did. If the "
                "policy was trained that way, set the sensor's compression to PNG and train again.",
            )
