"""The one place that imports mlagents-envs' environment, which as published does not import beside a current onnx.

`bridge.unity.protos` mends its messages. It also needs distutils, which left Python in 3.12.
"""

import contextlib
import os
import sys
import types
from collections.abc import Iterator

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
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.exception import UnityException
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
    "UnityEnvironment",
    "UnityException",
    "UnityInputProto",
    "UnityMessageProto",
    "steps_from_proto",
]
