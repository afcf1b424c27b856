"""A network that the profile lists layer by layer, so that no code is needed."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.messages import listing
from bridge.policy.constants import Constants
from bridge.policy.layers import activation
from bridge.policy.steps import Affine
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.profile.torch import WEIGHTED, Layer
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.user_code.weights import plain_name


def build_layers(checkpoint: TorchCheckpoint, source: Source) -> tuple[nn.Module, set[str]]:
    """Build `source.layers`. Returns the network, and the names in the file that it took."""
    names = _find_state_dict(checkpoint, source)
    weights = Weights({name: checkpoint.values[full] for name, full in names.items()}, checkpoint.label)
    network = nn.Sequential()
    for layer in source.layers or ():
        network.extend(_modules_of(layer, weights.under(_weights_name(layer))))

    endings = tuple(f".{name}" for name in _used_elsewhere(source))
    if unused := [names[name] for name in weights.unused if not f".{names[name]}".endswith(endings)]:
        raise InputError(
            f"source.layers leaves out {listing(unused)} of {checkpoint.label}. Add them, or if the policy really does "
            "not use them, list them under source.ignore_weights.",
            code="weights-mismatch",
        )
    return network, {names[name] for name in weights.taken}


def _find_state_dict(checkpoint: TorchCheckpoint, source: Source) -> Mapping[str, str]:
    needed = []
    for layer in source.layers or ():
        if name := _weights_name(layer):
            needed.append(f"{name}.running_var" if layer.batch_norm else f"{name}.weight")
    state_dicts = checkpoint.state_dicts(source)
    absent = {}
    for root, names in state_dicts.items():
        absent[root] = [name for name in needed if name not in names]
    fitting = {root: names for root, names in state_dicts.items() if not absent[root]}
    if not fitting:
        fewest = min(absent.values(), key=len)
        raise InputError(
            f"source.layers needs {listing(fewest)}, which {checkpoint.label} lacks. It has: {checkpoint.summary}.",
            code="missing-weights",
        )
    return checkpoint.choose(fitting)


def _used_elsewhere(source: Source) -> list[str]:
    """The profile may take a log-std and statistics from the same state dict."""
    values = ["num_batches_tracked", source.log_std]
    for normalizer in source.normalizer or ():
        values += [normalizer.mean, normalizer.var, normalizer.std]
        if isinstance(normalizer.mean, str):
            values += [normalizer.mean.replace("mean", word) for word in ("var", "std", "count")]
    return [value for value in values if isinstance(value, str)]


def _weights_name(layer: Layer) -> str:
    for kind in WEIGHTED:
        if getattr(layer, kind) is not None:
            return plain_name(getattr(layer, kind))
    return ""


def _modules_of(layer: Layer, weights: Weights) -> list[nn.Module]:
    if layer.slope is not None:
        return [nn.LeakyReLU(layer.slope)]
    if layer.activation is not None:
        return [activation(layer.activation)]
    if layer.scale is not None:
        return [Affine(layer.scale)]
    if layer.linear is not None:
        return [nn.Flatten(), weights.linear()]
    if layer.conv is not None:
        return [weights.conv(layer.stride or 1, (layer.padding,) * 4)]
    if layer.layer_norm is not None:
        if "running_mean" in weights:
            raise InputError(f"{layer.layer_norm} has running statistics. Call it `batch_norm`.", code="bad-profile")
        return [weights.layer_norm(layer.epsilon)]
    return [_BatchNorm(weights, layer.epsilon)]


class _BatchNorm(Constants):
    """A batch norm in eval mode: one scale and one offset for each channel."""

    scale: Tensor
    offset: Tensor

    def __init__(self, weights: Weights, epsilon: float) -> None:
        gain = weights.array("weight") if "weight" in weights else 1
        bias = weights.array("bias") if "bias" in weights else 0
        scale = gain / np.sqrt(weights.array("running_var", 1).astype(np.float64) + epsilon)
        super().__init__(scale=scale, offset=bias - weights.array("running_mean", 1) * scale)

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return x * self.scale.reshape(shape) + self.offset.reshape(shape)
