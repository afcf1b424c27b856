"""Frame stacking kept in the policy's own state."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.spaces import MAX_SIZE
from bridge.errors import InputError
from bridge.policy.inputs import Input
from bridge.policy.network import join
from bridge.policy.policy import Policy, Reference

MAX_FRAMES = 1024


def stack_frames(policy: Policy, frames: int, before: Sequence[nn.Module] | None = None) -> Policy:
    """A policy that takes single frames, and hands `policy` the last `frames` of them.

    Frames are joined oldest first, on the channel axis of an image and the last axis of anything else, with zeros
    before the episode starts. `before` holds a step for each input that runs ahead of the stack, such as a normalizer.
    """
    if not 1 <= frames <= MAX_FRAMES or sum(one.size for one in policy.inputs) > MAX_SIZE:
        raise InputError(
            f"The policy stacks {frames:,} frames. The limit is {MAX_FRAMES:,} frames, with {MAX_SIZE:,} values in "
            "all. Check where it came from.",
            code="too-large",
        )
    inputs = tuple(_one_frame(stacked, frames) for stacked in policy.inputs)
    network = _Stack(policy.network, inputs, frames, before or [nn.Identity() for _ in inputs])
    inner = [] if policy.initial_state is None else [policy.initial_state]
    return dataclasses.replace(
        policy,
        inputs=inputs,
        network=network,
        initial_state=torch.cat([torch.zeros((frames - 1) * sum(one.size for one in inputs)), *inner]),
        facts=(*policy.facts, f"the last {frames} observations are kept in memory, so Unity must not stack them"),
        reference=_on_stacks(policy.reference, inputs, frames) if policy.reference and not before else None,
        frames=frames,
    )


def _axis(one: Input) -> int:
    return -3 if one.layout == "chw" else -1


def _one_frame(stacked: Input, frames: int) -> Input:
    shape = list(stacked.shape)
    if stacked.categories or shape[_axis(stacked)] % frames:
        raise InputError(
            f"source.frame_stack is {frames}, but the observation {stacked} is no stack of {frames} frames. "
            "Correct the number, or leave the key out."
        )
    shape[_axis(stacked)] //= frames
    return dataclasses.replace(stacked, shape=tuple(shape))


class _Stack(nn.Module):
    def __init__(self, network: nn.Module, inputs: Sequence[Input], frames: int, before: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network, self.inputs, self.frames, self.before = network, inputs, frames, nn.ModuleList(before)

    def forward(self, inputs: Sequence[Tensor], state: Tensor, previous: Tensor | None) -> tuple[Tensor, Tensor]:
        stacks, kept, at = [], [], 0
        for one, step, x in zip(self.inputs, self.before, inputs, strict=True):
            # Images are kept channel-first, so that storing and stacking them moves no pixel.
            turn = one.layout == "hwc"
            newest = step(x).permute(0, 3, 1, 2) if turn else step(x)
            shape = (one.shape[2], *one.shape[:2]) if turn else one.shape
            history = []
            for _ in range(self.frames - 1):
                history.append(state[:, at : at + one.size].reshape(-1, *shape))
                at += one.size
            stack = torch.cat([*history, newest], 1 if one.layout else -1)
            stacks.append(stack.permute(0, 2, 3, 1) if turn else stack)
            kept += [frame.flatten(1) for frame in (*history[1:], newest)]
        parameters, inner = self.network(stacks, state[:, at:] if state.shape[1] > at else None, previous)
        return parameters, join(kept if inner is None else [*kept, inner])


def _on_stacks(reference: Reference, inputs: Sequence[Input], frames: int) -> Reference:
    def stacked(one: Input, episode: Array) -> Array:
        padded = np.concatenate([np.zeros((frames - 1, *one.shape), episode.dtype), episode])
        return np.concatenate([padded[start : start + len(episode)] for start in range(frames)], _axis(one))

    return lambda episode: reference([stacked(*pair) for pair in zip(inputs, episode, strict=True)])
