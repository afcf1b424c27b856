"""Validating the game as it ships: the player runs the model by itself and records demos, which are then replayed."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bridge.errors import BridgeError, CheckError, InputError, PlayerError
from bridge.files import scratch_folder
from bridge.findings import Finding
from bridge.profile.validation import Validation
from bridge.unity import shipped, simulated
from bridge.unity.demonstration import Demonstration
from bridge.unity.player.builds import player_command
from bridge.unity.player.process import PlayerProcess, launch
from bridge.unity.shipped import RecordedAgent, ShippedEvents
from bridge.validate import scores
from bridge.validate.assignment import ModelAssignment, without_team
from bridge.validate.demos import judge_recording, recorded_behavior, start_log
from bridge.validate.diagnosis import KnownFacts
from bridge.validate.models import LoadedModel
from bridge.validate.recording import RecordedEpisode, read_episodes
from bridge.validate.rollout import Progress
from bridge.validate.run import ValidationRun

_POLL_SECONDS = 0.05


def play_shipped(models: Mapping[str | None, LoadedModel], settings: Validation, progress: Progress) -> ValidationRun:
    """Start the player with a job, watch it until the episodes are played, and judge what it recorded."""
    command = player_command(str(settings.build))
    run = ValidationRun(simulated=simulated.is_named_by(settings.build))
    with scratch_folder() as folder:
        job = _write_job(folder, models, settings)
        events = ShippedEvents(folder)
        watcher = _Watcher(events, models, settings, progress)
        failed = False
        arguments = [shipped.SHIPPED_FLAG, str(job), *settings.player_args]
        with launch(command, arguments, port=None, graphics=settings.graphics) as process:
            try:
                try:
                    watcher.watch(process)
                finally:
                    watcher.stop(process)
            except PlayerError as error:
                failed = True
                run.findings.append(Finding(error.code, "error", f"{error}\n{process.describe_end()}"))
            except CheckError as error:
                failed = True
                run.findings.append(Finding(error.code, "error", str(error)))

        run.simulated |= events.runtime == simulated.RUNTIME
        run.package_version = events.package_version or None
        run.engine = events.runtime
        try:
            _judge(run, events, watcher, models, settings, failed=failed)
        except CheckError as error:
            run.findings.append(Finding(error.code, "error", str(error)))
    return run


def _write_job(folder: Path, models: Mapping[str | None, LoadedModel], settings: Validation) -> Path:
    entries = []
    for name, model in models.items():
        entries.append(shipped.JobModel(name or "", hashlib.sha256(model.data).hexdigest(), str(model.path.absolute())))
    job = shipped.ShippedJob(settings.episodes, settings.seed, settings.time_scale, settings.deterministic, entries)
    return job.write(folder)


@dataclass
class _Selection:
    """The episodes of one behavior that are scored, each as its agent and its position among that agent's."""

    ended: list[tuple[RecordedAgent, int]] = field(default_factory=list)
    replaced: int = 0
    lost: int = 0


