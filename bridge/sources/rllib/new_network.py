"""The networks that the new stack's catalogs build."""

import math
from collections.abc import Sequence

from torch import nn

from bridge.checkpoints.spaces import Box
from bridge.errors import UnsupportedError
from bridge.policy import Network
from bridge.policy.layers import Linear
from bridge.policy.steps import Permute
from bridge.policy.weights import Weights
from bridge.sources.rllib.actions import LogStd
from bridge.sources.rllib.layers import NOISY_LAYERS, ExpectedQValues, activation_of, convolutions, refuse_unused
from bridge.sources.rllib.observations import Preprocessing
from bridge.sources.rllib.saved import RllibPolicy

_ENCODERS = ("encoder.actor_encoder", "encoder.encoder", "pi_encoder", "_encoder", "encoder")
_HEADS = ("pi", "_pi_head", "af")
_CRITICS_AND_TARGETS = (".critic_encoder.", ".vf.", ".qf", ".target_", "._target_", "._old_", ".old_")
_UNNEEDED = (*_CRITICS_AND_TARGETS, ".log_std_clip_param", "_sigma", "_epsilon")
_LAYER_NORM_EPSILON = 1e-3
_DEFAULT_LOG_STD_CLIP = 20.0


def new_network(saved: RllibPolicy, preprocessing: Preprocessing) -> tuple[Network, LogStd]:
    """Rebuild a stock RLModule's actor, which takes the preprocessed observation."""
    observed = preprocessing.leaves
    encoder = _first_present(saved.weights, _ENCODERS)
    head_weights = _first_present(saved.weights, _HEADS)
    cells = encoder.under("lstm").cells()
    if cells:
        encoder = encoder.under("tokenizer")
    encoders: list[nn.Module] = [nn.Identity() for _ in observed]
    trunk = None
    if cnn := encoder.under("net.0.cnn"):
        layers = convolutions(saved, _conv_layers(cnn), observed[0].shape)
        encoders = [nn.Sequential(Permute(2, 0, 1), layers, Permute(1, 2, 0))]
    else:
        # Ray 2.40's noisy encoder ends in the activation of the heads.
        last = "head_fcnet" if "net.mlp.0.weight_mu" in encoder else "fcnet"
        trunk = _mlp(saved, encoder, "fcnet", last_activation=last)
    is_nested = len(observed) > 1 or observed[0].key != ""
    if is_nested and not all(leaf.flat for leaf in observed):
        message = f"{saved.label} has nested observations and no FlattenObservations, so its network is not stock."
        raise UnsupportedError(message, code="custom-connector")

    head: nn.Module = _mlp(saved, head_weights, "head_fcnet", last_activation=None)
    if saved.family == "dqn" and saved.config.get("num_atoms", 1) > 1:
        # The dueling branch gives one value for all atoms, which the softmax over them cancels.
        centered = saved.centers_advantages and bool(saved.config.get("dueling"))
        head = ExpectedQValues(saved, head, None, centered=centered)
    log_std = LogStd(head_weights.optional("log_std"), _log_std_limits(saved))
    refuse_unused(saved, _UNNEEDED)
    return Network(encoders, trunk, cells, head), log_std


def _first_present(weights: Weights, prefixes: Sequence[str]) -> Weights:
    for prefix in prefixes:
        if weights.under(prefix):
            return weights.under(prefix)
    return weights.under(prefixes[0])


def _log_std_limits(saved: RllibPolicy) -> tuple[float, float] | None:
    """The head clips the log-std only where the whole action space is one Box."""
    limit = float(saved.model_config.get("log_std_clip_param", _DEFAULT_LOG_STD_CLIP))
    if isinstance(saved.action_space, Box) and limit < math.inf:
        return -limit, limit
    return None


def _conv_layers(cnn: Weights) -> list[Weights]:
    """The convolutions of a Sequential, without the one slope of a PReLU."""
    layers = []
    for index in cnn.indices:
        layer = cnn.under(index)
        is_prelu = layer.names == ["weight"] and layer.arrays[f"{layer.prefix}weight"].shape == (1,)
        if not is_prelu:
            layers.append(layer)
    return layers


def _mlp(saved: RllibPolicy, weights: Weights, kind: str, *, last_activation: str | None) -> nn.Sequential:
    """Rebuild a TorchMLP. `kind` and `last_activation` each name an activation in the model config, as "fcnet"."""
    mlp = weights.under("net.mlp")
    if not mlp:
        mlp.array("0.weight")  # Says that it is missing.

    def linear(layer: Weights) -> Linear:
        if "weight_mu" not in layer:
            return layer.linear()
        saved.add_fact(NOISY_LAYERS)
        return Linear(layer.take("weight_mu", 2), layer.optional("bias_mu"))

    def activation(place: Weights) -> nn.Module:
        index = int(place.prefix.split(".")[-2])
        if last_activation and index >= mlp.indices[-1]:
            return activation_of(saved, last_activation, place)
        return activation_of(saved, kind, place)

    return mlp.mlp(
        activation, activate_last=last_activation is not None, layer=linear, layer_norm_epsilon=_LAYER_NORM_EPSILON
    )
