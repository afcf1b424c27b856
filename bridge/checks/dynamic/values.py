"""The numbers that a model gives: finite, each agent's own, and affected by what it senses."""

import contextlib

import numpy as np

from bridge.arrays import Array
from bridge.checks.dynamic.probe import SAMPLE_ROWS, Probe, Tensors
from bridge.checks.faults import CONVERT, Fault, Faults
from bridge.errors import InputError

# From far below to far above any normalizer's scale, in pairs.
_WIDE_SCALES = np.repeat(np.logspace(-2, 7, 19), 2)


def finite(probe: Probe) -> Faults:
    trials = {"when every observation is 0, as for a new or finished agent": probe.run(probe.zeros(1), noisy=True)}
    if probe.real:
        trials["on the recorded observations"] = probe.sample[1]
    for when, outputs in trials.items():
        for name, array in outputs.items():
            # Minus infinity is a proper log-probability.
            broken = np.isnan(array) if name in probe.discrete else ~np.isfinite(array)
            if broken.any():
                message = (
                    f"`{name}` holds NaN or infinity {when}, and Unity passes that on unchecked. Look for a division, "
                    "logarithm or root of zero, such as a normalizer without an epsilon, and for NaN in the weights."
                )
                yield Fault("not-finite", "error", message, output=name)


def independent_rows(probe: Probe) -> Faults:
    """An agent's outputs must not change with the company that it decides in.

    In a batch of the same size the arithmetic is the same, so any change counts. In a smaller batch the rounding
    differs and can tip a near tie, so only a large change for every agent does.
    """
    rows, half = np.arange(SAMPLE_ROWS), SAMPLE_ROWS // 2
    before = probe.run(probe.pick(rows)) if probe.real else probe.sample[1]
    mixed: set[str] = set()
    for kept in (rows[:half], rows[half:]):
        after = probe.run(probe.pick(np.tile(kept, 2)))
        mixed.update(name for name in after if _differ(before[name], after[name], kept, kept, 1e-4).any())
    last, smaller = rows[-3:], probe.run(probe.pick(rows[-3:]))
    for name, array in smaller.items():
        if array.dtype.kind == "f" and _differ(before[name], array, last, rows[:3], 1e-2).all():
            mixed.add(name)
    again = probe.run(probe.pick(rows)) if mixed else {}
    for name in sorted(mixed):
        if _differ(before[name], again[name], rows, rows, 0).any():
            message = f"`{name}` is random in a way that cannot be switched off, so agents' independence is unchecked."
            yield Fault("not-run", "warning", message, output=name)
            continue
        message = (
            f"An agent's `{name}` changes with the other agents that decide in the same step, so it acts differently "
            "than in training. Something works across the batch axis: a reduction or softmax on axis 0, batch "
            f"normalization in training mode, or a recurrent layer that takes agents for time steps. {CONVERT}"
        )
        yield Fault("mixes-agents", "error", message, output=name)


def _differ(first: Array, second: Array, first_rows: Array, second_rows: Array, tolerance: float) -> Array:
    """For each pair of rows, whether they differ by more than `tolerance` of their size."""
    if len(first) <= first_rows.max() or len(second) <= second_rows.max() or first.shape[1:] != second.shape[1:]:
        return np.ones(len(first_rows), bool)
    one, other = (
        np.nan_to_num(array[rows].astype(np.float64), posinf=0, neginf=0).reshape(len(rows), -1)
        for array, rows in ((first, first_rows), (second, second_rows))
    )
    scale = 1 + np.abs(one).max(axis=1, keepdims=True, initial=0) if first.dtype.kind == "f" else 1
    return np.asarray((np.abs(one - other) > tolerance * scale).any(axis=1))


def responsive(probe: Probe) -> Faults:
    """Only a warning: an untrained or saturated policy may truly give one action everywhere that we look."""
    choosing = probe.discrete if max(probe.branches, default=0) > 1 else []
    for names in (probe.continuous, choosing):
        names = [name for name in names if name in probe.outputs]
        if not names or _varies(probe.sample[1], names):
            continue
        with contextlib.suppress(InputError):
            if _varies(probe.run(probe.made_up(_WIDE_SCALES)), names):
                continue
        message = (
            f"`{names[0]}` was the same for every observation tried, from tiny to huge. Unless the policy is untrained "
            "or saturated, its weights were not loaded or its input is multiplied by zero."
        )
        # Where another output responds, the network is alive and only this head is saturated.
        yield Fault("unresponsive", "note" if _varies(probe.sample[1], list(probe.outputs)) else "warning", message)


def _varies(outputs: Tensors, names: list[str]) -> bool:
    return any(not np.array_equal(outputs[name][::2], outputs[name][1::2], equal_nan=True) for name in names)
