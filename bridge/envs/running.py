"""A player that lives as long as an environment does, and no longer."""

import contextlib
import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping

import numpy as np

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.envs import ImageFormat
from bridge.envs.spaces import BehaviorSpaces
from bridge.errors import InputError, PlayerError
from bridge.profile.validation import PlayerSettings
from bridge.unity.branches import best_in_branches
from bridge.unity.player.images import has_camera
from bridge.unity.player.reports import StepReport
from bridge.unity.player.session import open_player

# A behavior's full name, such as `Striker?team=0`, and the player's id for one of its agents.
AgentKey = tuple[str, int]
# Continuous and discrete actions by behavior, with a row for each deciding agent.
PlayerActions = Mapping[str, tuple[Array, Array]]

_SEED_RANGE = 1 << 31


class RunningPlayer:
    """Starts the player and resets the game. `reports` holds what each behavior said on the latest step.

    Whatever interrupts an exchange with the player, Ctrl-C too, ends it. So does dropping this object, or exiting.
    """

    def __init__(self, settings: PlayerSettings) -> None:
        self.settings = settings
        self.reports: dict[str, StepReport] = {}
        self._owner = os.getpid()
        self._stack = contextlib.ExitStack()
        weakref.finalize(self, self._stack.close).atexit = False
        _running.add(self)
        self._start(settings.seed % _SEED_RANGE)
        self._was_reset = False

    @property
    def behaviors(self) -> dict[str, Behavior]:
        """Those that have reported so far, by full name."""
        return self._player.behaviors

    def spaces_of(self, behavior: str, images: ImageFormat) -> BehaviorSpaces:
        """The spaces of a behavior that has a deciding agent in `reports`."""
        if has_camera(self.behaviors[behavior]) and self.settings.build and not self.settings.graphics:
            message = (
                f"{behavior} has an image sensor, and the player runs with -nographics, where cameras give blank "
                "pictures. Pass graphics=True, and on a Linux server run under `xvfb-run`."
            )
            warnings.warn(message=message, stacklevel=2)
        return BehaviorSpaces(self.behaviors[behavior], images, self.reports[behavior].observations)

    def reset(self, seed: int | None) -> bool:
        """Begin every episode afresh. Returns False if there was no need, as for the first reset.

        Unity takes a seed only in the handshake, so a seed starts the player again.
        """
        self._require_open()
        if seed is not None:
            seed %= _SEED_RANGE
        is_first = not self._was_reset
        self._was_reset = True
        if is_first and seed in (None, self._seed):
            return False
        if seed is not None and not self.settings.editor:
            self.close()
            self._start(seed)
            return True
        if seed not in (None, self._seed):
            message = f"The Editor keeps the seed {self._seed} until Play is pressed again. Pass `seed` when making it."
            warnings.warn(message=message, stacklevel=4)
        with self.ending_on_error():
            self.reports = self._player.reset()
        return True

    def mark_as_played(self) -> None:
        """Make the first `reset` a real one, since the game has been played already."""
        self._was_reset = True

    def require_reset(self) -> None:
        """Refuse a step on an environment that is closed or was never reset."""
        self._require_open()
        if not self._was_reset:
            raise InputError("The environment has not been reset. Call reset() before step().")

    def send(self, actions: PlayerActions) -> None:
        """Let the player take a step, without waiting for it. The behaviors that are left out get idle actions."""
        complete = dict(actions)
        for name, report in self.reports.items():
            if name not in complete and report.deciding.agent_ids:
                complete[name] = idle_actions(self.behaviors[name], report)
        with self.ending_on_error():
            self._player.send(complete)

    def receive(self) -> None:
        """Wait for the step that `send` began."""
        with self.ending_on_error():
            self.reports = self._player.receive()

    def check_wait(self, started: float, whom: str, advice: str = "") -> None:
        """End a wait, begun at the monotonic time `started`, in which the game goes on and `whom` never decides."""
        if time.monotonic() - started < self.settings.timeout:
            return
        with self.ending_on_error():
            raise PlayerError(
                f"Timed out: the game runs, but {whom} asked for no decision within {self.settings.timeout:g} s. Its "
                f"behaviors so far are {', '.join(self.behaviors) or 'none'}. If it is only slow, raise `timeout`."
                f"{advice}",
                code="player-timeout",
            )

    def close(self) -> None:
        """End the player, or tell the Editor to leave Play mode. Closing twice does no harm."""
        self._is_open = False
        if os.getpid() == self._owner:  # A forked child must not end its parent's player.
            self._stack.close()

    @contextlib.contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """End the player if the block fails. A `PlayerError` then gains its exit code and the end of its log."""
        try:
            yield
        except BaseException:
            self._is_open = False
            with self._stack.pop_all():
                raise

    def _start(self, seed: int) -> None:
        self._seed = seed
        with self.ending_on_error():
            self._player = self._stack.enter_context(open_player(self.settings.model_copy(update={"seed": seed})))
            self.reports = self._player.reset()
        self._is_open = True

    def _require_open(self) -> None:
        if not self._is_open:
            raise InputError("The environment is closed, or its player has failed. Make a new one.")


def idle_actions(behavior: Behavior, report: StepReport) -> tuple[Array, Array]:
    """Actions for the deciding agents that nobody drives: zeros, or the first choice that a mask allows."""
    agents = len(report.deciding.agent_ids)
    discrete = np.zeros((agents, len(behavior.branches)), np.int32)
    if report.masks is not None:
        discrete = best_in_branches(report.masks, behavior.branches)
    return np.zeros((agents, behavior.continuous), np.float32), discrete


def _close_all() -> None:
    for player in list(_running):
        player.close()


_running: "weakref.WeakSet[RunningPlayer]" = weakref.WeakSet()
# `atexit` would be too late: before it runs, Python waits for gRPC's thread, which waits for our next actions. This is
# the hook by which concurrent.futures does that waiting, and the one that was registered last runs first.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
