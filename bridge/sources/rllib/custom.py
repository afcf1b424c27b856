"""The user's own RLModule or TorchModelV2, built by the profile's factory and filled from the checkpoint."""

import importlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from bridge.checkpoints.records import class_name
from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, flat_size
from bridge.errors import InputError, UnsupportedError
from bridge.messages import BLANK
from bridge.profile import Source
from bridge.sources.factory_key import factory_needed
from bridge.sources.rllib.actions import LogStd, parameter_count
from bridge.sources.rllib.adapters import ModelV2Adapter, ModelV2Trunk, RLModuleAdapter
from bridge.sources.rllib.distributions import SQUASHED_GAUSSIAN, distribution_of
from bridge.sources.rllib.new_files import MODULE_FAMILIES
from bridge.sources.rllib.observations import Preprocessing
from bridge.sources.rllib.old_network import actor_weights, old_network
from bridge.sources.rllib.saved import STOCK_PACKAGE, RllibPolicy
from bridge.sources.user_code import call_user_code, fill, gym_space, imported, revive, undisturbed

# A learner's module has target networks, which a new one lacks.
_TARGET_NETWORKS = ("_old_", "_target_", "target_")
# What the old stack wraps round a custom model.
_WRAPPER_WEIGHTS = ("advantage_module.", "value_module.", "_curiosity_", "_optimizer_variables")
_LSTM_WRAPPER_WEIGHTS = ("lstm.", "_logits_branch.", "_value_branch.")
_DQN_DEFAULT_FEATURES = 256


def custom_network(
    saved: RllibPolicy, preprocessing: Preprocessing, source: Source, *, deterministic: bool
) -> tuple[nn.Module, LogStd]:
    """The network of a checkpoint whose model is the user's code."""
    if not source.factory:
        raise factory_needed(saved.label, "model", saved.custom_class, _factory_example(saved))
    with imported(source.factory) as factory, undisturbed():
        if saved.stack == "old":
            return _model_v2_network(saved, preprocessing, factory, source)
        return module_network(saved, preprocessing, _build_module(saved, factory, source), deterministic=deterministic)


def module_network(
    saved: RllibPolicy, preprocessing: Preprocessing, module: Any, *, deterministic: bool
) -> tuple[nn.Module, LogStd]:
    """The network for an RLModule that is filled, in eval mode and ours to change."""
    is_dqn = any("DQN" in base.__name__ for base in type(module).__mro__) and hasattr(module, "compute_q_values")
    is_dqn = is_dqn or saved.family == "dqn"
    distribution = distribution_of(module, saved.label, sampled=not (deterministic or is_dqn))
    if is_dqn:
        saved.family = "dqn"
        saved.samples = False
    elif distribution == SQUASHED_GAUSSIAN:
        saved.family = "sac"
    else:
        saved.family = "policy-gradient"
    return RLModuleAdapter(saved, preprocessing, module), LogStd()


def _factory_example(saved: RllibPolicy) -> str:
    module, _, name = saved.custom_class.rpartition(".")
    if module.startswith("ray.rllib."):
        return f"{module}:{name}"
    if module:
        return f"my_model.py:{name}  # the file that defines it"
    return f"{BLANK}  # FILE.py:CLASS, for the class that was registered under that name"


def _build_module(saved: RllibPolicy, factory: Any, source: Source) -> nn.Module:
    options = {
        "observation_space": gym_space(saved.declared_observation_space),
        "action_space": gym_space(saved.declared_action_space),
        "model_config": revive(saved.model_config, factory),
    }
    make = factory
    if _is_catalog(factory):
        make = _stock_module_class(saved, source)
        options["catalog_class"] = factory
    elif isinstance(factory, type) and _accepts(factory, catalog_class=None):
        catalog = _find_catalog(saved, factory)
        if catalog is not None:
            options["catalog_class"] = catalog
    module = call_user_code(make, *source.args, **options | source.kwargs)
    if not hasattr(module, "forward_inference"):
        raise InputError(f"{source.factory} gives no RLModule. Name its class, or a function that returns one.")
    _check_catalog(saved, module, source)
    optional: tuple[str, ...] = _TARGET_NETWORKS
    if hasattr(module, "get_non_inference_attributes"):  # An inference-only module is saved without its critic.
        optional += tuple(f"{name}." for name in call_user_code(module.get_non_inference_attributes))
    return fill(module, saved.weights, str(source.factory), optional=optional)


