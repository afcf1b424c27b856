"""The last steps of a TorchRL policy, read as outputs: a distribution, Q-values or plain actions."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from tensordict.nn import CompositeDistribution
from torch import Tensor, nn
from torchrl import modules
from torchrl.envs.utils import ExplorationType, set_exploration_type

from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.policy.network import join
from bridge.profile import Profile
from bridge.sources.described import DISCRETE, Output
from bridge.sources.torch.distributions import Reader
from bridge.sources.torchrl.steps import EXPLORERS, Ending, Key, as_key, dotted, mask_key, reads


@contextlib.contextmanager
def acting() -> Iterator[None]:
    """One step at a time, with no exploration."""
    with set_exploration_type(ExplorationType.DETERMINISTIC), modules.set_recurrent_mode(False):
        yield


@dataclass(frozen=True)
class Team:
    """The agents on axis 1 of a multi-agent network, and ours among them. A `size` of 0 is no such axis."""

    size: int = 0
    index: int = 0

    def spread(self, x: Tensor) -> Tensor:
        return torch.stack([x] * self.size, 1) if self.size else x

    def alone(self, x: Tensor) -> Tensor:
        return torch.stack([x * (at == self.index) for at in range(self.size)], 1) if self.size else x

    def pick(self, x: Tensor) -> Tensor:
        return x[:, self.index] if self.size else x


class Endings:
    """Each method takes the tensordict that the policy's body has filled."""

    def __init__(self, endings: Sequence[Ending], team: Team, profile: Profile, label: str) -> None:
        self.endings, self.team, self.said, self.label = endings, team, profile.source.outputs, label
        self.reader = Reader(label, profile.deterministic, team.pick)
        self.steps = list({id(s): s for e in endings if e.chooser is not None for s in (e.chooser, *e.after)}.values())
        self.groups: list[list[Output]] = []

    def values(self, data: Any) -> list[Tensor]:
        values: list[Tensor] = []
        for ending in self.endings:
            found = self._found(ending, data)
            values += [self.team.pick(found)] if isinstance(found, Tensor) else self.reader.values(found).values()
        return values

    def outputs(self, data: Any) -> list[Output]:
        self.groups = [self._outputs(at, ending, self._found(ending, data)) for at, ending in enumerate(self.endings)]
        return [output for group in self.groups for output in group]

    def taken(self, data: Any) -> list[Tensor]:
        """For one agent, what the whole policy wrote, as a value of each output: a choice becomes one-hot scores."""
        values = []
        for ending, group in zip(self.endings, self.groups, strict=True):
            value, branches = self.team.pick(data[ending.key]).reshape(1, -1), group[0].branches
            if ending.chooser is not None and branches and value.shape[1] != sum(branches):
                value = join([torch.eye(size)[value[:, at].long()] for at, size in enumerate(branches)])
            values += [value] * len(group)
        return values

    def _found(self, ending: Ending, data: Any) -> Any:
        chooser = ending.chooser
        if chooser is None:
            return data[ending.key]
        mask = mask_key(chooser)
        if mask and mask not in data.keys(True):
            scores = next(key for key in reads(chooser) if key != mask)
            data[mask] = torch.ones_like(data[scores], dtype=torch.bool)
        if isinstance(chooser, modules.QValueModule):
            values = data[chooser.action_value_key]
            if isinstance(chooser, modules.DistributionalQValueModule):
                values = (values.exp() * chooser.support[:, None]).sum(-2)
            return values.masked_fill(~data[mask].reshape(values.shape), -torch.inf) if mask else values
        with acting():
            whole = chooser.get_dist(data)
        if not isinstance(whole, CompositeDistribution):
            return whole
        return {as_key(name): part for name, part in whole.dists.items()}[_drawn_key(ending)]

    def _outputs(self, at: int, ending: Ending, found: Any) -> list[Output]:
        said = self.said.get(dotted(ending.key)) if isinstance(self.said, dict) else self.said
        said = said[at] if isinstance(said, tuple) and len(said) == len(self.endings) else said
        if isinstance(said, tuple) or (ending.chooser is not None and said not in (None, "distribution")):
            message = f"{self.label} itself says what {dotted(ending.key)} means. Remove source.outputs."
            raise InputError(message, code="bad-profile")
        if ending.chooser is None:
            if said is None and (ending.key[-1] != "action" or not found.is_floating_point()):
                raise MissingKeyError(
                    f"{self.label} does not record what it writes to {dotted(ending.key)}. Name the key of its scores "
                    "or actions, and their meaning.",
                    {"source.outputs": f"{{{dotted(ending.key)}: actions}}  # or logits, q_values, indices..."},
                )
            return [Output(said or "actions", self.team.pick(found)[0].numel())]
        if isinstance(found, Tensor):
            shape = self.team.pick(found).shape[1:]
            sizes = ending.chooser.var_nums if ending.chooser.action_space == "mult_one_hot" else None
            sizes = (
                [sizes] * (shape[-1] // sizes) if isinstance(sizes, int) else [shape[-1]] if sizes is None else sizes
            )
            first, rest = Output("q_values", shape.numel(), branches=tuple(map(int, sizes)) * shape[:-1].numel()), []
        else:
            first, *rest = self.reader.outputs(found)
        if first.meaning in DISCRETE:
            if changing := [step for step in ending.after if not isinstance(step, EXPLORERS)]:
                raise UnsupportedError(
                    f"{self.label} changes its chosen action in a {type(changing[0]).__name__}, and Unity needs the "
                    "choice itself. Name the key of the choice as source.action_keys, and do the rest in the game.",
                    code="unsupported-distribution",
                )
        elif ending.after or getattr(ending.chooser, "safe", False):
            shape = next(iter(self.reader.values(found).values())).shape[1:]
            steps = nn.Sequential(first.transform or nn.Identity(), _After(ending, self.team, shape))
            ends = steps(torch.tensor([[-1e30], [1e30]]).expand(2, first.width)).numpy()
            bounds = (ends.min(0), ends.max(0)) if (np.abs(ends) < 1e20).all() else None
            first = dataclasses.replace(first, transform=steps, bounds=bounds)
        return [first, *rest]


class _After(nn.Module):
    """What the policy does to a drawn action: the projection of `safe=True`, and the steps that follow."""

    def __init__(self, ending: Ending, team: Team, shape: torch.Size) -> None:
        super().__init__()
        self.ending, self.team, self.shape = ending, team, shape

    def forward(self, action: Tensor) -> Tensor:
        ending, key = self.ending, _drawn_key(self.ending)
        data = TensorDict(batch_size=[len(action)])
        data[key] = self.team.spread(action.reshape(-1, *self.shape))
        if getattr(ending.chooser, "safe", False) and ending.chooser.spec[key] is not None:
            data[key] = ending.chooser.spec[key].project(data[key])
        with acting():
            for step in ending.after:
                data = step(data)
        return self.team.pick(data[ending.key]).reshape(len(action), -1)


def _drawn_key(ending: Ending) -> Key:
    """The key that the chooser writes, which later steps may rename."""
    return next((reads(step)[0] for step in ending.after), ending.key)
