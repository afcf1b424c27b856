"""From a bare network's outputs, and what the profile says of them, to a policy's heads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import ActionMismatchError, MissingKeyError
from bridge.findings import Finding
from bridge.messages import BLANK, flow_yaml
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.constants import tensor
from bridge.policy.network import join
from bridge.policy.steps import OneHot, action_mapping
from bridge.profile import Profile
from bridge.sources.bare.outputs import CONTINUOUS, DISCRETE, SPREADS, Output

# Keeps the logarithm of a probability or a std of zero finite.
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Description:
    """A bare network's heads, and how its outputs feed them.

    `members` holds, for each head, the index of its output, and then that of its log-std or std if it has one.
    """

    outputs: tuple[Output, ...]
    heads: tuple[Head, ...]
    members: tuple[tuple[int, ...], ...]
    facts: tuple[str, ...]
    findings: tuple[Finding, ...]
    profile: Profile

    def parameters(self, values: Sequence[Tensor]) -> Tensor:
        """Join one [batch, ...] tensor for each output into the policy's [batch, n]. A std may lack the batch axis."""
        parts = []
        for head, (first, *spreads) in zip(self.heads, self.members, strict=True):
            x = self._rows(values, first)
            if self.outputs[first].meaning == "indices" and isinstance(head, Discrete):
                x = OneHot(head.branches)(x)
            parts.append(x)
            for index in spreads:
                parts.append(self._rows(values, index).expand_as(x))
        return join(parts)

    def greedy(self, values: Sequence[Array]) -> tuple[Array | None, Array | None]:
        """Pick the greedy actions in numpy, as a `Reference` does. `values` have been through any `transform`."""
        continuous, discrete = [], []
        for head, (first, *_) in zip(self.heads, self.members, strict=True):
            x = np.asarray(values[first], np.float64).reshape(-1, self.outputs[first].width)
            if isinstance(head, Continuous):
                continuous.append(x[:, : head.size])
            elif self.outputs[first].meaning == "indices":
                discrete.append(x.round().astype(np.int64))
            else:
                for scores in np.split(x, np.cumsum(head.branches)[:-1], 1):
                    discrete.append(scores.argmax(1)[:, None])
        actions = self.finish(np.concatenate(continuous, 1)) if continuous else None
        indices = np.concatenate(discrete, 1) if discrete else None
        return actions, indices

    def finish(self, actions: Array) -> Array:
        """Apply `source.squash` and `source.bounds` in numpy."""
        source = self.profile.source
        if source.squash == "tanh":
            actions = np.tanh(actions)
        if source.bounds in (None, "none"):
            return actions
        low, high = _bounds(self.profile, actions.shape[1])
        if source.bounds == "rescale":
            actions = low + (actions + 1) / 2 * (high - low)
        return np.asarray(np.clip(actions, low, high))

    def _rows(self, values: Sequence[Tensor], index: int) -> Tensor:
        """One output as [batch, width]. Heads take logits and log-stds."""
        x = values[index].float().reshape(-1, self.outputs[index].width)
        if self.outputs[index].meaning in ("probs", "std"):
            return x.clamp_min(_TINY).log()
        return x


def described_heads(
    outputs: Sequence[Output], profile: Profile, label: str, log_std: Array | None = None
) -> Description:
    """Make a head of each output that holds actions. `log_std` is the weight that `source.log_std` names, if any."""
    acting = [index for index, output in enumerate(outputs) if output.meaning in (*CONTINUOUS, *DISCRETE)]
    if not acting or any(output.meaning == "distribution" for output in outputs):
        raise _mismatch(f"source.outputs names no actions, mean, scores or indices among the outputs of {label}.")
    if len(acting) == 1:
        _refuse_single_score(outputs[acting[0]], profile, label)
    spreads = _pair_spreads(outputs, label)
    heads = _continuous_heads(outputs, spreads, profile, label, log_std) | _discrete_heads(outputs, profile, label)

    members = []
    for index in acting:
        members.append((index, spreads[index]) if index in spreads else (index,))
    ordered = tuple(heads[index] for index in acting)
    findings = _caveats([outputs[index] for index in acting], ordered, profile, label)
    return Description(tuple(outputs), ordered, tuple(members), _facts(outputs, profile), tuple(findings), profile)


