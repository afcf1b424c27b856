"""From a bare network's outputs, and what the profile says of them, to a policy's heads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.layers import Clip, OneHot, rescale, tensor
from bridge.policy.network import join
from bridge.profile import Profile

CONTINUOUS = ("actions", "mean", "mean_log_std")
DISCRETE = ("logits", "probs", "q_values", "indices")
_WORDS = "actions, mean, log_std, std, mean_log_std, logits, probs, q_values, indices, state or ignore"
_TINY = 1e-30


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


def meanings(names: Sequence[str], shapes: Sequence[Sequence[int]], profile: Profile, label: str) -> list[str]:
    """`source.outputs` as one word for each output. A word for `a` also covers the nested `a.0` and `a.1`."""
    said = profile.source.outputs
    found = ", ".join(f"{name} {list(shape)}".strip() for name, shape in zip(names, shapes, strict=True))
    groups = list(dict.fromkeys(name.partition(".")[0] for name in names))
    if isinstance(said, str):
        said = (said,) * (len(names) if said in (*DISCRETE, "distribution") else 1)
    if isinstance(said, tuple) and len(said) == len(names):
        return list(said)
    if isinstance(said, tuple) and len(said) == len(groups):
        return [said[groups.index(name.partition(".")[0])] for name in names]
    if isinstance(said, dict) and all(any(_covers(key, name) for name in names) for key in said):
        return [said.get(max((k for k in said if _covers(k, name)), key=len, default=""), "ignore") for name in names]
    problem = "does not record what its outputs mean" if said is None else "has other outputs than source.outputs lists"
    example = "actions" if len(names) == 1 else f"[{', '.join(['actions'] + ['ignore'] * (len(names) - 1))}]"
    raise MissingKeyError(
        f"{label} {problem}. For each agent it gives: {found}.", {"source.outputs": f"{example}  # {_WORDS}"}
    )


def _covers(key: str, name: str) -> bool:
    return f"{name}.".startswith(f"{key}.")


@dataclass(frozen=True, eq=False)
class Description:
    """`members` holds, for each head, the index of its output, and then that of its log-std or std if it has one."""

    outputs: tuple[Output, ...]
    heads: tuple[Head, ...]
    members: tuple[tuple[int, ...], ...]
    facts: tuple[str, ...]
    findings: tuple[Finding, ...]
    profile: Profile

    def parameters(self, values: Sequence[Tensor]) -> Tensor:
        """The policy's [batch, n], from one [batch, ...] tensor for each output. A spread may lack the batch axis."""
        parts = []
        for head, (first, *spreads) in zip(self.heads, self.members, strict=True):
            meaning, x = self.outputs[first].meaning, self._rows(values, first)
            if meaning == "indices" and isinstance(head, Discrete):
                x = OneHot(head.branches)(x)
            parts.append(x.clamp_min(_TINY).log() if meaning == "probs" else x)
            for at in spreads:
                spread = self._rows(values, at)
                parts.append(
                    (spread.clamp_min(_TINY).log() if self.outputs[at].meaning == "std" else spread).expand_as(x)
                )
        return join(parts)

    def greedy(self, values: Sequence[Array]) -> tuple[Array | None, Array | None]:
        """What a `Reference` returns, from the same values as arrays that have been through any `transform`."""
        continuous, discrete = [], []
        for head, (first, *_) in zip(self.heads, self.members, strict=True):
            x = np.asarray(values[first], np.float64).reshape(-1, self.outputs[first].width)
            if isinstance(head, Continuous):
                continuous.append(x[:, : head.size])
            elif self.outputs[first].meaning == "indices":
                discrete.append(x.round().astype(np.int64))
            else:
                discrete += [part.argmax(1)[:, None] for part in np.split(x, np.cumsum(head.branches)[:-1], 1)]
        actions = self.finish(np.concatenate(continuous, 1)) if continuous else None
        return actions, np.concatenate(discrete, 1) if discrete else None

    def finish(self, actions: Array) -> Array:
        """`source.squash` and `source.bounds`, in numpy."""
        source = self.profile.source
        actions = np.tanh(actions) if source.squash == "tanh" else actions
        if source.bounds in (None, "none"):
            return actions
        low, high = _bounds(self.profile, actions.shape[1])
        scaled = low + (actions + 1) / 2 * (high - low) if source.bounds == "rescale" else actions
        return np.asarray(np.clip(scaled, low, high))

    def _rows(self, values: Sequence[Tensor], at: int) -> Tensor:
        return values[at].float().reshape(-1, self.outputs[at].width)