class _Watcher:
    """Follows the player's events, reports progress, and raises when waiting longer would not help."""

    def __init__(
        self,
        events: ShippedEvents,
        models: Mapping[str | None, LoadedModel],
        settings: Validation,
        progress: Progress,
    ) -> None:
        self._events, self._models, self._settings, self._progress = events, models, settings, progress
        self._use_later_episodes = False
        self._hung = False

    def select(self, name: str) -> _Selection:
        """The first episodes to start that have ended: the first to end would be the shortest."""
        wanted = self._settings.episodes
        selection, running = _Selection(), 0
        for agent, position in self._events.started[name]:
            if len(selection.ended) >= wanted:
                break
            is_later = len(selection.ended) + running >= wanted
            if is_later and not self._use_later_episodes:
                break
            if position < agent.episodes:
                selection.ended.append((agent, position))
                selection.replaced += is_later
            elif agent.gone:
                selection.lost += 1
            else:
                running += 1
        return selection

    def watch(self, process: PlayerProcess) -> None:
        events, settings = self._events, self._settings
        done, step_of_progress = -1, 0
        last_step, time_of_step = -1, time.monotonic()
        while True:
            has_exited = process.has_exited()  # Asked first, so that its last events are not missed.
            events.read()
            self._raise_reported_error()
            ended = {name: len(self.select(name).ended) for name in events.started}
            total = (len(ended) + len(self._waiting())) * settings.episodes
            if sum(ended.values()) != done:
                done, step_of_progress = sum(ended.values()), events.step
                self._progress(done, total)
            if done == total:
                return
            if has_exited:
                raise self._exit_error()

            if events.step != last_step and events.runtime is not None:
                last_step, time_of_step = events.step, time.monotonic()
            elif time.monotonic() - time_of_step >= settings.timeout:
                self._hung = True
                raise self._timeout_error()
            # The player counts every step of the Academy, and `max_steps` only those on which agents decide.
            period = max([1, *(agent.decision_period for agent in events.agents.values())])
            if events.step - step_of_progress >= settings.max_steps * period:
                if self._use_later_episodes:
                    raise self._unfinished_error(ended)
                self._use_later_episodes = True
            time.sleep(_POLL_SECONDS)

    def stop(self, process: PlayerProcess) -> None:
        """Have the player close its demos and quit."""
        self._events.ask_to_stop()
        if not self._hung and self._events.runtime is not None:
            deadline = time.monotonic() + min(self._settings.timeout, 10)
            while not process.has_exited() and time.monotonic() < deadline:
                process.wait(_POLL_SECONDS)

    def _waiting(self) -> list[str | None]:
        """The names in the job that no agent has yet."""
        seen = set(self._events.started) | set(map(without_team, self._events.started))
        if seen:
            return [name for name in self._models if name is not None and name not in seen]
        return list(self._models)

    def _raise_reported_error(self) -> None:
        if self._events.error is None:
            return
        kind, text = self._events.error
        if kind == "model-missing":
            paths = [model.path for model in self._models.values() if hashlib.sha256(model.data).hexdigest() == text]
            label = paths[0] if paths else "MODEL"
            raise PlayerError(
                f"{label} was not built into this player, or has changed since. "
                f"Run `mlagents-bridge unity build PROJECT --model {label}`.",
                code="model-not-prepared",
            )
        if kind == "several-behaviors":
            raise InputError(
                f"The game has several behaviors: {text}. Choose one with {self._settings.option('behavior_name')}, "
                "or give a model for each as NAME=MODEL.",
                code="several-behaviors",
            )
        if kind == "engine":
            message = f"{self._events.runtime} could not run the model: {text} `mlagents-bridge check` may say why."
            raise PlayerError(message, code="engine-failed")
        raise shipped.protocol_error(f"the player reports {kind}: {text}")

    def _exit_error(self) -> PlayerError:
        if self._events.runtime is None:
            return PlayerError(f"The player exited before it took its job. {shipped.INSTALL}", code="player-exited")
        return PlayerError(
            "The player exited before the episodes were over. If it did not crash, look for Application.Quit.",
            code="player-exited",
        )

    def _timeout_error(self) -> PlayerError:
        within = f"within {self._settings.timeout:g} s"
        slow = f"If it is only slow, raise {self._settings.option('timeout')}."
        if self._events.runtime is None:
            message = f"Timed out: the player did not take its job {within}. {shipped.INSTALL} {slow}"
            return PlayerError(message, code="probe-missing")
        if not self._events.agents and not self._events.others:
            message = f"No agent appeared {within}. The first scene must hold one, and need no click to start. {slow}"
            return PlayerError(message, code="player-no-agents")
        message = f"Timed out: the player took no step {within}. It hangs, or is paused. {slow}"
        return PlayerError(message, code="player-timeout")

    def _unfinished_error(self, ended: Mapping[str, int]) -> BridgeError:
        events, settings = self._events, self._settings
        raise_limit = f"raise {settings.option('max_steps')}"
        for name, count in ended.items():
            if count < settings.episodes:
                return CheckError(
                    f"Only {count} of {settings.episodes} episodes of {name} ended, and then none in "
                    f"{settings.max_steps} steps. Set Max Step on the agent or call EndEpisode (disabling an agent is "
                    f"not recorded); if its episodes are just long, {raise_limit}.",
                    code="episodes-unfinished",
                )
        if not events.agents and not events.others:
            return PlayerError(f"The player took {events.step} steps, but no agent appeared.", code="player-no-agents")
        return InputError(
            f"The player showed no behavior named {self._waiting()[0]}. It has: "
            f"{', '.join([*events.started, *events.others])}. Use one of these; if it appears later, {raise_limit}.",
            code="unknown-behavior",
        )


def _judge(
    run: ValidationRun,
    events: ShippedEvents,
    watcher: _Watcher,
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
        log = start_log(name, run.behaviors[name], model)
        run.logs[name] = log
        selection = watcher.select(name)
        recorded = {}
        for agent in dict.fromkeys(agent for agent, _ in selection.ended if agent in demos):
            recorded[agent] = read_episodes(demos[agent], log.behavior, from_start=True)
        scored: list[RecordedEpisode] = []
        # An agent plays on until all have finished. Only what is scored is replayed, so that a seed gives one result.
        replayed: dict[RecordedAgent, list[RecordedEpisode]] = {}
        for agent, position in selection.ended:
            if position >= len(recorded.get(agent, ())) or not recorded[agent][position].ended:
                raise CheckError(
                    f"The demo of an agent of {name} lacks an episode that it played.", code="player-protocol"
                )
            scored.append(recorded[agent][position])
            replayed[agent] = recorded[agent][: position + 1]
        log.episodes.finished = [episode.score for episode in scored if episode.is_whole]
        log.episodes.replaced = selection.replaced
        log.episodes.decides_late = any(agent.decides_late for agent in replayed)
        facts = KnownFacts(
            sampled=not all(agent.deterministic for agent in replayed), decides_late=log.episodes.decides_late
        )
        judge_recording(run, log, [episode for own in replayed.values() for episode in own], settings, facts)
        if selection.lost:
            message = (
                f"{selection.lost} episodes of {name} ended by disabling or destroying the agent, which ML-Agents does "
                "not record. Later ones were scored in their place, so the score leaves that kind of ending out."
            )
            run.findings.append(Finding("episodes-partial", "warning", message))
    run.findings += scores.low_rewards(run.logs.values(), settings)
    if events.others:
        message = f"No model was given for {', '.join(events.others)}, so those agents played as built, with no score."
        run.findings.append(Finding("behavior-not-played", "warning", message))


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
