"""A network with steps ahead of it. This is the one place where steps run in torch."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from bridge.checkpoints.spaces import MAX_SIZE
from bridge.errors import InputError
from bridge.policy.inputs import Input
from bridge.policy.network import join
from bridge.policy.steps import Permute, Reshape, Stack, Step


class SteppedNetwork(nn.Module):
    """Runs the `steps` of each input, and then `network`. With `join`, it gets their results as one, in that order.

    Its state is that of each `Stack` in turn, `state_size` values in all, and then the state of `network`.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        steps: Sequence[Sequence[Step]],
        network: nn.Module,
        join: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.inputs = tuple(inputs)
        self.steps = tuple(tuple(own) for own in steps)
        self.registered = nn.ModuleList(nn.ModuleList(own) for own in self.steps)
        self.network = network
        self.join = None if join is None else tuple(join)
        self.state_size = 0
        self.frames = 1
        for one, own in zip(self.inputs, self.steps, strict=True):
            stacks = [step for step in own if isinstance(step, Stack)]
            if stacks:
                self.frames = max(self.frames, math.prod(stack.frames for stack in stacks))
                self.state_size += _state_size(one, own)

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        results = []
        next_states = []
        start = 0
        for x, one, own in zip(inputs, self.inputs, self.steps, strict=True):
            hwc = one.layout == "hwc"
            for step in own:
                if isinstance(step, Stack) and state is not None:
                    end = start + step.state_size(x.shape[1:].numel())
                    x, next_state = step(x, state[:, start:end], hwc=hwc and x.ndim == 4)
                    next_states.append(next_state)
                    start = end
                elif isinstance(step, Stack):  # A stack of one frame keeps nothing.
                    x, _ = step(x, x[:, :0])
                else:
                    x = step(x)
                    hwc = hwc and not isinstance(step, Permute | Reshape)
            results.append(x)
        if self.join is not None:
            results = [join([results[index] for index in self.join])]

        parameters, next_inner_state = self.network(results, self._inner_state(state), previous)
        if next_inner_state is not None:
            next_states.append(next_inner_state)
        if not next_states:
            return parameters, None
        return parameters, join(next_states)

    def _inner_state(self, state: Tensor | None) -> Tensor | None:
        """The part of the state that belongs to `network`."""
        if state is None or not self.state_size:
            return state
        if state.shape[1] == self.state_size:
            return None
        return state[:, self.state_size :]


def _state_size(one: Input, steps: Sequence[Step]) -> int:
    """Count what the stacks among an input's steps keep, by putting one blank observation through them."""
    size = 0
    x = np.zeros((1, *one.shape), np.float32)
    for step in steps:
        if isinstance(step, Stack):
            if x.size * step.frames > MAX_SIZE:
                raise InputError(
                    f"The policy stacks {step.frames:,} frames of {x.size:,} values. The limit is {MAX_SIZE:,} values "
                    "in all. Check where it came from.",
                    code="too-large",
                )
            size += step.state_size(x.size)
        x = step.numpy(x)
    return size