def described_heads(
    outputs: Sequence[Output], profile: Profile, label: str, log_std: Array | None = None
) -> Description:
    """`log_std` holds the weight that `source.log_std` names, if it names one."""
    source, kinds = profile.source, [output.meaning for output in outputs]
    acting = [at for at, kind in enumerate(kinds) if kind in (*CONTINUOUS, *DISCRETE)]
    if not acting or "distribution" in kinds:
        raise _mismatch(f"source.outputs names no actions, mean, scores or indices among the outputs of {label}.")
    lone = outputs[acting[0]]
    recorded = lone.branches or profile.actions.branches
    if len(acting) == lone.width == 1 and lone.meaning in ("logits", "probs") and not recorded:
        raise _mismatch(
            f"{label} gives one value as `{lone.meaning}`, which leaves one action to choose from. For a choice of "
            "two, export a score for each, or a Bernoulli distribution."
        )
    spreads = _pair_spreads(outputs, profile, label)
    sizes = {at: outputs[at].width // (2 if kinds[at] == "mean_log_std" else 1) for at in acting}
    total = sum(sizes[at] for at in acting if kinds[at] in CONTINUOUS)
    free = _free_log_std(profile, log_std, sum(sizes[at] for at in acting if kinds[at] == "mean" and at not in spreads))
    if not total and (source.squash == "tanh" or source.bounds in ("clip", "rescale")):
        raise _mismatch(f"source.squash and source.bounds are for continuous actions, and {label} gives none.")

    heads: list[Head] = []
    start, remaining = 0, list(profile.actions.branches or ())
    for at in acting:
        output, size = outputs[at], sizes[at]
        if output.meaning in DISCRETE:
            last = not any(kind in DISCRETE for kind in kinds[at + 1 :])
            branches = _branches(output, remaining, last, profile, label)
            heads.append(Discrete(branches, samples=output.meaning in ("logits", "probs")))
            continue
        spread: Tensor | None = None
        if output.meaning == "mean" and at not in spreads and len(free):
            spread, free = tensor(free[:size]), free[size:]
        heads.append(_continuous(output, slice(start, start + size), total, at in spreads, spread, profile))
        start += size
    members = tuple((at, spreads[at]) if at in spreads else (at,) for at in acting)
    facts = [f"the outputs are read as {', '.join(kinds)}"] * (source.outputs is not None)
    facts += ["actions are squashed by tanh"] * (source.squash == "tanh")
    facts += ["actions are clipped to their bounds"] * (source.bounds == "clip")
    facts += ["actions are rescaled from -1..1 to their bounds"] * (source.bounds == "rescale")
    findings = _caveats([outputs[at] for at in acting], heads, profile, label)
    return Description(tuple(outputs), tuple(heads), members, tuple(facts), tuple(findings), profile)


def _pair_spreads(outputs: Sequence[Output], profile: Profile, label: str) -> dict[int, int]:
    """The log-std or std output of each mean."""
    means = [at for at, output in enumerate(outputs) if output.meaning == "mean"]
    spreads = [at for at, output in enumerate(outputs) if output.meaning in ("log_std", "std")]
    pairs = dict(zip(means, spreads, strict=False))
    if spreads and (
        len(means) != len(spreads) or any(outputs[b].width not in (1, outputs[a].width) for a, b in pairs.items())
    ):
        raise _mismatch(f"Each `log_std` or `std` in source.outputs needs a `mean` of its size, which {label} lacks.")
    if any(output.meaning == "mean_log_std" and output.width % 2 for output in outputs):
        raise _mismatch(f"`mean_log_std` needs an even number of values, and {label} gives an odd one.")
    return pairs


def _free_log_std(profile: Profile, named: Array | None, size: int) -> Array:
    said = profile.source.log_std
    if said is None:
        return np.zeros(0)
    if isinstance(said, str) and named is None:
        raise _mismatch(f"source.log_std is {said}, but this source has no named weights. Give the numbers.")
    values = np.ravel(said if named is None else named)
    if not size or len(values) not in (1, size) or not np.isfinite(values).all():
        raise _mismatch(
            f"source.log_std has {len(values)} values, for {size} values of `mean` outputs without a log-std. It needs "
            "one finite number, or one for each."
        )
    return np.broadcast_to(values, size)


def _continuous(output: Output, own: slice, total: int, paired: bool, free: Tensor | None, profile: Profile) -> Head:
    source = profile.source
    steps = [] if output.transform is None else [output.transform]
    steps += [nn.Tanh()] * (source.squash == "tanh")
    mapping, bounds = nn.Sequential(), None if source.squash == "tanh" else output.bounds
    if source.bounds in ("clip", "rescale"):
        low, high = bounds = _bounds(profile, total, own)
        mapping.extend([rescale(low, high)] * (source.bounds == "rescale")).append(Clip(low, high))
    elif source.bounds == "none" and (profile.actions.low, profile.actions.high) != (None, None):
        bounds = _bounds(profile, total, own)  # Known, so nothing clips.
    return Continuous(
        own.stop - own.start,
        "head" if paired or output.meaning == "mean_log_std" else free,
        source.log_std_range,
        nn.Sequential(*steps),
        mapping=mapping,
        bounds=bounds,
    )


def _bounds(profile: Profile, size: int, own: slice = slice(None)) -> tuple[Array, Array]:
    """The ends of the actions in `own`, among all `size`."""
    given = profile.actions.low, profile.actions.high
    low, high = (np.ravel(sign * np.inf if end is None else end) for end, sign in zip(given, (-1, 1), strict=True))
    if given == (None, None) or (profile.source.bounds == "rescale" and not np.isfinite([*low, *high]).all()):
        raise MissingKeyError(
            f"source.bounds is {profile.source.bounds}, which needs the bounds of the actions.",
            {"actions.low": "-1  # one number, or one for each action", "actions.high": "1"},
        )
    if not {len(low), len(high)} <= {1, size}:
        raise _mismatch(f"actions.low and actions.high need one number each, or one for each of the {size} actions.")
    return np.broadcast_to(low, size)[own], np.broadcast_to(high, size)[own]


def _branches(output: Output, remaining: list[int], last: bool, profile: Profile, label: str) -> tuple[int, ...]:
    """The branches of one output, taken off the front of the agent's `remaining` ones."""
    width, flattened = output.width, profile.source.flattened
    if output.meaning == "indices" and not output.branches:
        if len(remaining) < width:
            raise MissingKeyError(
                f"{label} gives {width} chosen indices, and does not record how many actions each is chosen from.",
                {"actions.branches": str([3] * width)},
            )
        if width == 1 and last:
            return (math.prod(remaining),)
        return tuple(remaining.pop(0) for _ in range(width))
    counts = [len(remaining)] if last else range(1, len(remaining) + 1)
    for run in (tuple(remaining[:count]) for count in counts):
        if output.branches and math.prod(run) == math.prod(output.branches):
            del remaining[: len(run)]
            break
        apart, joint = sum(run) == width and flattened is not True, math.prod(run) == width and flattened is not False
        if output.branches or not run or not (apart or joint):
            continue
        if apart and joint and sum(size > 1 for size in run) > 1:
            raise MissingKeyError(
                f"The {width} scores of {label} may be branches {list(run)} side by side, or one for each combination.",
                {"source.flattened": "false  # true: one score for each combination"},
            )
        del remaining[: len(run)]
        return run if apart else (width,)
    return output.branches or (width,)  # The builder reports any misfit, with both sides.


def _caveats(outputs: Sequence[Output], heads: Sequence[Head], profile: Profile, label: str) -> list[Finding]:
    source, findings = profile.source, []
    told = source.outputs is not None
    open_ended = [o for o in outputs if o.meaning in CONTINUOUS and o.bounds is None and source.bounds is None]
    ends = [end for end in (profile.actions.low, profile.actions.high) if end is not None]
    if open_ended and any((np.abs(end) != 1).any() for end in map(np.ravel, ends)):
        if source.squash == "tanh":
            raise MissingKeyError(
                "tanh gives -1..1, and the profile does not say how that reaches actions.low and actions.high.",
                {"source.bounds": "rescale  # or clip, or none"},
            )
        message = "Actions are clipped to their bounds. Set source.bounds to clip, or to rescale if training did that."
        findings.append(Finding("bounds-assumed", "warning", message))
    if told and source.squash is None and any(o.meaning != "actions" and not o.transform for o in open_ended):
        message = (
            "The mean is taken as the action. Set source.squash to none, or to tanh if training squashed it (SAC)."
        )
        findings.append(Finding("squash-assumed", "warning", message))
    if any(o.meaning == "mean" and not head.samples for o, head in zip(outputs, heads, strict=True)):
        message = f"{label} gives a mean and no spread, so both outputs are greedy. Set source.log_std to sample."
        findings.append(Finding("greedy-only", "warning", message))
    if any(output.meaning == "indices" for output in outputs):
        message = (
            f"{label} gives only the chosen indices, so action masks have no effect on its choice: where that is "
            "masked, the first allowed action is taken. Export the logits or Q-values to have masks respected."
        )
        findings.append(Finding("mask-fallback", "warning", message))
    return findings


def _mismatch(message: str) -> InputError:
    return InputError(f"{message} Correct the profile.", code="action-mismatch")
