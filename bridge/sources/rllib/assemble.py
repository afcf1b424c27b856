"""What an env runner does, as a policy: the preprocessing, the network, and the action heads."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.errors import InputError
from bridge.policy import Policy, Reference
from bridge.policy.steps import Step
from bridge.profile import Source
from bridge.sources.rllib.actions import LogStd, action_heads, initial_action
from bridge.sources.rllib.exploration import ExploringNetwork
from bridge.sources.rllib.masks import with_action_mask
from bridge.sources.rllib.observations import Preprocessing, policy_inputs
from bridge.sources.rllib.saved import AtariRamPreprocessor, MeanStdFilter, RllibPolicy


class _WithPreviousAction(nn.Module):
    """A network that takes the previous action, after `steps` of its own, as one more observation."""

    def __init__(self, network: nn.Module, steps: Sequence[Step]) -> None:
        super().__init__()
        self.network = network
        self.steps = nn.Sequential(*steps)

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor) -> object:
        return self.network([*inputs, self.steps(previous)], state, None)


def apply_profile(saved: RllibPolicy, source: Source) -> None:
    """Let the profile's keys overrule the checkpoint."""
    for key in ("normalize_actions", "clip_actions"):
        wanted = getattr(source, key)
        if wanted is not None and wanted != getattr(saved, key):
            setattr(saved, key, wanted)
            saved.add_fact(f"{key} is {str(wanted).lower()}, as the profile says")
    if source.observation_filter == "none":
        _leave_out(saved, MeanStdFilter, "MeanStdFilter")
    if source.atari_ram is False:
        _leave_out(saved, AtariRamPreprocessor, "the rescaling of 128-wide observations")


def assemble_policy(
    saved: RllibPolicy,
    preprocessing: Preprocessing,
    network: nn.Module,
    log_std: LogStd,
    source: Source,
    reference: Reference | None = None,
) -> Policy:
    """Put the steps ahead of `network`, and the action heads after it.

    `network` has an `initial_state`. It and `reference` take the observation as the steps leave it.
    """
    if preprocessing.frames > 1 and source.frame_stack not in (1, preprocessing.frames):
        raise InputError(
            f"source.frame_stack is {source.frame_stack}, but training stacked {preprocessing.frames}. Remove it."
        )
    heads = action_heads(saved, log_std, sac_tanh=source.sac_tanh)
    initial_state = network.initial_state
    has_unused_log_std = not saved.samples and saved.family != "dqn"
    if saved.temperature != 1 or has_unused_log_std:
        network = ExploringNetwork(network, saved, gives_log_std=log_std.values is None)
    observed = list(preprocessing.leaves)
    previous_action = None
    if preprocessing.previous_action:
        action_leaf = observed.pop()
        network = _WithPreviousAction(network, action_leaf.steps)
        previous_action = torch.zeros(action_leaf.size)
    elif saved.stack == "old" and saved.model_config.get("use_lstm") and saved.model_config.get("lstm_use_prev_action"):
        previous_action = initial_action(saved)
        saved.add_fact("the previous action is kept in memory")

    findings = saved.findings
    if source.atari_ram:
        findings = [finding for finding in findings if finding.code != "atari-ram-rescale"]
    policy = Policy(
        inputs=policy_inputs(saved, observed, network, frames=preprocessing.frames),
        network=network,
        heads=heads,
        initial_state=initial_state if isinstance(initial_state, Tensor) else None,
        initial_action=previous_action,
        description=f"RLlib {saved.title}",
        facts=tuple(saved.facts),
        findings=tuple(findings),
        reference=reference,
        user_code=bool(saved.custom_class),
    )
    return with_action_mask(policy.with_steps([leaf.steps for leaf in observed]))


def _leave_out(saved: RllibPolicy, kind: type, name: str) -> None:
    kept = tuple(preprocessor for preprocessor in saved.preprocessors if not isinstance(preprocessor, kind))
    if len(kept) < len(saved.preprocessors):
        saved.preprocessors = kept
        saved.add_fact(f"{name} is left out, as the profile says")
