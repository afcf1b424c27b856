"""From features to actions, for each family of algorithms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import DiscreteSpace, MultiBinarySpace
from bridge.errors import UnsupportedError
from bridge.policy import Discrete, Head
from bridge.policy.layers import Branches, Linear
from bridge.policy.steps import Affine, Clip
from bridge.policy.weights import Weights
from bridge.sources.sb3.actions import continuous_head, greedy_head
from bridge.sources.sb3.activations import activation_builder
from bridge.sources.sb3.saved import SavedModel

# SB3's own defaults, which a zip does not record.
_CLIP_MEAN = 2.0
_BATCH_NORM_EPSILON = 1e-3


@dataclass(frozen=True)
class ActorNetwork:
    """The `layers` that run after the features extractor and any LSTM, and the distribution that they end in."""

    layers: nn.Module
    head: Head
    uses_sde: bool = False


class ActorModules:
    """The actor's modules by name: copies of a live policy's own, or rebuilt from weights."""

    def __init__(self, saved: SavedModel, stated_activation: str | None, default_activation: str) -> None:
        self.saved = saved
        self.weights = saved.weights
        self._activation = activation_builder(saved, stated_activation, default_activation)

    def get(self, name: str, *, activate_last: bool = False, ending: nn.Module | None = None) -> Any:
        """One MLP or linear layer. `ending` is a layer without weights that SB3 puts last, which a live one has."""
        if self.saved.copy_submodule:
            return self.saved.copy_submodule(name)
        weights = self.weights.under(name)
        if any(weight.endswith(".ra_mean") for weight in weights.names):
            layers = self._crossq_mlp(weights)
        elif weights.indices or activate_last:
            layers = weights.mlp(self._activation, activate_last=activate_last)
        else:
            layers = nn.Sequential(weights.linear())
        if ending is not None:
            layers.append(ending)
        return layers

    def _crossq_mlp(self, weights: Weights) -> nn.Sequential:
        """Rebuild CrossQ's MLP, with a batch renormalization ahead of each layer and after the last activation."""
        epsilon = self.saved.policy_kwargs.get("batch_norm_eps", _BATCH_NORM_EPSILON)
        layers = nn.Sequential()
        for index in weights.indices:
            layer = weights.under(index)
            if "ra_mean" in layer:
                layers.append(_batch_renorm(layer, epsilon))
            elif layer.unused:  # Those of an activation have been taken by now.
                layers.append(layer.linear())
                layers.append(self._activation(weights.under(index + 1)))
        return layers


@dataclass(frozen=True)
class ActorFamily:
    """Algorithms whose actors are built alike.

    `marker` starts the name of a weight that no later family has. `extractor_names` are the names that the actor's
    features extractor has had, newest first.
    """

    marker: str
    extractor_names: tuple[str, ...]
    build: Callable[[ActorModules], ActorNetwork]
    default_activation: str = "ReLU"

    def extractor_name(self, weights: Weights) -> str:
        """The name of the actor's features extractor among `weights`."""
        for name in self.extractor_names:
            if weights.under(name):
                return name
        return self.extractor_names[-1]


def family_of(saved: SavedModel) -> ActorFamily:
    """Tell the family by the names of the weights."""
    names = saved.weights.names
    for family in _FAMILIES:
        if any(name.startswith(family.marker) for name in names):
            return family
    raise UnsupportedError(
        f"{saved.label} holds no actor of an algorithm that we know; its weights start with "
        f"{', '.join(names[:3]) or 'nothing'}. Convert its network with `framework: torch`."
    )


class _ForwardActor(nn.Module):
    """The actor's side of a live MlpExtractor, which may be the user's own class."""

    def __init__(self, mlp_extractor: nn.Module) -> None:
        super().__init__()
        self.mlp_extractor: Any = mlp_extractor

    def forward(self, x: Tensor) -> Any:
        return self.mlp_extractor.forward_actor(x)