def _refuse_single_score(output: Output, profile: Profile, label: str) -> None:
    has_branches = output.branches or profile.actions.branches
    if output.width == 1 and output.meaning in ("logits", "probs") and not has_branches:
        raise _mismatch(
            f"{label} gives one value as `{output.meaning}`, which leaves one action to choose from. For a choice of "
            "two, export a score for each, or a Bernoulli distribution."
        )


def _pair_spreads(outputs: Sequence[Output], label: str) -> dict[int, int]:
    """For the index of each mean, that of its log-std or std."""
    means = [index for index, output in enumerate(outputs) if output.meaning == "mean"]
    spreads = [index for index, output in enumerate(outputs) if output.meaning in SPREADS]
    pairs = dict(zip(means, spreads, strict=False))
    widths_fit = all(outputs[spread].width in (1, outputs[mean].width) for mean, spread in pairs.items())
    if spreads and (len(means) != len(spreads) or not widths_fit):
        raise _mismatch(f"Each `log_std` or `std` in source.outputs needs a `mean` of its size, which {label} lacks.")
    if any(output.meaning == "mean_log_std" and output.width % 2 for output in outputs):
        raise _mismatch(f"`mean_log_std` needs an even number of values, and {label} gives an odd one.")
    return pairs


def _continuous_heads(
    outputs: Sequence[Output], spreads: dict[int, int], profile: Profile, label: str, saved_log_std: Array | None
) -> dict[int, Head]:
    """The continuous heads, by the index of their output."""
    source = profile.source
    sizes = {}
    for index, output in enumerate(outputs):
        if output.meaning in CONTINUOUS:
            sizes[index] = output.width // 2 if output.meaning == "mean_log_std" else output.width
    lone_means = [index for index in sizes if outputs[index].meaning == "mean" and index not in spreads]
    fixed_log_std = _fixed_log_std(profile, saved_log_std, sum(sizes[index] for index in lone_means))
    if not sizes and (source.squash == "tanh" or source.bounds in ("clip", "rescale")):
        raise _mismatch(f"source.squash and source.bounds are for continuous actions, and {label} gives none.")

    heads: dict[int, Head] = {}
    start = 0
    for index, size in sizes.items():
        output = outputs[index]
        log_std: Tensor | Literal["head"] | None = None
        if index in spreads or output.meaning == "mean_log_std":
            log_std = "head"
        elif index in lone_means and len(fixed_log_std):
            log_std = tensor(fixed_log_std[:size])
            fixed_log_std = fixed_log_std[size:]

        squash, mapping, bounds = nn.Sequential(), nn.Sequential(), output.bounds
        if output.transform is not None:
            squash.append(output.transform)
        if source.squash == "tanh":
            squash.append(nn.Tanh())
            bounds = None
        maps_actions = source.bounds in ("clip", "rescale")
        if maps_actions or (source.bounds == "none" and _gives_bounds(profile)):
            low, high = _bounds(profile, sum(sizes.values()))
            bounds = (low[start : start + size], high[start : start + size])
            mapping = action_mapping(*bounds, rescale=source.bounds == "rescale", clip=maps_actions)
        heads[index] = Continuous(size, log_std, source.log_std_range, squash, mapping=mapping, bounds=bounds)
        start += size
    return heads


def _fixed_log_std(profile: Profile, saved: Array | None, size: int) -> Array:
    """`source.log_std` as `size` numbers, or as none if it is not set."""
    stated = profile.source.log_std
    if stated is None:
        return np.zeros(0)
    if isinstance(stated, str) and saved is None:
        raise _mismatch(f"source.log_std is {stated}, but this source has no named weights. Give the numbers.")
    values = np.ravel(stated if saved is None else saved)
    if not size or len(values) not in (1, size) or not np.isfinite(values).all():
        raise _mismatch(
            f"source.log_std has {len(values)} values, for {size} values of `mean` outputs without a log-std. It needs "
            "one finite number, or one for each."
        )
    return np.broadcast_to(values, size)


