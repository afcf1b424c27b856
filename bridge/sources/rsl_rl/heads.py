"""The distributions of rsl_rl's actions."""

import math

import numpy as np
from torch import Tensor, nn

from bridge.checkpoints.settings import RunSettings
from bridge.findings import Finding
from bridge.policy import Continuous
from bridge.policy.layers import Halves, Log
from bridge.policy.network import split
from bridge.policy.steps import Affine
from bridge.policy.weights import Weights
from bridge.sources.isaac_lab.messages import (
    custom_network,
    settings_mismatch,
)
from bridge.sources.isaac_lab.networks import (
    squash_log_std,
)
from bridge.sources.rsl_rl.network import SavedActor, stated_class


def action_head(actor: SavedActor, model: RunSettings, layers: nn.Sequential) -> tuple[Continuous, list[Finding]]:
    """The distribution of the actions. What turns the MLP's outputs into its parameters is appended to `layers`."""
    width = actor.mlp.children[-1].output_size
    settings = model.section("distribution_cfg")  # From release 5.
    kind = stated_class(settings, "GaussianDistribution")
    if kind == "BetaDistribution":
        low, high = settings.number_range("action_range", [-1, 1])
        layers.append(_BetaMean())
        message = "This policy samples from a Beta distribution, and a model cannot. Both outputs give its mean."
        head = Continuous(width // 2, mapping=Affine(high - low, low), bounds=(np.array(low), np.array(high)))
        return head, [Finding("greedy-only", "warning", message)]
    if kind == "SquashedGaussianDistribution":
        return _squashed_head(actor.whole.under("distribution"), settings, width // 2, layers), []
    if kind not in ("GaussianDistribution", "HeteroscedasticGaussianDistribution"):
        raise custom_network(actor.whole.label, f"the distribution {kind}")
    state_dependent = kind.startswith("Heteroscedastic") or model.flag("state_dependent_std")
    return _gaussian_head(actor.whole, model, width, layers, state_dependent=state_dependent), []


def fixed_std_name(weights: Weights) -> str | None:
    """The name of the std or log-std that does not depend on the state, if the actor has one."""
    for name in ("std", "log_std", "distribution.std_param", "distribution.log_std_param"):
        if name in weights:
            return name
    return None


def _gaussian_head(
    weights: Weights, model: RunSettings, width: int, layers: nn.Sequential, *, state_dependent: bool
) -> Continuous:
    """The MLP's `width` outputs are the means or, with a `state_dependent` std, the means and then the stds."""
    settings = model.section("distribution_cfg")
    limits = _log_std_range(settings, [1e-6, 1e6]) if settings.values else None
    std_name = fixed_std_name(weights)
    if std_name and state_dependent:
        raise settings_mismatch(model, weights.label, "their std does not depend on the state")
    if std_name:
        saved = weights.take(std_name, 1)
        log_std = saved if "log" in std_name else Log()(saved.abs())
        return Continuous(width, log_std, limits)
    if state_dependent:
        if settings.text("std_type", model.text("noise_std_type", "scalar")) != "log":
            layers.append(Halves(nn.Identity(), Log()))
        return Continuous(width // 2, "head", limits)
    if settings.values or model.flag("stochastic", default=model.prefix == "policy."):
        raise settings_mismatch(model, weights.label, "they have no std, so the last layer may not hold only means")
    return Continuous(width)  # A student may be trained without noise.


def _log_std_range(settings: RunSettings, default: list[float]) -> tuple[float, float]:
    low, high = settings.number_range("std_range", default)
    return math.log(max(low, 1e-6)), math.log(high)


def _squashed_head(weights: Weights, settings: RunSettings, size: int, layers: nn.Sequential) -> Continuous:
    """SAC's actor. A tanh takes its log-std into the range, and another its action into the bounds."""
    lowest, highest = _log_std_range(settings, [math.exp(-5), math.exp(2)])
    layers.append(squash_log_std(lowest, highest))
    scale, offset = weights.array("range_scale"), weights.array("range_offset")
    bounds = (offset - scale, offset + scale)
    return Continuous(size, "head", squash=nn.Tanh(), mapping=Affine(scale, offset), bounds=bounds)


class _BetaMean(nn.Module):
    """From [batch, 2 * actions] raw concentrations to the distribution's mean, in 0..1."""

    def forward(self, x: Tensor) -> Tensor:
        alpha, beta = split(nn.functional.softplus(x) + 1, [x.shape[1] // 2] * 2)
        return alpha / (alpha + beta)
