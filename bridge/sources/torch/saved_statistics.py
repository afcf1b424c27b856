"""Telling running statistics among saved values by their names, as the common libraries and tutorials give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.messages import BLANK

_MEAN = re.compile(r"(?P<before>.*[._]|)(?P<word>means?|avg|mu)(?P<after>_\w*)?", re.IGNORECASE)
_SPREADS = {"std": ("std", "stds", "stddev", "sigma", "scale"), "var": ("var", "vars", "variance")}
# Welford's sum of squares, which is no variance until it is divided by the count.
_SUMS = ("S", "M2", "m2", "sumsq", "sum_sq", "mean_diff", "sq_mean")
_COUNT = re.compile(r"(.*_|)(count|n|steps|num_\w+)_?")
_NOT_OBSERVATIONS = re.compile(
    r"rew|ret(urn|_|\.)|value|(?<!actor_)critic|privileged|target|adv|optim|loss|action|score", re.IGNORECASE
)
_OBSERVATIONS = re.compile(r"obs|norm|rms|scaler|state_(?!dict)", re.IGNORECASE)


@dataclass(frozen=True)
class SavedStatistics:
    """The names of one running mean and what belongs to it.

    `spread_key` is the key of a normalizer, `std` or `var`. `spread` is the name to give it, or a blank where only a
    sum of squares is saved. `names` has all of them, with any count.
    """

    mean: str
    spread_key: str
    spread: str
    names: frozenset[str]

    @property
    def of_observations(self) -> bool:
        """Whether the name leaves open that these are the actor's observations."""
        return not is_about_something_else(self.mean)


def is_about_something_else(name: str) -> bool:
    """Whether a name speaks of rewards, values, a critic or the like."""
    return bool(_NOT_OBSERVATIONS.search(name))


def find_statistics(values: Mapping[str, Any]) -> list[SavedStatistics]:
    """Each mean that has a spread beside it, and is not a batch norm's."""
    found = []
    for name in values:
        match = _MEAN.fullmatch(name)
        if not match or (match["word"] != "mean" and not _OBSERVATIONS.search(name)):
            continue
        parent = name[: name.rfind(".") + 1]
        if name == f"{parent}running_mean" and f"{parent}num_batches_tracked" in values:
            continue
        spreads = _spreads_beside(match, parent, values)
        if not spreads:
            continue
        counts = [key for key in values if key.startswith(parent) and _COUNT.fullmatch(key.removeprefix(parent))]
        key, spread = spreads[0]
        if not key or f"{parent}normalization_steps" in values:  # ML-Agents' running_variance is a sum too.
            key, spread = "var", BLANK
        spread_names = [other for _, other in spreads]
        names = frozenset([name, *counts, *spread_names])
        found.append(SavedStatistics(name, key, spread, names))
    return found


def _spreads_beside(mean: re.Match[str], parent: str, values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The saved spreads that belong to a mean, as pairs of a normalizer's key (empty for a sum) and a name.

    A std comes first, since code that saves one divides by it.
    """
    spreads = []
    for key, words in (*_SPREADS.items(), ("", _SUMS)):
        for word in words:
            named_as_mean = mean["before"] + word + (mean["after"] or "")  # `obs_var` beside `obs_mean`.
            for name in dict.fromkeys([named_as_mean, parent + word]):
                is_usual = word in ("var", "std") and name.startswith(mean["before"])
                if name in values and (is_usual or _same_vector_shape(values[name], values[mean.string])):
                    spreads.append((key, name))
    return spreads


def _same_vector_shape(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray | list) and np.size(a) > 1 and np.shape(a) == np.shape(b)
