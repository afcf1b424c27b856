"""A model that is being validated: read once, with what a validation needs to know of it."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bridge import contract
from bridge.behavior import Behavior
from bridge.checks.fit import Fit, compare_with_agent
from bridge.checks.observations import TrainingSensor, read_training
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.profile.validation import Validation
from bridge.runner import Runner, Signature, read_signature
from bridge.runner.reading import MAX_MODEL_BYTES, inline_weights, parse_model

# One ONNX file, or one for each behavior name.
ModelPaths = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]]

USUAL_BOUNDS = (-1.0, 1.0)
_BOUND_TRIALS = 32


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """`data` is the file as it is on disk, and `bounds` the (low, high) of each continuous action.

    `training` is what the file records of training's observations, by sensor.
    """

    path: Path
    data: bytes
    proto: onnx.ModelProto
    signature: Signature
    bounds: tuple[tuple[float, float], ...]
    training: dict[int, TrainingSensor]

    @staticmethod
    def load(path: Path, *, deterministic: bool) -> "LoadedModel":
        """Raises `InputError` for a file that could drive no agent, before any player is started for it."""
        data = read_bytes(path, MAX_MODEL_BYTES)
        proto = parse_model(data, str(path))
        inline_weights(proto, path)
        signature = read_signature(proto)
        try:
            runner = Runner(proto, deterministic=deterministic, branches=signature.behavior.branches or None)
        except InputError as error:
            raise type(error)(f"Cannot play {path}. {error}", code=error.code) from error
        training = read_training(proto, signature.behavior.sensors)
        return LoadedModel(path, data, proto, signature, _action_bounds(runner), training)

    def runner(self, behavior: Behavior, seed: int, *, deterministic: bool) -> Runner:
        """A runner for agents of this behavior, whose branches a format 2 model does not record."""
        return Runner(self.proto, deterministic=deterministic, seed=seed, branches=behavior.branches or None)

    @property
    def digest(self) -> str:
        """The name by which a player knows the model."""
        return hashlib.sha256(self.data).hexdigest()

    @property
    def has_memory(self) -> bool:
        return bool(self.signature.memory_size)

    @property
    def samples(self) -> bool:
        """Whether it has noise to sample with."""
        noise = self.signature.inputs.get(contract.EPSILON)
        return bool(noise and noise.used) or self.signature.random or self.signature.legacy

    def fit(self, behavior: Behavior) -> Fit:
        """Whether the model can drive agents of this behavior."""
        return compare_with_agent(self.signature, behavior)


def load_models(paths: ModelPaths, settings: Validation) -> dict[str | None, LoadedModel]:
    """The models by behavior name, which is None where the game is to show it."""
    named: dict[str | None, Path] = {}
    if not isinstance(paths, Mapping):
        named[settings.behavior_name or None] = Path(paths)
    elif settings.behavior_name:
        option = settings.option("behavior_name")
        raise InputError(f"{option} is for a single model. These have their behaviors' names, so leave it out.")
    elif not paths:
        raise InputError("There is no model to validate. Give a path, or a path for each behavior name.")
    else:
        named.update((name, Path(path)) for name, path in paths.items())
    return {name: LoadedModel.load(path, deterministic=settings.deterministic) for name, path in named.items()}


def _action_bounds(runner: Runner) -> tuple[tuple[float, float], ...]:
    """The (low, high) of each continuous action, or the usual ones where the model shows none.

    No file records them. But given extreme inputs, a clipped or squashed action takes only those two values.
    """
    count = runner.behavior.continuous
    usual = (USUAL_BOUNDS,) * count
    if not count or contract.CONTINUOUS not in runner.signature.outputs:
        return usual
    try:
        rows = _actions_for_extreme_inputs(runner)
    except InputError:  # A sensor may be an index, which need not survive such values.
        return usual
    if any(len(row) != count for row in rows):
        return usual
    bounds = []
    for column in zip(*rows, strict=True):
        values = sorted(set(filter(math.isfinite, column)))
        if len(values) == 2:
            bounds.append((values[0], values[1]))
        else:
            bounds.append(USUAL_BOUNDS)
    return tuple(bounds)


def _actions_for_extreme_inputs(runner: Runner) -> list[list[float]]:
    signature = runner.signature
    random = np.random.default_rng(0)
    scales = dict.fromkeys(signature.sensor_inputs, 1e6) | {contract.EPSILON: 1e12}
    rows = []
    for _ in range(_BOUND_TRIALS):
        feed = {}
        for name, value in signature.inputs.items():
            array = value.full(1, 1 if name == contract.ACTION_MASKS else 0)
            if name in scales:
                array = (scales[name] * random.standard_normal(array.shape)).astype(array.dtype)
            feed[value.name] = array
        rows.append(runner.run(feed)[signature.outputs[contract.CONTINUOUS]].ravel().tolist())
    return rows
