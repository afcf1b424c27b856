"""From what was saved and a network to the whole policy."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.policy import Policy
from bridge.policy.frames import stack_frames
from bridge.policy.inputs import input_of
from bridge.policy.network import Preceded
from bridge.profile import Source
from bridge.sources.rllib.actions import Spread, action_heads, first_action
from bridge.sources.rllib.observations import Observed
from bridge.sources.rllib.saved import AtariRam, Filter, Saved


class _ObservingAction(Preceded):
    """The previous action is one more input."""

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: Any) -> object:
        return super().forward([*inputs, previous], state, None)


def obey(saved: Saved, source: Source) -> None:
    """Let the profile's keys overrule the checkpoint."""
    for key in ("normalize_actions", "clip_actions"):
        if getattr(source, key) not in (None, getattr(saved, key)):
            setattr(saved, key, getattr(source, key))
            saved.tell(f"{key} is {str(getattr(source, key)).lower()}, as the profile says")
    for kind, name, unwanted in (
        (Filter, "MeanStdFilter", source.observation_filter == "none"),
        (AtariRam, "the rescaling of 128-wide observations", source.atari_ram is False),
    ):
        if unwanted and any(isinstance(step, kind) for step in saved.steps):
            saved.steps = tuple(step for step in saved.steps if not isinstance(step, kind))
            saved.tell(f"{name} is left out, as the profile says")


def assemble(saved: Saved, observed: Observed, network: nn.Module, spread: Spread, source: Source) -> Policy:
    """`network` has an `initial_state`, and takes what the layers of the observation's parts give."""
    parts = observed.parts[: len(observed.parts) - observed.previous]
    # RLlib's own convolutions take HWC. What a flattened image or a user's network takes is told from the shape.
    hwc = not saved.custom and (saved.stack == "old" or not any(part.flat for part in parts))
    inputs = [input_of(part.key, part.space, "hwc" if hwc or observed.frames > 1 else None) for part in parts]
    heads = action_heads(saved, spread, source.sac_tanh)
    state = network.initial_state
    action = torch.zeros(observed.parts[-1].size) if observed.previous else None
    if saved.stack == "old" and saved.model.get("use_lstm") and saved.model.get("lstm_use_prev_action"):
        action = first_action(saved)
        saved.facts.append("the previous action is kept in memory")
    layers = [part.layers for part in observed.parts]
    policy = Policy(
        inputs=tuple(inputs),
        network=(_ObservingAction if observed.previous else Preceded)(layers, network),
        heads=heads,
        initial_state=state if isinstance(state, Tensor) else None,
        initial_action=action,
        description=f"RLlib {saved.title}",
        facts=tuple(saved.facts),
        findings=tuple(one for one in saved.findings if not (one.code == "atari-ram-rescale" and source.atari_ram)),
        user_code=bool(saved.custom),
    )
    if observed.frames == 1:
        return policy
    if source.frame_stack not in (1, observed.frames):
        raise InputError(
            f"source.frame_stack is {source.frame_stack}, but training stacked {observed.frames}. Remove it."
        )
    stacks = tuple(dataclasses.replace(one, shape=(*one.shape[:-1], one.shape[-1] * observed.frames)) for one in inputs)
    return stack_frames(dataclasses.replace(policy, inputs=stacks, network=network), observed.frames, layers)
