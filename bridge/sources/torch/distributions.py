"""A distribution that a network returns, taken apart into its parameters and the transforms that follow a sample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import (
    AffineTransform,
    Bernoulli,
    Categorical,
    ComposeTransform,
    Independent,
    Normal,
    OneHotCategorical,
    SigmoidTransform,
    TanhTransform,
    TransformedDistribution,
)

from bridge.errors import MissingKeyError, UnsupportedError
from bridge.policy.steps import Affine
from bridge.sources.bare.outputs import Output

_LIBRARIES = ("torch", "torchrl", "tensordict")
_SAMPLING_METHODS = ("sample", "rsample", "deterministic_sample")


@dataclass(frozen=True)
class DistributionReader:
    """Reads the distributions of one network.

    `greedy_only` admits those that we cannot sample from. `pick_agent` takes our agent's part of a [batch, ...] tensor,
    where the network runs a whole team.
    """

    label: str
    greedy_only: bool
    pick_agent: Callable[[Tensor], Tensor] = torch.as_tensor

    def parameters(self, distribution: Any) -> dict[str, Tensor]:
        """The parameters by their meanings, each [batch, ...]."""
        parameters, _ = self._take_apart(distribution)
        return {meaning: self.pick_agent(value) for meaning, value in parameters.items()}

    def first_parameter(self, distribution: Any) -> Tensor:
        """The mean or the scores."""
        return next(iter(self.parameters(distribution).values()))

    def outputs(self, distribution: Any) -> list[Output]:
        """Describe each of `parameters`."""
        parameters, transforms = self._take_apart(distribution)
        meaning, whole = next(iter(parameters.items()))
        value = self.pick_agent(whole)
        width = value[0].numel()
        if meaning in ("logits", "probs"):
            branch_size = value.shape[-1]
            return [Output(meaning, width, branches=(branch_size,) * (width // branch_size))]

        steps = nn.Sequential(*(self._as_module(transform, whole) for transform in transforms))
        ends = steps(torch.tensor([[-torch.inf], [torch.inf]]).expand(2, width)).numpy()
        bounds = (ends.min(0), ends.max(0)) if np.isfinite(ends).all() else None
        outputs = [Output(meaning, width, steps if transforms else None, bounds)]
        if "std" in parameters:
            outputs.append(Output("std", width))
        return outputs

    def greedy(self, distribution: Any) -> list[Tensor]:
        """What `Description.greedy` takes for each of `outputs`, by the distribution's own transforms."""
        parameters, transforms = self._take_apart(distribution)
        first, *rest = parameters.values()
        for transform in transforms:
            first = transform(first)
        return [self.pick_agent(value) for value in (first, *rest)]

    def _take_apart(self, distribution: Any) -> tuple[dict[str, Tensor], list[Any]]:
        """The innermost distribution's parameters by meaning, and the transforms in running order."""
        base = distribution
        transforms: list[Any] = []
        while _samples_as_stock(base) and isinstance(base, Independent | TransformedDistribution):
            transforms = [*_flatten_transforms(getattr(base, "transforms", ())), *transforms]
            base = base.base_dist
        if _samples_as_stock(base):
            if isinstance(base, OneHotCategorical):
                base = base._categorical
            if isinstance(base, Normal):
                return {"mean": base.loc, "std": base.scale}, transforms
            if type(base).__name__ == "Delta":
                return {"actions": vars(base)["param"]}, transforms
            if isinstance(base, Categorical) and not transforms:
                meaning = "logits" if vars(base).get("logits") is base._param else "probs"
                return {meaning: base._param}, []
            if isinstance(base, Bernoulli) and not transforms:
                return {"logits": torch.stack([torch.zeros_like(base.logits), base.logits], -1)}, []
        return {"actions": self._deterministic_sample(distribution)}, []

    def _deterministic_sample(self, distribution: Any) -> Tensor:
        """The greedy action of a TorchRL distribution that we cannot sample from."""
        problem = f"{self.label} draws from a {type(distribution).__name__}, which has no form in a Unity model."
        is_discrete = isinstance(distribution, Categorical | OneHotCategorical | Bernoulli)
        if is_discrete or not hasattr(type(distribution), "deterministic_sample"):
            raise UnsupportedError(
                f"{problem} Export a part or method that gives its greedy action, or its logits or mean.",
                code="unsupported-distribution",
            )
        if not self.greedy_only:
            raise MissingKeyError(f"{problem} Its deterministic action has one.", {"deterministic": "true"})
        action: Tensor = distribution.deterministic_sample
        return action

    def _as_module(self, transform: Any, mean: Tensor) -> nn.Module:
        if _is_from_library(type(transform)):
            if isinstance(transform, TanhTransform):
                return nn.Tanh()
            if isinstance(transform, SigmoidTransform):
                return nn.Sigmoid()
            if isinstance(transform, AffineTransform):
                scale, offset = self._rows(transform.scale, mean), self._rows(transform.loc, mean)
                if (scale == scale[0]).all() and (offset == offset[0]).all():
                    return Affine(scale[0].clone(), offset[0].clone())
        raise UnsupportedError(
            f"{self.label} passes its draw through {type(transform).__name__}. Only tanh, sigmoid and bounds that are "
            "the same at every step can follow a draw. Export a part that gives the greedy action.",
            code="unsupported-distribution",
        )

    def _rows(self, value: Tensor | float, mean: Tensor) -> Tensor:
        """Broadcast a number or tensor to [batch, actions]."""
        return self.pick_agent(torch.as_tensor(value).expand_as(mean)).reshape(len(mean), -1).float()


def _is_from_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _LIBRARIES


def _samples_as_stock(distribution: Any) -> bool:
    """Whether no subclass of the user's overrides sampling. One that only builds its parameters otherwise is fine."""
    for kind in type(distribution).__mro__:
        if not _is_from_library(kind) and any(name in vars(kind) for name in _SAMPLING_METHODS):
            return False
    return True


def _flatten_transforms(transforms: Any) -> Iterator[Any]:
    for transform in transforms:
        if isinstance(transform, ComposeTransform):
            yield from _flatten_transforms(transform.parts)
        else:
            yield transform
