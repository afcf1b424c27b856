"""A distribution that a network returns, taken apart into its parameters and what follows the draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch import distributions as kinds

from bridge.errors import MissingKeyError, UnsupportedError
from bridge.policy.layers import Affine
from bridge.sources.described import Output

Pick = Callable[[Tensor], Tensor]

_LIBRARIES = ("torch", "torchrl", "tensordict")
_DRAWING = ("sample", "rsample", "deterministic_sample")
_SQUASHES = {kinds.TanhTransform: nn.Tanh, kinds.SigmoidTransform: nn.Sigmoid}


@dataclass(frozen=True)
class Reader:
    """`pick` takes one agent's part of a [batch, ...] tensor. `greedy_only` admits what we cannot draw from."""

    label: str
    greedy_only: bool
    pick: Pick = torch.as_tensor

    def values(self, distribution: Any) -> dict[str, Tensor]:
        """The parameters by their meanings, each [batch, ...]."""
        return {meaning: self.pick(value) for meaning, value in self._parameters(distribution)[0].items()}

    def outputs(self, distribution: Any) -> list[Output]:
        """One for each of `values`."""
        parameters, transforms = self._parameters(distribution)
        (meaning, whole), *spread = parameters.items()
        value = self.pick(whole)
        width = value[0].numel()
        if meaning in ("logits", "probs"):
            return [Output(meaning, width, branches=(value.shape[-1],) * (width // value.shape[-1]))]
        steps = nn.Sequential(*(self._step(transform, whole) for transform in transforms))
        ends = steps(torch.tensor([[-torch.inf], [torch.inf]]).expand(2, width)).numpy()
        bounds = (ends.min(0), ends.max(0)) if np.isfinite(ends).all() else None
        return [Output(meaning, width, steps if transforms else None, bounds), *(Output("std", width) for _ in spread)]

    def greedy(self, distribution: Any) -> list[Tensor]:
        """What `Description.greedy` takes for each of `outputs`, by the distribution's own transforms."""
        parameters, transforms = self._parameters(distribution)
        first, *rest = parameters.values()
        for transform in transforms:
            first = transform(first)
        return [self.pick(value) for value in (first, *rest)]

    def _parameters(self, whole: Any) -> tuple[dict[str, Tensor], list[Any]]:
        inner, transforms = whole, list[Any]()
        while _is_stock(inner) and isinstance(inner, kinds.Independent | kinds.TransformedDistribution):
            transforms, inner = [*_unfolded(getattr(inner, "transforms", ())), *transforms], inner.base_dist
        if _is_stock(inner):
            inner = inner._categorical if isinstance(inner, kinds.OneHotCategorical) else inner
            if isinstance(inner, kinds.Normal):
                return {"mean": inner.loc, "std": inner.scale}, transforms
            if type(inner).__name__ == "Delta":
                return {"actions": vars(inner)["param"]}, transforms
            if isinstance(inner, kinds.Categorical) and not transforms:
                meaning = "logits" if vars(inner).get("logits") is inner._param else "probs"
                return {meaning: inner._param}, []
            if isinstance(inner, kinds.Bernoulli) and not transforms:
                return {"logits": torch.stack([torch.zeros_like(inner.logits), inner.logits], -1)}, []
        return {"actions": self._only_greedy(whole)}, []

    def _only_greedy(self, distribution: Any) -> Tensor:
        problem = f"{self.label} draws from a {type(distribution).__name__}, which has no form in a Unity model."
        discrete = isinstance(distribution, kinds.Categorical | kinds.OneHotCategorical | kinds.Bernoulli)
        if discrete or not hasattr(type(distribution), "deterministic_sample"):
            raise UnsupportedError(
                f"{problem} Export a part or method that gives its greedy action, or its logits or mean.",
                code="unsupported-distribution",
            )
        if not self.greedy_only:
            raise MissingKeyError(f"{problem} Its deterministic action has one.", {"deterministic": "true"})
        value: Tensor = distribution.deterministic_sample
        return value

    def _step(self, transform: Any, whole: Tensor) -> nn.Module:
        if type(transform).__module__.partition(".")[0] in _LIBRARIES:
            if squash := next((kind for known, kind in _SQUASHES.items() if isinstance(transform, known)), None):
                return squash()
            if isinstance(transform, kinds.AffineTransform):
                ends = (torch.as_tensor(end).expand_as(whole) for end in (transform.scale, transform.loc))
                scale, offset = (self.pick(end).reshape(len(whole), -1).float() for end in ends)
                if (scale == scale[0]).all() and (offset == offset[0]).all():
                    return Affine(scale[0].clone(), offset[0].clone())
        raise UnsupportedError(
            f"{self.label} passes its draw through {type(transform).__name__}. Only tanh, sigmoid and bounds that are "
            "the same at every step can follow a draw. Export a part that gives the greedy action.",
            code="unsupported-distribution",
        )


def _is_stock(distribution: Any) -> bool:
    """A subclass may only build its parameters differently."""
    own = [kind for kind in type(distribution).__mro__ if kind.__module__.partition(".")[0] not in _LIBRARIES]
    return not any(name in vars(kind) for kind in own for name in _DRAWING)


def _unfolded(transforms: Any) -> Iterator[Any]:
    for transform in transforms:
        yield from _unfolded(transform.parts) if isinstance(transform, kinds.ComposeTransform) else [transform]
