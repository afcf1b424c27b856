"""From a network's parameters to the agent's actions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.builder.discrete import DiscreteSelector, group_branches, winner
from bridge.errors import InputError
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.layers import Clip
from bridge.policy.network import join, split
from bridge.profile import Actions


@dataclass
class Decision:
    """Columns of each kind of action; the scores behind the discrete ones; the action as the network reads it next."""

    continuous: list[Tensor] = field(default_factory=list)
    indices: list[Tensor] = field(default_factory=list)
    scores: list[Tensor] = field(default_factory=list)
    previous: list[Tensor] = field(default_factory=list)


class ActionAdapter(nn.Module):
    """`noise_sizes` is the noise that each head takes, and `groups` Unity's branches for each of the policy's."""

    def __init__(self, heads: Sequence[Head], wanted: Actions, deterministic: bool) -> None:
        super().__init__()
        self.heads = tuple(heads)
        self.continuous = sum(head.size for head in heads if isinstance(head, Continuous))
        own = tuple(size for head in heads if isinstance(head, Discrete) for size in head.branches)
        self.branches = own if wanted.branches is None else wanted.branches
        groups = group_branches(own, self.branches)
        if groups is None or wanted.continuous not in (None, self.continuous):
            raise InputError(
                f"The agent's actions do not fit the policy. The agent (actions) has "
                f"{self.continuous if wanted.continuous is None else wanted.continuous} continuous and branches "
                f"{list(self.branches)}. The policy has {self.continuous} continuous and branches {list(own)}. Correct "
                "actions.continuous or actions.branches; flattened branches must multiply to the policy's size.",
                code="action-mismatch",
            )
        self.groups, remaining = groups, iter(groups)
        self.facts = [f"the flattened branch of {np.prod(g)} becomes branches {list(g)}" for g in groups if len(g) > 1]
        choosers = [
            DiscreteSelector(head, [next(remaining) for _ in head.branches])
            for head in heads
            if isinstance(head, Discrete)
        ]
        self.choosers, self.mask_sizes = nn.ModuleList(choosers), [chooser.mask_width for chooser in choosers]
        self.noise_sizes = [
            0 if deterministic or not head.samples else head.size if isinstance(head, Continuous) else 2 * head.width
            for head in heads
        ]
        self.clip = self._clip(wanted)

    def forward(self, parameters: Tensor, mask: Tensor | None, noise: Tensor | None, remember: bool) -> Decision:
        decision, choosers = Decision(), iter(self.choosers)
        masks = iter([] if mask is None else split(mask, self.mask_sizes))
        start = 0
        for head, own, size in zip(
            self.heads, split(parameters, [head.width for head in self.heads]), self.noise_sizes, strict=True
        ):
            own_noise = noise[:, start : start + size] if noise is not None and size else None
            start += size
            if isinstance(head, Continuous):
                action = head.choose(own, own_noise)
                decision.continuous.append(head.mapping(action))
                decision.previous.append(action)
            else:
                chosen = next(choosers)(own, next(masks), own_noise)
                decision.indices += chosen.indices
                decision.scores += chosen.scores
                decision.previous += [winner(scores) for scores in chosen.scores if remember]
        if self.clip:
            decision.continuous = [self.clip(join(decision.continuous))]
        return decision

    def _clip(self, wanted: Actions) -> Clip | None:
        """The profile's bounds are a clip where the policy records none, and must agree where it does."""
        if wanted.low is None and wanted.high is None:
            return None
        low, high = (self._bound(wanted, end, default) for end, default in (("low", -np.inf), ("high", np.inf)))
        if not (low <= high).all():
            raise InputError("actions.low must not be above actions.high. Correct them.", code="action-mismatch")
        known = [head.bounds for head in self.heads if isinstance(head, Continuous)]
        if not all(bounds is not None for bounds in known):
            self.facts.append(f"actions are clipped to {_text(low)} .. {_text(high)}, as the profile says")
            return Clip(low, high)
        sizes = [head.size for head in self.heads if isinstance(head, Continuous)]
        for at, (end, given) in enumerate((("low", low), ("high", high))):
            parts = [np.broadcast_to(np.ravel(b[at]), size) for b, size in zip(known, sizes, strict=True) if b]
            if getattr(wanted, end) is not None and not np.allclose(np.concatenate(parts), given, 1e-6, 1e-5):
                raise InputError(
                    f"actions.{end} is {_text(given)}, but the policy was trained with {_text(np.concatenate(parts))}. "
                    "Remove the key: the checkpoint's bounds are used.",
                    code="action-mismatch",
                )
        return None

    def _bound(self, wanted: Actions, end: str, default: float) -> Array:
        values = np.ravel(default if getattr(wanted, end) is None else getattr(wanted, end))
        if not self.continuous or len(values) not in (1, self.continuous):
            raise InputError(
                f"actions.{end} has {len(values)} values, but the policy has {self.continuous} continuous actions. "
                "Give one number, or one for each.",
                code="action-mismatch",
            )
        return np.broadcast_to(values, self.continuous)


def _text(values: Array) -> str:
    return f"[{', '.join(f'{value:g}' for value in values)}]"
