"""Playing with the player's own engine, and comparing its every answer with onnxruntime's."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.errors import CheckError
from bridge.findings import Finding
from bridge.onnx_graph import GraphIndex
from bridge.runner import Runner
from bridge.runner.session import Engine
from bridge.runner.signature import ModelInput
from bridge.unity.probe import Probe
from bridge.validate.models import LoadedModel
from bridge.validate.result import EngineDifference

# How often the inputs are moved by a rounding error, to see whether two discrete actions tie.
NUDGES = 16
_NUDGE_SIZE = 1e-5


@dataclass
class _OutputErrors:
    largest: float = 0.0
    compared: int = 0
    failed: int = 0


class EngineComparison:
    """One model in the engine. A number fails if it is off by over `tolerance` x max(1, its size); an index, at all."""

    def __init__(self, probe: Probe, model: LoadedModel, tolerance: float) -> None:
        self._model = model
        self._runtime = probe.runtime
        self._tolerance = tolerance
        # The file as it is on disk, since a player knows a prepared model by its digest.
        self._engine = probe.load(model.data, str(model.path))
        graph_names = model.signature.outputs
        wanted = dict.fromkeys((*contract.ACTION_OUTPUTS, contract.LEGACY_ACTION, contract.RECURRENT_OUT))
        self._outputs = [graph_names[name] for name in wanted if name in graph_names]
        random = GraphIndex(model.proto.graph).random_tensors
        self._tallies = {name: _OutputErrors() for name in self._outputs if name not in random}
        self._index_outputs: list[str] = []
        if not model.signature.legacy:  # Format 2 gives log-probabilities in place of indices.
            discrete = (contract.DISCRETE, contract.DETERMINISTIC_DISCRETE)
            self._index_outputs = [name for name in self._tallies if name in discrete]
        self._ties = 0
        self._random = np.random.default_rng(0)

    def engine_for(self, runner: Runner) -> Engine:
        """What `runner` calls in place of onnxruntime, so that the engine's actions and memory are the ones played."""
        inputs = {value.name: value for value in self._model.signature.inputs.values()}

        def run(feed: dict[str, Array]) -> Mapping[str, Array]:
            expected = runner.run(feed)
            sensed = {name: _as_sensed(inputs[name], values) for name, values in feed.items()}
            answers = self._engine.run(sensed, self._outputs)
            found = {name: self._shaped(name, answers[name], expected[name]) for name in self._outputs}
            self._compare(found, expected, self._tied_rows(runner, feed, found, expected))
            return found

        return run

    def differences(self) -> list[EngineDifference]:
        """The figures so far, for each output that can be compared."""
        rows = []
        for name, tally in self._tallies.items():
            rows.append(EngineDifference(str(self._model.path), name, tally.largest, tally.compared, tally.failed))
        return rows

    def findings(self) -> list[Finding]:
        """The outputs that were too far off or could not be compared, and the ties that were excused."""
        path = self._model.path
        findings = []
        failures = []
        for name, tally in self._tallies.items():
            if tally.failed:
                how_often = f"on {tally.failed} of {tally.compared} decisions"
                failures.append(f"`{name}` by up to {tally.largest:.3g}, {how_often}")
        if failures:
            where = "; ".join(failures)
            message = (
                f"The engine, {self._runtime}, differs from onnxruntime on {path}: {where}. The tolerance is "
                f"{self._tolerance:g}. `mlagents-bridge check` names the operators that a runtime computes wrongly."
            )
            findings.append(Finding("engine-mismatch", "error", message))
        skipped = [f"`{name}`" for name in self._outputs if name not in self._tallies]
        if skipped:
            message = (
                f"Not compared: {', '.join(skipped)} of {path}, which each engine draws with its own random numbers. "
                "A model from `mlagents-bridge convert` takes its noise as an input, and can be compared in full."
            )
            findings.append(Finding("engine-not-compared", "warning" if self._tallies else "error", message))
        if self._ties:
            message = f"On {self._ties} decisions of {path}, two actions tied within rounding; either counts as right."
            findings.append(Finding("engine-ties", "note", message))
        return findings

    def _shaped(self, name: str, rows: Array, expected: Array) -> Array:
        if rows.size != expected.size or len(rows) != len(np.atleast_1d(expected)):
            raise CheckError(
                f"From {self._runtime}, ML-Agents would read `{name}` of {self._model.path} as {list(rows.shape)}, but "
                f"onnxruntime gives {list(expected.shape)}. `mlagents-bridge check` says which shape Unity needs.",
                code="engine-mismatch",
            )
        return rows.reshape(expected.shape)

    def _compare(self, found: Mapping[str, Array], expected: Mapping[str, Array], tied: list[int]) -> None:
        for name, tally in self._tallies.items():
            expected_rows = np.delete(_rows(expected[name]), tied, axis=0)
            found_rows = np.delete(_rows(found[name]), tied, axis=0)
            with np.errstate(invalid="ignore"):
                gaps = np.where(expected_rows == found_rows, 0, np.abs(found_rows - expected_rows))
            gaps[np.isnan(gaps)] = np.inf
            tolerance = 0 if name in self._index_outputs else self._tolerance
            allowed = allowed_gap(np.nan_to_num(expected_rows), tolerance)
            tally.largest = max(tally.largest, float(gaps.max(initial=0)))
            tally.compared += len(gaps)
            tally.failed += int((gaps > allowed).any(axis=1).sum())

    def _tied_rows(
        self, runner: Runner, feed: dict[str, Array], found: Mapping[str, Array], expected: Mapping[str, Array]
    ) -> list[int]:
        """The rows where the engine chose another action, and onnxruntime does too after a rounding-sized nudge."""

        def differing(outputs: Mapping[str, Array]) -> set[int]:
            rows: set[int] = set()
            for name in self._index_outputs:
                differs = (_rows(outputs[name]) != _rows(found[name])).any(axis=1)
                rows.update(np.flatnonzero(differs).tolist())
            return rows

        suspects = differing(expected)
        if not suspects or any(tally.failed for tally in self._tallies.values()):
            return []
        unexplained = set(suspects)
        for _ in range(NUDGES):
            moved = {name: nudged(values, self._random) for name, values in feed.items()}
            unexplained &= differing(runner.run(moved))
        self._ties += len(suspects - unexplained)
        return sorted(suspects - unexplained)


def allowed_gap(expected: Array, tolerance: float) -> Array:
    """How far each value may be off: `tolerance`, which is relative for values above 1."""
    return tolerance * np.maximum(1, np.abs(expected))


def nudged(values: Array, random: np.random.Generator) -> Array:
    """`values`, moved by about as much as rounding moves them. Whole numbers stay: they may be masks or indices."""
    nudge = random.uniform(-_NUDGE_SIZE, _NUDGE_SIZE, values.shape) * np.maximum(1, np.abs(values))
    return np.where(values == np.round(values), values, values + nudge).astype(values.dtype)


def _rows(values: Array) -> Array:
    values = np.atleast_1d(values)
    return values.reshape(len(values), -1).astype(np.float64)


def _as_sensed(target: ModelInput, values: Array) -> Array:
    """Undoes the runner's arranging. The probe lays a sensor out as ML-Agents does, whatever the model expects."""
    if target.layout == "channel_last":
        return values.transpose(0, 3, 1, 2)
    if target.layout == "swapped":
        return values.transpose(0, 2, 1).reshape(values.shape)
    return values
