"""The networks that the old stack's model catalog builds."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, DiscreteSpace, leaves
from bridge.errors import UnsupportedError
from bridge.policy import Network
from bridge.policy.layers import Linear, Permute
from bridge.policy.weights import Weights
from bridge.sources.rllib.actions import Spread
from bridge.sources.rllib.layers import ExpectedValue, activation_of, convolutions, noisy_layers, refuse_leftovers
from bridge.sources.rllib.observations import Observed, Part
from bridge.sources.rllib.saved import Saved

# `cnns`, `one_hot` and `flatten` repeat what `cnn_0` and its like hold.
_UNNEEDED = (
    *("._value_branch", ".value_layer.", ".value_module.", "q_net.", ".log_alpha", ".target_entropy", ".sigma_"),
    *(".cnns.", ".one_hot.", ".flatten.", "._curiosity_", "._optimizer_variables", "._exploration_state"),
)


class _Reordered(Network):
    """A per-leaf network joins its leaves by sorted key, whatever order the flat observation had."""

    order: Sequence[int]

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        return super().forward([inputs[index] for index in self.order], state, previous)


def own_weights(saved: Saved) -> Weights:
    return saved.weights.under("action_model") if saved.family == "sac" else saved.weights


def old_network(saved: Saved, observed: Observed, custom: nn.Module | None = None) -> tuple[Network, Spread]:
    """The network from the results of each part's layers onwards. `custom` is the user's model, on the flat input."""
    weights, parts = own_weights(saved), observed.parts
    order = list(range(len(parts)))
    if custom is None and weights.under("_convs"):
        encoders, trunk = [_vision(saved, weights, parts[0].shape)], nn.Sequential()
    elif custom is None and any(
        name.startswith(("post_fc_stack.", "logits_layer.", "cnn_", "flatten_", "one_hot_")) for name in weights.names
    ):
        keys = [part.key for part in parts]
        order = [keys.index(key) for key in leaves(saved.observation_space, sort=True)]
        encoders = [_leaf(saved, weights, place, parts[index]) for place, index in enumerate(order)]
        trunk = _dense(saved, weights.under("post_fc_stack"), "post_fcnet")
        trunk.extend([_linear(weights.under("logits_layer"))] if weights.under("logits_layer") else [])
    else:
        encoders = [nn.Sequential() for _ in parts]
        kind = "fcnet" if saved.model.get("fcnet_hiddens", True) else "post_fcnet"
        trunk = _dense(saved, weights, kind) if custom is None else nn.Sequential(custom)

    cells = weights.under("lstm").cells() if saved.model.get("use_lstm") else []
    head: nn.Module = _linear(weights.under("_logits_branch")) if cells else nn.Identity()
    if saved.family == "dqn":
        head = nn.Sequential(head, _q_values(saved))
    log_std = None if custom else weights.optional("_append_free_log_std.log_std")
    if log_std is not None and not isinstance(saved.action_space, Box):
        # The free values are the second half of the output, whatever the action space makes of that half.
        size = len(log_std)
        head, log_std = Linear(torch.eye(2 * size, size), torch.cat([torch.zeros(size), log_std])), None
    refuse_leftovers(saved, _UNNEEDED)
    network = _Reordered(encoders, trunk, cells, head)
    network.order = order
    return network, Spread(log_std)


def edge_weights(saved: Saved) -> tuple[Array | None, int]:
    """The first layer's weight if the input is one vector, and the width of the output."""
    weights = own_weights(saved)
    hidden = [f"_hidden_layers.{index}._model.0.weight" for index in weights.under("_hidden_layers").indices]
    ends = ("advantage_module.A", "_logits_branch", "logits_layer", "_logits")
    biases = ["advantage_module.A.b", *(f"{end}._model.0.bias" for end in ends), *hidden[::-1]]
    last = weights.array(next((name for name in biases if name in weights), biases[-1]))
    first = next(iter(hidden), "_logits._model.0.weight")
    flat = first in weights and weights.array(first).ndim == 2 and not weights.under("_convs")
    return weights.array(first) if flat else None, len(last) * (2 if "_append_free_log_std.log_std" in weights else 1)


