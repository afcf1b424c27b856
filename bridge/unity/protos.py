"""The protobuf messages of ML-Agents, from the mlagents-envs package, without importing gRPC.

The package's generated modules are refused by protobuf 4 and later, which a current onnx needs. So importing this
module installs a loader that builds them from their descriptors. The installed package is not changed.
"""

import ast
import importlib
import importlib.machinery
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf import __version__ as protobuf_version
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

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
    if isinstance(value, bytes):
        return value
    return str(value).encode("latin-1")


def _load(name: str) -> Any:
    return importlib.import_module(f"{_MESSAGES}{name}_pb2")


# protobuf 3, which mlagents-envs 1.1.0 installs, takes the modules as they are. The user may have imported some.
if not protobuf_version.startswith("3."):
    sys.meta_path.insert(0, _MessageLoader())

AgentInfoActionPairProto = _load("agent_info_action_pair").AgentInfoActionPairProto
BrainParametersProto = _load("brain_parameters").BrainParametersProto
DemonstrationMetaProto = _load("demonstration_meta").DemonstrationMetaProto
UnityInputProto = _load("unity_input").UnityInputProto
UnityMessageProto = _load("unity_message").UnityMessageProto
PNG: int = _load("observation").PNG
GOAL_SIGNAL: int = _load("observation").GOAL_SIGNAL
RESET: int = _load("command").RESET
STEP: int = _load("command").STEP
