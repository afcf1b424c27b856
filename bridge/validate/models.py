"""The models of a validation, and which of the player's behaviors each one plays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bridge import contract
from bridge.behavior import Behavior
from bridge.errors import BridgeError, CheckError, InputError, PlayerError
from bridge.runner import Runner, Signature, read_model, read_signature

USUAL_BOUNDS = (-1.0, 1.0)
_BOUND_TRIALS = 32


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    proto: onnx.ModelProto
    signature: Signature
    deterministic: bool
    bounds: tuple[tuple[float, float], ...]

    @staticmethod
    def load(path: Path, *, deterministic: bool) -> "Model":
        """Raises `InputError` for a file that could drive no agent, before any player is started for it."""
        proto = read_model(path)
        signature = read_signature(proto)
        runner = Runner(path, deterministic=deterministic, branches=signature.behavior.branches or None)
        return Model(path, proto, signature, deterministic, _bounds(runner))

    def runner(self, behavior: Behavior, seed: int) -> Runner:
        return Runner(self.proto, deterministic=self.deterministic, seed=seed, branches=behavior.branches or None)

    def fits(self, live: Behavior) -> bool:
        own = self.signature.behavior
        return _as_format_2(own) == _as_format_2(live) if self.signature.legacy else own.fits(live)


class Cast:
    """Gives each behavior its model, by full name, then by name without team.

    A model under the name None takes the one behavior that it fits.
    """

    def __init__(self, models: Mapping[str | None, Model]) -> None:
        self._models = dict(models)
        self._used: set[str] = set()

    @property
    def waiting(self) -> list[str | None]:
        """The names under which no behavior has appeared yet."""
        return [name for name in self._models if name not in self._used]

    def assign(self, behaviors: Mapping[str, Behavior]) -> dict[str, Model]:
        """The models for those of `behaviors` that have one."""
        if unnamed := self._models.get(None):
            fitting = sorted({_without_team(name) for name, live in behaviors.items() if unnamed.fits(live)})
            if len(fitting) > 1:
                raise InputError(
                    f"{unnamed.path} fits several of the player's behaviors: {', '.join(fitting)}. "
                    "Choose one with --behavior-name, or give a model for each as NAME=MODEL.",
                    code="several-behaviors",
                )
            if fitting:
                self._models[fitting[0]] = self._models.pop(None)
        assigned = {}
        for name, live in behaviors.items():
            key = name if name in self._models else _without_team(name)
            if model := self._models.get(key):
                if not model.fits(live):
                    raise _mismatch(model, {name: live}, "")
                self._used.add(key)
                assigned[name] = model
        return assigned

    def absence(self, behaviors: Mapping[str, Behavior], steps: int) -> BridgeError:
        """Why the first model that still waits found no behavior."""
        name = self.waiting[0]
        if not behaviors:
            return PlayerError(
                f"The player took {steps} steps, but no agent asked for a decision. Set Behavior Type to Default, and "
                "give the agent a Decision Requester.",
                code="player-no-agents",
            )
        if name is None:
            return _mismatch(self._models[None], behaviors, " If its behavior appears late, give --behavior-name.")
        return InputError(
            f"The player showed no behavior named {name} in {steps} steps. It has: {', '.join(behaviors)}. "
            "Use one of these names, with or without its team; if it appears later, raise --max-steps and --timeout.",
            code="unknown-behavior",
        )


def _mismatch(model: Model, behaviors: Mapping[str, Behavior], advice: str) -> CheckError:
    lines = [f"    {name} has {behavior}" for name, behavior in behaviors.items()]
    return CheckError(
        f"{model.path} does not fit the player's agents. Convert it with the agent's `observations` and `actions` in "
        f"the profile, or use the build that it was trained for.{advice}\n"
        + "\n".join([f"    The model has {model.signature.behavior}", *lines]),
        code="behavior-mismatch",
    )


def _without_team(name: str) -> str:
    return name.partition("?team=")[0]


def _as_format_2(behavior: Behavior) -> tuple[object, ...]:
    """All that format 2 records: it joins the vectors, counts images and buffers apart, and sums the branches."""
    shapes = [[sensor.shape for sensor in behavior.sensors if sensor.kind == kind] for kind in ("image", "buffer")]
    vector = sum(sensor.size for sensor in behavior.sensors if sensor.kind == "vector")
    return shapes, vector, behavior.continuous, sum(behavior.branches)


def _bounds(runner: Runner) -> tuple[tuple[float, float], ...]:
    """No file records its actions' limits, but given extreme inputs, a clipped or squashed action takes only those."""
    signature, random = runner.signature, np.random.default_rng(0)
    usual = (USUAL_BOUNDS,) * runner.behavior.continuous
    if not usual or contract.CONTINUOUS not in signature.outputs:
        return usual
    sizes = {**dict.fromkeys(signature.sensor_inputs, 1e6), contract.EPSILON: 1e12}
    feed = {value.name: value.full(1, name == contract.ACTION_MASKS) for name, value in signature.inputs.items()}
    extreme = {value.name: sizes[name] for name, value in signature.inputs.items() if name in sizes}
    rows = []
    for _ in range(_BOUND_TRIALS):
        for name, size in extreme.items():
            feed[name] = (size * random.standard_normal(feed[name].shape)).astype(feed[name].dtype)
        try:
            rows.append(runner.run(feed)[signature.outputs[contract.CONTINUOUS]].ravel().tolist())
        except InputError:  # A sensor may be an index, which need not survive such values.
            return usual
    columns = [sorted(set(filter(math.isfinite, column))) for column in zip(*rows, strict=False)]
    found = tuple((values[0], values[1]) if len(values) == 2 else USUAL_BOUNDS for values in columns)
    return found if len(found) == len(usual) else usual
