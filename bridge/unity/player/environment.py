"""mlagents-envs' `UnityEnvironment`, over our link and with reports in our form."""

import atexit
import contextlib
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bridge.errors import MAY_BE_OURS, PlayerError
from bridge.unity.player import envs
from bridge.unity.player.link import Link
from bridge.unity.player.reports import ReportReader, StepReport


class Environment(envs.StockEnvironment):  # type: ignore[misc]
    """`reports` holds the behaviors that reported on the last step, and `readers` all that ever have."""

    def __init__(self, link: Link, seed: int, side_channels: list[Any]) -> None:
        self._link = link
        self.readers: dict[str, ReportReader] = {}
        self.reports: dict[str, StepReport] = {}
        try:
            super().__init__(base_port=link.port, seed=seed, side_channels=side_channels)
        except envs.UnityException as error:
            raise PlayerError(
                f"The player speaks version {link.greeting.communication_version} of the ML-Agents communication API, "
                f"and mlagents-envs speaks {self.API_VERSION}. Build it with com.unity.ml-agents 2.0 to 4.x.",
                code="player-version",
            ) from error
        finally:
            atexit.unregister(self._close)

    def send_actions(self, actions: Mapping[str, Any]) -> None:
        """Begin a step. `actions` holds (continuous, discrete) by behavior; the agents of any other get zeros."""
        message = envs.UnityInputProto(rl_input={"command": envs.STEP})
        for name, report in self.reports.items():
            agents = len(report.deciding.agent_ids)
            if not agents:
                continue
            if name in actions:
                continuous, discrete = actions[name]
            else:
                behavior = self.readers[name].behavior
                continuous = np.zeros((agents, behavior.continuous), np.float32)
                discrete = np.zeros((agents, len(behavior.branches)), np.int32)
            # From lists, since `step` hands protobuf one numpy scalar at a time, which costs more than a model does.
            add = message.rl_input.agent_actions[name].value.add
            for floats, indices in zip(continuous.tolist(), discrete.tolist(), strict=True):
                add(continuous_actions=floats, discrete_actions=indices, vector_actions_deprecated=floats + indices)
        self._link.send(message)

    def receive_reports(self) -> None:
        """Wait for the end of the step that `send_actions` began."""
        output = self._link.receive()
        self._update_behavior_specs(output)
        self._update_state(output.rl_output)

    def _get_communicator(self, worker_id: int, base_port: int, timeout_wait: int) -> Link:
        return self._link

    def _update_state(self, output: Any) -> None:
        # The game's own side channels and statistics are not ours to read; mlagents-envs would warn of each message.
        self.reports = {}
        for name, spec in self._env_specs.items():
            if name not in self.readers:
                self.readers[name] = ReportReader(name, spec, self._link.greeting.package_version)
            if name in output.agentInfos and output.agentInfos[name].value:
                self.reports[name] = self.readers[name].read(output.agentInfos[name].value)


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Whatever mlagents-envs, protobuf or numpy make of a bad message becomes a fault of the player."""
    try:
        yield
    except RuntimeError as error:  # How mlagents-envs reports a value that is not finite.
        raise PlayerError(
            f"The player sent numbers that are not finite: {error} Look for a division by zero, or physics that "
            "explodes, where the agent collects observations and rewards.",
            code="player-not-finite",
        ) from error
    except (envs.UnityException, DecodeError, ValueError, IndexError, TypeError, struct.error) as error:
        raise PlayerError(
            f"The player sent a message that cannot be read: {str(error).rstrip('.')}. Check that all agents of one "
            f"behavior have the same sensors, and that the build uses com.unity.ml-agents 2.0 to 4.x. {MAY_BE_OURS}",
            code="player-protocol",
        ) from error
