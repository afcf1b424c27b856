"""The last modules of a TorchRL policy, read as outputs: a distribution, Q-values or plain actions."""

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
from bridge.messages import BLANK
from bridge.policy.network import join
from bridge.profile import Profile
from bridge.sources.bare.outputs import DISCRETE, Output, match_meanings
from bridge.sources.torch.distributions import DistributionReader
from bridge.sources.torch.torchrl.plan import EXPLORATION, ActionHead, NestedKey, as_key, dotted, in_keys, mask_key
from bridge.sources.user_code import call_user_code


@contextlib.contextmanager
def deterministic_mode() -> Iterator[None]:
    """Make TorchRL's modules run one step at a time, with no exploration."""
    with set_exploration_type(ExplorationType.DETERMINISTIC), modules.set_recurrent_mode(False):
        yield


@dataclass(frozen=True)
class AgentAxis:
    """Axis 1 of a multi-agent network, and the index of our agent on it. With a `size` of 0 there is no such axis."""

    size: int = 0
    index: int = 0

    def repeat(self, x: Tensor) -> Tensor:
        """Give every agent of the team the same values."""
        return torch.stack([x] * self.size, 1) if self.size else x

    def among_zeros(self, x: Tensor) -> Tensor:
        """Give our agent the values, and the others zeros."""
        if not self.size:
            return x
        team = [torch.zeros_like(x)] * self.size
        team[self.index] = x
        return torch.stack(team, 1)

    def pick(self, x: Tensor) -> Tensor:
        """Take our agent's values."""
        return x[:, self.index] if self.size else x


class HeadReader:
    """Reads a policy's heads. Each method takes the tensordict that the policy's body has filled."""

    def __init__(self, heads: Sequence[ActionHead], agent_axis: AgentAxis, profile: Profile, label: str) -> None:
        self.heads = heads
        self.agent_axis = agent_axis
        self.label = label
        self.reader = DistributionReader(label, profile.deterministic, agent_axis.pick)
        self.meanings = self._stated_meanings(profile)
        self.outputs_by_head: list[list[Output]] = []

    @property
    def steps(self) -> list[Any]:
        """The modules of all heads. One selector may write several actions."""
        unique = {}
        for head in self.heads:
            for step in head.steps:
                unique[id(step)] = step
        return list(unique.values())

    def values(self, data: Any) -> list[Tensor]:
        """A value for each output."""
        values: list[Tensor] = []
        for head in self.heads:
            result = self._result(head, data)
            if isinstance(result, Tensor):
                values.append(self.agent_axis.pick(result))
            else:
                values += self.reader.parameters(result).values()
        return values

    def find_outputs(self, data: Any) -> list[Output]:
        """Describe the heads' parameters, and keep that for `actions_taken`."""
        self.outputs_by_head = [self._describe(head, self._result(head, data)) for head in self.heads]
        outputs = []
        for own in self.outputs_by_head:
            outputs += own
        return outputs

    def actions_taken(self, data: Any) -> list[Tensor]:
        """What the whole policy wrote for one agent, as a value of each output: a choice becomes one-hot scores."""
        values = []
        for head, outputs in zip(self.heads, self.outputs_by_head, strict=True):
            action = self.agent_axis.pick(data[head.key]).reshape(1, -1)
            branches = outputs[0].branches
            if head.selector is not None and branches and action.shape[1] != sum(branches):
                one_hots = [torch.eye(size)[action[:, index].long()] for index, size in enumerate(branches)]
                action = join(one_hots)
            values += [action] * len(outputs)
        return values

    def _stated_meanings(self, profile: Profile) -> dict[str, str]:
        """`source.outputs` by action key."""
        names, stated = [dotted(head.key) for head in self.heads], profile.source.outputs
        if isinstance(stated, str):
            return dict.fromkeys(names, stated)
        if isinstance(stated, tuple) and len(stated) != len(names):
            raise self._needless_outputs(names[0])
        return dict(match_meanings(stated, names))

    def _needless_outputs(self, name: str) -> InputError:
        return InputError(f"{self.label} itself says what {name} means. Remove source.outputs.", code="bad-profile")

    def _result(self, head: ActionHead, data: Any) -> Any:
        """The head's plain action, Q-values or distribution."""
        selector = head.selector
        if selector is None:
            return data[head.key]
        mask = mask_key(selector)
        if mask and mask not in data.keys(include_nested=True):  # Unity's mask is applied later, so allow all.
            scores = next(key for key in in_keys(selector) if key != mask)
            data[mask] = torch.ones_like(data[scores], dtype=torch.bool)
        if isinstance(selector, modules.QValueModule):
            return _q_values(selector, data)
        with deterministic_mode():
            distribution = call_user_code(selector.get_dist, data)
        if isinstance(distribution, CompositeDistribution):
            parts = {as_key(name): part for name, part in distribution.dists.items()}
            return parts[_selected_key(head)]
        return distribution

    def _describe(self, head: ActionHead, result: Any) -> list[Output]:
        """The outputs of one head, from its `_result`."""
        name = dotted(head.key)
        stated = self.meanings.get(name)
        if head.selector is None:
            if stated is None and (head.key[-1] != "action" or not result.is_floating_point()):
                raise MissingKeyError(
                    f"{self.label} does not record what it writes to {name}. Name the key of its scores or actions, "
                    "and their meaning.",
                    {"source.outputs": f"{{{name}: {BLANK}}}  # actions, logits, q_values, indices or the like"},
                )
            return [Output(stated or "actions", self.agent_axis.pick(result)[0].numel())]
        if stated not in (None, "distribution"):
            raise self._needless_outputs(name)

        if isinstance(result, Tensor):
            outputs = [_q_value_output(head.selector, self.agent_axis.pick(result).shape[1:])]
        else:
            outputs = self.reader.outputs(result)
        if outputs[0].meaning in DISCRETE:
            self._refuse_changed_choice(head)
        elif head.after or getattr(head.selector, "safe", False):
            outputs[0] = self._with_later_steps(outputs[0], head, result)
        return outputs

    def _with_later_steps(self, output: Output, head: ActionHead, distribution: Any) -> Output:
        """Add to a continuous output what follows the draw, and the bounds that extreme draws then end at."""
        shape = self.reader.first_parameter(distribution).shape[1:]
        transform = nn.Sequential(output.transform or nn.Identity(), _AfterSampling(head, self.agent_axis, shape))
        extremes = torch.tensor([[-1e30], [1e30]]).expand(2, output.width)
        ends = transform(extremes).numpy()
        bounds = None
        if (np.abs(ends) < 1e20).all():
            bounds = (ends.min(0), ends.max(0))
        return dataclasses.replace(output, transform=transform, bounds=bounds)

    def _refuse_changed_choice(self, head: ActionHead) -> None:
        for step in head.after:
            if not isinstance(step, EXPLORATION):
                raise UnsupportedError(
                    f"{self.label} changes its chosen action in a {type(step).__name__}, and Unity needs the choice "
                    "itself. Name the key of the choice as source.action_keys, and do the rest in the game.",
                    code="unsupported-distribution",
                )


