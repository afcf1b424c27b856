"""The weights of the old stack's TensorFlow models, under the names and in the layouts of its torch models.

Graph mode saves them by name. `tf2` saves a bare list, in the order in which Keras holds the layers. Either way, the
config says which layers there must be, and each saved array is matched to one of them.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, DiscreteSpace, leaves
from bridge.errors import UnsupportedError
from bridge.sources.rllib.layers import conv_filters
from bridge.sources.rllib.saved import RllibPolicy

# How the name of each of a layer's variables ends, in TensorFlow and in torch.
_PLAIN = {"/kernel": "._model.0.weight", "/bias": "._model.0.bias"}
_NOISY = {"_sigma_w": ".sigma_w", "_sigma_b": ".sigma_b", "_fc_w": ".w", "_fc_b": ".b"}
_LSTM = {"/kernel": ".weight_ih_l0", "/recurrent_kernel": ".weight_hh_l0", "/bias": ".bias_ih_l0"}
_DEFAULT_HIDDENS = (256, 256)
_CRITIC = "_value_branch"
_UNNEEDED = re.compile("value|target|Adam|_power|timestep|global_step|kl_coeff|^lr$")


@dataclass(frozen=True)
class _KerasLayer:
    """A layer's name in Keras and in torch. `as_linear` marks a 1x1 convolution that is a linear layer in torch."""

    name: str
    torch_name: str
    variables: Mapping[str, str] = field(default_factory=lambda: _PLAIN)
    as_linear: bool = False


class _Place(IntEnum):
    """The order of the models in the list that `tf2` saves."""

    MAIN = 0
    ONE_HOT = 1
    FLATTEN = 2
    POST_FC_STACK = 3
    LOGITS = 4
    LSTM = 5
    ADVANTAGES = 6
    VALUE = 7


class _KerasModel(NamedTuple):
    place: _Place
    layers: list[_KerasLayer]


class _Variable(NamedTuple):
    """One of a layer's variables, with its saved `array`, or None if the checkpoint lacks it."""

    name: str
    layer: _KerasLayer
    torch_ending: str
    array: Any


def to_torch_weights(saved: RllibPolicy, weights: Mapping[str, Any] | Sequence[Any]) -> dict[str, Array]:
    """The actor's weights as RLlib's torch model of the same config would hold them."""
    models = _expected_models(saved, len(weights))
    if isinstance(weights, Mapping):
        variables, spare = _match_by_name(models, weights)
    else:
        variables, spare = _match_by_order(models, weights)
    needed = [variable for variable in variables if variable.layer.torch_name != _CRITIC]
    for variable in needed:
        if variable.array is None:
            raise _not_stock(saved, f"{variable.name} is missing")
    if spare and saved.family == "policy-gradient":
        raise _not_stock(saved, f"it also has {spare[0]}")
    return {variable.layer.torch_name + variable.torch_ending: _torch_layout(variable) for variable in needed}


def _not_stock(saved: RllibPolicy, difference: str) -> UnsupportedError:
    return UnsupportedError(
        f"The TensorFlow weights in {saved.label} are not those of the stock network that its config describes "
        f"({difference}). It is a custom model or an algorithm that we do not rebuild, or its params.json is of "
        "another run.",
        code="unknown-weights",
    )


def _match_by_name(models: list[_KerasModel], weights: Mapping[str, Any]) -> tuple[list[_Variable], list[str]]:
    """The variables of `models`, and the names of the weights that are left over."""
    remaining = {}
    for full_name, array in weights.items():
        name = str(full_name).partition("/")[2]  # The first part is the policy's name.
        remaining[re.sub(r"lstm_cell(_\d+)?/|^sequential/|:0$", "", name)] = array
    # Keras calls unnamed layers dense, dense_1 and so on, counting through the whole process.
    unnamed = {name.partition("/")[0] for name in remaining if name.startswith("dense")}
    dense_names = iter(sorted(unnamed, key=lambda name: (len(name), name)))
    uses = Counter[str]()
    variables = []
    for model in models:
        for layer in model.layers:
            name = layer.name
            if uses[layer.name]:  # Keras numbers a name that has been used before.
                name = f"{layer.name}_{uses[layer.name]}"
            if layer.name == "dense":
                name = next(dense_names, name)
            uses[layer.name] += 1
            for ending, torch_ending in layer.variables.items():
                variables.append(_Variable(name + ending, layer, torch_ending, remaining.pop(name + ending, None)))
    return variables, [name for name in remaining if not _UNNEEDED.search(name)]


def _match_by_order(models: list[_KerasModel], weights: Sequence[Any]) -> tuple[list[_Variable], list[str]]:
    """The same for the list that `tf2` saves, where what is left over has no names."""
    remaining = iter(weights)
    variables = []
    for model in sorted(models, key=lambda model: model.place):
        for layer in model.layers:
            for torch_ending in layer.variables.values():
                variables.append(_Variable(layer.name, layer, torch_ending, next(remaining, None)))
    return variables, ["more" for _ in remaining]


