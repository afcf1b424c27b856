"""Action masking as RLlib does it: the mask is one entry of the observation, and the model applies it."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import CompositeSpace, flat_size
from bridge.policy import Discrete, Policy
from bridge.policy.steps import Clip, Step
from bridge.sources.rllib.observations import Preprocessing
from bridge.sources.rllib.saved import RllibPolicy
from bridge.sources.user_code import running_user_code, undisturbed

_MASK_KEY = "action_mask"
_OBSERVATIONS_KEY = "observations"
_EXAMPLE_CLASSES = ("ActionMaskingTorchRLModule", "TorchActionMaskModel", "ActionMaskModel")
# RLlib's examples give a forbidden action the lowest float32. Unity's own mask must be able to go lower still.
_LOWEST_LOGIT = -1e20
# By how much a logit must fall to count as forbidden, and for how many actions that is tried.
_FORBIDDING_DROP = 15.0
_ACTIONS_TRIED = 4


class ExampleMaskNetwork(nn.Module):
    """RLlib's action-masking examples: a stock `network` on the other inputs, plus the log of the mask."""

    def __init__(self, network: nn.Module, saved: RllibPolicy, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        self.initial_state = network.initial_state
        self.keys = [leaf.key for leaf in preprocessing.leaves]
        self.applies_mask = not saved.model_config.get("custom_model_config", {}).get("no_masking")

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        observations = [x for key, x in zip(self.keys, inputs, strict=True) if _is_observation(key)]
        logits, next_state = self.network(observations, state, previous)
        if self.applies_mask:
            logits = logits + torch.log(inputs[self.keys.index(_MASK_KEY)]).clamp(min=_LOWEST_LOGIT)
        return logits, next_state


class _FlooredLogits(nn.Module):
    """A network whose outputs are kept above `_LOWEST_LOGIT`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        parameters, next_state = self.network(inputs, state, previous)
        return parameters.clamp(min=_LOWEST_LOGIT), next_state


def is_masking_example(saved: RllibPolicy) -> bool:
    """Whether the model is one of RLlib's own masking examples, which we can rebuild without running it."""
    module, _, name = saved.custom_class.rpartition(".")
    space = saved.observation_space
    if not (module.startswith("ray.rllib.examples.") and name in _EXAMPLE_CLASSES):
        return False
    if not (isinstance(space, CompositeSpace) and {_MASK_KEY, _OBSERVATIONS_KEY} <= space.spaces.keys()):
        return False
    if saved.stack == "new":
        return not saved.has_own_catalog
    if saved.family != "policy-gradient" or saved.model_config.get("use_lstm"):  # RLlib then wraps the model.
        return False
    # The old stack cuts the flat observation up in the space's own order, which may not be the one that went in.
    declared = saved.declared_observation_space
    is_reordered = isinstance(declared, CompositeSpace) and list(declared.spaces) != list(space.spaces)
    sizes = {flat_size(part) for part in space.spaces.values()}
    sizes_tell_order = len(sizes) == len(space.spaces)
    return sizes_tell_order or not is_reordered


def inside_example(saved: RllibPolicy, preprocessing: Preprocessing) -> tuple[RllibPolicy, Preprocessing]:
    """The stock policy inside a masking example, and what it observes."""
    observed = [dataclasses.replace(leaf, key="") for leaf in preprocessing.leaves if _is_observation(leaf.key)]
    inner = dataclasses.replace(saved, custom_class="", wraps_stock_network=saved.stack == "old")
    return inner, Preprocessing(observed)


def with_action_mask(policy: Policy) -> Policy:
    """Mark the input that is the action mask, if there is one, so that Unity's own mask can take its sensor's place."""
    columns = _logit_columns(policy)
    mask = _find_mask(policy, columns)
    if mask is None:
        return policy

    inputs = list(policy.inputs)
    # Only a model that copes with any number in its mask could be converted while the mask had to be a sensor. Such a
    # model keeps that sensor, unless the profile leaves it out.
    takes_any_number = bool(_run(policy, mask, -torch.ones(1, len(columns))).isfinite().all())
    inputs[mask] = dataclasses.replace(inputs[mask], action_mask="sensor" if takes_any_number else "unity")
    network = policy.network
    if _run(policy, mask, torch.zeros(1, len(columns))).min() < _LOWEST_LOGIT:
        network = _FlooredLogits(network)
    policy = dataclasses.replace(policy, inputs=tuple(inputs), network=network)
    if takes_any_number:
        return policy
    steps: list[list[Step]] = [[] for _ in inputs]
    steps[mask].append(Clip(0, 1))
    return policy.with_steps(steps)


def _find_mask(policy: Policy, columns: list[int]) -> int | None:
    """The index of the input called `action_mask`, or else of the only one whose zeros are found to forbid actions."""
    if not columns or len(policy.inputs) < 2:
        return None
    candidates = [index for index, one in enumerate(policy.inputs) if one.shape == (len(columns),)]
    masks = [index for index in candidates if policy.inputs[index].key == _MASK_KEY]
    if not masks and policy.user_code:
        masks = [index for index in candidates if _forbids_actions(policy, index, columns)]
    if len(masks) != 1 or policy.inputs[masks[0]].categories:
        return None
    return masks[0]


def _is_observation(key: str) -> bool:
    return key.partition(".")[0] == _OBSERVATIONS_KEY


def _logit_columns(policy: Policy) -> list[int]:
    """Where the discrete actions are among the network's outputs."""
    columns: list[int] = []
    start = 0
    for head in policy.heads:
        if isinstance(head, Discrete):
            columns += range(start, start + head.width)
        start += head.width
    return columns


def _forbids_actions(policy: Policy, index: int, columns: list[int]) -> bool:
    """Whether a zero in this input, among ones, takes away the action at the same place."""
    tried = min(len(columns), _ACTIONS_TRIED)
    masks = torch.ones(tried + 1, len(columns))
    for action in range(tried):
        masks[action, action] = 0
    outputs = _run(policy, index, masks)
    if outputs.shape != (len(masks), sum(head.width for head in policy.heads)):
        return False  # The builder says what is wrong with that.
    logits = outputs[:, columns]
    return all(logits[action, action] < logits[-1, action] - _FORBIDDING_DROP for action in range(tried))


def _run(policy: Policy, index: int, masks: Tensor) -> Tensor:
    """The network's outputs at the start of an episode, with `masks` as one input and zeros as the others."""
    inputs = [torch.zeros(len(masks), *one.shape) for one in policy.inputs]
    inputs[index] = masks
    state = None if policy.initial_state is None else policy.initial_state.repeat(len(masks), 1)
    previous = None if policy.initial_action is None else policy.initial_action.repeat(len(masks), 1)
    with running_user_code("it ran"), undisturbed(policy.network):
        outputs: Tensor = policy.network(inputs, state, previous)[0]
    return outputs
