"""Discrete actions: in range, and never one that the mask forbids."""

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.checks.dynamic.probe import SAMPLE_ROWS, Probe
from bridge.checks.faults import CONVERT, Fault, Faults
from bridge.runner.actions import branch_probabilities
from bridge.runner.signature import MAX_ROW

_MAX_ROWS = 32
# Format 2 graphs add a small epsilon to every probability, so a forbidden action's is never quite 0.
_LIKELY = 0.01


def choices(probe: Probe) -> Faults:
    names = [name for name in probe.discrete if name in probe.outputs]
    if not names or min(probe.branches) < 1 or sum(probe.branches) > MAX_ROW // _MAX_ROWS:
        return
    allowed = _masks(probe)
    feed = probe.pick(np.arange(len(allowed)))
    mask = probe.signature.inputs.get(contract.ACTION_MASKS)
    masked = mask is not None and mask.row == allowed.shape[1:]
    if mask and masked:
        feed[mask.name] = allowed.astype(mask.dtype)
    outputs = probe.run(feed, noisy=True)
    invalid, obeyed = (_other_branches, _probabilities) if probe.signature.legacy else (_out_of_range, _indices)
    for name in names:
        if outputs[name].shape != (len(allowed), *probe.outputs[name]):
            message = f"`{name}` has the shape {list(outputs[name].shape)} for {len(allowed)} agents. {CONVERT}"
            yield Fault("action-shape", "error", message, output=name)
        elif wrong := invalid(probe, name, probe.sample[1][name]) or invalid(probe, name, outputs[name]):
            yield wrong
        elif masked:
            yield from obeyed(probe, name, outputs[name], allowed)


def _masks(probe: Probe) -> Array:
    """Each row allows one action in each branch, whatever its logit: the hardest test of a mask.

    Where the branch sizes are unknown, each row forbids a single action instead.
    """
    rows = np.arange(min(max(2 * max(probe.branches), 2 * SAMPLE_ROWS), _MAX_ROWS))
    # Shifting by one at each pass over the sample shows every observation with several different masks.
    turns = rows + rows // SAMPLE_ROWS * (max(probe.branches) <= SAMPLE_ROWS)
    picked = [probe.random.permutation(size)[turns % size, None] == np.arange(size) for size in probe.branches]
    single = np.concatenate(picked, axis=1)
    return single if probe.branches_known else ~single


def _out_of_range(probe: Probe, name: str, chosen: Array) -> Fault | None:
    if chosen.shape[1:] != (len(probe.branches),):
        return None
    values = chosen.astype(np.float64)
    wrong = np.argwhere(~((values >= 0) & (values < probe.branches) & (values == values.round())))
    if not len(wrong):
        return None
    row, branch = wrong[0]
    message = (
        f"`{name}` gave {values[row, branch]:g} for branch {branch}, whose actions are 0 to "
        f"{probe.branches[branch] - 1}. Unity hands it to the agent unchecked. Each column must be an index within "
        f"its own branch. {CONVERT}"
    )
    return Fault("index-range", "error", message, output=name)


def _other_branches(probe: Probe, name: str, log_probabilities: Array) -> Fault | None:
    """Format 2 records only the sum of the branch sizes, but each real branch's probabilities add up to 1."""
    if not probe.branches_known or log_probabilities.shape[1:] != (sum(probe.branches),):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        running = np.exp(log_probabilities.astype(np.float64)).cumsum(axis=1)
    normalized = np.isfinite(running).all() and np.allclose(running[:, -1], max(running[0, -1].round(), 1), atol=1e-3)
    ends = running[:, np.cumsum(probe.branches) - 1]
    if not normalized or np.allclose(ends, np.arange(1, len(probe.branches) + 1), atol=1e-2):
        return None
    message = (
        f"The probabilities in `{name}` do not add up to 1 within the agent's branches {list(probe.branches)}, so the "
        "model was trained with other branch sizes. Unity compares only their sum. Set the branches as in training."
    )
    return Fault("discrete-size", "error", message, output=name)


def _indices(probe: Probe, name: str, chosen: Array, allowed: Array) -> Faults:
    columns = chosen.astype(np.int64) + np.cumsum([0, *probe.branches[:-1]])
    forbidden = ~np.take_along_axis(allowed, columns, axis=1)
    if forbidden.any():
        yield _ignored(name, f"chose a forbidden action for {forbidden.any(axis=1).sum()} of {len(chosen)} agents")


def _probabilities(probe: Probe, name: str, log_probabilities: Array, allowed: Array) -> Faults:
    chances = np.concatenate(branch_probabilities(log_probabilities, probe.branches), axis=1)
    likely = ~allowed & (chances > _LIKELY)
    # Without branch sizes, one forbidden action may have been a whole branch, which no graph can obey.
    if likely.any(axis=0).sum() > (not probe.branches_known):
        yield _ignored(name, f"gave a forbidden action a probability of {chances[likely].max():.2f}")


def _ignored(name: str, what: str) -> Fault:
    message = (
        f"`{name}` {what}, and Unity does not enforce masks itself. In `{contract.ACTION_MASKS}`, 1 means allowed. "
        "Multiplying logits by it is not enough, since 0 beats any negative logit: use "
        f"`logits * mask - (1 - mask) * 1e8`. {CONVERT}"
    )
    return Fault("mask-ignored", "error", message, output=name)
