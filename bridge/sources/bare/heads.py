"""From a bare network's outputs, and what the profile says of them, to a policy's heads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bridge.arrays import Array
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.network import join
from bridge.policy.steps import OneHot
from bridge.profile import Profile
from bridge.sources.bare.continuous import action_facts, bounds_of_each, continuous_heads
from bridge.sources.bare.discrete import discrete_heads
from bridge.sources.bare.outputs import CONTINUOUS, DISCRETE, SPREADS, Output, output_mismatch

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
        for head, members in zip(self.heads, self.members, strict=True):
            first = members[0]
            x = self._rows(values, first)
            if self.outputs[first].meaning == "indices" and isinstance(head, Discrete):
                x = OneHot(head.branches)(x)
            parts.append(x)
            for index in members[1:]:
                parts.append(self._rows(values, index).expand_as(x))
        return join(parts)

    def greedy(self, values: Sequence[Array]) -> tuple[Array | None, Array | None]:
        """Pick the greedy actions in numpy, as a `Reference` does. `values` have been through any `transform`."""
        continuous, discrete = [], []
        for head, members in zip(self.heads, self.members, strict=True):
            first = members[0]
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
        low, high = bounds_of_each(self.profile, actions.shape[1])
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
        raise output_mismatch(f"source.outputs names no actions, mean, scores or indices among the outputs of {label}.")
    if len(acting) == 1:
        _refuse_single_score(outputs[acting[0]], profile, label)
    spreads = _pair_spreads(outputs, label)
    by_output = continuous_heads(outputs, spreads, profile, label, log_std) | discrete_heads(outputs, profile, label)
    heads = tuple(by_output[index] for index in acting)

    members: list[tuple[int, ...]] = []
    for index in acting:
        if index in spreads:
            members.append((index, spreads[index]))
        else:
            members.append((index,))
    facts = action_facts(profile.source)
    if profile.source.outputs is not None:
        facts.insert(0, f"the outputs are read as {', '.join(output.meaning for output in outputs)}")
    findings = _caveats([outputs[index] for index in acting], heads, profile, label)
    return Description(tuple(outputs), heads, tuple(members), tuple(facts), tuple(findings), profile)


def _refuse_single_score(output: Output, profile: Profile, label: str) -> None:
    has_branches = output.branches or profile.actions.branches
    if output.width == 1 and output.meaning in ("logits", "probs") and not has_branches:
        raise output_mismatch(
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
        raise output_mismatch(
            f"Each `log_std` or `std` in source.outputs needs a `mean` of its size, which {label} lacks."
        )
    if any(output.meaning == "mean_log_std" and output.width % 2 for output in outputs):
        raise output_mismatch(f"`mean_log_std` needs an even number of values, and {label} gives an odd one.")
    return pairs


def _caveats(outputs: Sequence[Output], heads: Sequence[Head], profile: Profile, label: str) -> list[Finding]:
    """Warnings about what had to be assumed. `outputs` has one entry for each head."""
    findings = _assumed_endings(outputs, profile)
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


def _assumed_endings(outputs: Sequence[Output], profile: Profile) -> list[Finding]:
    """Warnings for a profile that does not say how unbounded continuous outputs reach the game."""
    source = profile.source
    unbounded = [output for output in outputs if output.meaning in CONTINUOUS and output.bounds is None]
    if source.bounds is not None or not unbounded:
        return []

    findings = []
    ends = [np.ravel(end) for end in (profile.actions.low, profile.actions.high) if end is not None]
    if any((np.abs(end) != 1).any() for end in ends):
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
    return findings
