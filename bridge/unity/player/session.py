"""A connected player, from its start to its end."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bridge.behavior import Behavior, Sensor
from bridge.errors import PlayerError
from bridge.profile.validation import PlayerSettings
from bridge.unity.player import envs
from bridge.unity.player.builds import is_il2cpp, player_command
from bridge.unity.player.environment import Environment, decoding
from bridge.unity.player.link import Link
from bridge.unity.player.process import PlayerProcess, launch
from bridge.unity.player.reports import StepReport

EDITOR_PORT: int = envs.UnityEnvironment.DEFAULT_EDITOR_PORT
_QUIT_SECONDS = 2.0
# What the Academy logs, once, before it plays on by itself.
_GAVE_UP = "Couldn't connect to trainer|when trying to initialize communication|Communicator failed to start"


class Player:
    """Call `reset` first. It and `step` return the reports of the behaviors that had something to say, by name."""

    def __init__(self, link: Link, settings: PlayerSettings) -> None:
        engine = envs.EngineConfigurationChannel()
        # The frame rates are those of Unity's trainer: game time then passes alike on a slow and a fast machine.
        engine.set_configuration_parameters(time_scale=settings.time_scale, target_frame_rate=-1, capture_frame_rate=60)
        parameters = envs.EnvironmentParametersChannel()
        for name, value in settings.environment_parameters.items():
            parameters.set_float_parameter(name, value)
        # Without a channel of ours, mlagents-envs adds one, and reports a training run to Unity's analytics.
        analytics = envs.DefaultTrainingAnalyticsSideChannel()
        self.link = link
        with decoding():
            self._environment = Environment(link, settings.seed, [engine, parameters, analytics])
        self.name: str = link.greeting.name
        self.package_version: str = link.greeting.package_version

    @property
    def behaviors(self) -> dict[str, Behavior]:
        """Those seen so far, by full name (`Name?team=0`). A behavior appears with its first report."""
        return {name: reader.behavior for name, reader in self._environment.readers.items()}

    def scrambled_images(self, behavior: str) -> list[Sensor]:
        """The behavior's images that a trainer on mlagents-envs gets with their pixels out of place."""
        return self._environment.readers[behavior].scrambled

    def reset(self) -> dict[str, StepReport]:
        """Start every episode afresh. No agent reports the end of its current one."""
        with decoding():
            self._environment.reset()
        return self._environment.reports

    def step(self, actions: Mapping[str, Any]) -> dict[str, StepReport]:
        """`actions` holds (continuous, discrete) by behavior, a row for each deciding agent; the default is zeros."""
        self.send(actions)
        return self.receive()

    def send(self, actions: Mapping[str, Any]) -> None:
        """The first half of `step`, which does not wait. Several players can then work side by side."""
        with decoding():
            self._environment.send_actions(actions)

    def receive(self) -> dict[str, StepReport]:
        """The second half of `step`."""
        with decoding():
            self._environment.receive_reports()
        return self._environment.reports

    def exchange_side_channel(self, data: bytes) -> bytes:
        """Send `data` with no actions and return the side-channel data that comes back, for the probe."""
        message = envs.UnityInputProto(rl_input={"command": envs.STEP, "side_channel": data})
        with decoding():
            return bytes(self.link.exchange(message).rl_output.side_channel)


@contextlib.contextmanager
def open_player(settings: PlayerSettings, flags: Sequence[str] = ()) -> Iterator[Player]:
    """Start the build with `flags` and connect to it, or wait for the Editor. Leaving the block ends the player.

    Any `PlayerError` that leaves the block gains the player's exit code and the end of its log.
    """
    command = player_command(settings.build) if settings.build else None
    default_port = 0 if command else EDITOR_PORT
    with contextlib.ExitStack() as stack:
        link = Link(settings.port or default_port, settings.timeout, settings.option)
        stack.callback(link.stop)
        if command:
            arguments = [*flags, *settings.player_args]
            process = stack.enter_context(launch(command, arguments, port=link.port, graphics=settings.graphics))
            link.has_exited = process.has_exited
            link.check_connecting = lambda: _check_connecting(process, Path(command[0]))
            stack.enter_context(_asking_to_quit(link, process))
        else:
            logging.getLogger("bridge").warning("Press Play in the Unity Editor within %g s.", settings.timeout)
        yield Player(link, settings)


def _check_connecting(process: PlayerProcess, program: Path) -> None:
    line = process.find_in_log(_GAVE_UP)
    if line is None:
        return
    cause = "Its log may name a native gRPC library that did not load, as on ARM or with an IL2CPP build."
    if is_il2cpp(program):
        cause = "It was built with IL2CPP, and ML-Agents reaches Python only from Mono."
    raise PlayerError(
        f'The player could not connect to us, and logged "{line}" {cause} Set Scripting Backend to Mono in Player '
        "Settings, or validate the game as it ships or from a demo, neither of which needs a connection.",
        code="player-cannot-connect",
    )


@contextlib.contextmanager
def _asking_to_quit(link: Link, process: PlayerProcess) -> Iterator[None]:
    """Give a player that still answers a moment to quit in its own way, which completes its log."""
    fault = None
    seconds = min(_QUIT_SECONDS, link.timeout)
    try:
        yield
    except PlayerError as error:
        fault = error
    except (KeyboardInterrupt, SystemExit):
        seconds /= 4
        raise
    finally:
        if fault is None or fault.code not in ("player-timeout", "player-cannot-connect"):
            link.close()
            process.wait(seconds)
    if fault:
        raise PlayerError(f"{fault}\n{process.describe_end()}", code=fault.code) from fault
