"""A network that the profile lists layer by layer, so that no code is needed."""

import numpy as np
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.messages import listing
from bridge.policy.layers import Affine, Constants, activation
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.profile.torch import WEIGHTED, Layer
from bridge.sources.torch.saved import Saved, one_place, plain


def build_layers(saved: Saved, source: Source) -> tuple[nn.Module, set[str]]:
    """The network, and the names in the file that it took."""
    layers = source.layers or ()
    needed = [f"{_name(layer)}.{'running_var' if layer.batch_norm else 'weight'}" for layer in layers if _name(layer)]
    places = {root: saved.under(root, source.ignore_weights) for root in saved.places(source.weights)}
    fitting = {root: names for root, names in places.items() if all(name in names for name in needed)}
    if not fitting:
        absent = min(([name for name in needed if name not in names] for names in places.values()), key=len)
        raise InputError(
            f"source.layers needs {listing(absent)}, which {saved.label} lacks. It has: {saved.summary}.",
            code="missing-weights",
        )
    names = fitting[one_place(saved, fitting)]
    weights = Weights({name: saved.values[full] for name, full in names.items()}, saved.label)
    steps = nn.Sequential()
    for layer in layers:
        steps.extend(_steps(layer, weights.under(_name(layer))))
    # The profile may take a log-std and statistics from the same state dict.
    others = [source.log_std, *(getattr(n, f) for n in source.normalizer or () for f in ("mean", "var", "std"))]
    beside = {
        n.mean.replace("mean", word)
        for n in source.normalizer or ()
        for word in ("var", "std", "count")
        if isinstance(n.mean, str)
    }
    named = tuple(f".{name}" for name in (*others, *beside, "num_batches_tracked") if isinstance(name, str))
    if unused := [names[name] for name in weights.unused if not f".{names[name]}".endswith(named)]:
        raise InputError(
            f"source.layers leaves out {listing(unused)} of {saved.label}. Add them, or if the policy really does not "
            "use them, list them under source.ignore_weights.",
            code="weights-mismatch",
        )
    return steps, {names[name] for name in weights.taken}


def _name(layer: Layer) -> str:
    return next((plain(name) for kind in WEIGHTED if (name := getattr(layer, kind)) is not None), "")


def _steps(layer: Layer, weights: Weights) -> list[nn.Module]:
    if layer.activation is not None:
        return [activation(layer.activation) if layer.slope is None else nn.LeakyReLU(layer.slope)]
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
    gain, bias = (weights.array(name) if name in weights else absent for name, absent in (("weight", 1), ("bias", 0)))
    scale = gain / np.sqrt(weights.array("running_var", 1).astype(np.float64) + layer.epsilon)
    return [_PerChannel(scale=scale, offset=bias - weights.array("running_mean", 1) * scale)]


class _PerChannel(Constants):
    scale: Tensor
    offset: Tensor

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return x * self.scale.reshape(shape) + self.offset.reshape(shape)
