"""From a module that holds its weights to a policy."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError
from bridge.policy import Discrete, Policy
from bridge.policy.network import join, split
from bridge.profile import Profile
from bridge.sources.bare.heads import Description, described_heads
from bridge.sources.bare.statistics import SavedValues, look_up, with_normalizers
from bridge.sources.torch.adapter import ModuleAdapter
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.masks import adapter_for_mask, check_mask_only_forbids
from bridge.sources.torch.normalizers import check_unused_statistics, with_statistics
from bridge.sources.torch.plain import PlainAdapter
from bridge.sources.torch.questions import action_scale_question
from bridge.sources.user_code import check_finite, check_policy, running_user_code, undisturbed
from bridge.sources.user_code.purity import ImpureForwardError, example_observations
from bridge.sources.wrappers.listed import with_observation_wrappers

# An action that the network itself rules out with -inf must still beat one that Unity forbids.
_LOWEST_SCORE = -1e20


def is_torchrl_module(module: nn.Module) -> bool:
    """Told by name, so that only a module of TorchRL's makes us import it."""
    return any(kind.__name__ == "TensorDictModuleBase" for kind in type(module).__mro__)


def make_adapter(module: nn.Module, profile: Profile, label: str) -> ModuleAdapter:
    """Work out how to call `module`, which takes running it."""
    adapter_class: type[ModuleAdapter]
    if is_torchrl_module(module):
        from bridge.sources.torch.torchrl.adapter import TorchRLAdapter

        adapter_class = TorchRLAdapter
        refuse_keys(
            profile, {"method", "inputs", "zero_noise", "state_attributes"}, f"{label}, which is a TorchRL policy"
        )
    else:
        adapter_class = PlainAdapter
        refuse_keys(profile, {"action_keys", "agent"}, f"{label}, which is no TorchRL policy")
    doing = f"{label} ran"
    if profile.read_sensors:
        shapes = [str(list(sensor.shape)) for sensor in profile.read_sensors]
        doing += f" on the observations {', '.join(shapes)}"

    def make(*, true_forbids: bool) -> ModuleAdapter:
        with undisturbed(), running_user_code(doing):
            return adapter_class(module, profile, label, true_forbids=true_forbids)

    if profile.actions.branches:
        return adapter_for_mask(make)
    return make(true_forbids=False)


def refuse_keys(profile: Profile, keys: set[str], what: str) -> None:
    """Refuse keys under `source` that would not be read, so that the user does not believe that they were."""
    if stated := sorted(keys & profile.source.model_fields_set):
        raise InputError(f"source.{stated[0]} has no meaning for {what}. Remove the key.", code="bad-profile")


@dataclass(frozen=True)
class AdaptedModule:
    """A module that is known to be exportable. `policy` has none of the profile's steps ahead of it yet."""

    policy: Policy
    adapter: ModuleAdapter
    description: Description
    checkpoint: TorchCheckpoint

    def preprocess(self, observations: Sequence[Tensor]) -> list[Tensor]:
        """Put observations through the profile's steps that keep their shapes. Empty if it has none."""
        profile, values = self.adapter.profile, self.checkpoint.values
        wrappers = []
        if isinstance(profile.wrappers, tuple):
            wrappers = [one for one in profile.wrappers if one.kind in ("normalize", "clip", "rescale")]
        try:
            policy = with_normalizers(self.policy, profile, values)
            saved = SavedValues(values, profile.source.checkpoint)
            steps = with_observation_wrappers(policy, wrappers, policy.inputs, saved).steps
        except InputError:  # They are for other shapes, such as one frame of a stack, so they lay outside the agent.
            return []
        if not any(steps):
            return []
        return [nn.Sequential(*own)(x) for own, x in zip(steps, observations, strict=True)]


