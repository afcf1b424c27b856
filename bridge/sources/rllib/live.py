"""A policy from a live RLModule. Nothing of the user's is changed."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.spaces import DiscreteSpace, leaves
from bridge.errors import InputError, MissingKeyError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.copies import detached
from bridge.sources.rllib.assemble import assemble, obey
from bridge.sources.rllib.custom import module_network, nested
from bridge.sources.rllib.new_files import assume_connectors, describe_module
from bridge.sources.rllib.new_network import new_network
from bridge.sources.rllib.observations import Observed, observe
from bridge.sources.rllib.saved import Saved


def from_object(value: Any, profile: Profile) -> Policy:
    source, module = profile.source, _chosen(value, profile.source.policy)
    if source.factory or source.network_config:
        message = "A live RLModule brings its own code. Remove source.factory and source.network_config."
        raise InputError(message, code="bad-profile")
    copy: Any = detached(module).eval()
    state = {name: part.numpy() for name, part in copy.state_dict().items() if isinstance(part, Tensor)}
    saved = describe_module(type(module), module.get_ctor_args_and_kwargs()[1], state, f"This {type(module).__name__}")
    assume_connectors(saved, source)
    obey(saved, source)
    observed = observe(saved)
    if saved.custom:
        for name in state:
            saved.weights.array(name)  # Refuses NaN.
    network, spread = module_network(saved, observed, detached(copy)) if saved.custom else new_network(saved, observed)
    policy = assemble(saved, observed, network, spread, source)
    return dataclasses.replace(policy, reference=lambda episode: _play(copy, saved, observed, episode, source.sac_tanh))


def _chosen(value: Any, policy: str | None) -> Any:
    value = value.unwrapped() if hasattr(value, "unwrapped") and hasattr(value, "forward_inference") else value
    if hasattr(value, "forward_inference") and hasattr(value, "keys"):
        names = {str(name): name for name in value.keys()}  # noqa: SIM118 (a MultiRLModule is no dict)
        if policy not in names and (policy or len(names) != 1):
            raise MissingKeyError(
                f"This MultiRLModule holds the policies {', '.join(sorted(names))}. Choose one with `policy`.",
                {"source.policy": min(names, default="default_policy")},
            )
        return _chosen(value[names[policy or next(iter(names))]], None)
    if not (isinstance(value, nn.Module) and hasattr(value, "forward_inference")):
        raise InputError(
            f"Cannot convert this {type(value).__name__}. Pass an RLModule, or save a checkpoint and pass its path, "
            "which also keeps the observation filter."
        )
    return value


def _play(
    module: Any, saved: Saved, observed: Observed, episode: Sequence[Array], sac_tanh: bool | None
) -> tuple[Array | None, Array | None]:
    """The module's greedy actions, through RLlib's own distribution and rescaling."""
    import tree  # type: ignore[import-untyped]
    from ray.rllib.utils.spaces import space_utils

    space = space_utils.get_base_struct_from_space(module.action_space)
    state = tree.map_structure(lambda x: torch.as_tensor(x)[None], module.get_initial_state())
    lead, actions = (1, 1) if state else (1,), []
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for step in zip(*episode, strict=True):
            parts = []
            for part, values in zip(observed.parts, step, strict=True):
                x = part.layers(torch.tensor(values)[None])
                if isinstance(part.space, DiscreteSpace):
                    x = x.long() if part.space.multi else x.long()[:, 0]
                parts.append(x.reshape(*lead, *x.shape[1:]))
            outputs = module.forward_inference({"obs": nested(saved.observation_space, parts), "state_in": state})
            state, action = outputs.get("state_out", state), outputs.get("actions")
            if action is None:
                distribution = module.get_inference_action_dist_cls().from_logits(
                    outputs["action_dist_inputs"].flatten(1)
                )
                action = distribution.to_deterministic().sample()
            action = tree.map_structure(lambda x: x.numpy().ravel(), action)
            if saved.family == "sac" and sac_tanh and not isinstance(saved.action_space, DiscreteSpace):
                action = np.tanh(action)
            if saved.normalize_actions or saved.clip_actions:
                action = (space_utils.unsquash_action if saved.normalize_actions else space_utils.clip_action)(
                    action, space
                )
            actions.append(tree.flatten(action))
    columns = [np.stack(column) for column in zip(*actions, strict=True)]
    choices = [isinstance(leaf, DiscreteSpace) for leaf in leaves(saved.action_space).values()]
    continuous, discrete = ([x for x, c in zip(columns, choices, strict=True) if c == kind] for kind in (False, True))
    return np.hstack(continuous) if continuous else None, np.hstack(discrete) if discrete else None