def _torch_layout(variable: _Variable) -> Array:
    array = np.asarray(variable.array)
    if variable.layer.variables is _NOISY:
        return array
    if array.ndim != 4:
        return array.T
    if variable.layer.as_linear:
        return np.transpose(array[0, 0])
    return array.transpose(3, 2, 0, 1)


def _expected_models(saved: RllibPolicy, weight_count: int) -> list[_KerasModel]:
    if saved.family != "policy-gradient":
        return _models(saved, shared=bool(saved.model_config.get("vf_share_layers", True)))
    # Whether the critic is shared has had several keys and defaults, so the number of weights is asked instead.
    models = _models(saved, shared=True)
    count = 0
    for model in models:
        count += sum(len(layer.variables) for layer in model.layers)
    return models if count == weight_count else _models(saved, shared=False)


def _models(saved: RllibPolicy, *, shared: bool) -> list[_KerasModel]:
    """The Keras models that the config describes, in the order of their creation. `shared` is `vf_share_layers`."""
    config = saved.model_config
    if saved.family == "sac" and saved.version < (1, 3):
        return [_early_sac_actor(len(config.get("fcnet_hiddens", _DEFAULT_HIDDENS)))]
    q_depth = len(saved.config.get("hiddens") or ()) if saved.family == "dqn" else 0
    models = _base_models(saved, shared=shared, no_final_linear=bool(q_depth or config.get("no_final_linear")))
    if saved.custom_class:
        return models

    if config.get("use_lstm"):
        layers = [
            _KerasLayer("lstm", "lstm", _LSTM),
            _KerasLayer("logits", "_logits_branch"),
            _KerasLayer("values", _CRITIC),
        ]
        models.append(_KerasModel(_Place.LSTM, layers))
    noisy = bool(saved.config.get("noisy"))
    if saved.family == "dqn" and (q_depth or noisy):
        models.append(_KerasModel(_Place.ADVANTAGES, _q_branch("A", q_depth, noisy=noisy)))
        if saved.config.get("dueling"):
            models.append(_KerasModel(_Place.VALUE, _q_branch("V", q_depth, noisy=noisy)))
    return models


def _base_models(saved: RllibPolicy, *, shared: bool, no_final_linear: bool) -> list[_KerasModel]:
    """The models that read the observation, ahead of any LSTM and Q-value heads."""
    config, space = saved.model_config, saved.observation_space
    prefix = "action_model." if saved.family == "sac" else ""
    depth = len(config.get("fcnet_hiddens", _DEFAULT_HIDDENS))
    post_depth = len(config.get("post_fcnet_hiddens") or ())
    has_outputs = not config.get("use_lstm")
    options = {"has_outputs": has_outputs, "no_final_linear": no_final_linear, "shared": shared}
    has_tables = any(len(getattr(leaf, "shape", ())) > 1 for leaf in leaves(space).values())
    stays_nested = saved.config.get("_disable_preprocessor_api") and not isinstance(space, Box)

    if saved.custom_class:  # RLlib's action-masking example, which wraps one FullyConnectedNetwork.
        layers = _fully_connected("internal_model.", depth + post_depth, **options)
    elif isinstance(space, Box) and len(space.shape) == 3:
        layers = _vision_network(prefix, len(conv_filters(saved, space.shape)), post_depth, **options)
    elif has_tables or stays_nested:
        return _complex_input_network(saved, prefix, depth, post_depth, has_outputs=has_outputs)
    else:
        layers = _fully_connected(prefix, depth + post_depth, free_log_std=bool(config.get("free_log_std")), **options)
    return [_KerasModel(_Place.MAIN, layers)]


def _early_sac_actor(depth: int) -> _KerasModel:
    """Until Ray 1.2, SAC's actor was a Sequential of its own."""
    layers = [_KerasLayer(f"action_{index + 1}", f"action_model._hidden_layers.{index}") for index in range(depth)]
    layers.append(_KerasLayer("action_out", "action_model._logits"))
    return _KerasModel(_Place.MAIN, layers)


