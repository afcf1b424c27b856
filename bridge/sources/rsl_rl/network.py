"""The layers of an rsl_rl actor: where a checkpoint keeps them, their activations, and the CNN of an image."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.settings import RunSettings
from bridge.policy import Input
from bridge.policy.layers import Conv, activation
from bridge.policy.weights import Weights
from bridge.sources.isaac_lab.messages import (
    custom_network,
    settings_mismatch,
)
from bridge.sources.isaac_lab.networks import (
    normalization,
    on_all_edges,
    weights_of,
)

_ACTIVATION_NAMES = {"crelu": "CELU", "lrelu": "LeakyReLU"}
_EDGE_PADDINGS = {"reflect": nn.ReflectionPad2d, "replicate": nn.ReplicationPad2d, "circular": nn.CircularPad2d}
_MAX_DILATION = 64


@dataclass(frozen=True)
class SavedActor:
    """Where the actor's parts lie in a checkpoint. `role` is `actor` or `student`."""

    role: str
    whole: Weights
    mlp: Weights
    rnn: Weights
    statistics: Weights


def find_actor(content: dict[str, Any], file: Path) -> SavedActor:
    """Find the student in a checkpoint's `content`, or else the actor."""
    together = weights_of(content.get("model_state_dict"), file)
    for role, memory in (("student", "memory_s"), ("actor", "memory_a")):
        alone = weights_of(content.get(f"{role}_state_dict"), file)
        if alone.under("mlp"):  # From release 4.
            return SavedActor(role, alone, alone.under("mlp"), alone.under("rnn.rnn"), alone.under("obs_normalizer"))
        if together.under(role).indices:
            # Release 2 keeps the statistics beside the model.
            beside = weights_of(content.get("obs_norm_state_dict"), file)
            statistics = together.under(f"{role}_obs_normalizer") or beside
            return SavedActor(role, together, together.under(role), together.under(f"{memory}.rnn"), statistics)
    raise custom_network(file, "an actor that is not laid out as rsl_rl's own are")


def stated_class(settings: RunSettings, default: str) -> str:
    """The class in `class_name`, without its module if that is rsl_rl's own."""
    name = settings.text("class_name", default)
    return re.split("[.:]", name)[-1] if name.startswith("rsl_rl.") else name


def named_activation(name: str) -> nn.Module:
    """Build the activation that rsl_rl's settings call `name`."""
    return activation(_ACTIVATION_NAMES.get(name.lower(), name))


def image_encoder(actor: SavedActor, model: RunSettings, image: Input) -> nn.Sequential:
    """Rebuild the CNN of one image. `model` is the actor's section of the settings."""
    weights = actor.whole.under(f"cnns.{image.key}")
    settings = model.section("cnn_cfg")
    if settings.get(image.key):  # Each image has settings of its own.
        settings = settings.section(image.key)
    conv_indices = [index for index in weights.indices if weights.under(index).array("weight").ndim == 4]
    if [weights.under(index).output_size for index in conv_indices] != settings.items("output_channels"):
        raise settings_mismatch(settings, weights.label, f"they disagree on {settings.prefix}output_channels")

    layers = nn.Sequential()
    sides = np.array(image.shape[1:])
    for number, index in enumerate(conv_indices):
        conv_layers, sides = _convolution(weights.under(index), settings, number, sides)
        layers.extend(conv_layers)
        if norm := weights.under(index + 1):
            layers.append(normalization(norm, image=True))
        layers.append(named_activation(settings.text("activation", "elu")))
        if _layer_setting(settings, "max_pool", number, default=False):
            layers.append(nn.MaxPool2d(3, 2, 1))
            sides = (sides + 1) // 2
    pool = settings.text("global_pool", "none")
    if pool == "max":
        layers.append(nn.AdaptiveMaxPool2d(1))
    elif pool != "none":
        layers.append(nn.AdaptiveAvgPool2d(1))
    return layers


def _convolution(weights: Weights, settings: RunSettings, number: int, sides: Array) -> tuple[list[nn.Module], Array]:
    """A CNN's convolution of this `number`, with its padding, and what it makes of the height and width in `sides`."""
    stride = int(_layer_setting(settings, "stride", number, default=1))
    dilation = int(_layer_setting(settings, "dilation", number, default=1))
    kernel = _dilated(weights.take("weight"), dilation)
    bias = weights.optional("bias")
    kernel_size = kernel.shape[-1]

    mode = settings.text("padding", "none")
    padding = np.zeros(2, int)
    if mode == "zeros" or mode in _EDGE_PADDINGS:
        padding = np.ceil((kernel_size - stride - sides % stride) / 2).astype(int)
    edges = on_all_edges(padding)
    output_sides = (sides + 2 * padding - kernel_size) // stride + 1
    if mode in _EDGE_PADDINGS:
        return [_EDGE_PADDINGS[mode](edges), Conv(kernel, bias, stride)], output_sides
    return [Conv(kernel, bias, stride, edges)], output_sides


def _layer_setting(settings: RunSettings, key: str, layer: int, *, default: Any) -> Any:
    """A CNN's setting is one value for all layers, or a list with one for each."""
    value = settings.get(key, default)
    return value[layer] if isinstance(value, list) else value


def _dilated(kernel: Tensor, dilation: int) -> Tensor:
    """The kernel of the same convolution without dilation: it has zeros between its values."""
    if not 1 <= dilation <= _MAX_DILATION:
        raise ValueError(f"a dilation of {dilation}")
    side = dilation * (kernel.shape[-1] - 1) + 1
    spread = torch.zeros(*kernel.shape[:2], side, side)
    spread[..., ::dilation, ::dilation] = kernel
    return spread
