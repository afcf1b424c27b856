"""Watching a player that runs by itself: which episodes count, when it has played enough, and when it has failed."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from bridge.behavior import without_team
from bridge.errors import BridgeError, InputError, PlayerError
from bridge.messages import shell_word
from bridge.profile.validation import Validation
from bridge.unity import shipped
from bridge.unity.player.process import PlayerProcess
from bridge.unity.shipped import RecordedAgent, ShippedEvents
from bridge.validate.models import LoadedModel
from bridge.validate.rollout import Progress, unfinished_error

_POLL_SECONDS = 0.05


@dataclass
class EpisodeSelection:
    """The episodes of one behavior that are scored, each as its agent and its position among that agent's.

    `replaced` counts those that stand in for one that never ended, and `lost` the episodes whose agent went away.
    """

    ended: list[tuple[RecordedAgent, int]] = field(default_factory=list)
    replaced: int = 0
    lost: int = 0


class PlayerWatcher:
    """Follows the player's events, reports progress, and raises when waiting longer would not help."""

    def __init__(
        self,
        events: ShippedEvents,
        models: Mapping[str | None, LoadedModel],
        settings: Validation,
        progress: Progress,
    ) -> None:
        self._events = events
        self._models = models
        self._settings = settings
        self._progress = progress
        self._use_later_episodes = False
        self._hung = False

    def select(self, name: str) -> EpisodeSelection:
        """The behavior's episodes to score: the first to start, since the first to end would be the shortest."""
        wanted = self._settings.episodes
        selection = EpisodeSelection()
        running = 0
        for agent, position in self._events.started[name]:
            if len(selection.ended) >= wanted:
                break
            is_later = len(selection.ended) + running >= wanted
            if is_later and not self._use_later_episodes:
                break
            if position < agent.episodes:
                selection.ended.append((agent, position))
                if is_later:
                    selection.replaced += 1
            elif agent.gone:
                selection.lost += 1
            else:
                running += 1
        return selection

    def watch(self, process: PlayerProcess) -> None:
        """Return once every model has its episodes."""
        events, settings = self._events, self._settings
        done = -1
        step_of_progress = 0
        last_step = -1
        time_of_step = time.monotonic()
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
            period = max((agent.decision_period or 1 for agent in events.agents.values()), default=1)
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
            paths = [model.path for model in self._models.values() if model.digest == text]
            label = paths[0] if paths else "MODEL"
            raise PlayerError(
                f"{label} was not built into this player, or has changed since. "
                f"Run `mlagents-bridge unity build PROJECT --model {shell_word(label)}`. A build holds only the models "
                "that it was given, so repeat --model for any others that are to play or be ranked.",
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
        for name, count in ended.items():
            if count < settings.episodes:
                return unfinished_error(name, count, settings)
        if not events.agents and not events.others:
            return PlayerError(f"The player took {events.step} steps, but no agent appeared.", code="player-no-agents")
        return InputError(
            f"The player showed no behavior named {self._waiting()[0]}. It has: "
            f"{', '.join([*events.started, *events.others])}. Use one of these; if it appears later, "
            f"raise {settings.option('max_steps')}.",
            code="unknown-behavior",
        )
