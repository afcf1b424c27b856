"""The layers of rl_games' `actor_critic` network, up to the features that its action layers read."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.checkpoints.settings import RunSettings
from bridge.policy import Network
from bridge.policy.layers import activation
from bridge.policy.steps import Permute
from bridge.policy.weights import Weights
from bridge.sources.isaac_lab.messages import (
    custom_network,
    settings_mismatch,
)
from bridge.sources.isaac_lab.networks import (
    NORM_EPSILON,
    normalization,
    on_all_edges,
)


class ActorCritic(nn.Module):
    """The actor's side of `actor_critic`: any CNN, then the MLP and any RNN in either order, then `head`."""

    def __init__(self, weights: Weights, settings: RunSettings, head: nn.Module) -> None:
        super().__init__()
        self.cnn = _cnn(weights.under("actor_cnn"), settings)
        self.mlp = _mlp(weights.under("actor_mlp"), settings)
        self.head = head
        side = "a_" if settings.flag("separate") else ""
        cells = weights.under(f"{side}rnn.rnn").cells()
        states_rnn = settings.text("rnn.name", "identity") != "identity"
        if bool(cells) != states_rnn:
            raise settings_mismatch(settings, weights.label, "they disagree on network.rnn or network.separate")
        norm = weights.under(f"{side}layer_norm")
        self.recurrent = Network([nn.Identity()], cells=cells, head=norm.layer_norm(NORM_EPSILON) if norm else None)
        self.before_mlp = settings.flag("rnn.before_mlp")
        self.concat_input = settings.flag("rnn.concat_input")
        self.concat_output = settings.flag("rnn.concat_output")

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        x = features = self.cnn(inputs[0]).flatten(1)
        if not self.before_mlp:
            x = self.mlp(x)
            if self.concat_input:
                x = torch.cat([x, features], 1)
        x, state = self.recurrent([x], state, None)
        if self.concat_output:
            x = torch.cat([x, features], 1)
        if self.before_mlp:
            x = self.mlp(x)
        return self.head(x), state


def vector_size(weights: Weights, settings: RunSettings) -> int:
    """The size of the observation of a network without a CNN, from the first layer that reads it."""
    mlp = ["actor_mlp.0.weight", "actor_mlp.linears.0.weight"]
    rnn = ["rnn.rnn.weight_ih_l0", "a_rnn.rnn.weight_ih_l0"]
    action_layers = ["mu.weight", "logits.weight", "logits.0.weight"]
    before_mlp = settings.flag("rnn.before_mlp")
    in_running_order = rnn + mlp + action_layers if before_mlp else mlp + rnn + action_layers
    first = next(name for name in in_running_order if name in weights)
    size = int(weights.array(first, 2).shape[1])
    if first in rnn and not before_mlp and settings.flag("rnn.concat_input"):
        return size // 2  # With no MLP, the RNN reads the observation twice.
    return size


def _cnn(weights: Weights, settings: RunSettings) -> nn.Sequential:
    layers = nn.Sequential()
    if not weights:
        return layers
    kind = settings.text("cnn.type")
    if kind not in ("conv2d", "conv2d_flatten"):
        raise custom_network(weights.label, f"a CNN of the type {kind}")
    if any(name.endswith(".gamma") for name in weights.names):
        raise custom_network(weights.label, "rl_games' LayerNorm2d, with statistics over all agents of a batch")
    if settings.flag("cnn.permute_input", default=True):
        layers.append(Permute(2, 0, 1))
    convolutions = settings.items("cnn.convs")
    for layer in weights.children:
        if "running_mean" in layer:
            layers.append(layer.batch_norm(NORM_EPSILON, image=True))
            continue
        if not convolutions or convolutions[0]["filters"] != layer.output_size:
            raise settings_mismatch(settings, weights.label, "they disagree on network.cnn.convs")
        convolution = convolutions.pop(0)
        layers.append(layer.conv(convolution["strides"], on_all_edges(convolution["padding"])))
        layers.append(activation(settings.text("cnn.activation")))
    return layers


def _mlp(weights: Weights, settings: RunSettings) -> nn.Module:
    """`network.normalization` is ignored by some versions, so the weights say where a normalization is."""
    d2rl_layers = weights.under("linears")
    check_units([layer for layer in (d2rl_layers or weights).children if _is_linear(layer)], settings, weights)
    name = settings.text("mlp.activation")
    if d2rl_layers:
        return _D2rlMlp(weights, name)
    layers = nn.Sequential()
    for layer in weights.children:
        if _is_linear(layer):
            layers.extend([layer.linear(), activation(name)])
        else:
            layers.append(normalization(layer))
    return layers


def check_units(hidden_layers: Sequence[Weights], settings: RunSettings, weights: Weights) -> None:
    """Refuse a network's `settings` if its MLP has other sizes than the `hidden_layers` among `weights`."""
    units = [layer.output_size for layer in hidden_layers]
    if units != settings.items("mlp.units"):
        raise settings_mismatch(settings, weights.label, f"their MLP has the units {units}")


def _is_linear(layer: Weights) -> bool:
    return bool(layer.array("weight").ndim == 2)


class _D2rlMlp(nn.Module):
    """D2RL: later layers read the MLP's input too. The first is normalized after its activation, the rest before."""

    def __init__(self, weights: Weights, activation_name: str) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for index in weights.under("linears").indices:
            after = [normalization(weights.under(f"norm_layers.{index}")), activation(activation_name)]
            if index == 0:
                after.reverse()
            self.blocks.append(nn.Sequential(weights.under(f"linears.{index}").linear(), *after))

    def forward(self, mlp_input: Tensor) -> Tensor:
        first, *later = self.blocks
        x: Tensor = first(mlp_input)
        for block in later:
            x = block(torch.cat([x, mlp_input], 1))
        return x