def _actor_critic(modules: ActorModules) -> ActorNetwork:
    """PPO, A2C, TRPO, MaskablePPO and RecurrentPPO."""
    saved, weights = modules.saved, modules.weights
    layers = nn.Sequential()
    if saved.copy_submodule:
        layers.append(_ForwardActor(saved.copy_submodule("mlp_extractor")))
    else:
        layers.append(modules.get("mlp_extractor.shared_net", activate_last=True))  # Empty since SB3 1.8.
        layers.append(modules.get("mlp_extractor.policy_net", activate_last=True))
    layers.append(modules.get("action_net"))

    space = saved.action_space
    if isinstance(space, MultiBinarySpace):
        count = int(np.prod(space.shape))
        outputs = len(weights.arrays.get("action_net.weight", ()))
        has_two_logits_each = "maskable" in saved.policy_class or outputs == 2 * count
        if not has_two_logits_each:
            layers.append(Linear(np.kron(np.eye(count), [[0], [1]])))  # A logit x becomes the pair (0, x).
        return ActorNetwork(layers, Discrete((2,) * count))
    if isinstance(space, DiscreteSpace):
        return ActorNetwork(layers, Discrete(space.sizes))
    log_std = weights.take("log_std")
    squashed = bool(saved.policy_kwargs.get("squash_output"))
    if log_std.ndim == 2:  # gSDE has one for each feature and action.
        return ActorNetwork(layers, continuous_head(saved, tanh=squashed, rescale=squashed), uses_sde=True)
    # Old versions took `squash_output` without gSDE, and then rescaled without a tanh.
    return ActorNetwork(layers, continuous_head(saved, log_std, rescale=squashed))


def _soft_actor(modules: ActorModules) -> ActorNetwork:
    """SAC, TQC and CrossQ."""
    saved, weights = modules.saved, modules.weights
    hidden = modules.get("actor.latent_pi", activate_last=True)
    if "actor.log_std" not in weights:  # It is a layer.
        mean_and_log_std = Branches([modules.get("actor.mu"), modules.get("actor.log_std")])
        head = continuous_head(saved, "head", tanh=True, rescale=True)
        return ActorNetwork(nn.Sequential(hidden, mean_and_log_std), head)
    weights.array("actor.log_std")  # gSDE's noise is not rebuilt, but NaN in it shows that training diverged.
    clip = None
    limit = saved.policy_kwargs.get("clip_mean", _CLIP_MEAN)
    if weights.under("actor.mu.0") and limit > 0:
        clip = Clip(-limit, limit)
    layers = nn.Sequential(hidden, modules.get("actor.mu", ending=clip))
    return ActorNetwork(layers, continuous_head(saved, tanh=True, rescale=True), uses_sde=True)


def _deterministic_actor(modules: ActorModules) -> ActorNetwork:
    """TD3 and DDPG."""
    return ActorNetwork(modules.get("actor.mu", ending=nn.Tanh()), continuous_head(modules.saved, rescale=True))


def _q_network(modules: ActorModules) -> ActorNetwork:
    """DQN."""
    return ActorNetwork(modules.get("q_net.q_net"), greedy_head(modules.saved))


def _quantile_network(modules: ActorModules) -> ActorNetwork:
    """QR-DQN."""
    head = greedy_head(modules.saved)
    layers = list(modules.get("quantile_net.quantile_net"))
    last = layers.pop()
    # The mean over quantiles is linear, so it folds into the last layer and makes that many times smaller.
    weight = last.weight.detach().double().reshape(-1, head.width, last.weight.shape[1]).mean(0)
    bias = last.bias.detach().double().reshape(-1, head.width).mean(0)
    return ActorNetwork(nn.Sequential(*layers, Linear(weight, bias)), head)


def _random_search(modules: ActorModules) -> ActorNetwork:
    """ARS."""
    saved = modules.saved
    if isinstance(saved.action_space, DiscreteSpace):
        return ActorNetwork(modules.get("action_net"), greedy_head(saved))
    is_linear = saved.policy_class.endswith("LinearPolicy")
    if saved.policy_kwargs.get("squash_output", not is_linear):
        return ActorNetwork(modules.get("action_net", ending=nn.Tanh()), continuous_head(saved, rescale=True))
    return ActorNetwork(modules.get("action_net"), continuous_head(saved, rescale=False))


def _batch_renorm(weights: Weights, epsilon: float) -> Affine:
    weights.optional("steps")
    mean = weights.take("ra_mean", 1).double()
    variance = weights.take("ra_var", 1).double()
    scale = weights.take("scale", 1).double() / torch.sqrt(variance + epsilon)
    return Affine(scale, weights.take("bias", 1).double() - mean * scale)


_FAMILIES = (
    ActorFamily("actor.log_std", ("actor.features_extractor",), _soft_actor),
    ActorFamily("actor.mu.", ("actor.features_extractor",), _deterministic_actor),
    ActorFamily("q_net.q_net.", ("q_net.features_extractor",), _q_network),
    ActorFamily("quantile_net.quantile_net.", ("quantile_net.features_extractor",), _quantile_network),
    ActorFamily("value_net.", ("pi_features_extractor", "features_extractor"), _actor_critic, "Tanh"),
    ActorFamily("action_net.", ("features_extractor",), _random_search),
)
