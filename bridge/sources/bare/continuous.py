"""The continuous heads of a bare network, with what `source.log_std`, `squash` and `bounds` add to them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import MissingKeyError
from bridge.messages import BLANK
from bridge.policy import Continuous, Head
from bridge.policy.constants import tensor
from bridge.policy.steps import action_mapping
from bridge.profile import Profile, Source
from bridge.sources.bare.outputs import CONTINUOUS, Output, output_mismatch

BOUNDS_TO_FILL = {
    "actions.low": f"{BLANK}  # one number, or one for each action",
    "actions.high": BLANK,
}


def continuous_heads(
    outputs: Sequence[Output], spreads: dict[int, int], profile: Profile, label: str, saved_log_std: Array | None
) -> dict[int, Head]:
    """The continuous heads, by the index of their output. `spreads` maps a mean's index to that of its std."""
    source = profile.source
    sizes = {}
    for index, output in enumerate(outputs):
        if output.meaning == "mean_log_std":
            sizes[index] = output.width // 2
        elif output.meaning in CONTINUOUS:
            sizes[index] = output.width
    lone_means = [index for index in sizes if outputs[index].meaning == "mean" and index not in spreads]
    fixed_log_std = _fixed_log_std(profile, saved_log_std, sum(sizes[index] for index in lone_means))
    if not sizes and (source.squash == "tanh" or source.bounds in ("clip", "rescale")):
        raise output_mismatch(f"source.squash and source.bounds are for continuous actions, and {label} gives none.")

    heads: dict[int, Head] = {}
    start = 0
    for index, size in sizes.items():
        log_std: Tensor | Literal["head"] | None = None
        if index in spreads or outputs[index].meaning == "mean_log_std":
            log_std = "head"
        elif index in lone_means and len(fixed_log_std):
            log_std = tensor(fixed_log_std[:size])
            fixed_log_std = fixed_log_std[size:]
        heads[index] = _head(outputs[index], log_std, profile, slice(start, start + size), sum(sizes.values()))
        start += size
    return heads


def stated_bounds(profile: Profile) -> tuple[Array, Array]:
    """`actions.low` and `actions.high` as flat arrays. One of them may be left out, and is then infinite."""
    if not _gives_bounds(profile):
        raise _ask_for_bounds(profile)
    low = -np.inf if profile.actions.low is None else profile.actions.low
    high = np.inf if profile.actions.high is None else profile.actions.high
    return np.ravel(low), np.ravel(high)


def bounds_of_each(profile: Profile, size: int) -> tuple[Array, Array]:
    """`stated_bounds` as one number for each of `size` actions."""
    low, high = stated_bounds(profile)
    if profile.source.bounds == "rescale" and not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise _ask_for_bounds(profile)
    if len(low) not in (1, size) or len(high) not in (1, size):
        raise output_mismatch(
            f"actions.low and actions.high need one number each, or one for each of the {size} actions."
        )
    return np.broadcast_to(low, size), np.broadcast_to(high, size)


def action_facts(source: Source) -> list[str]:
    """What `source.squash` and `source.bounds` put into the model, for the report."""
    facts = []
    if source.squash == "tanh":
        facts.append("actions are squashed by tanh")
    if source.bounds == "clip":
        facts.append("actions are clipped to their bounds")
    if source.bounds == "rescale":
        facts.append("actions are rescaled from -1..1 to their bounds")
    return facts


def _head(
    output: Output, log_std: Tensor | Literal["head"] | None, profile: Profile, own: slice, total: int
) -> Continuous:
    """The head for the actions at `own`, among the `total` continuous ones."""
    source = profile.source
    squash = nn.Sequential()
    bounds = output.bounds
    if output.transform is not None:
        squash.append(output.transform)
    if source.squash == "tanh":
        squash.append(nn.Tanh())
        bounds = None

    mapping = nn.Sequential()
    maps_actions = source.bounds in ("clip", "rescale")
    if maps_actions or (source.bounds == "none" and _gives_bounds(profile)):
        low, high = bounds_of_each(profile, total)
        bounds = (low[own], high[own])
        mapping = action_mapping(low[own], high[own], rescale=source.bounds == "rescale", clip=maps_actions)
    return Continuous(own.stop - own.start, log_std, source.log_std_range, squash, mapping=mapping, bounds=bounds)


def _fixed_log_std(profile: Profile, saved: Array | None, size: int) -> Array:
    """`source.log_std` as `size` numbers, or as none if it is not set."""
    stated = profile.source.log_std
    if stated is None:
        return np.zeros(0)
    if isinstance(stated, str) and saved is None:
        raise output_mismatch(f"source.log_std is {stated}, but this source has no named weights. Give the numbers.")
    values = np.ravel(stated if saved is None else saved)
    if not size or len(values) not in (1, size) or not np.isfinite(values).all():
        raise output_mismatch(
            f"source.log_std has {len(values)} values, for {size} values of `mean` outputs without a log-std. It needs "
            "one finite number, or one for each."
        )
    return np.broadcast_to(values, size)


def _gives_bounds(profile: Profile) -> bool:
    return profile.actions.low is not None or profile.actions.high is not None


def _ask_for_bounds(profile: Profile) -> MissingKeyError:
    reason = f"source.bounds is {profile.source.bounds}, which needs the bounds of the actions."
    return MissingKeyError(reason, dict(BOUNDS_TO_FILL))
