"""The one place that imports mlagents-envs' environment, which as published does not import beside a current onnx.

`bridge.unity.protos` mends its messages. It also needs distutils, which left Python in 3.12, and decodes the images of
only some players.
"""

import contextlib
import math
import os
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.behavior import Sensor
from bridge.unity.player.images import ImageLayout
from bridge.unity.protos import PNG, RESET, STEP, UnityInputProto, UnityMessageProto

# gRPC's core writes to standard error when a port is taken or a player leaves. We report both ourselves.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


class _StrictVersion:
    def __init__(self, text: str) -> None:
        self.version = tuple(int(part) for part in text.split("."))


@contextlib.contextmanager
def _distutils_stand_in() -> Iterator[None]:
    name = "distutils.version"
    stand_in = types.ModuleType(name)
    vars(stand_in)["StrictVersion"] = _StrictVersion
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        if sys.modules[name] is stand_in:
            del sys.modules[name]


with _distutils_stand_in():
    import grpc
    from mlagents_envs import rpc_communicator
    from mlagents_envs.base_env import DecisionSteps, TerminalSteps
    from mlagents_envs.environment import UnityEnvironment as StockEnvironment
    from mlagents_envs.exception import UnityException, UnityWorkerInUseException
    from mlagents_envs.rpc_utils import steps_from_proto
    from mlagents_envs.side_channel.default_training_analytics_side_channel import DefaultTrainingAnalyticsSideChannel
    from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
    from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

SERVICE = "communicator_objects.UnityToExternalProto"
METHOD = "Exchange"
STATUS_OPEN = 200
STATUS_CLOSED = 400

__all__ = [
    "METHOD",
    "PNG",
    "RESET",
    "SERVICE",
    "STATUS_CLOSED",
    "STATUS_OPEN",
    "STEP",
    "DefaultTrainingAnalyticsSideChannel",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "StockEnvironment",
    "UnityEnvironment",
    "UnityException",
    "UnityInputProto",
    "UnityMessageProto",
    "read_steps",
    "steps_from_proto",
]


def read_steps(agents: Sequence[Any], spec: Any, images: Mapping[int, ImageLayout]) -> tuple[Any, Any]:
    """The `DecisionSteps` and `TerminalSteps` of one behavior's agents, with every image as [agents, C, H, W].

    `images` holds the layout of each sensor that is an image, by its index. There is at least one agent.
    """
    if not images:
        deciding, ended = steps_from_proto(agents, spec)
        return deciding, ended
    # mlagents-envs would decode images in one layout only, so it is told that they are vectors, and PNGs empty ones.
    compressed = {index for index in images if agents[0].observations[index].compression_type == PNG}
    sensors = list(spec.observation_specs)
    for index, layout in images.items():
        size = 0 if index in compressed else math.prod(layout.shape)
        sensors[index] = sensors[index]._replace(shape=(size,))
    deciding, ended = steps_from_proto(agents, spec._replace(observation_specs=sensors))
    for steps, done in ((deciding, False), (ended, True)):
        for index, layout in images.items():
            if index in compressed:
                sent = [agent.observations[index] for agent in agents if agent.done == done]
                steps.obs[index] = _decode_pngs(layout, Sensor(layout.shape, sensors[index].name), sent)
            else:
                steps.obs[index] = layout.from_floats(steps.obs[index])
    return deciding, ended


class UnityEnvironment(StockEnvironment):  # type: ignore[misc]
    """mlagents-envs' class, but it decodes the images of every ML-Agents version, and listens on loopback only.

    Images have the shape that `behavior_specs` gives: [H, W, C] up to ML-Agents 2.3, and [C, H, W] from 3.0 on.
    """

    def model_inputs(self, behavior_name: str, observations: Sequence[Array]) -> list[Array]:
        """The `obs` of a behavior's steps as a model takes them, with every image as [agents, C, H, W]."""
        inputs = list(observations)
        for index, layout in self._image_layouts(behavior_name).items():
            if layout.reports_hwc:
                inputs[index] = inputs[index].transpose(0, 3, 1, 2)
        return inputs

    @staticmethod
    def _get_communicator(worker_id: int, base_port: int, timeout_wait: int) -> Any:
        return _LoopbackCommunicator(worker_id, base_port, timeout_wait)

    def _send_academy_parameters(self, init_parameters: Any) -> Any:
        output = super()._send_academy_parameters(init_parameters)
        self._package_version = output.rl_initialization_output.package_version
        return output

    def _update_state(self, output: Any) -> None:
        for name, spec in self._env_specs.items():
            if name not in output.agentInfos or not output.agentInfos[name].value:
                self._env_state[name] = DecisionSteps.empty(spec), TerminalSteps.empty(spec)
                continue
            layouts = self._image_layouts(name)
            self._env_state[name] = read_steps(output.agentInfos[name].value, spec, layouts)
            for steps in self._env_state[name]:
                for index, layout in layouts.items():
                    if layout.reports_hwc:
                        steps.obs[index] = np.ascontiguousarray(steps.obs[index].transpose(0, 2, 3, 1))
        self._side_channel_manager.process_side_channel_message(output.side_channel)

    def _image_layouts(self, behavior_name: str) -> dict[int, ImageLayout]:
        layouts = {}
        for index, sensor in enumerate(self._env_specs[behavior_name].observation_specs):
            if len(sensor.shape) == 3:
                layouts[index] = ImageLayout.of(sensor.shape, sensor.dimension_property, self._package_version)
        return layouts


class _LoopbackCommunicator(rpc_communicator.RpcCommunicator):  # type: ignore[misc]
    """mlagents-envs' own server listens on every interface, with no authentication."""

    def create_server(self) -> None:
        self.check_port(self.port)
        self.server = grpc.server(ThreadPoolExecutor(max_workers=10), options=[("grpc.so_reuseport", 1)])
        self.unity_to_external = rpc_communicator.UnityToExternalServicerImplementation()
        rpc_communicator.add_UnityToExternalProtoServicer_to_server(self.unity_to_external, self.server)
        try:
            self.server.add_insecure_port(f"127.0.0.1:{self.port}")
        except RuntimeError as error:
            raise UnityWorkerInUseException(self.worker_id) from error
        self.server.start()
        self.is_open = True


def _decode_pngs(layout: ImageLayout, sensor: Sensor, observations: Sequence[Any]) -> Array:
    """One compressed sensor of several agents, as [agents, C, H, W]."""
    pictures = []
    for observation in observations:
        mapping = list(observation.compressed_channel_mapping)
        pictures.append(layout.from_png(observation.compressed_data, mapping, sensor))
    return np.array(pictures, np.float32).reshape(len(pictures), *layout.shape)