def _complex_input_network(
    saved: RllibPolicy, prefix: str, depth: int, post_depth: int, *, has_outputs: bool
) -> list[_KerasModel]:
    models = []
    for index, leaf in enumerate(leaves(saved.observation_space, sort=True).values()):
        if isinstance(leaf, Box) and len(leaf.shape) == 3:
            layers = _vision_network(f"{prefix}cnn_{index}.", len(conv_filters(saved, leaf.shape)), 0)
            models.append(_KerasModel(_Place.MAIN, layers))
        elif saved.version < (1, 10):  # Other leaves had no layers of their own yet.
            continue
        elif isinstance(leaf, DiscreteSpace):
            models.append(_KerasModel(_Place.ONE_HOT, _fully_connected(f"{prefix}one_hot_{index}.", depth)))
        else:
            models.append(_KerasModel(_Place.FLATTEN, _fully_connected(f"{prefix}flatten_{index}.", depth)))
    models.append(_KerasModel(_Place.POST_FC_STACK, _fully_connected(f"{prefix}post_fc_stack.", post_depth)))
    if has_outputs:
        layers = [_KerasLayer("logits", f"{prefix}logits_layer"), _KerasLayer("value_out", _CRITIC)]
        models.append(_KerasModel(_Place.LOGITS, layers))
    return models


def _fully_connected(
    prefix: str,
    depth: int,
    *,
    has_outputs: bool = False,
    no_final_linear: bool = False,
    shared: bool = False,
    free_log_std: bool = False,
) -> list[_KerasLayer]:
    """The layers of a FullyConnectedNetwork, in Keras's order."""
    actor = [_KerasLayer(f"fc_{index + 1}", f"{prefix}_hidden_layers.{index}") for index in range(depth)]
    if has_outputs and no_final_linear:
        actor[-1:] = [_KerasLayer("fc_out", f"{prefix}_hidden_layers.{max(depth - 1, 0)}")]
    elif has_outputs:
        actor.append(_KerasLayer("fc_out", f"{prefix}_logits"))
    has_log_std = free_log_std and has_outputs
    value_out = _KerasLayer("value_out", _CRITIC)
    if shared:
        layers = [*actor, value_out]
    else:
        critic = [_KerasLayer(f"fc_value_{index + 1}", _CRITIC) for index in range(depth)]
        actor_chain: list[_KerasLayer | None] = list(actor)
        if has_log_std:
            actor_chain.append(None)  # Appending the log-std is one more layer.
        layers = _keras_order(actor_chain, [*critic, value_out])
    if has_log_std:
        layers.insert(0, _KerasLayer("log_std", f"{prefix}_append_free_log_std", {"": ".log_std"}))
    return layers


def _vision_network(
    prefix: str,
    conv_count: int,
    post_depth: int,
    *,
    has_outputs: bool = False,
    no_final_linear: bool = False,
    shared: bool = False,
) -> list[_KerasLayer]:
    """The layers of a VisionNetwork, in Keras's order."""
    has_logits = has_outputs and not no_final_linear
    names = [f"conv{index + 1}" for index in range(conv_count)]
    if has_logits:
        names.append("conv_out")
        names += [f"post_fcnet_{index + 1}" for index in range(post_depth)]
    else:
        if has_outputs:
            names[-1:] = ["conv_out"]
        names += [f"post_fcnet_{index}" for index in range(post_depth)]
    layers = []
    for index, name in enumerate(names):
        torch_name = "_logits" if has_logits and index == len(names) - 1 else f"_convs.{index}"
        layers.append(_KerasLayer(name, prefix + torch_name, as_linear=index >= conv_count))
    if shared:
        return [*layers, _KerasLayer("value_out", _CRITIC)]
    actor: list[_KerasLayer | None] = list(layers)
    if not has_outputs:
        actor.insert(conv_count, None)  # Flatten
    critic = [_KerasLayer(f"conv_value_{index + 1}", _CRITIC) for index in range(conv_count)]
    critic.append(_KerasLayer("conv_value_out", _CRITIC))
    return _keras_order(actor, [*critic, None])


def _q_branch(letter: str, depth: int, *, noisy: bool) -> list[_KerasLayer]:
    """DQN's advantage ("A") or value ("V") branch."""
    module = "advantage_module" if letter == "A" else "value_module"
    scope = "q_func/action_value/" if letter == "A" else "q_func/state_value/dueling_"
    layers = []
    for index in range(depth):
        torch_name = f"{module}.dueling_{letter}_{index}"
        if noisy:
            layers.append(_KerasLayer(f"{scope}hidden_{index}", torch_name, _NOISY))
        else:
            layers.append(_KerasLayer(f"hidden_{index}" if letter == "A" else "dense", torch_name))
    if noisy:
        layers.append(_KerasLayer(f"{scope}output", f"{module}.{letter}", _NOISY))
    else:
        layers.append(_KerasLayer("dense", f"{module}.{letter}"))
    return layers


def _keras_order(*chains: Sequence[_KerasLayer | None]) -> list[_KerasLayer]:
    """Merge chains of layers as Keras does: the farthest from the outputs first. None is a layer without weights."""
    layers = []
    for distance in range(max(map(len, chains)), 0, -1):
        for chain in chains:
            if distance <= len(chain) and (layer := chain[-distance]):
                layers.append(layer)
    return layers
