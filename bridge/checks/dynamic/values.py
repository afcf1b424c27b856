"""The numbers that a model gives: finite, each agent's own, and affected by its observations."""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from bridge.arrays import Array
from bridge.checks.dynamic.trial import SAMPLE_ROWS, TrialModel
from bridge.checks.faults import CONVERT, Fault
from bridge.errors import InputError
from bridge.runner.session import NamedArrays

# From far below to far above any normalizer's scale, in pairs.
_WIDE_SCALES = np.repeat(np.logspace(-2, 7, 19), 2)


def check_finite(trial: TrialModel) -> Iterator[Fault]:
    """No output may be NaN or infinite on zeros or on recorded observations."""
    runs = {"when every observation is 0, as for a new or finished agent": trial.run(trial.zeros(1), noisy=True)}
    if trial.recorded:
        runs["on the recorded observations"] = trial.sample.outputs
    for when, outputs in runs.items():
        for name, array in outputs.items():
            broken = np.isnan(array)
            if name not in trial.discrete:  # Minus infinity is a proper log-probability.
                broken |= np.isinf(array)
            if broken.any():
                message = (
                    f"`{name}` holds NaN or infinity {when}, and Unity passes that on unchecked. Look for a division, "
                    "logarithm or root of zero, such as a normalizer without an epsilon, and for NaN in the weights."
                )
                yield Fault("not-finite", "error", message, output=name)


def check_independence(trial: TrialModel) -> Iterator[Fault]:
    """An agent's outputs must not change with the other agents in the batch.

    In a batch of the same size the arithmetic is the same, so any change counts. In a smaller batch the rounding
    differs and can tip a near tie, so only a large change for every agent does.
    """
    rows = np.arange(SAMPLE_ROWS)
    before = trial.sample.outputs
    if trial.recorded:  # That sample can be a larger batch.
        before = trial.run(trial.sample_rows(rows))
    mixed = set()
    for half in np.split(rows, 2):
        # These agents keep their places, and copies of them take the places of the others.
        for name, array in trial.run(trial.sample_rows(np.tile(half, 2))).items():
            if _rows_differ(before[name], array, half, half, tolerance=1e-4).any():
                mixed.add(name)
    last_three = rows[-3:]
    for name, array in trial.run(trial.sample_rows(last_three)).items():
        if (
            array.dtype.kind == "f"
            and _rows_differ(before[name], array, last_three, np.arange(3), tolerance=1e-2).all()
        ):
            mixed.add(name)
    if not mixed:
        return

    again = trial.run(trial.sample_rows(rows))
    for name in sorted(mixed):
        if _rows_differ(before[name], again[name], rows, rows, tolerance=0).any():
            message = f"`{name}` is random in a way that cannot be switched off, so agents' independence is unchecked."
            yield Fault("not-run", "warning", message, output=name, unchecked=True)
        else:
            message = (
                f"An agent's `{name}` changes with the other agents that decide in the same step, so it acts "
                "differently than in training. Something works across the batch axis: a reduction or softmax on axis "
                "0, batch normalization in training mode, or a recurrent layer that takes agents for time steps."
            )
            yield Fault("mixes-agents", "error", message, output=name, advice=CONVERT)


def _rows_differ(first: Array, second: Array, first_rows: Array, second_rows: Array, *, tolerance: float) -> Array:
    """For each pair of rows, whether they differ by more than `tolerance` of their size."""
    if len(first) <= first_rows.max() or len(second) <= second_rows.max() or first.shape[1:] != second.shape[1:]:
        return np.ones(len(first_rows), bool)
    one = _finite_rows(first[first_rows])
    other = _finite_rows(second[second_rows])
    allowed: float | Array = tolerance
    if first.dtype.kind == "f":
        allowed = tolerance * (1 + np.abs(one).max(axis=1, keepdims=True, initial=0))
    return np.asarray((np.abs(one - other) > allowed).any(axis=1))


def _finite_rows(array: Array) -> Array:
    """[rows, values] in float64, with 0 for NaN and infinity."""
    rows = array.reshape(len(array), -1).astype(np.float64)
    return np.where(np.isfinite(rows), rows, 0)


def check_response(trial: TrialModel) -> Iterator[Fault]:
    """The actions should change with the observations.

    This is only a warning: an untrained or saturated policy may truly give one action everywhere that we look.
    """
    heads = [trial.continuous]
    if max(trial.branches, default=0) > 1:
        heads.append(trial.discrete)
    for head in heads:
        names = [name for name in head if name in trial.outputs]
        if not names or _pairs_differ(trial.sample.outputs, names):
            continue
        with contextlib.suppress(InputError):
            if _pairs_differ(trial.run(trial.random_feed(_WIDE_SCALES)), names):
                continue
        message = (
            f"`{names[0]}` was the same for every observation tried, from tiny to huge. Unless the policy is untrained "
            "or saturated, its weights were not loaded or its input is multiplied by zero."
        )
        # Where another output responds, the network is alive and only this head is saturated.
        alive = _pairs_differ(trial.sample.outputs, trial.outputs)
        yield Fault("unresponsive", "note" if alive else "warning", message)


def _pairs_differ(outputs: NamedArrays, names: Iterable[str]) -> bool:
    """Whether any of these outputs differs between the two agents of a pair."""
    return any(not np.array_equal(outputs[name][::2], outputs[name][1::2], equal_nan=True) for name in names)
