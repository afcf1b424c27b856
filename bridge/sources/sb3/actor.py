"""From features to actions, for each family of algorithms."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, DiscreteSpace, MultiBinarySpace
from bridge.errors import InputError, UnsupportedError
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.layers import Affine, Branches, Clip, Linear, rescale
from bridge.policy.weights import Weights
from bridge.sources.sb3.activations import activation_of
from bridge.sources.sb3.saved import Saved

# Critics, targets, gSDE's noise, and the second name under which a shared extractor is saved.
_NOT_THE_ACTOR = re.compile(
    r"(critic\w*|\w+_target|lstm_critic|(mlp_extractor\.)?value_net|(vf_|(actor\.)?sde_)?features_extractor)\."
)


@dataclass(frozen=True)
class Actor:
    """`layers` runs after the extractor and any LSTM. `holds_noise` is gSDE."""

    layers: nn.Module
    head: Head
    holds_noise: bool = False


@dataclass(frozen=True)
class Family:
    """`mark` is a module that only this family has; `extractors` are the names that the actor's extractor has had."""

    mark: str
    extractors: tuple[str, ...]
    build: Callable[["Layers"], Actor]
    activation: str = "ReLU"

    def extractor(self, weights: Weights) -> str:
        return next((name for name in self.extractors if weights.under(name)), self.extractors[-1])


class Layers:
    """The actor's modules by name: copies of a live policy's own, or rebuilt from weights."""

    def __init__(self, saved: Saved, activation: str | None, default: str) -> None:
        self.saved, self.weights = saved, saved.weights
        self._activation = None if saved.own else activation_of(saved, activation, default)

    def get(self, name: str, *, ends: Literal["activated", "plain"] = "plain", then: nn.Module | None = None) -> Any:
        """`then` is the weightless layer that SB3 puts at the end of this module, so a live one has it already."""
        if self.saved.own:
            return self.saved.own(name)
        weights = self.weights.under(name)
        indices = weights.indices
        if not indices and ends == "plain":
            return nn.Sequential(weights.linear(), *([] if then is None else [then]))
        layers: list[nn.Module] = []
        for index in indices:
            one = weights.under(index)
            if "ra_mean" in one:
                layers.append(_batch_renorm(one, self.saved.options.get("batch_norm_eps", 1e-3)))
            elif self._activation and one.unused:  # Those of an activation have been taken by now.
                layers.append(one.linear())
                if ends == "activated" or index != indices[-1]:
                    layers.append(self._activation(weights.under(index + 1)))
        return nn.Sequential(*layers, *([] if then is None else [then]))


class _ActorSide(nn.Module):
    def __init__(self, mlp_extractor: nn.Module) -> None:
        super().__init__()
        self.mlp_extractor: Any = mlp_extractor

    def forward(self, x: Tensor) -> Any:
        return self.mlp_extractor.forward_actor(x)


def family_of(saved: Saved) -> Family:
    for family in _FAMILIES:
        if any(name.startswith(family.mark) for name in saved.weights.names):
            return family
    raise UnsupportedError(
        f"{saved.label} holds no actor of an algorithm that we know; its weights start with "
        f"{', '.join(saved.weights.names[:3]) or 'nothing'}. Convert its network with `framework: torch`."
    )


def refuse_leftovers(weights: Weights, extractor: str) -> None:
    left = [name for name in weights.unused if name.startswith(f"{extractor}.") or not _NOT_THE_ACTOR.match(name)]
    if left:
        raise UnsupportedError(
            f"{weights.label} has weights that its stock policy has no place for: {', '.join(left[:4])}. Leaving them "
            "out could change its actions. Pass the live model to bridge.convert, or use `framework: torch`.",
            code="unknown-weights",
        )


def algorithm_of(saved: Saved) -> str:
    """Its name is not saved, but each algorithm has a module or a setting of its own."""
    modules = {"maskable": "MaskablePPO", "recurrent": "RecurrentPPO", "crossq": "CrossQ", "qrdqn": "QR-DQN"}
    modules |= {name: name.upper() for name in ("tqc", "sac", "dqn", "ars")}
    parts = saved.policy_class.split(".")
    if "td3" in parts:
        return "DDPG" if saved.attribute("target_noise_clip") == 0 else "TD3"
    settings = {"cg_max_steps": "TRPO", "n_epochs": "PPO", "gae_lambda": "A2C"}
    names = [modules[part] for part in parts if part in modules]
    return (names or [name for key, name in settings.items() if saved.attribute(key) is not None] or ["policy"])[0]


