"""Unity's side of the ML-Agents protocol, for any game written in Python."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from bridge.unity.player import envs
from bridge.unity.probe.wire import side_messages
from bridge.unity.simulated import PACKAGE_VERSION, PLAYER_NAME

import grpc  # isort: skip  (envs quietens it first)

if TYPE_CHECKING:
    from bridge.unity.simulated.responder import Responder

_PARAMETERS: UUID = envs.EnvironmentParametersChannel().channel_id


class Game(Protocol):
    """What a `Client` plays."""

    def reset(self, seed: int, parameters: Mapping[str, float]) -> None:
        """Begin every episode afresh, with these environment parameters."""

    def report(self, output: Any) -> None:
        """Fill in this step's `UnityOutputProto`: agents, and the action spec of any behavior that is new."""

    def act(self, actions: Mapping[str, Sequence[Any]]) -> None:
        """Take one step. A behavior has an `AgentActionProto` for each deciding agent, or is absent."""


class Dismissed(Exception):
    """Python has told the player to quit."""


class Client:
    """Dials Python on loopback. Like Unity's client, it refuses a message over 4 MiB."""

    def __init__(self, port: int, *, package_version: str = PACKAGE_VERSION, api_version: str = "1.5.0") -> None:
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self.call = self._channel.unary_unary(f"/{envs.SERVICE}/{envs.METHOD}")
        self._greeting = {
            "name": PLAYER_NAME,
            "package_version": package_version,
            "communication_version": api_version,
            "capabilities": envs.UnityEnvironment._get_capabilities_proto(),
        }

    def play(self, game: Game, probe: "Responder | None" = None) -> None:
        """Run `game` until Python says to quit. Raises `grpc.RpcError` if the link is lost."""
        parameters: dict[str, float] = {}
        try:
            seed = self.exchange(_message(rl_initialization_output=self._greeting)).rl_initialization_input.seed
            request = self.exchange(_message()).rl_input
            while True:
                if probe:
                    request = self._answer_probe(probe, request)
                parameters.update(_float_parameters(request.side_channel))
                if request.command == envs.RESET:
                    game.reset(seed, parameters)
                else:
                    game.act({name: actions.value for name, actions in request.agent_actions.items()})
                message = _message()
                game.report(message.unity_output)
                request = self.exchange(message).rl_input
        except Dismissed:
            pass
        finally:
            self._channel.close()

    def _answer_probe(self, probe: "Responder", request: Any) -> Any:
        """Answer the probe while the game stands still. Returns the first request that is for the game."""
        while True:
            answer = probe.reply(request.side_channel)
            if answer is None:
                return request
            request = self.exchange(_message(rl_output={"side_channel": answer})).rl_input

    def exchange(self, message: Any) -> Any:
        """Send a `UnityMessageProto`, and return Python's `UnityInputProto`."""
        answer = envs.UnityMessageProto.FromString(self.call(message.SerializeToString()))
        if answer.header.status != envs.STATUS_OPEN:
            raise Dismissed
        return answer.unity_input


def _message(**output: Any) -> Any:
    return envs.UnityMessageProto(header={"status": envs.STATUS_OPEN}, unity_output=output)


def _float_parameters(data: bytes) -> Iterator[tuple[str, float]]:
    for channel, body in side_messages(data):
        if channel == _PARAMETERS:
            (length,) = struct.unpack_from("<i", body)
            name, kind, value = struct.unpack_from(f"<{length}sif", body, 4)
            if kind == envs.EnvironmentParametersChannel.EnvironmentDataTypes.FLOAT:
                yield name.decode("ascii"), value