def _gives_bounds(profile: Profile) -> bool:
    return profile.actions.low is not None or profile.actions.high is not None


def _bounds(profile: Profile, size: int) -> tuple[Array, Array]:
    """`actions.low` and `actions.high` as `size` numbers each. One that is not given is infinite."""
    low = np.ravel(-np.inf if profile.actions.low is None else profile.actions.low)
    high = np.ravel(np.inf if profile.actions.high is None else profile.actions.high)
    is_finite = np.isfinite(low).all() and np.isfinite(high).all()
    if not _gives_bounds(profile) or (profile.source.bounds == "rescale" and not is_finite):
        raise MissingKeyError(
            f"source.bounds is {profile.source.bounds}, which needs the bounds of the actions.",
            {"actions.low": f"{BLANK}  # one number, or one for each action", "actions.high": BLANK},
        )
    if len(low) not in (1, size) or len(high) not in (1, size):
        raise _mismatch(f"actions.low and actions.high need one number each, or one for each of the {size} actions.")
    return np.broadcast_to(low, size), np.broadcast_to(high, size)


def _discrete_heads(outputs: Sequence[Output], profile: Profile, label: str) -> dict[int, Head]:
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


def _facts(outputs: Sequence[Output], profile: Profile) -> tuple[str, ...]:
    source = profile.source
    facts = []
    if source.outputs is not None:
        facts.append(f"the outputs are read as {', '.join(output.meaning for output in outputs)}")
    if source.squash == "tanh":
        facts.append("actions are squashed by tanh")
    if source.bounds == "clip":
        facts.append("actions are clipped to their bounds")
    if source.bounds == "rescale":
        facts.append("actions are rescaled from -1..1 to their bounds")
    return tuple(facts)


def _caveats(outputs: Sequence[Output], heads: Sequence[Head], profile: Profile, label: str) -> list[Finding]:
    """Warnings about what had to be assumed. `outputs` has one entry for each head."""
    source = profile.source
    findings = []
    unbounded = []
    if source.bounds is None:
        unbounded = [output for output in outputs if output.meaning in CONTINUOUS and output.bounds is None]
    ends = [np.ravel(end) for end in (profile.actions.low, profile.actions.high) if end is not None]
    if unbounded and any((np.abs(end) != 1).any() for end in ends):
        if source.squash == "tanh":
            raise MissingKeyError(
                "tanh gives -1..1, and the profile does not say how that reaches actions.low and actions.high.",
                {"source.bounds": f"{BLANK}  # rescale, clip or none"},
            )
        message = "Actions are clipped to their bounds. Set source.bounds to clip, or to rescale if training did that."
        findings.append(Finding("bounds-assumed", "warning", message))
    has_raw_mean = any(output.meaning != "actions" and not output.transform for output in unbounded)
    if has_raw_mean and source.outputs is not None and source.squash is None:
        message = (
            "The mean is taken as the action. Set source.squash to none, or to tanh if training squashed it (SAC)."
        )
        findings.append(Finding("squash-assumed", "warning", message))
    if any(output.meaning == "mean" and not head.samples for output, head in zip(outputs, heads, strict=True)):
        message = f"{label} gives a mean and no spread, so both outputs are greedy. Set source.log_std to sample."
        findings.append(Finding("greedy-only", "warning", message))
    if any(output.meaning == "indices" for output in outputs):
        message = (
            f"{label} gives only the chosen indices, so action masks have no effect on its choice: where that is "
            "masked, the first allowed action is taken. Export the logits or Q-values to have masks respected."
        )
        findings.append(Finding("mask-fallback", "warning", message))
    return findings


def _mismatch(message: str) -> ActionMismatchError:
    return ActionMismatchError(f"{message} Correct the profile.")
