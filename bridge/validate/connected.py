"""Validating in a connected player or Editor: the game sends its observations, and we answer with actions."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from bridge.behavior import Behavior
from bridge.errors import CheckError, InputError, PlayerError
from bridge.findings import Finding
from bridge.profile.validation import Validation
from bridge.runner import Runner
from bridge.unity import simulated
from bridge.unity.probe import PROBE_FLAG, Probe
from bridge.validate import scores
from bridge.validate.actions import RandomPolicy
from bridge.validate.engine import EngineComparison
from bridge.validate.models import LoadedModel
from bridge.validate.rollout import Progress, Rollout
from bridge.validate.run import ValidationRun

if TYPE_CHECKING:
    from bridge.unity.player.session import Player


def play_connected(models: Mapping[str | None, LoadedModel], settings: Validation, progress: Progress) -> ValidationRun:
    """Start the player, play each model's episodes in it, and then the baseline's."""
    from bridge.unity.player.session import open_player  # gRPC is slow to import, and cannot survive a fork.

    runners = _RunnerFactory(settings)
    rollout = Rollout(models, settings, runners)
    run = ValidationRun(logs=rollout.logs, simulated=simulated.is_named_by(settings.build))
    rounds = 2 if settings.baseline else 1
    player = None
    try:
        with open_player(settings, [PROBE_FLAG] if settings.in_engine else []) as player:
            reports = player.reset()
            if settings.in_engine:
                runners.probe = Probe(player.exchange_side_channel)
                run.engine = runners.probe.runtime
            rollout.play(player, reports, lambda done, total: progress(done, rounds * total))
            run.findings += scores.low_rewards(rollout.logs.values(), settings)
            if settings.baseline:
                _play_at_random(player, models, settings, run, lambda done, total: progress(total + done, 2 * total))
    except (PlayerError, CheckError) as error:
        run.fail(error)
        mismatch = rollout.mismatch()
        if isinstance(error, PlayerError) and mismatch:
            run.fail(mismatch)

    run.steps = rollout.steps
    run.behaviors = rollout.behaviors
    for comparison in runners.comparisons.values():
        run.findings += comparison.findings()
        run.engine_differences += comparison.differences()
    run.findings += _behaviors_not_played(rollout)
    if player:
        run.simulated |= player.name == simulated.PLAYER_NAME
        run.package_version = player.package_version
        run.findings += _scrambled_images(player, rollout)
        run.findings += _limited_time_scale(run, settings)
    return run


def play_baseline(
    run: ValidationRun, models: Mapping[str | None, LoadedModel], settings: Validation, progress: Progress
) -> None:
    """Add the score of random actions to a `run` that had no connection, by starting the player again with one."""
    from bridge.unity.player.session import open_player

    try:
        with open_player(settings) as player:
            _play_at_random(player, models, settings, run, progress)
    except PlayerError as error:
        message = f"Random actions could not be scored, since that needs a connection to the player. {error}"
        run.findings.append(Finding("no-baseline", "warning", message))


class _RunnerFactory:
    """Makes the runner for each behavior. Once there is a `probe`, the runners use the player's own engine."""

    def __init__(self, settings: Validation) -> None:
        self.probe: Probe | None = None
        self.comparisons: dict[LoadedModel, EngineComparison] = {}
        self._settings = settings

    def __call__(self, model: LoadedModel, behavior: Behavior, seed: int) -> Runner:
        runner = model.runner(behavior, seed, deterministic=self._settings.deterministic)
        if self.probe:
            if model not in self.comparisons:
                self.comparisons[model] = EngineComparison(self.probe, model, self._settings.tolerance)
            runner.engine = self.comparisons[model].engine_for(runner)
        return runner


def _play_at_random(
    player: "Player",
    models: Mapping[str | None, LoadedModel],
    settings: Validation,
    run: ValidationRun,
    progress: Progress,
) -> None:
    """Random actions may never end an episode or reach a late behavior, and that is no fault of the model."""
    rollout = Rollout(models, settings, lambda model, behavior, seed: RandomPolicy(behavior, model.bounds, seed))
    try:
        rollout.play(player, player.reset(), progress)
    except (CheckError, InputError) as error:
        run.findings.append(Finding("no-baseline", "warning", f"Random actions could not be scored. {error}"))
    else:
        run.random_logs = rollout.logs


def _behaviors_not_played(rollout: Rollout) -> Iterator[Finding]:
    idle = [name for name in rollout.behaviors if name not in rollout.logs]
    if rollout.logs and idle:
        yield Finding(
            "behavior-not-played",
            "warning",
            f"No model was given for {', '.join(idle)}, so those agents got zeros as actions and were not scored. "
            "To have them play, give each a model as NAME=MODEL.",
        )


def _limited_time_scale(run: ValidationRun, settings: Validation) -> Iterator[Finding]:
    """ML-Agents raises a time scale that comes over the link to 1, and in the Editor caps it at 100."""
    limited = max(1.0, settings.time_scale)
    if settings.editor:
        limited = min(limited, 100.0)
    if limited != settings.time_scale:
        run.time_scale = limited
        yield Finding(
            "time-scale-limited",
            "warning",
            f"{settings.option('time_scale')} is {settings.time_scale:g}, but the game ran at {limited:g}: ML-Agents "
            "takes nothing below 1 from a connection, and in the Editor nothing above 100.",
        )


def _scrambled_images(player: "Player", rollout: Rollout) -> Iterator[Finding]:
    for name in rollout.logs:
        for sensor in player.scrambled_images(name):
            yield Finding(
                "scrambled-image",
                "warning",
                f"{name} sends its {sensor} uncompressed. ML-Agents 3.0 to 4.0.0 hand such an image to a trainer with "
                "its pixels out of place, but give a model in the game the true picture, as this run did. If the "
                "policy was trained that way, set the sensor's compression to PNG and train again.",
            )
