"""The .onnx files that Unity's trainer wrote beside a checkpoint: finding its twin, and comparing with that."""

import dataclasses
import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.behavior import Sensor
from bridge.errors import InputError
from bridge.files import is_converted
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.onnx_graph import GraphIndex, to_array
from bridge.policy import Discrete, Policy
from bridge.policy.layers import Linear
from bridge.runner import Runner, read_model, read_signature
from bridge.runner.session import open_engine

_NUMBERED_EXPORT = re.compile(r"(.+)-(\d{1,18})\.onnx$")


@dataclass(frozen=True)
class TrainerExport:
    """An .onnx file that the trainer wrote for the same behavior. A twin has the checkpoint's own weights."""

    path: Path
    model: onnx.ModelProto
    is_twin: bool


def find_export(file: Path, behavior: str, step: int | None, layer: Linear) -> TrainerExport | None:
    """The twin, which is told by holding the weights of `layer`, or else another export of the same behavior."""
    other = None
    for path in _candidates(file, behavior, step):
        if is_converted(path):
            continue
        try:
            model = read_model(path)
        except InputError:
            continue  # A failed export may leave a part of a file.
        if _holds(model, layer.weight.numpy()):
            return TrainerExport(path, model, is_twin=True)
        if behavior and path.stem.startswith(behavior):
            other = other or TrainerExport(path, model, is_twin=False)
    return other


def _candidates(file: Path, behavior: str, step: int | None) -> list[Path]:
    """Where the twin may be: this step's export or else the latest, one named as `file`, and the final one."""
    folder = file.absolute().parent
    numbered = []
    for path in find(folder, _NUMBERED_EXPORT):
        if path.stem.rpartition("-")[0] == behavior or _export_step(path) == step:
            numbered.append(path)
    paths = [path for path in numbered if _export_step(path) == step][:1]
    if numbered and not paths:
        paths.append(max(numbered, key=_export_step))
    paths += find(folder, glob.escape(f"{file.stem}.onnx"))
    if behavior == folder.name:
        paths += find(folder.parent, glob.escape(f"{behavior}.onnx"))
    return list(dict.fromkeys(paths))


def _export_step(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])


def _holds(model: onnx.ModelProto, weight: Array) -> bool:
    for initializer in model.graph.initializer:
        if sorted(initializer.dims) == sorted(weight.shape):
            values = to_array(initializer)
            if values is not None and (np.array_equal(values, weight) or np.array_equal(values.T, weight)):
                return True
    return False


def exported_sensors(export: TrainerExport) -> list[Sensor]:
    """The export's sensors. Its goals are those that lead to the hypernetwork."""
    graph = GraphIndex(export.model.graph)
    goal_features = []
    for name in graph.initializers:
        if name.endswith("hypernet.0.weight"):
            goal_features += [node.input(0) for node in graph.consumers(name)]
    goals = graph.upstream(goal_features)
    sensors = read_signature(export.model).behavior.sensors
    return [Sensor(sensor.shape, goal=sensor.name in goals) for sensor in sensors if sensor.size]


def with_twin(policy: Policy, export: TrainerExport | None, file: Path) -> Policy:
    """Make the twin the policy's reference. It is run without noise, so its sampled action is the greedy one."""
    if export is None:
        return policy
    if not export.is_twin:
        fact = f"{export.path.name} has other weights than {file.name}, so the two are not compared"
        return policy.with_facts([fact])
    branches = policy.heads[-1].branches if isinstance(policy.heads[-1], Discrete) else None

    def play(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        runner.reset()
        steps = []
        for observations in zip(*episode, strict=True):
            steps.append(runner.act([values[None] for values in observations]))
        continuous = np.concatenate([actions.continuous for actions in steps])
        discrete = np.concatenate([actions.discrete for actions in steps])
        return continuous if continuous.size else None, discrete if discrete.size else None

    try:
        runner = Runner(export.model, deterministic=read_signature(export.model).legacy, branches=branches)
        runner.engine = open_engine(export.model, quiet=True)
        play([np.zeros((1, *one.shape), np.float32) for one in policy.inputs])
    except InputError as error:
        message = f"The result was not compared with {export.path}, which could not be run on its sensors. {error}"
        return policy.with_findings([Finding("not-compared", "warning", message)])
    fact = f"it is compared with the trainer's own export, {export.path.name}"
    return dataclasses.replace(policy, reference=play).with_facts([fact])
