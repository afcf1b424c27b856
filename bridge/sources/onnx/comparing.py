"""Try the original before it becomes the reference, and see if it treats masks and new episodes as Unity will."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.policy import Discrete, Policy
from bridge.policy.heads import all_branches
from bridge.runner.masks import random_masks
from bridge.sources.onnx.inputs import ForeignInput
from bridge.sources.onnx.reference import OriginalModel

_TRIALS = 32


def with_reference(
    policy: Policy, inputs: Sequence[ForeignInput], open_original: Callable[[], OriginalModel]
) -> Policy:
    """`policy` with the original as its reference, or with a warning where onnxruntime cannot run that."""
    branches = all_branches(policy.heads)
    has_masks = _has_action_masks(inputs, sum(branches))
    try:
        original = open_original()
        original([values[:4] for values in _random_observations(policy, limit=30)])
    except InputError as error:
        message = f"The result was not compared with the original, which onnxruntime could not run. {error}"
        return policy.with_findings([Finding("not-compared", "warning", message)])
    has_scores = all(finding.code != "mask-fallback" for finding in policy.findings)
    if has_masks and has_scores and not _takes_best_allowed(policy, original, branches):
        message = (
            "With some actions masked, the original does not always take the allowed action that scores best "
            "without a mask, and the converted model does. If the network reads the mask as an observation, send "
            "it as a sensor and say so under source.input_roles, or convert the checkpoint."
        )
        policy = policy.with_findings([Finding("mask-differs", "warning", message)])
    return replace(policy, reference=original).with_findings(_episode_start_findings(policy, original))


def _episode_start_findings(policy: Policy, original: OriginalModel) -> list[Finding]:
    """Unity starts an episode by zeroing the memory, and says nothing. Warn if the graph does more when it is told."""
    at_start = {one.name: one.at_episode_start for one in original.inputs if one.at_episode_start is not None}
    if not at_start:
        return []
    for observations in zip(*_random_observations(policy, limit=1), strict=True):
        told, untold = original.first_step(observations, at_start), original.first_step(observations, {})
        if not np.allclose(told, untold, rtol=1e-4, atol=1e-5, equal_nan=True):
            message = (
                f"When {' and '.join(at_start)} marks a new episode, the graph does more than zero its state, as with "
                "a learned initial state. Unity only zeroes the memory, so the agent begins each episode differently. "
                "Convert the checkpoint, or export the graph with a state that starts at zero."
            )
            return [Finding("episode-start-differs", "warning", message)]
    return []


def _random_observations(policy: Policy, limit: float) -> list[Array]:
    random = np.random.default_rng(0)
    observations = []
    for one in policy.inputs:
        low, high = one.pixel_range or (-limit, limit)
        observations.append(random.uniform(low, high, (_TRIALS, *one.shape)).astype(np.float32))
    return observations


def _has_action_masks(inputs: Sequence[ForeignInput], action_count: int) -> bool:
    """A mask of another size than the actions may hide entities, and only the game knows those."""
    masks = [one for one in inputs if one.is_action_mask]
    if masks and sum(mask.shape[0] for mask in masks) != action_count:
        raise MissingKeyError(
            f"The input {masks[0].name} has {masks[0].shape[0]} values, so it is not a mask over the {action_count} "
            "discrete actions. If it is one, give actions.branches.",
            {"source.input_roles": f"{{'{masks[0].name}': observation}}  # or a number to hold it at"},
        )
    return bool(masks)


def _takes_best_allowed(policy: Policy, original: OriginalModel, branches: Sequence[int]) -> bool:
    """Whether the original, under random masks, takes the allowed action that scores best without a mask."""
    observations = _random_observations(policy, limit=1)
    masks = random_masks(branches, _TRIALS, np.random.default_rng(0))
    allowed_scores = np.where(masks, _discrete_scores(policy, observations), -np.inf)
    for trial in range(_TRIALS):
        best = [scores.argmax() for scores in np.split(allowed_scores[trial], np.cumsum(branches)[:-1])]
        _, chosen = original([values[trial : trial + 1] for values in observations], masks[trial])
        if np.any(chosen != np.array(best)):
            return False
    return True


def _discrete_scores(policy: Policy, observations: Sequence[Array]) -> Array:
    """The scores of all branches at the first step of an episode, as [trials, actions]."""
    state = policy.initial_state
    if state is not None:
        state = state.expand(_TRIALS, -1)
    previous = policy.initial_action
    if previous is not None:
        previous = previous.expand(_TRIALS, -1)
    with torch.no_grad():
        parameters, _ = policy.network([torch.from_numpy(values) for values in observations], state, previous)
    is_discrete = np.concatenate([np.full(head.width, isinstance(head, Discrete)) for head in policy.heads])
    return np.asarray(parameters.numpy()[:, is_discrete])
