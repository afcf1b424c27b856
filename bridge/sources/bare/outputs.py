"""The outputs of a bare network, and what `source.outputs` says that they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from bridge.arrays import Array
from bridge.errors import ActionMismatchError

CONTINUOUS = ("actions", "mean", "mean_log_std")
SCORES = ("logits", "probs", "q_values")
DISCRETE = (*SCORES, "indices")
SPREADS = ("log_std", "std")


@dataclass(frozen=True, eq=False)
class Output:
    """One output, with `width` values for each agent.

    The other fields are for what a source has read by itself: a `transform` that follows any sampling, the `bounds`
    that it ends in, and the `branches` that scores or indices are for.
    """

    meaning: str
    width: int
    transform: nn.Module | None = None
    bounds: tuple[Array, Array] | None = None
    branches: tuple[int, ...] = ()


def output_mismatch(message: str) -> ActionMismatchError:
    """The error for a profile that does not fit the network's outputs."""
    return ActionMismatchError(f"{message} Correct the profile.")


def match_meanings(
    stated: str | Sequence[str] | Mapping[str, str] | None, names: Sequence[str], *, nested: bool = False
) -> list[tuple[str, str]]:
    """Read `source.outputs` as pairs of an output's name and its meaning, in the order in which they were stated.

    An output of which nothing is said has no pair. Where there are more words than outputs, the first output holds
    several parts side by side, and has a pair for each. A stated name that is no output's keeps its pair. The caller
    decides which of these its framework allows.

    With `nested`, the names are paths into Python containers, and a word for `a` also covers `a.0` and `a.1`.
    """
    if stated is None:
        return []
    if isinstance(stated, Mapping):
        return _match_names(stated, names) if nested else list(stated.items())
    words = [stated] if isinstance(stated, str) else list(stated)
    if nested and len(words) != len(names):
        top_names = list(dict.fromkeys(name.partition(".")[0] for name in names))
        if len(words) == len(top_names):
            return _match_names(dict(zip(top_names, words, strict=True)), names)
    names = list(names)
    while names and len(names) < len(words):
        names.insert(0, names[0])
    return list(zip(names, words, strict=False))


def _match_names(stated: Mapping[str, str], names: Sequence[str]) -> list[tuple[str, str]]:
    """Where several stated names cover one output, the longest wins."""
    pairs = []
    for key, word in stated.items():
        covered = [name for name in names if _covers(key, name)]
        if not covered:
            pairs.append((key, word))
        for name in covered:
            if not any(len(other) > len(key) and _covers(other, name) for other in stated):
                pairs.append((name, word))
    return pairs


def _covers(key: str, name: str) -> bool:
    return name == key or name.startswith(f"{key}.")
