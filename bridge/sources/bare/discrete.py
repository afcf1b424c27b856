"""The discrete heads of a bare network: which of the agent's branches each of its outputs is for."""

import math
from collections.abc import Sequence

from bridge.errors import MissingKeyError
from bridge.messages import BLANK, flow_yaml
from bridge.policy import Discrete, Head
from bridge.profile import Profile
from bridge.sources.bare.outputs import DISCRETE, Output


def discrete_heads(outputs: Sequence[Output], profile: Profile, label: str) -> dict[int, Head]:
    """The discrete heads, by the index of their output. They share out the agent's branches in order."""
    indices = [index for index, output in enumerate(outputs) if output.meaning in DISCRETE]
    remaining = tuple(profile.actions.branches or ())
    heads: dict[int, Head] = {}
    for index in indices:
        output, is_last = outputs[index], index == indices[-1]
        if output.meaning == "indices" and not output.branches:
            branches, taken = _branches_of_indices(output, remaining, label, is_last=is_last)
        else:
            branches, taken = _branches_of_scores(output, remaining, profile, label, is_last=is_last)
        remaining = remaining[taken:]
        heads[index] = Discrete(branches, samples=output.meaning in ("logits", "probs"))
    return heads


def _branches_of_indices(
    output: Output, remaining: tuple[int, ...], label: str, *, is_last: bool
) -> tuple[tuple[int, ...], int]:
    """The branches of an output, and how many of the agent's `remaining` ones they stand for."""
    if len(remaining) < output.width:
        raise MissingKeyError(
            f"{label} gives {output.width} chosen indices, and does not record how many actions each is chosen from.",
            {"actions.branches": flow_yaml([BLANK] * output.width)},
        )
    if output.width == 1 and is_last:  # One index for each combination.
        return (math.prod(remaining),), len(remaining)
    return remaining[: output.width], output.width


def _branches_of_scores(
    output: Output, remaining: tuple[int, ...], profile: Profile, label: str, *, is_last: bool
) -> tuple[tuple[int, ...], int]:
    """The branches of an output, and how many of the agent's `remaining` ones they stand for."""
    flattened = profile.source.flattened
    for count in range(1, len(remaining) + 1):
        if is_last and count < len(remaining):
            continue
        branches = remaining[:count]
        if output.branches:
            if math.prod(branches) == math.prod(output.branches):
                return output.branches, count
            continue
        side_by_side = sum(branches) == output.width and flattened is not True
        combinations = math.prod(branches) == output.width and flattened is not False
        if side_by_side and combinations and sum(size > 1 for size in branches) > 1:
            raise MissingKeyError(
                f"The {output.width} scores of {label} may be branches {list(branches)} side by side, or one for each "
                "combination.",
                {"source.flattened": f"{BLANK}  # true for combinations, false for side by side"},
            )
        if side_by_side:
            return branches, count
        if combinations:
            return (output.width,), count
    return output.branches or (output.width,), 0  # The builder reports any misfit, with both sides.
