"""A network that takes the action mask as an argument.

The graph allows such a network every action, and applies Unity's mask to its scores. That is exact if the network does
no more with the mask than forbid actions.
"""

import contextlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.policy import Discrete
from bridge.policy.heads import all_branches
from bridge.policy.network import join, split
from bridge.runner.masks import random_masks
from bridge.sources.bare.heads import Description
from bridge.sources.bare.outputs import DISCRETE
from bridge.sources.torch.adapter import ModuleAdapter
from bridge.sources.user_code import running_user_code, undisturbed
from bridge.sources.user_code.purity import example_observations

_AGENTS = 16


def adapter_for_mask(make: Callable[..., ModuleAdapter]) -> ModuleAdapter:
    """Find which way round a network reads its mask. `make` takes the keyword `true_forbids`.

    True allows an action in SB3, RLlib and TorchRL, and forbids it in mlagents-envs.
    """
    try:
        usual = make(true_forbids=False)
    except InputError as error:
        fails_at_every_width = isinstance(error, MissingKeyError) and "observations" in error.keys
        if error.code != "user-code-failed" and not fails_at_every_width:
            raise
        try:  # With every action forbidden, a distribution may refuse its logits.
            return make(true_forbids=True)
        except InputError:
            raise error from error.__cause__
    if not usual.reads_mask:
        return usual
    with contextlib.suppress(InputError), undisturbed(), running_user_code(f"{usual.label} ran with an action mask"):
        inverted = make(true_forbids=True)
        if _openness(inverted) > _openness(usual):
            return inverted
    return usual


def check_mask_only_forbids(adapter: ModuleAdapter, description: Description) -> None:
    """Refuse a network whose mask changes the odds among the allowed actions, or anything else."""
    branches = all_branches(description.heads)
    open_mask = adapter.open_mask(_AGENTS)
    if sum(branches) != open_mask.shape[1]:
        return  # The builder reports the misfit, with both sides.
    allowed = torch.from_numpy(random_masks(branches, _AGENTS, np.random.default_rng(0)))
    masked_afterwards = _outcome(adapter, description, open_mask, split(allowed, branches))
    masked_inside = _outcome(adapter, description, allowed, split(allowed, branches))
    if not torch.allclose(masked_afterwards, masked_inside, atol=1e-4):
        raise UnsupportedError(
            f"{adapter.label} does more with the action mask than forbid actions, and Unity's mask reaches only the "
            "final scores. Export the scores, or send the mask through a sensor too and give that sensor its key.",
            code="mask-as-input",
        )


def _openness(adapter: ModuleAdapter) -> tuple[int, float]:
    """How well a mask that should allow everything does so. More is better.

    First, how many scores still depend on the observation. A penalty that is only added leaves them all so, and then
    what counts is how far the score of a forbidden action falls.
    """
    open_mask = adapter.open_mask(_AGENTS)
    scores = _scores(adapter, open_mask)
    varying = (scores.amax(0) > scores.amin(0)) & scores.isfinite().all(0)
    if scores.shape != open_mask.shape:
        return int(varying.sum()), 0.0
    actions = open_mask.shape[1]
    forbidden = torch.eye(actions, dtype=torch.bool)[torch.arange(_AGENTS) % actions]  # One for each agent.
    fall = scores - _scores(adapter, ~forbidden)
    return int(varying.sum()), float(fall[forbidden].nan_to_num().sign().sum())


def _scores(adapter: ModuleAdapter, allowed: Tensor) -> Tensor:
    values, _ = adapter(example_observations(adapter.inputs, _AGENTS), adapter.zero_states(_AGENTS), allowed.clone())
    parts = [torch.zeros(_AGENTS, 0)]
    for value, output in zip(values, adapter.outputs, strict=True):
        if output.meaning in DISCRETE:
            parts.append(value.float().reshape(_AGENTS, -1))
    return join(parts)


def _outcome(adapter: ModuleAdapter, description: Description, mask: Tensor, allowed: list[Tensor]) -> Tensor:
    """All that follows from giving the network `mask`: the odds of each branch's `allowed` actions, and the rest."""
    values, states = adapter(example_observations(adapter.inputs, _AGENTS), adapter.zero_states(_AGENTS), mask.clone())
    parameters = split(description.parameters(values), [head.width for head in description.heads])
    parts = [state.float().flatten(1) for state in states]
    for head, own in zip(description.heads, parameters, strict=True):
        if not isinstance(head, Discrete):
            parts.append(own)
            continue
        for scores in split(own, head.branches):
            parts.append(scores.masked_fill(~allowed.pop(0), -1e30).softmax(1))
    return join(parts)
