"""From a module that holds its weights to a policy."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError
from bridge.policy import Policy
from bridge.policy.network import join, split
from bridge.profile import Profile
from bridge.sources.bare.heads import Description, described_heads
from bridge.sources.bare.statistics import look_up
from bridge.sources.torch.adapter import ModuleAdapter
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.masks import check_mask_only_forbids
from bridge.sources.torch.normalizers import check_unused_statistics, with_statistics
from bridge.sources.torch.plain import PlainAdapter
from bridge.sources.user_code import check_finite, check_policy, running_user_code, undisturbed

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
        refuse_keys(profile, {"method", "inputs"}, f"{label}, which is a TorchRL policy")
    else:
        adapter_class = PlainAdapter
        refuse_keys(profile, {"action_keys", "agent"}, f"{label}, which is no TorchRL policy")
    doing = f"{label} ran"
    if profile.read_sensors:
        doing += f" on the observations {', '.join(str(list(sensor.shape)) for sensor in profile.read_sensors)}"
    with undisturbed(), running_user_code(doing):
        return adapter_class(module, profile, label)


def refuse_keys(profile: Profile, keys: set[str], what: str) -> None:
    """Refuse keys under `source` that would not be read, so that the user does not believe that they were."""
    if stated := sorted(keys & profile.source.model_fields_set):
        raise InputError(f"source.{stated[0]} has no meaning for {what}. Remove the key.", code="bad-profile")


def assemble(
    module: nn.Module, profile: Profile, label: str, checkpoint: TorchCheckpoint, used: Collection[str]
) -> Policy:
    """Make a policy of `module`. `used` are the names in `checkpoint` that it holds."""
    source = profile.source
    check_finite(module, checkpoint.label)
    adapter = make_adapter(module, profile, label)
    log_std = None
    if isinstance(source.log_std, str):
        _, log_std = look_up(checkpoint.values, source.log_std, checkpoint.label, "source.log_std")
    description = described_heads(adapter.outputs, profile, label, log_std)
    _check_action_scale(profile, checkpoint)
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
        findings=(*adapter.findings, *description.findings, *check_unused_statistics(profile, checkpoint, used)),
        reference=reference,
        user_code=True,
    )
    check_policy(policy, label, module, None if is_torchrl else source.submodule or "")
    if adapter.reads_mask:
        with undisturbed(), running_user_code(f"{label} ran with an action mask"):
            check_mask_only_forbids(adapter, description)
    return with_statistics(policy, profile, checkpoint)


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


def _check_action_scale(profile: Profile, checkpoint: TorchCheckpoint) -> None:
    """SAC actors keep their bounds as buffers and apply them after the tanh, so outside the part that is exported."""
    if profile.source.squash != "tanh" or profile.source.bounds is not None:
        return
    for name, scale in checkpoint.values.items():
        if name.rpartition(".")[2] != "action_scale" or not isinstance(scale, np.ndarray):
            continue
        bias = checkpoint.values.get(name.removesuffix("scale") + "bias")
        if not isinstance(bias, np.ndarray) or bias.shape != scale.shape:
            bias = 0
        low, high = np.ravel(bias - scale), np.ravel(bias + scale)
        if not (np.allclose(low, -1) and np.allclose(high, 1)):
            raise MissingKeyError(
                f"{checkpoint.label} holds {name}, which scales actions after the tanh, and the profile stops at "
                "-1..1.",
                {
                    "source.bounds": "rescale  # or none, if the game does the scaling",
                    "actions.low": f"[{', '.join(f'{end:.7g}' for end in low)}]",
                    "actions.high": f"[{', '.join(f'{end:.7g}' for end in high)}]",
                },
            )
