"""Telling whether the results of a whole agent hold the actions of the part that is exported from it.

An agent may return anything beside its action, so its results are matched by their shapes and values. They are
[samples, n] arrays by name. A verdict of None says that no result could be taken for the action.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from bridge.arrays import Array
from bridge.policy import Discrete
from bridge.sources.bare.heads import Description


@dataclass(frozen=True)
class PartActions:
    """The model's greedy `continuous` actions and discrete `indices`, and the part's `outputs` that they come from."""

    description: Description
    outputs: Sequence[Array]
    continuous: Array | None
    indices: Array | None

    def continuous_forms(self) -> list[Array]:
        """What the agent may return for the continuous actions, if the part leaves nothing out."""
        if self.continuous is None:
            return []
        size = self.continuous.shape[1]
        limits = self.description.profile.actions
        forms = [self.continuous]
        if limits.low is not None and limits.high is not None and np.size(limits.low) in (1, size):
            forms.append(np.clip(self.continuous, limits.low, limits.high))
        # The profile's squash and bounds may be the work of the training loop, so the part's own output counts too.
        first_output = self.outputs[self.description.members[0][0]]
        return [*forms, first_output, first_output[:, :size]]


def is_close(a: Array, b: Array) -> bool:
    """Whether two arrays have one shape, and the same values but for rounding."""
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4)


def any_close(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Whether any array of one list is close to any of the other."""
    return any(is_close(a, b) for a, b in itertools.product(first, second))


def same_continuous(theirs: Mapping[str, Array], ours: PartActions, *, from_forward: bool) -> bool | None:
    """Whether the agent's results hold the continuous actions. A forward pass may return them in any place."""
    forms = ours.continuous_forms()
    is_single = forms[0].shape[1] == 1
    sized = [x for x in theirs.values() if x.shape == forms[0].shape]
    candidates = list(theirs.values())
    if sized and (is_single or not from_forward):
        candidates = sized[:1]  # The action may be followed by the mean that it came from.
    if any_close(candidates, forms):
        return True
    if is_single and any_close(sized, forms):
        return None  # A single action and a value cannot be told apart, and either may come first.
    return False if sized else None


def same_discrete(theirs: Mapping[str, Array], ours: PartActions, indices: Array) -> bool | None:
    """Whether the agent's results hold each discrete head's choices or scores."""
    # Choices are whole numbers, which tells them from a value. Several results may hold one branch each.
    choices = [x for x in theirs.values() if (x == x.round()).all()]
    if choices and any_close([*choices, np.concatenate(choices, 1)], [indices]):
        return True

    verdicts: list[bool | None] = []
    for head, members in zip(ours.description.heads, ours.description.members, strict=True):
        if not isinstance(head, Discrete):
            continue
        scores = ours.outputs[members[0]]
        meaning = ours.description.outputs[members[0]].meaning
        sized = [x for x in theirs.values() if x.shape == scores.shape]
        if sized:
            verdicts.append(any(_same_scores(x, scores, meaning, head) for x in sized))
        else:
            verdicts.append(None)
    if all(verdicts):
        return True
    has_choices = any(x.shape == indices.shape for x in choices)
    return False if has_choices or False in verdicts else None


def farthest_rows(actions: Array) -> list[int]:
    """The two rows of [samples, n] actions that differ most. Between them an ending shows best through noise."""
    distances = np.abs(actions[:, None] - actions[None]).sum(2)
    return [int(row) for row in np.unravel_index(distances.argmax(), distances.shape)]


def same_through_noise(draws: Array, ours: Array) -> bool:
    """Whether noise can explain an agent's `draws` [draws, 2, n] for two observations, given `ours` [2, n].

    Noise may be biased, so what is compared is how the action changes from one observation to the other. Our change
    must lie within the range of the agent's.
    """
    changes = draws[:, 0] - draws[:, 1]
    expected = ours[0] - ours[1]
    slack = 0.02 * np.abs(expected) + 1e-3  # Noise with a memory drifts between two calls.
    out_of_range = (expected < changes.min(0) - slack) | (expected > changes.max(0) + slack)

    # Biased noise may hold an action against a clip that the part itself never passes.
    never_moves = (draws == draws[0]).all(0)
    beyond_ours = (draws[0] - ours) * np.sign([expected, -expected]) >= -1e-4
    held_at_clip = (never_moves & beyond_ours).any(0)
    return not (out_of_range & ~held_at_clip).any()


def _same_scores(theirs: Array, ours: Array, meaning: str, head: Discrete) -> bool:
    """Whether each branch has the same best action and, if it is sampled, the same odds."""
    if meaning == "indices":
        return is_close(theirs, ours)
    ends = np.cumsum(head.branches)[:-1]
    for their_part, our_part in zip(np.split(theirs, ends, 1), np.split(ours, ends, 1), strict=True):
        if (their_part.argmax(1) != our_part.argmax(1)).any():
            return False
        odds = our_part if meaning == "probs" else _softmax(our_part)
        if head.samples and not any_close([their_part, _softmax(their_part)], [odds]):
            return False
    return True


def _softmax(logits: Array) -> Array:
    return torch.from_numpy(logits).softmax(1).numpy()
