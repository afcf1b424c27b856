"""A network that the profile lists layer by layer, so that no code is needed."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from bridge.errors import InputError, ObservationMismatchError
from bridge.messages import listing
from bridge.policy.constants import Constants
from bridge.policy.layers import Branches, activation
from bridge.policy.steps import Affine
from bridge.policy.weights import Weights
from bridge.profile import Profile, Source
from bridge.profile.torch import WEIGHTED, Layer
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.normalizers import names_left_to_normalizer
from bridge.sources.torch.observations import inputs_from_sensors
from bridge.sources.user_code.weights import plain_name

_SOFTMAXES = {"softmax": nn.Softmax, "logsoftmax": nn.LogSoftmax}


def build_layers(checkpoint: TorchCheckpoint, profile: Profile) -> tuple[nn.Module, set[str]]:
    """Build `source.layers`. Returns the network, and the names in the file that it took."""
    source = profile.source
    layers = source.layers or ()
    names = _find_state_dict(checkpoint, source)
    weights = Weights({name: checkpoint.values[full] for name, full in names.items()}, checkpoint.label)
    network = _build(layers, weights)
    # One word such as `mean_log_std` covers the heads joined. Scores keep their heads apart, as the branches.
    joins_heads = source.outputs in ("actions", "mean", "mean_log_std")
    if layers[-1].heads and not joins_heads:
        network[-1] = _SeparateHeads(network[-1].children())
    _check_chain(network, profile)

    elsewhere = names_left_to_normalizer(profile, checkpoint)
    unused = []
    for name in weights.unused:
        is_log_std = f".{names[name]}".endswith(f".{source.log_std}")
        if not (is_log_std or names[name] in elsewhere or name.endswith("num_batches_tracked")):
            unused.append(names[name])
    if unused:
        raise InputError(
            f"source.layers leaves out {listing(unused)} of {checkpoint.label}. Add them, or if the policy really does "
            "not use them, list them under source.ignore_weights.",
            code="weights-mismatch",
        )
    return network, {names[name] for name in weights.taken}


def _every_layer(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield layer
        for head in layer.side_by_side:
            yield from _every_layer(head)


def _weights_name(layer: Layer) -> str:
    for kind in WEIGHTED:
        if getattr(layer, kind) is not None:
            return plain_name(getattr(layer, kind))
    return ""


def _find_state_dict(checkpoint: TorchCheckpoint, source: Source) -> Mapping[str, str]:
    needed = []
    for layer in _every_layer(source.layers or ()):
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


def _build(layers: Sequence[Layer], weights: Weights) -> nn.Sequential:
    network = nn.Sequential()
    for layer in layers:
        name = _weights_name(layer)
        if layer.side_by_side:
            kind = Branches if layer.heads else _Dueling
            network.append(kind([_build(head, weights) for head in layer.side_by_side]))
        elif name:
            network.append(_NamedLayer(name, layer, weights.under(name)))
        else:
            network.append(_layer_without_weights(layer))
    return network


def _layer_without_weights(layer: Layer) -> nn.Module:
    if layer.slope is not None:
        return nn.LeakyReLU(layer.slope)
    if layer.activation is None:
        return Affine(1.0 if layer.scale is None else layer.scale, layer.offset or 0.0)
    name = layer.activation.rpartition(".")[2].lower().replace("_", "")
    return _SOFTMAXES[name](dim=1) if name in _SOFTMAXES else activation(layer.activation)


class _NamedLayer(nn.Sequential):
    """A layer with weights. `reads` is the number of values or channels that it takes."""

    def __init__(self, name: str, layer: Layer, weights: Weights) -> None:
        super().__init__()
        self.name = name
        self.is_conv = layer.conv is not None
        if layer.linear is not None:
            self.extend([nn.Flatten(), weights.linear()])
            self.reads = weights.array("weight").shape[1]
        elif layer.conv is not None:
            self.append(weights.conv(layer.stride or 1, (layer.padding,) * 4))
            self.reads = weights.array("weight").shape[1]
        elif layer.layer_norm is not None:
            if "running_mean" in weights:
                raise InputError(f"{name} has running statistics. Call it `batch_norm`.", code="bad-profile")
            self.append(weights.layer_norm(layer.epsilon))
            self.reads = weights.array("weight").size
        else:
            self.append(_BatchNorm(weights, layer.epsilon))
            self.reads = weights.array("running_var").size


class _BatchNorm(Constants):
    """A batch norm in eval mode: one scale and one offset for each channel."""

    scale: Tensor
    offset: Tensor

    def __init__(self, weights: Weights, epsilon: float) -> None:
        scale, offset = weights.batch_norm_terms(epsilon)
        super().__init__(scale=scale, offset=offset)

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return x * self.scale.reshape(shape) + self.offset.reshape(shape)


class _SeparateHeads(nn.ModuleList):
    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(head(x) for head in self)


class _Dueling(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        value, advantage = (head(x) for head in self)
        q_values: Tensor = value + advantage - advantage.mean(1, keepdim=True)
        return q_values


def _check_chain(network: nn.Sequential, profile: Profile) -> None:
    """Run the layers one at a time, to name the first that cannot read what it gets."""
    first = next((part for part in network.modules() if isinstance(part, _NamedLayer)), None)
    if profile.observations is not None:
        shape = inputs_from_sensors(profile, 1)[0].shape
    elif first is None or any(isinstance(part, _NamedLayer) and part.is_conv for part in network.modules()):
        return  # The observation is asked for.
    else:
        shape = (first.reads,)
    _run_chain(network, torch.zeros(1, *shape), "the observation", from_observation=profile.observations is not None)


def _run_chain(network: nn.Module, x: Tensor, giver: str, *, from_observation: bool) -> Tensor:
    """`giver` names what `x` comes from. `from_observation` says that its size still follows from the sensors'."""
    for layer in network.children():
        if isinstance(layer, nn.ModuleList):
            results = [_run_chain(head, x, giver, from_observation=from_observation) for head in layer]
            if isinstance(layer, _Dueling) and results[0].numel() != 1:
                message = f"The `value` of `dueling` in source.layers gives {results[0].numel()} values, and not one."
                raise InputError(f"{message} Exchange it with `advantage`, or correct it.", code="bad-profile")
            x = results[1] if isinstance(layer, _Dueling) else torch.cat([one.flatten(1) for one in results], 1)
            giver, from_observation = "the heads before it", False
            continue
        try:
            x = layer(x)
        except RuntimeError as error:
            if not isinstance(layer, _NamedLayer):
                raise
            raise _broken_chain(layer, x, giver, from_observation=from_observation) from error
        if isinstance(layer, _NamedLayer):
            giver = layer.name
            from_observation = from_observation and x.ndim > 2
    return x


def _broken_chain(layer: _NamedLayer, x: Tensor, giver: str, *, from_observation: bool) -> InputError:
    unit = "channels" if layer.is_conv else "values"
    gets = x.shape[1] if x.ndim == 2 else list(x.shape[1:])
    problem = f"In source.layers, {layer.name} reads {layer.reads} {unit}, and gets {gets} from {giver}."
    if from_observation:
        return ObservationMismatchError(f"{problem} Correct `observations`, or a stride or padding.")
    return InputError(
        f"{problem} List the layers in running order. Layers that read the same values go side by side, as in "
        "{heads: [{linear: a}, {linear: b}]}.",
        code="bad-profile",
    )
