"""The networks that the old stack's model catalog builds."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, DiscreteSpace, leaves
from bridge.errors import UnsupportedError
from bridge.policy import Network
from bridge.policy.layers import Linear
from bridge.policy.network import Cell
from bridge.policy.steps import Permute
from bridge.policy.weights import Weights
from bridge.sources.rllib.actions import LogStd
from bridge.sources.rllib.layers import (
    NOISY_LAYERS,
    ExpectedQValues,
    activation_of,
    convolutions,
    next_in_sequence,
    refuse_unused,
)
from bridge.sources.rllib.observations import ObservationLeaf, Preprocessing
from bridge.sources.rllib.saved import RllibPolicy

_CRITICS = ("._value_branch", ".value_layer.", ".value_module.", "q_net.")
_TRAINING_STATE = (".log_alpha", ".target_entropy", ".sigma_", "._curiosity_", "._optimizer_variables")
# These repeat what `cnn_0` and its like hold.
_DUPLICATES = (".cnns.", ".one_hot.", ".flatten.")
_UNNEEDED = (*_CRITICS, *_TRAINING_STATE, *_DUPLICATES, "._exploration_state")
_COMPLEX_INPUT_WEIGHTS = ("post_fc_stack.", "logits_layer.", "cnn_", "flatten_", "one_hot_")
_FREE_LOG_STD = "_append_free_log_std.log_std"
_LAYER_NORM_EPSILON = 1e-5


class _ReorderedNetwork(Network):
    """RLlib's ComplexInputNetwork joins its leaves by sorted key, whatever order the flat observation had."""

    def __init__(
        self,
        order: Sequence[int],
        encoders: Sequence[nn.Module],
        trunk: nn.Module,
        cells: Sequence[Cell],
        head: nn.Module,
    ) -> None:
        super().__init__(encoders, trunk, cells, head)
        self.order = order

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        return super().forward([inputs[index] for index in self.order], state, previous)


def actor_weights(saved: RllibPolicy) -> Weights:
    """The weights of the model that acts. SAC keeps it beside its critics, and a masking model wraps it."""
    if saved.wraps_stock_network:
        return saved.weights.under("internal_model")
    return saved.weights.under("action_model") if saved.family == "sac" else saved.weights


def old_network(
    saved: RllibPolicy, preprocessing: Preprocessing, custom: nn.Module | None = None
) -> tuple[Network, LogStd]:
    """Rebuild a stock model, which takes the preprocessed observation.

    `custom` is the user's model, on the flat input, where RLlib has wrapped one in its LSTM or its Q-value heads.
    """
    weights, observed = actor_weights(saved), preprocessing.leaves
    order = list(range(len(observed)))
    encoders = [nn.Sequential() for _ in observed]
    if custom is not None:
        trunk = nn.Sequential(custom)
    elif weights.under("_convs"):
        encoders = [_vision_network(saved, weights, observed[0].shape)]
        trunk = nn.Sequential()
    elif any(name.startswith(_COMPLEX_INPUT_WEIGHTS) for name in weights.names):
        order = _complex_input_order(saved, observed)
        encoders = [_leaf_encoder(saved, weights, place, observed[index]) for place, index in enumerate(order)]
        trunk = _fully_connected(saved, weights.under("post_fc_stack"), "post_fcnet")
        if weights.under("logits_layer"):
            trunk.append(_linear(weights.under("logits_layer")))
    else:
        kind = "fcnet" if saved.model_config.get("fcnet_hiddens", True) else "post_fcnet"
        trunk = _fully_connected(saved, weights, kind)

    cells = []
    if saved.model_config.get("use_lstm"):
        cells = weights.under("lstm").cells()
    head: nn.Module = nn.Identity()
    if cells:
        head = _linear(weights.under("_logits_branch"))
    if saved.family == "dqn":
        head = nn.Sequential(head, _q_values(saved))
    log_std = weights.optional(_FREE_LOG_STD) if custom is None else None
    if log_std is not None and not isinstance(saved.action_space, Box):
        # The free values are the second half of the output, whatever the action space makes of that half.
        size = len(log_std)
        head = Linear(torch.eye(2 * size, size), torch.cat([torch.zeros(size), log_std]))
        log_std = None
    refuse_unused(saved, _UNNEEDED)
    return _ReorderedNetwork(order, encoders, trunk, cells, head), LogStd(log_std)


def output_width(saved: RllibPolicy) -> int:
    """How many values the network gives, as its last layer shows it."""
    weights = actor_weights(saved)
    candidates = ["advantage_module.A.b"]
    for layer in ("advantage_module.A", "_logits_branch", "logits_layer", "_logits"):
        candidates.append(f"{layer}._model.0.bias")
    for index in reversed(weights.under("_hidden_layers").indices):
        candidates.append(f"_hidden_layers.{index}._model.0.weight")
    present = [name for name in candidates if name in weights]
    # With none of them, taking the last says that it is missing.
    width = len(weights.array(present[0] if present else candidates[-1]))
    return 2 * width if _FREE_LOG_STD in weights else width


