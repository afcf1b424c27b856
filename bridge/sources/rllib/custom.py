"""The user's own RLModule or TorchModelV2, built by the profile's factory and filled from the checkpoint."""

import inspect
import sys
from typing import Any

import numpy as np
from torch import nn

from bridge.checkpoints.records import class_name
from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, flat_size
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.profile import Source
from bridge.sources.rllib.actions import LogStd, parameter_count
from bridge.sources.rllib.adapters import ModelV2Adapter, ModelV2Trunk, RLModuleAdapter
from bridge.sources.rllib.observations import Preprocessing
from bridge.sources.rllib.old_network import actor_weights, old_network
from bridge.sources.rllib.saved import RllibPolicy
from bridge.sources.user_code import call_user_code, fill, gym_space, imported, revive, undisturbed

_DISTRIBUTIONS = ("DiagGaussian", "SquashedGaussian", "Categorical", "MultiCategorical", "MultiDistribution")
# A learner's module has target networks, which a new one lacks.
_TARGET_NETWORKS = ("_old_", "_target_", "target_")
# What the old stack wraps round a custom model.
_WRAPPER_WEIGHTS = ("advantage_module.", "value_module.", "_curiosity_", "_optimizer_variables")
_LSTM_WRAPPER_WEIGHTS = ("lstm.", "_logits_branch.", "_value_branch.")


def custom_network(saved: RllibPolicy, preprocessing: Preprocessing, source: Source) -> tuple[nn.Module, LogStd]:
    """The network of a checkpoint whose model is the user's code."""
    if not source.factory:
        name = saved.custom_class.rpartition(".")[2]
        raise MissingKeyError(
            f"{saved.label} has the custom model {saved.custom_class}. Its weights are saved, but what it does with "
            "them is your code, which runs only if you name it.",
            {"source.factory": f"my_model.py:{name}"},
        )
    with imported(source.factory) as factory, undisturbed():
        if saved.stack == "old":
            return _model_v2_network(saved, preprocessing, factory, source)
        return module_network(saved, preprocessing, _build_module(saved, factory, source))


def module_network(saved: RllibPolicy, preprocessing: Preprocessing, module: Any) -> tuple[nn.Module, LogStd]:
    """The network for an RLModule that is filled, in eval mode and ours to change."""
    distribution = _distribution_name(module)
    if not (distribution.startswith("ray.rllib.") and distribution.rpartition(".Torch")[2] in _DISTRIBUTIONS):
        raise UnsupportedError(
            f"{saved.label} has the action distribution {distribution}, which we cannot rebuild. Wrap the module in a "
            "torch module that returns actions, and convert that.",
            code="custom-policy",
        )
    is_dqn = any("DQN" in base.__name__ for base in type(module).__mro__) and hasattr(module, "compute_q_values")
    if is_dqn or saved.family == "dqn":
        saved.family = "dqn"
    elif distribution.endswith("SquashedGaussian"):
        saved.family = "sac"
    else:
        saved.family = "policy-gradient"
    return RLModuleAdapter(saved, preprocessing, module), LogStd()


def _distribution_name(module: Any) -> str:
    """RLlib makes subclasses on the fly that only bind arguments, so those are passed over."""
    bases = call_user_code(module.get_inference_action_dist_cls).__mro__
    return next(class_name(base) for base in bases if not base.__name__.endswith(("Partial", "_partial")))


def _build_module(saved: RllibPolicy, factory: Any, source: Source) -> nn.Module:
    options = {
        "observation_space": gym_space(saved.module_space or saved.observation_space),
        "action_space": gym_space(saved.action_space),
        "model_config": revive(saved.model_config, factory),
    }
    module = call_user_code(factory, *source.args, **options | source.kwargs)
    if not hasattr(module, "forward_inference"):
        raise InputError(f"{source.factory} gives no RLModule. Name its class, or a function that returns one.")
    optional: tuple[str, ...] = _TARGET_NETWORKS
    if hasattr(module, "get_non_inference_attributes"):  # An inference-only module is saved without its critic.
        optional += tuple(f"{name}." for name in call_user_code(module.get_non_inference_attributes))
    return fill(module, saved.weights, str(source.factory), optional=optional)


def _model_v2_network(
    saved: RllibPolicy, preprocessing: Preprocessing, factory: Any, source: Source
) -> tuple[nn.Module, LogStd]:
    space = _preprocessed_space(saved, preprocessing)
    has_lstm = bool(saved.model_config.get("use_lstm"))
    is_wrapped = has_lstm or saved.family == "dqn"
    model = _build_model_v2(saved, space, factory, source, is_wrapped=is_wrapped)
    optional: tuple[str, ...] = _WRAPPER_WEIGHTS
    if has_lstm:
        optional += _LSTM_WRAPPER_WEIGHTS
    views = model.view_requirements
    model = fill(model, actor_weights(saved), str(source.factory), optional=optional)

    extra_views = []
    for key, view in views.items():
        if key != "obs" or np.any(np.asarray(view.shift) != 0):
            extra_views.append(key)
    if extra_views:
        raise UnsupportedError(
            f"{source.factory} reads {', '.join(extra_views)} through view requirements, and a model in Unity is given "
            "only the current observation. Train without them.",
            code="custom-policy",
        )
    if is_wrapped:
        return old_network(saved, preprocessing, ModelV2Trunk(model, space.shape))
    return ModelV2Adapter(model, space.shape), LogStd()


def _preprocessed_space(saved: RllibPolicy, preprocessing: Preprocessing) -> Any:
    """The gym space that RLlib hands a TorchModelV2: a flat Box that remembers its `original_space`."""
    original = gym_space(saved.observation_space)
    if any(leaf.flat for leaf in preprocessing.leaves):
        size = flat_size(saved.observation_space)
        space = gym_space(Box(-np.ones(size), np.ones(size), np.dtype(np.float32)))
        space.original_space = original
        return space
    if isinstance(saved.observation_space, CompositeSpace | DiscreteSpace):
        message = f"{saved.label} has a custom model with the preprocessors turned off, which we do not rebuild."
        raise UnsupportedError(message, code="custom-policy")
    return original


def _build_model_v2(saved: RllibPolicy, space: Any, factory: Any, source: Source, *, is_wrapped: bool) -> Any:
    # Ray 1 records only the keys that were set. The user's model has imported the defaults by now; we never do.
    defaults = getattr(sys.modules.get("ray.rllib.models.catalog"), "MODEL_DEFAULTS", {})
    config = defaults | revive(saved.model_config, factory)
    num_outputs = None if config.get("use_lstm") else parameter_count(saved)
    if saved.family == "dqn" and saved.config.get("hiddens"):
        num_outputs = [256, *config["fcnet_hiddens"]][-1]
        config["no_final_linear"] = True
    arguments = space, gym_space(saved.action_space), num_outputs, config, "default_model", *source.args
    # RLlib offers custom_model_config as arguments, and passes none if one is refused. Its own wrappers refuse all.
    options = {} if is_wrapped else config.get("custom_model_config", {})
    try:
        inspect.signature(factory).bind_partial(*arguments, **options)
    except TypeError:
        options = {}
    model = call_user_code(factory, *arguments, **options | source.kwargs)
    if not (isinstance(model, nn.Module) and hasattr(model, "view_requirements")):
        raise InputError(f"{source.factory} gives no TorchModelV2. Name its class, or a function that returns one.")
    return model