def _is_catalog(value: Any) -> bool:
    if not isinstance(value, type):
        return False
    return any(class_name(base) == "ray.rllib.core.models.catalog.Catalog" for base in value.__mro__)


def _accepts(function: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Whether `function` has parameters for these arguments."""
    try:
        inspect.signature(function).bind_partial(*args, **kwargs)
    except TypeError:
        return False
    return True


def _find_catalog(saved: RllibPolicy, module_class: type) -> Any:
    """The class of the saved catalog, if the user's code has imported it. A checkpoint never causes an import."""
    home, _, name = saved.catalog_class.rpartition(".")
    for module in (module_class.__module__, home):
        found = getattr(sys.modules.get(module), name, None)
        if _is_catalog(found):
            return found
    return None


def _stock_module_class(saved: RllibPolicy, source: Source) -> Any:
    """The installed Ray's module for the algorithm, which a custom catalog builds the parts of."""
    if not saved.module_class.startswith(STOCK_PACKAGE):
        raise InputError(
            f"{source.factory} is a catalog, but the module, {saved.module_class}, is your own too. Name the module's "
            "class, and import the catalog in its file."
        )
    algorithm = saved.module_class.split(".")[3]
    if algorithm in MODULE_FAMILIES:
        package = call_user_code(importlib.import_module, STOCK_PACKAGE + algorithm)
        config = getattr(package, f"{algorithm.upper()}Config")()
        return config.framework("torch").get_default_rl_module_spec().module_class
    raise UnsupportedError(
        f"{saved.label} holds a {saved.module_class}, which we do not build. As source.factory, name a function that "
        "passes your catalog to it as `catalog_class`."
    )


def _check_catalog(saved: RllibPolicy, module: Any, source: Source) -> None:
    """Without the user's catalog a module takes RLlib's, whose layers may have the same shapes and act otherwise."""
    catalog = getattr(module, "catalog", None)
    if saved.has_own_catalog and class_name(type(catalog)).startswith(STOCK_PACKAGE):
        name = saved.catalog_class.rpartition(".")[2]
        raise InputError(
            f"{saved.label} was trained with the catalog {name}, but {source.factory} builds the module with RLlib's "
            f"own. Import {name} in the file of source.factory, or name a function that passes it as `catalog_class`.",
            code="weights-mismatch",
        )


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

    _refuse_extra_views(views, source)
    if is_wrapped:
        return old_network(saved, preprocessing, ModelV2Trunk(model, space.shape))
    return ModelV2Adapter(model, space.shape), LogStd()


def _refuse_extra_views(views: Mapping[str, Any], source: Source) -> None:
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


def _preprocessed_space(saved: RllibPolicy, preprocessing: Preprocessing) -> Any:
    """The gym space that RLlib hands a TorchModelV2: a flat Box that remembers its `original_space`."""
    original = gym_space(saved.declared_observation_space)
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
        hiddens = config["fcnet_hiddens"]
        num_outputs = hiddens[-1] if hiddens else _DQN_DEFAULT_FEATURES
        config["no_final_linear"] = True
    arguments = [space, gym_space(saved.declared_action_space), num_outputs, config, "default_model", *source.args]
    # RLlib offers custom_model_config as arguments, and passes none if one is refused. Its own wrappers refuse all.
    options = config.get("custom_model_config", {})
    if is_wrapped or not isinstance(options, dict) or not _accepts(factory, *arguments, **options):
        options = {}
    model = call_user_code(factory, *arguments, **options | source.kwargs)
    if not (isinstance(model, nn.Module) and hasattr(model, "view_requirements")):
        raise InputError(f"{source.factory} gives no TorchModelV2. Name its class, or a function that returns one.")
    return model