def _inner(layer: Weights) -> Weights:
    """RLlib wraps each layer in a Sequential with its padding and activation."""
    wrapped = layer.under("_model")
    return wrapped.under(next(iter(wrapped.indices), 0))


def _linear(layer: Weights) -> Linear:
    """A 1x1 convolution that ends a vision network has one pixel left to work on, so it is linear too."""
    inner = _inner(layer)
    return Linear(inner.take("weight").flatten(1), inner.optional("bias"))


def _dense(saved: Saved, weights: Weights, kind: str) -> nn.Sequential:
    hidden, layers = weights.under("_hidden_layers"), nn.Sequential()
    for layer in map(hidden.under, hidden.indices):
        layers.extend([_linear(layer), activation_of(saved, kind, _inner(layer))])
    return layers.append(_linear(weights.under("_logits"))) if weights.under("_logits") else layers


def _vision(saved: Saved, weights: Weights, shape: Sequence[int]) -> nn.Sequential:
    stack = [weights.under("_convs").under(index) for index in weights.under("_convs").indices]
    convs = [layer for layer in map(_inner, stack) if layer.array("weight").ndim == 4]
    layers = nn.Sequential(Permute(2, 0, 1), convolutions(saved, convs, shape))
    layers.extend([Permute(1, 2, 0), nn.Flatten()] if saved.tensorflow else [nn.Flatten()])
    for layer in stack[len(convs) :]:
        layers.append(_linear(layer))
        # Torch's model leaves out the activation ahead of its logits.
        if saved.tensorflow or layer is not stack[-1] or not weights.under("_logits"):
            layers.append(activation_of(saved, "post_fcnet", _inner(layer)))
    return layers.append(_linear(weights.under("_logits"))) if weights.under("_logits") else layers


def _leaf(saved: Saved, weights: Weights, index: int, part: Part) -> nn.Sequential:
    if isinstance(part.space, Box) and len(part.space.shape) == 3:
        picture = [nn.Unflatten(1, part.space.shape)] if part.flat else []
        return nn.Sequential(*picture, _vision(saved, weights.under(f"cnn_{index}"), part.space.shape))
    part.flatten()
    own = weights.under(f"{'one_hot' if isinstance(part.space, DiscreteSpace) else 'flatten'}_{index}")
    if not own and saved.version >= (1, 10) and saved.model.get("fcnet_hiddens", True):
        raise UnsupportedError(
            f"{saved.label} lacks the layers for observation {part.key or index}. This Ray's torch model for mixed "
            "observations neither trained nor saved them, so nothing can restore this policy. Train with a later Ray.",
            code="missing-weights",
        )
    return _dense(saved, own, "fcnet")


def _q_values(saved: Saved) -> nn.Module:
    """With one atom, the value branch moves all Q-values alike, so the advantages choose the action."""
    advantages = _q_branch(saved, saved.weights.under("advantage_module"), "A")
    if saved.config.get("num_atoms", 1) == 1:
        return advantages
    value = saved.weights.under("value_module")
    return ExpectedValue(saved, advantages, _q_branch(saved, value, "V") if value else None, centered=bool(value))


def _q_branch(saved: Saved, weights: Weights, letter: str) -> nn.Sequential:
    def linear(layer: Weights) -> Linear:
        if "w" not in layer:
            return _linear(layer)
        noisy_layers(saved)
        return Linear(layer.take("w", 2).T.contiguous(), layer.take("b"))

    layers, index = nn.Sequential(), 0
    while layer := weights.under(f"dueling_{letter}_{index}"):
        layers.extend([linear(layer), nn.ReLU()])
        if norm := weights.under(f"LayerNorm_{letter}_{index}"):
            layers.append(norm.layer_norm(1e-5))
        index += 1
    return layers.append(linear(weights.under(letter))) if weights.under(letter) else layers
