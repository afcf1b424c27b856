"""Action masks: reading those that a caller gives, and making random ones to test with."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from bridge.arrays import Array
from bridge.errors import InputError

Masks = Sequence[ArrayLike] | Array

_POLARITY = (
    "In `masks`, 1 means allowed. mlagents_envs marks forbidden actions with True instead: "
    "pass its masks as `blocked=steps.action_mask`."
)


def random_masks(branches: Sequence[int], rows: int, random: np.random.Generator) -> Array:
    """Masks that forbid about half of each branch, and never all of it: bool [rows, sum(branches)], True if allowed."""
    masks = []
    for size in branches:
        draws = random.random((rows, size))
        masks.append((draws > 0.5) | (draws == draws.max(axis=1, keepdims=True)))
    return np.concatenate(masks, axis=1)


def allowed_actions(masks: Masks | None, blocked: Masks | None, agents: int, branches: Sequence[int]) -> Array | None:
    """The masks as Unity feeds them: [agents, sum(branches)], 1 for an allowed action. None if there are no masks."""
    if blocked is not None:
        if masks is not None:
            raise InputError("Give `masks` or `blocked`, not both.")
        return 1 - _as_one_array(blocked, agents, branches)
    if masks is None:
        return None
    allowed = _as_one_array(masks, agents, branches)
    # A list of boolean arrays is how mlagents_envs marks forbidden actions.
    if _is_list_of_branches(masks) and all(np.asarray(part).dtype == bool for part in masks):
        raise InputError(f"A list of boolean masks could mean either thing. {_POLARITY}", code="bad-mask")
    starts = [0, *accumulate(branches[:-1])]
    if branches and not np.add.reduceat(allowed, starts, axis=1).all():
        raise InputError(f"The mask leaves an agent no action in one of its branches. {_POLARITY}", code="bad-mask")
    return allowed


def _is_list_of_branches(masks: Masks) -> bool:
    return not isinstance(masks, np.ndarray) and len(masks) > 0 and np.ndim(masks[0]) == 2


def _as_one_array(masks: Masks, agents: int, branches: Sequence[int]) -> Array:
    """float32 [agents, sum(branches)], from that, from one row for all agents, or from one array for each branch."""
    try:
        if _is_list_of_branches(masks):
            parts = [np.asarray(part) for part in masks]
            widths = [part.shape[1] for part in parts]
            if widths != list(branches):
                raise ValueError(f"their widths are {widths}")
            masks = np.concatenate(parts, axis=1)
        joined = np.asarray(masks)
        if joined.shape == (sum(branches),):
            joined = np.tile(joined, (agents, 1))
        if joined.shape != (agents, sum(branches)):
            raise ValueError(f"their shape is {list(joined.shape)}")
        values = joined.astype(np.float32)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The masks do not fit {agents} agents with the branches {list(branches)}: {error}. Give one array "
            f"[{agents}, {sum(branches)}], or a list with one array for each branch.",
            code="bad-mask",
        ) from error
    wrong = (values != 0) & (values != 1)
    if wrong.any():
        raise InputError(
            f"A mask holds only 0 (forbidden) and 1 (allowed), but this one holds {values[wrong][0]:g}. "
            "To allow every action, leave it out.",
            code="bad-mask",
        )
    return values
