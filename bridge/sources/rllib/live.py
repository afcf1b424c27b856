"""A policy from a live RLModule. Nothing of the user's is changed."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.contents import choose_policy
from bridge.checkpoints.spaces import DiscreteSpace, leaves
from bridge.errors import InputError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.factory_key import unused_arguments
from bridge.sources.rllib.adapters import module_observation
from bridge.sources.rllib.assemble import apply_profile, assemble_policy
from bridge.sources.rllib.custom import module_network
from bridge.sources.rllib.forward_passes import check_forward_passes
from bridge.sources.rllib.new_files import assume_connectors, describe_module
from bridge.sources.rllib.new_network import new_network
from bridge.sources.rllib.observations import Preprocessing, preprocessing_of
from bridge.sources.rllib.saved import RllibPolicy
from bridge.sources.user_code import call_user_code, check_finite, inference_copy, undisturbed


def from_object(value: Any, profile: Profile) -> Policy:
    """The policy of an RLModule or MultiRLModule, with the module itself as its reference."""
    source = profile.source
    module = _choose_module(value, source.policy)
    if source.factory or source.network_config:
        message = "A live RLModule brings its own code. Remove source.factory and source.network_config."
        raise InputError(message, code="bad-profile")
    label = f"This {type(module).__name__}"
    original = inference_copy(module)
    arrays = {name: part.numpy() for name, part in original.state_dict().items() if isinstance(part, Tensor)}
    _, options = module.get_ctor_args_and_kwargs()
    saved = describe_module(type(module), options, arrays, label)
    assume_connectors(saved, source)
    apply_profile(saved, source)
    preprocessing = preprocessing_of(saved)
    if saved.custom_class:
        check_finite(original, label)
        network, log_std = module_network(
            saved, preprocessing, inference_copy(original), deterministic=profile.deterministic
        )
    else:
        network, log_std = new_network(saved, preprocessing)
    reference = functools.partial(_play, original, saved, preprocessing, sac_tanh=bool(source.sac_tanh))
    policy = assemble_policy(saved, preprocessing, network, log_std, source, reference)
    policy = policy.with_findings(check_forward_passes(policy, deterministic=profile.deterministic))
    return policy.with_findings(unused_arguments(source, label))


def _choose_module(value: Any, policy: str | None) -> Any:
    if not hasattr(value, "forward_inference") or not (hasattr(value, "keys") or isinstance(value, nn.Module)):
        raise InputError(
            f"Cannot convert this {type(value).__name__}. Pass an RLModule, or save a checkpoint and pass its path, "
            "which also keeps the observation filter."
        )
    if hasattr(value, "unwrapped"):
        value = value.unwrapped()
    if not hasattr(value, "keys"):
        return value
    module_ids = {str(name): name for name in value.keys()}  # noqa: SIM118 (a MultiRLModule is no dict)
    name = choose_policy(sorted(module_ids), policy, "This MultiRLModule")
    return _choose_module(value[module_ids[name]], None)


def _play(
    module: Any, saved: RllibPolicy, preprocessing: Preprocessing, episode: Sequence[Array], *, sac_tanh: bool
) -> tuple[Array | None, Array | None]:
    """The module's greedy actions for one episode, through RLlib's own distribution and rescaling."""
    import tree  # type: ignore[import-untyped]

    state = tree.map_structure(lambda x: torch.as_tensor(x)[None], module.get_initial_state())
    actions = []
    with undisturbed():
        for step in zip(*episode, strict=True):
            inputs = [torch.tensor(values)[None] for values in step]
            observation = module_observation(
                saved.declared_observation_space, preprocessing.leaves, inputs, time_axis=bool(state)
            )
            outputs = call_user_code(module.forward_inference, {"obs": observation, "state_in": state})
            state = outputs.get("state_out", state)
            actions.append(_greedy_action(module, outputs, saved, sac_tanh=sac_tanh))

    continuous, discrete = [], []
    for index, space in enumerate(leaves(saved.action_space).values()):
        column = np.stack([action[index] for action in actions])
        if isinstance(space, DiscreteSpace):
            discrete.append(column)
        else:
            continuous.append(column)
    continuous_actions = np.hstack(continuous) if continuous else None
    discrete_actions = np.hstack(discrete) if discrete else None
    return continuous_actions, discrete_actions


def _greedy_action(module: Any, outputs: Mapping[str, Any], saved: RllibPolicy, *, sac_tanh: bool) -> list[Array]:
    """What the environment would get for one step's `outputs`: a flat array for each leaf of the action space."""
    import tree
    from ray.rllib.utils.spaces import space_utils

    action = outputs.get("actions")
    if action is None:
        parameters = outputs["action_dist_inputs"].flatten(1)
        action = module.get_inference_action_dist_cls().from_logits(parameters).to_deterministic().sample()
    action = tree.map_structure(lambda x: x.numpy().ravel(), action)
    if saved.family == "sac" and sac_tanh and not isinstance(saved.action_space, DiscreteSpace):
        action = np.tanh(action)
    action_space = space_utils.get_base_struct_from_space(module.action_space)
    if saved.normalize_actions:
        action = space_utils.unsquash_action(action, action_space)
    elif saved.clip_actions:
        action = space_utils.clip_action(action, action_space)
    return list(tree.flatten(action))