def _complex_input_order(saved: RllibPolicy, observed: Sequence[ObservationLeaf]) -> list[int]:
    """For each of a ComplexInputNetwork's encoders, the index of the leaf that it reads."""
    keys = [leaf.key for leaf in observed]
    if len(keys) < len(leaves(saved.observation_space)):
        raise UnsupportedError(
            f"{saved.label} has layers for an empty observation, which we do not rebuild. Train without it."
        )
    if observed[0].flat:  # The model cuts the flat observation up in the order of the space, whatever went in.
        keys = list(leaves(saved.declared_observation_space))
    return [keys.index(key) for key in leaves(saved.observation_space, sort=True)]


def _unwrap(layer: Weights) -> Weights:
    """The layer inside a SlimFC or SlimConv2d, which is a Sequential of it with its padding and activation."""
    wrapped = layer.under("_model")
    return wrapped.under(min(wrapped.indices, default=0))


def _linear(layer: Weights) -> Linear:
    """Rebuild a SlimFC, or the 1x1 convolution that ends a vision network: on its one pixel, that is linear too."""
    inner = _unwrap(layer)
    return Linear(inner.take("weight").flatten(1), inner.optional("bias"))


def _fully_connected(saved: RllibPolicy, weights: Weights, kind: str) -> nn.Sequential:
    layers = nn.Sequential()
    hidden = weights.under("_hidden_layers")
    for index in hidden.indices:
        layer = hidden.under(index)
        layers.append(_linear(layer))
        layers.append(activation_of(saved, kind, next_in_sequence(_unwrap(layer))))
    if weights.under("_logits"):
        layers.append(_linear(weights.under("_logits")))
    return layers


def _vision_network(saved: RllibPolicy, weights: Weights, shape: Sequence[int]) -> nn.Sequential:
    """Rebuild a VisionNetwork. Its `_convs` holds the convolutions, and then any `post_fcnet_hiddens`."""
    conv_layers, dense_layers = [], []
    for index in weights.under("_convs").indices:
        layer = weights.under(f"_convs.{index}")
        if _unwrap(layer).array("weight").ndim == 4:
            conv_layers.append(_unwrap(layer))
        else:
            dense_layers.append(layer)
    layers = nn.Sequential(Permute(2, 0, 1), convolutions(saved, conv_layers, shape))
    if saved.tensorflow:
        layers.append(Permute(1, 2, 0))
    layers.append(nn.Flatten())
    logits = weights.under("_logits")
    for layer in dense_layers:
        layers.append(_linear(layer))
        # Torch's model leaves out the activation ahead of its logits.
        if saved.tensorflow or layer is not dense_layers[-1] or not logits:
            layers.append(activation_of(saved, "post_fcnet", next_in_sequence(_unwrap(layer))))
    if logits:
        layers.append(_linear(logits))
    return layers


def _leaf_encoder(saved: RllibPolicy, weights: Weights, index: int, leaf: ObservationLeaf) -> nn.Sequential:
    """The layers that a ComplexInputNetwork has for one leaf of the observation."""
    if isinstance(leaf.space, Box) and len(leaf.space.shape) == 3:
        layers = _vision_network(saved, weights.under(f"cnn_{index}"), leaf.space.shape)
        if leaf.flat:
            layers.insert(0, nn.Unflatten(1, leaf.space.shape))
        return layers
    leaf.flatten()
    own = weights.under(f"one_hot_{index}" if isinstance(leaf.space, DiscreteSpace) else f"flatten_{index}")
    if not own and saved.version >= (1, 10) and saved.model_config.get("fcnet_hiddens", True):
        raise UnsupportedError(
            f"{saved.label} lacks the layers for observation {leaf.key or index}. This Ray's torch model for mixed "
            "observations neither trained nor saved them, so nothing can restore this policy. Train with a later Ray.",
            code="missing-weights",
        )
    return _fully_connected(saved, own, "fcnet")


def _q_values(saved: RllibPolicy) -> nn.Module:
    """Rebuild DQN's heads. With one atom, the value branch moves all Q-values alike, so it is left out."""
    advantages = _q_branch(saved, saved.weights.under("advantage_module"), "A")
    if saved.config.get("num_atoms", 1) == 1:
        return advantages
    value = saved.weights.under("value_module")
    if not value:
        return ExpectedQValues(saved, advantages, None, centered=False)
    return ExpectedQValues(saved, advantages, _q_branch(saved, value, "V"), centered=True)


def _q_branch(saved: RllibPolicy, weights: Weights, letter: str) -> nn.Sequential:
    """The advantage ("A") or value ("V") branch. Its activation is always ReLU."""

    def linear(layer: Weights) -> Linear:
        if "w" not in layer:
            return _linear(layer)
        saved.add_fact(NOISY_LAYERS)
        return Linear(layer.take("w", 2).T.contiguous(), layer.take("b"))

    layers = nn.Sequential()
    index = 0
    while layer := weights.under(f"dueling_{letter}_{index}"):
        layers.extend([linear(layer), nn.ReLU()])
        if norm := weights.under(f"LayerNorm_{letter}_{index}"):
            layers.append(norm.layer_norm(_LAYER_NORM_EPSILON))
        index += 1
    if weights.under(letter):
        layers.append(linear(weights.under(letter)))
    return layers