class _AfterSampling(nn.Module):
    """What the policy does to a sampled action: the projection of `safe=True`, and the modules that follow."""

    def __init__(self, head: ActionHead, agent_axis: AgentAxis, shape: torch.Size) -> None:
        super().__init__()
        self.head = head
        self.agent_axis = agent_axis
        self.shape = shape

    def forward(self, action: Tensor) -> Tensor:
        selector, key = self.head.selector, _selected_key(self.head)
        data = TensorDict(batch_size=[len(action)])
        data[key] = self.agent_axis.repeat(action.reshape(-1, *self.shape))
        if getattr(selector, "safe", False) and selector.spec[key] is not None:
            data[key] = selector.spec[key].project(data[key])
        with deterministic_mode():
            for step in self.head.after:
                data = call_user_code(step, data)
        return self.agent_axis.pick(data[self.head.key]).reshape(len(action), -1)


def _q_values(selector: Any, data: Any) -> Tensor:
    """The values that a QValueModule takes the best of. Masked actions have -inf."""
    q_values: Tensor = data[selector.action_value_key]
    if isinstance(selector, modules.DistributionalQValueModule):
        # They are log-probabilities, [..., atoms, actions], and the best action has the highest mean.
        q_values = (q_values.exp() * selector.support[:, None]).sum(-2)
    if mask := mask_key(selector):
        q_values = q_values.masked_fill(~data[mask].reshape(q_values.shape), -torch.inf)
    return q_values


def _q_value_output(selector: Any, shape: torch.Size) -> Output:
    """`shape` is that of one agent's Q-values. Each row of it has the same branches."""
    sizes = selector.var_nums if selector.action_space == "mult_one_hot" else None
    if sizes is None:
        sizes = [shape[-1]]
    elif isinstance(sizes, int):
        sizes = [sizes] * (shape[-1] // sizes)
    rows = shape[:-1].numel()
    return Output("q_values", shape.numel(), branches=tuple(int(size) for size in sizes) * rows)


def _selected_key(head: ActionHead) -> NestedKey:
    """The key that the selector writes, which later modules may rename."""
    return in_keys(head.after[0])[0] if head.after else head.key
