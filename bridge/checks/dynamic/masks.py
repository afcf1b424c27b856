"""Discrete actions: in range, and never one that the mask forbids."""

from collections.abc import Iterator

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.checks.dynamic.trial import SAMPLE_ROWS, TrialModel
from bridge.checks.faults import CONVERT, Fault
from bridge.runner.actions import branch_probabilities
from bridge.runner.signature import MAX_ROW

_MAX_ROWS = 32
# Format 2 graphs add a small epsilon to every probability, so a forbidden action's is never quite 0.
_LIKELY = 0.01


def check_discrete_actions(trial: TrialModel) -> Iterator[Fault]:
    """Under the hardest masks, each discrete output must hold valid actions, and none that the mask forbids."""
    names = [name for name in trial.discrete if name in trial.outputs]
    if not names or min(trial.branches) < 1 or sum(trial.branches) > MAX_ROW // _MAX_ROWS:
        return
    allowed = _hardest_masks(trial)
    feed = trial.sample_rows(np.arange(len(allowed)))
    mask = trial.signature.inputs.get(contract.ACTION_MASKS)
    masked = False
    if mask is not None and mask.row == allowed.shape[1:]:
        feed[mask.name] = allowed.astype(mask.dtype)
        masked = True
    outputs = trial.run(feed, noisy=True)

    for name in names:
        if outputs[name].shape != (len(allowed), *trial.outputs[name]):
            message = f"`{name}` has the shape {list(outputs[name].shape)} for {len(allowed)} agents."
            yield Fault("action-shape", "error", message, output=name, advice=CONVERT)
            continue
        find_invalid = _wrong_branch_sizes if trial.signature.legacy else _out_of_range
        fault = find_invalid(trial, name, trial.sample.outputs[name]) or find_invalid(trial, name, outputs[name])
        if fault:
            yield fault
        elif masked and trial.signature.legacy:
            yield from _forbidden_probabilities(trial, name, outputs[name], allowed)
        elif masked:
            yield from _forbidden_indices(trial, name, outputs[name], allowed)


def _hardest_masks(trial: TrialModel) -> Array:
    """Masks that allow one action in each branch, whatever its logit: bool [rows, sum(branches)].

    Where the branch sizes are unknown, each row forbids a single action instead.
    """
    largest = max(trial.branches)
    turns = np.arange(min(2 * max(largest, SAMPLE_ROWS), _MAX_ROWS))
    if largest <= SAMPLE_ROWS:
        # Shifting by one at each pass over the sample shows every observation with several different masks.
        turns += turns // SAMPLE_ROWS
    one_hots = []
    for size in trial.branches:
        actions = trial.random.permutation(size)[turns % size]
        one_hots.append(actions[:, None] == np.arange(size))
    one_per_branch: Array = np.concatenate(one_hots, axis=1)
    return one_per_branch if trial.branches_known else ~one_per_branch


def _out_of_range(trial: TrialModel, name: str, chosen: Array) -> Fault | None:
    if chosen.shape[1:] != (len(trial.branches),):
        return None
    values = chosen.astype(np.float64)
    valid = (values >= 0) & (values < trial.branches) & (values == values.round())
    if valid.all():
        return None
    row, branch = np.argwhere(~valid)[0]
    message = (
        f"`{name}` gave {values[row, branch]:g} for branch {branch}, whose actions are 0 to "
        f"{trial.branches[branch] - 1}. Unity hands it to the agent unchecked. Each column must be an index within "
        "its own branch."
    )
    return Fault("index-range", "error", message, output=name, advice=CONVERT)


def _wrong_branch_sizes(trial: TrialModel, name: str, log_probabilities: Array) -> Fault | None:
    """Format 2 records only the sum of the branch sizes, but each real branch's probabilities add up to 1."""
    if not trial.branches_known or log_probabilities.shape[1:] != (sum(trial.branches),):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        running = np.exp(log_probabilities.astype(np.float64)).cumsum(axis=1)
    totals = running[:, -1]
    normalized = np.isfinite(running).all() and np.allclose(totals, max(totals[0].round(), 1), atol=1e-3)
    at_branch_ends = running[:, np.cumsum(trial.branches) - 1]
    if not normalized or np.allclose(at_branch_ends, np.arange(1, len(trial.branches) + 1), atol=1e-2):
        return None
    message = (
        f"The probabilities in `{name}` do not add up to 1 within the agent's branches {list(trial.branches)}, so the "
        "model was trained with other branch sizes. Unity compares only their sum. Set the branches as in training."
    )
    return Fault("discrete-size", "error", message, output=name)


def _forbidden_indices(trial: TrialModel, name: str, chosen: Array, allowed: Array) -> Iterator[Fault]:
    branch_starts = np.cumsum([0, *trial.branches[:-1]])
    columns = chosen.astype(np.int64) + branch_starts
    forbidden = ~np.take_along_axis(allowed, columns, axis=1)
    if forbidden.any():
        agents = forbidden.any(axis=1).sum()
        yield _mask_ignored(name, f"chose a forbidden action for {agents} of {len(chosen)} agents")


def _forbidden_probabilities(trial: TrialModel, name: str, log_probabilities: Array, allowed: Array) -> Iterator[Fault]:
    chances = np.concatenate(branch_probabilities(log_probabilities, trial.branches), axis=1)
    likely = ~allowed & (chances > _LIKELY)
    # Without branch sizes, one forbidden action may have been a whole branch, which no graph can obey.
    excused = 0 if trial.branches_known else 1
    if likely.any(axis=0).sum() > excused:
        yield _mask_ignored(name, f"gave a forbidden action a probability of {chances[likely].max():.2f}")


def _mask_ignored(name: str, what: str) -> Fault:
    message = (
        f"`{name}` {what}, and Unity does not enforce masks itself. In `{contract.ACTION_MASKS}`, 1 means allowed. "
        "Multiplying logits by it is not enough, since 0 beats any negative logit: use "
        "`logits * mask - (1 - mask) * 1e8`."
    )
    return Fault("mask-ignored", "error", message, output=name, advice=CONVERT)
