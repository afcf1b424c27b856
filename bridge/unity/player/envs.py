"""The one place that imports mlagents-envs, which as published does not import beside a current onnx.

Its generated protobuf modules are refused by protobuf 4 and later, and it needs distutils, which left Python in 3.12.
Neither fix changes the installed package.
"""

import ast
import contextlib
import importlib
import importlib.machinery
import os
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

# gRPC's core writes to standard error when a port is taken or a player leaves. We report both ourselves.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

_MESSAGES = "mlagents_envs.communicator_objects."


class _MessageLoader:
    """Builds each generated module from the descriptor inside it, without running its code."""

    def __init__(self) -> None:
        self._pool = descriptor_pool.DescriptorPool()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not (name.startswith(_MESSAGES) and name.endswith("_pb2")):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        descriptor = _descriptor_in(Path(str(module.__file__)))
        for dependency in descriptor_pb2.FileDescriptorProto.FromString(descriptor).dependency:
            importlib.import_module(dependency.removesuffix(".proto").replace("/", ".") + "_pb2")
        namespace = vars(module)
        namespace["DESCRIPTOR"] = self._pool.AddSerializedFile(descriptor)
        builder.BuildTopDescriptorsAndMessages(namespace["DESCRIPTOR"], module.__name__, namespace)


def _descriptor_in(path: Path) -> bytes:
    """The serialized descriptor: a literal on a line of its own, as Latin-1 text or, in 1.1.0, as bytes."""
    lines = path.read_text("utf-8").splitlines()
    line = next(line for line in lines if "serialized_pb=" in line or "AddSerializedFile(" in line)
    value = next(node.value for node in ast.walk(ast.parse(line.strip())) if isinstance(node, ast.Constant))
    return value if isinstance(value, bytes) else str(value).encode("latin-1")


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


sys.meta_path.insert(0, _MessageLoader())
with _distutils_stand_in():
    from mlagents_envs.communicator_objects.command_pb2 import RESET, STEP
    from mlagents_envs.communicator_objects.observation_pb2 import PNG
    from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto
    from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.exception import UnityException
    from mlagents_envs.rpc_utils import steps_from_proto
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
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "UnityEnvironment",
    "UnityException",
    "UnityInputProto",
    "UnityMessageProto",
    "steps_from_proto",
]