def _actor_critic(layers: Layers) -> Actor:
    saved, weights, space = layers.saved, layers.weights, layers.saved.action_space
    if saved.own:
        hidden: list[nn.Module] = [_ActorSide(saved.own("mlp_extractor"))]
    else:  # Shared layers went with 1.8.
        hidden = [layers.get(f"mlp_extractor.{name}", ends="activated") for name in ("shared_net", "policy_net")]
    network = nn.Sequential(*hidden, layers.get("action_net"))
    if isinstance(space, MultiBinarySpace):
        count = int(np.prod(space.shape))
        if "maskable" not in saved.policy_class and len(weights.arrays.get("action_net.weight", ())) != 2 * count:
            network.append(Linear(np.kron(np.eye(count), [[0], [1]])))  # A logit x becomes the pair (0, x).
        return Actor(network, Discrete((2,) * count))
    if isinstance(space, DiscreteSpace):
        return Actor(network, Discrete(space.sizes))
    log_std, squashed = weights.take("log_std"), bool(saved.options.get("squash_output"))
    if log_std.ndim == 2:
        return Actor(network, _continuous(saved, None, tanh=squashed, rescaled=squashed), holds_noise=True)
    # Old versions took `squash_output` without gSDE, and then rescaled without a tanh.
    return Actor(network, _continuous(saved, log_std, tanh=False, rescaled=squashed))


def _soft_actor(layers: Layers) -> Actor:
    saved, hidden = layers.saved, layers.get("actor.latent_pi", ends="activated")
    if "actor.log_std" in layers.weights:
        layers.weights.array("actor.log_std")
        limit = saved.options.get("clip_mean", 2.0) if layers.weights.under("actor.mu.0") else 0
        mean = layers.get("actor.mu", then=Clip(-limit, limit) if limit > 0 else None)
        return Actor(nn.Sequential(hidden, mean), _continuous(saved, None, tanh=True, rescaled=True), holds_noise=True)
    both = Branches([layers.get("actor.mu"), layers.get("actor.log_std")])
    return Actor(nn.Sequential(hidden, both), _continuous(saved, "head", tanh=True, rescaled=True))


def _deterministic_actor(layers: Layers) -> Actor:
    return Actor(layers.get("actor.mu", then=nn.Tanh()), _continuous(layers.saved, None, tanh=False, rescaled=True))


def _q_network(layers: Layers) -> Actor:
    return Actor(layers.get("q_net.q_net"), _greedy(layers.saved))


def _quantile_network(layers: Layers) -> Actor:
    head = _greedy(layers.saved)
    *hidden, last = layers.get("quantile_net.quantile_net")
    # The mean over quantiles is linear, so it folds into the last layer and makes that many times smaller.
    weight = last.weight.detach().double().reshape(-1, head.width, last.weight.shape[1]).mean(0)
    bias = last.bias.detach().double().reshape(-1, head.width).mean(0)
    return Actor(nn.Sequential(*hidden, Linear(weight, bias)), head)


def _random_search(layers: Layers) -> Actor:
    saved = layers.saved
    if isinstance(saved.action_space, DiscreteSpace):
        return Actor(layers.get("action_net"), _greedy(saved))
    squashed = bool(saved.options.get("squash_output", not saved.policy_class.endswith("LinearPolicy")))
    network = layers.get("action_net", then=nn.Tanh() if squashed else None)
    return Actor(network, _continuous(saved, None, tanh=False, rescaled=squashed))


def _continuous(saved: Saved, log_std: Tensor | Literal["head"] | None, *, tanh: bool, rescaled: bool) -> Continuous:
    space = saved.action_space
    if not isinstance(space, Box) or not (space.low <= space.high).all() or (rescaled and not space.bounded):
        raise _wrong_space(saved, "a bounded Box")
    low, high = space.low.ravel(), space.high.ravel()
    if isinstance(log_std, Tensor) and log_std.shape != low.shape:
        raise _wrong_space(saved, f"a Box of {len(log_std)}")
    return Continuous(
        low.size,
        log_std,
        log_std_range=(-20, 2) if isinstance(log_std, str) else None,
        squash=nn.Tanh() if tanh else nn.Identity(),
        mapping=rescale(low, high) if rescaled else Clip(low, high),
        bounds=(low, high),
    )


def _greedy(saved: Saved) -> Discrete:
    if not isinstance(saved.action_space, DiscreteSpace):
        raise _wrong_space(saved, "a Discrete space")
    return Discrete(saved.action_space.sizes, samples=False)


def _wrong_space(saved: Saved, wanted: str) -> InputError:
    message = f"The actor in {saved.label} needs {wanted} of actions, and another is saved. Save the model again."
    return InputError(message, code="damaged-file")


def _batch_renorm(weights: Weights, epsilon: float) -> Affine:
    weights.optional("steps")
    mean, variance, scale, bias = (weights.take(name, 1).double() for name in ("ra_mean", "ra_var", "scale", "bias"))
    scale = scale / torch.sqrt(variance + epsilon)
    return Affine(scale, bias - mean * scale)


_ON_POLICY = ("pi_features_extractor", "features_extractor")
_FAMILIES = (
    Family("actor.log_std", ("actor.features_extractor",), _soft_actor),
    Family("actor.mu.", ("actor.features_extractor",), _deterministic_actor),
    Family("q_net.q_net.", ("q_net.features_extractor",), _q_network),
    Family("quantile_net.quantile_net.", ("quantile_net.features_extractor",), _quantile_network),
    Family("value_net.", _ON_POLICY, _actor_critic, "Tanh"),
    Family("action_net.", ("features_extractor",), _random_search),
)
