"""Validating the game as it ships: the player runs the model by itself and records demos, which are then replayed."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from bridge.errors import CheckError, InputError, PlayerError
from bridge.files import scratch_folder
from bridge.findings import Finding
from bridge.profile.validation import Validation
from bridge.unity import shipped, simulated
from bridge.unity.demonstration import Demonstration
from bridge.unity.player.builds import player_command
from bridge.unity.player.process import launch
from bridge.unity.shipped import RecordedAgent, ShippedEvents
from bridge.validate import scores
from bridge.validate.assignment import ModelAssignment
from bridge.validate.demos import judge_recording, recorded_behavior, start_log
from bridge.validate.diagnosis import RecordingConditions
from bridge.validate.models import LoadedModel
from bridge.validate.recording import RecordedEpisode, read_episodes
from bridge.validate.rollout import Progress
from bridge.validate.run import ValidationRun
from bridge.validate.scores import BehaviorLog
from bridge.validate.watching import EpisodeSelection, PlayerWatcher


def play_shipped(models: Mapping[str | None, LoadedModel], settings: Validation, progress: Progress) -> ValidationRun:
    """Start the player with a job, watch it until the episodes are played, and judge what it recorded."""
    command = player_command(str(settings.build))
    run = ValidationRun(simulated=simulated.is_named_by(settings.build))
    with scratch_folder() as folder:
        job = _write_job(folder, models, settings)
        events = ShippedEvents(folder)
        watcher = PlayerWatcher(events, models, settings, progress)
        arguments = [shipped.SHIPPED_FLAG, str(job), *settings.player_args]
        with launch(command, arguments, port=None, graphics=settings.graphics) as process:
            try:
                try:
                    watcher.watch(process)
                finally:
                    watcher.stop(process)
            except PlayerError as error:
                run.fail(PlayerError(f"{error}\n{process.describe_end()}", code=error.code))
            except CheckError as error:
                run.fail(error)

        run.simulated |= events.runtime == simulated.RUNTIME
        run.package_version = events.package_version or None
        run.engine = events.runtime
        try:
            _judge(run, events, watcher, models, settings, failed=bool(run.findings))
        except CheckError as error:
            if error.code == "behavior-mismatch":  # That is why the engine failed, if it did.
                run.findings = [finding for finding in run.findings if finding.code != "engine-failed"]
            run.findings.insert(0, Finding(error.code, "error", str(error)))
    return run


def _write_job(folder: Path, models: Mapping[str | None, LoadedModel], settings: Validation) -> Path:
    entries = []
    for name, model in models.items():
        entries.append(shipped.JobModel(name or "", model.digest, str(model.path.absolute())))
    job = shipped.ShippedJob(settings.episodes, settings.seed, settings.time_scale, settings.deterministic, entries)
    return job.write(folder)


def _judge(
    run: ValidationRun,
    events: ShippedEvents,
    watcher: PlayerWatcher,
    models: Mapping[str | None, LoadedModel],
    settings: Validation,
    *,
    failed: bool,
) -> None:
    """Read the demos. Those of a player that `failed` may be cut off, and only show whether the models fit."""
    demos = _open_demos(events, failed=failed)
    for name in events.started:
        own = [demo for agent, demo in demos.items() if agent.behavior == name]
        if own:
            run.behaviors[name] = recorded_behavior(own)
    assignment = ModelAssignment(models, settings)
    assigned = assignment.assign(run.behaviors)
    if run.behaviors and None in assignment.waiting:
        raise assignment.why_absent(run.behaviors)
    if failed:
        return
    if len(assigned) < len(events.started):
        raise CheckError(
            "An agent ended its episodes, but never asked for a decision. Give it a Decision Requester.",
            code="player-no-agents",
        )

    for name, model in assigned.items():
        first_demo = next(demo for agent, demo in demos.items() if agent.behavior == name)
        run.logs[name] = start_log(name, run.behaviors[name], first_demo, model)
        _judge_behavior(run, run.logs[name], watcher.select(name), demos, settings)
    run.findings += scores.low_rewards(run.logs.values(), settings)
    if events.others:
        message = f"No model was given for {', '.join(events.others)}, so those agents played as built, with no score."
        run.findings.append(Finding("behavior-not-played", "warning", message))


def _judge_behavior(
    run: ValidationRun,
    log: BehaviorLog,
    selection: EpisodeSelection,
    demos: Mapping[RecordedAgent, Demonstration],
    settings: Validation,
) -> None:
    recorded: dict[RecordedAgent, list[RecordedEpisode]] = {}
    # An agent plays on until all have finished. Only what is scored is replayed, so that a seed gives one result.
    replayed: dict[RecordedAgent, list[RecordedEpisode]] = {}
    for agent, position in selection.ended:
        if agent not in recorded:
            recorded[agent] = read_episodes(demos[agent], log.behavior, from_start=True)
        episodes = recorded[agent]
        if position >= len(episodes) or not episodes[position].ended:
            message = f"The demo of an agent of {log.name} lacks an episode that it played. Build the player again."
            raise CheckError(message, code="player-protocol")
        if episodes[position].is_whole:
            log.episodes.finished.append(episodes[position].score)
        replayed[agent] = episodes[: position + 1]

    log.episodes.replaced = selection.replaced
    log.episodes.decides_late = any(agent.decides_late for agent in replayed)
    sampled = not all(agent.deterministic for agent in replayed)
    conditions = RecordingConditions(sampled=sampled, decides_late=log.episodes.decides_late)
    run.findings += judge_recording(run, log, list(chain.from_iterable(replayed.values())), settings, conditions)
    if selection.lost:
        message = (
            f"{selection.lost} episodes of {log.name} ended by disabling or destroying the agent, which ML-Agents does "
            "not record. Later ones were scored in their place, so the score leaves that kind of ending out."
        )
        run.findings.append(Finding("episodes-partial", "warning", message))


def _open_demos(events: ShippedEvents, *, failed: bool) -> dict[RecordedAgent, Demonstration]:
    demos = {}
    for agent in events.agents.values():
        try:
            demos[agent] = Demonstration(agent.demo, events.package_version)
        except InputError as error:
            # An agent that came too late to decide leaves an empty demo.
            if agent.episodes and not failed:
                raise CheckError(
                    f"The player wrote a demo that cannot be read. {error}", code="player-protocol"
                ) from error
    return demos