def adapt(module: nn.Module, profile: Profile, label: str, checkpoint: TorchCheckpoint) -> AdaptedModule:
    """Make a policy of `module`, or refuse it with the cause."""
    source = profile.source
    check_finite(module, checkpoint.label)
    adapter = make_adapter(module, profile, label)
    log_std = None
    if isinstance(source.log_std, str):
        _, log_std = look_up(checkpoint.values, source.log_std, checkpoint.label, "source.log_std")
    description = described_heads(adapter.outputs, profile, label, log_std)
    network = _AdaptedNetwork(adapter, description)

    def reference(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        with undisturbed():
            return description.greedy(adapter.play([torch.tensor(values) for values in episode]))

    is_torchrl = is_torchrl_module(module)
    policy = Policy(
        inputs=adapter.inputs,
        network=network,
        heads=description.heads,
        initial_state=torch.zeros(sum(network.state_sizes)) if network.state_sizes else None,
        description=f"TorchRL policy {label}" if is_torchrl else f"torch module {label}",
        facts=(*adapter.facts, *description.facts),
        findings=(*adapter.findings, *description.findings),
        reference=reference,
        user_code=True,
    )
    _check_forward_pass(policy, adapter)
    if adapter.reads_mask:
        with undisturbed(), running_user_code(f"{label} ran with an action mask"):
            check_mask_only_forbids(adapter, description)
    return AdaptedModule(policy, adapter, description, checkpoint)


def finish(adapted: AdaptedModule, checkpoint: TorchCheckpoint, used: Collection[str]) -> Policy:
    """Account for the saved values that the module does not hold. `used` are the names of those that it does."""
    profile = adapted.adapter.profile
    if question := action_scale_question(profile, checkpoint):
        raise question
    policy = adapted.policy.with_findings(check_unused_statistics(profile, checkpoint, used))
    return with_statistics(policy, profile, checkpoint)


def _check_forward_pass(policy: Policy, adapter: ModuleAdapter) -> None:
    """Refuse a forward pass that no graph can hold. One that only shifts scores by a batch's mean is repaired."""
    try:
        check_policy(policy, adapter.label, adapter.module)
    except ImpureForwardError as error:
        if not (isinstance(adapter, PlainAdapter) and error.pooling_places and _chooses_as_if_alone(policy)):
            raise
        adapter.per_agent_places = error.pooling_places
        check_policy(policy, adapter.label, adapter.module)


def _chooses_as_if_alone(policy: Policy) -> bool:
    """Whether a batch only shifts all of an agent's scores alike.

    Otherwise its actions depend on how many environments training ran at once, and nothing records that.
    """
    observations = example_observations(policy.inputs, 8)

    def outcome(rows: slice) -> Tensor:
        given = [x[rows] for x in observations]
        state = None if policy.initial_state is None else policy.initial_state.expand(len(given[0]), -1)
        parameters, next_state = policy.network(given, state, None)
        parts = [] if next_state is None else [next_state]
        for head, own in zip(policy.heads, split(parameters, [head.width for head in policy.heads]), strict=True):
            if isinstance(head, Discrete):
                parts += [scores - scores.amax(1, keepdim=True) for scores in split(own, head.branches)]
            else:
                parts.append(own)
        return join(parts)

    with undisturbed(), running_user_code("its network ran"):
        alone = torch.cat([outcome(slice(row, row + 1)) for row in range(8)])
        return torch.allclose(outcome(slice(None)), alone, rtol=1e-3, atol=1e-3)


class _AdaptedNetwork(nn.Module):
    """A `Policy.network`: the module's states are packed into one row, and its outputs into the heads' parameters."""

    def __init__(self, adapter: ModuleAdapter, description: Description) -> None:
        super().__init__()
        self.adapter = adapter
        self.description = description
        self.state_sizes = [math.prod(shape) for shape in adapter.state_shapes]

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: None) -> tuple[Tensor, Tensor | None]:
        states = []
        if state is not None:
            for part, shape in zip(split(state, self.state_sizes), self.adapter.state_shapes, strict=True):
                states.append(part.reshape(-1, *shape).clone())
        values, next_states = self.adapter(list(inputs), states)
        for index, output in enumerate(self.adapter.outputs):
            if output.meaning in ("logits", "q_values"):
                values[index] = values[index].clamp_min(_LOWEST_SCORE)
        rows = [part.float().reshape(-1, size) for part, size in zip(next_states, self.state_sizes, strict=True)]
        return self.description.parameters(values), join(rows) if rows else None
