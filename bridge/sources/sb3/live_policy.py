"""An SB3 policy object: a live model's own, or one that the user's class has built. It is left as it is."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.records import class_name
from bridge.checkpoints.spaces import Box, CompositeSpace, read_space
from bridge.errors import UnsupportedError
from bridge.policy import Input, Policy
from bridge.sources.sb3.actor import family_of
from bridge.sources.sb3.assemble import assemble_policy
from bridge.sources.sb3.extractors import custom_extractor_class
from bridge.sources.sb3.saved import PACKAGES, SavedModel, weights_of
from bridge.sources.user_code import call_user_code, check_finite, inference_copy, undisturbed

# We copy a policy's modules, but rebuild what these methods do between them, so we cannot follow an override.
_POLICY_METHODS = ("predict", "_predict", "extract_features", "get_distribution", "_get_action_dist_from_latent")
_ACTOR_METHODS = (*_POLICY_METHODS, "forward", "get_action_dist_params")
_DISTRIBUTION_METHODS = ("proba_distribution", "sample", "mode", "get_actions")


def describe_policy(module: Any, label: str, attribute: Callable[[str], Any]) -> SavedModel:
    """What a zip of this policy would record. `attribute` gives those of its algorithm."""
    actor = _actor_of(module)
    # An actor-critic policy's `forward` is for training, and `predict` does not call it.
    refuse_overrides(module, _POLICY_METHODS if hasattr(module, "value_net") else _ACTOR_METHODS)
    if actor is not module:
        refuse_overrides(actor, _ACTOR_METHODS)
    refuse_overrides(getattr(actor, "action_dist", None), _DISTRIBUTION_METHODS)

    arrays = {}
    for name, value in module.state_dict().items():
        if isinstance(value, Tensor):
            value = value.detach().cpu()
            arrays[name] = value.float().numpy() if value.is_floating_point() else value.numpy()

    def copy_submodule(name: str) -> nn.Module:
        copy = inference_copy(module.get_submodule(name))
        check_finite(nn.ModuleDict({name.rpartition(".")[2]: copy}), label)  # So that the message has its name.
        return copy

    stock_classes = [name for name in map(class_name, type(module).__mro__) if name.startswith(PACKAGES)]
    extractor = getattr(actor, "pi_features_extractor", actor.features_extractor)
    return SavedModel(
        label=label,
        policy_class=stock_classes[0] if stock_classes else "",
        policy_kwargs={
            "normalize_images": actor.normalize_images,
            "squash_output": actor.squash_output,
            "features_extractor_class": type(extractor),
        },
        observation_space=read_space(module.observation_space, label),
        action_space=read_space(module.action_space, label),
        weights=weights_of(arrays, label),
        attribute=attribute,
        copy_submodule=copy_submodule,
    )


def policy_with_reference(model: Any, module: nn.Module, saved: SavedModel) -> Policy:
    """The policy in `module`, without the environment's wrappers, and with `model.predict` as its reference."""
    extractor = None
    if saved.copy_submodule and custom_extractor_class(saved):
        extractor = saved.copy_submodule(family_of(saved).extractor_name(saved.weights))
    policy = assemble_policy(saved, extractor)

    def reference(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        # `predict` switches to eval mode, and leaves its last distribution in `action_dist`.
        distributions = [part.action_dist for part in module.modules() if "action_dist" in vars(part)]
        actions = []
        state = None
        with undisturbed(module, *distributions):
            for step in zip(*episode, strict=True):
                parts = _batch_of_one(module.observation_space, policy.inputs, step)
                observation = parts if isinstance(saved.observation_space, CompositeSpace) else parts[""]
                action, state = call_user_code(model.predict, observation, state=state, deterministic=True)
                actions.append(np.ravel(action))
        if isinstance(saved.action_space, Box):
            return np.stack(actions), None
        return None, np.stack(actions).astype(np.int64)

    return dataclasses.replace(policy, reference=reference)


def refuse_overrides(value: Any, methods: Sequence[str]) -> None:
    """Refuse an object for which a class of the user's replaces any of SB3's `methods`."""
    for base in type(value).__mro__:
        if class_name(base).startswith((*PACKAGES, "torch.", "builtins.")):
            continue
        overridden = [name for name in methods if name in vars(base)]
        if overridden:
            raise UnsupportedError(
                f"{class_name(base).removeprefix('__main__.')} overrides {', '.join(overridden)}, and only a custom "
                "class's layers can be taken over. Write a torch module that goes from observation to action, and "
                "convert that.",
                code="custom-policy",
            )


def _actor_of(module: Any) -> Any:
    for name in ("actor", "q_net", "quantile_net"):
        if hasattr(module, name):
            return getattr(module, name)
    return module


def _batch_of_one(space: Any, inputs: Sequence[Input], values: Sequence[Array]) -> dict[str, Array]:
    """One step's values by key, in the types and shapes of the gym `space`."""
    spaces = getattr(space, "spaces", {"": space})
    batch = {}
    for one, x, part in zip(inputs, values, spaces.values(), strict=True):
        batch[one.key] = x.astype(np.int64 if one.categories else np.float32).reshape(1, *part.shape)
    return batch
