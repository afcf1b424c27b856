"""The networks that the new stack's catalogs build."""

import math

from torch import nn

from bridge.checkpoints.spaces import Box
from bridge.errors import UnsupportedError
from bridge.policy import Network
from bridge.policy.layers import Linear, Permute
from bridge.policy.weights import Weights
from bridge.sources.rllib.actions import Spread
from bridge.sources.rllib.layers import ExpectedValue, activation_of, convolutions, noisy_layers, refuse_leftovers
from bridge.sources.rllib.observations import Observed
from bridge.sources.rllib.saved import Saved

_ENCODERS = ("encoder.actor_encoder", "encoder.encoder", "pi_encoder", "_encoder", "encoder")
_HEADS = ("pi", "_pi_head", "af")
_UNNEEDED = (
    *(".critic_encoder.", ".vf.", ".qf", ".target_", "._target_", "._old_", ".old_"),
    *(".log_std_clip_param", "_sigma", "_epsilon"),
)
_LAYER_NORM_EPSILON = 1e-3


def new_network(saved: Saved, observed: Observed) -> tuple[Network, Spread]:
    """The network from the results of each part's layers onwards."""
    encoder, head = (
        next((saved.weights.under(name) for name in names if saved.weights.under(name)), saved.weights.under(names[0]))
        for names in (_ENCODERS, _HEADS)
    )
    cells = encoder.under("lstm").cells()
    front = encoder.under("tokenizer") if cells else encoder
    encoders: list[nn.Module] = [nn.Identity() for _ in observed.parts]
    if cnn := front.under("net.0.cnn"):
        layers = convolutions(saved, _weighted(cnn), observed.parts[0].shape)
        encoders, trunk = [nn.Sequential(Permute(2, 0, 1), layers, Permute(1, 2, 0))], None
    else:
        trunk = _mlp(saved, front, "fcnet", activate_last=True)
    if not all(part.flat for part in observed.parts) and (len(observed.parts) > 1 or observed.parts[0].key):
        message = f"{saved.label} has nested observations and no FlattenObservations, so its network is not stock."
        raise UnsupportedError(message, code="custom-connector")

    last: nn.Module = _mlp(saved, head, "head_fcnet", activate_last=False)
    if saved.family == "dqn" and saved.config.get("num_atoms", 1) > 1:
        # The dueling branch gives one value for all atoms, which the softmax over them cancels.
        centered = saved.centers_advantages and saved.config.get("dueling")
        last = ExpectedValue(saved, last, None, centered=bool(centered))
    limit = float(saved.model.get("log_std_clip_param", 20.0))
    clips = isinstance(saved.action_space, Box) and limit < math.inf
    spread = Spread(head.optional("log_std"), (-limit, limit) if clips else None)
    refuse_leftovers(saved, _UNNEEDED)
    return Network(encoders, trunk, cells, last), spread


def _weighted(stack: Weights) -> list[Weights]:
    """The layers of a Sequential, without the one slope of a PReLU."""
    layers = map(stack.under, stack.indices)
    return [one for one in layers if one.names != ["weight"] or one.arrays[f"{one.prefix}weight"].shape != (1,)]


def _mlp(saved: Saved, weights: Weights, kind: str, activate_last: bool) -> nn.Sequential:
    mlp, layers = weights.under("net.mlp"), nn.Sequential()
    stack = _weighted(mlp) or [mlp.under(0)]
    for at, layer in enumerate(stack):
        noisy = "weight_mu" in layer
        if not noisy and layer.array("weight").ndim == 1:
            layers.append(layer.layer_norm(_LAYER_NORM_EPSILON))
            continue
        if layers:
            layers.append(activation_of(saved, kind, stack[at - 1]))
        if noisy:
            noisy_layers(saved)
        layers.append(Linear(layer.take("weight_mu", 2), layer.optional("bias_mu")) if noisy else layer.linear())
    # Ray 2.40's noisy encoder ends in the activation of the heads.
    return layers.append(activation_of(saved, "head_fcnet" if noisy else kind, stack[-1])) if activate_last else layers
