"""From a module that holds its weights to a policy."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.policy import Discrete, Policy
from bridge.policy.network import join, split
from bridge.profile import Profile
from bridge.sources.code import user_code
from bridge.sources.described import Description, described_heads
from bridge.sources.statistics import look_up
from bridge.sources.torch.actor import Actor
from bridge.sources.torch.call import ModuleActor
from bridge.sources.torch.normalizers import forgotten, statistics_of
from bridge.sources.torch.saved import Saved, check_finite
from bridge.sources.user_code import undisturbed
from bridge.sources.user_code.purity import check_policy, examples

# An action that the network itself rules out with -inf must still beat one that Unity forbids.
_LOWEST_SCORE = -1e20


def actor_of(module: nn.Module, profile: Profile, label: str) -> Actor:
    """Only a module of TorchRL's makes us import it."""
    keyed = any(kind.__name__ == "TensorDictModuleBase" for kind in type(module).__mro__)
    foreign = {"method", "inputs"} if keyed else {"action_keys", "agent"}
    if said := sorted(foreign & profile.source.model_fields_set):
        message = f"source.{said[0]} has no meaning for {label}, which is {'a' if keyed else 'no'} TorchRL policy."
        raise InputError(f"{message} Remove the key.", code="bad-profile")
    shapes = ", ".join(str(list(sensor.shape)) for sensor in profile.read_sensors)
    with undisturbed(), user_code(f"{label} ran" + f" on the observations {shapes}" * bool(shapes)):
        if not keyed:
            return ModuleActor(module, profile, label)
        from bridge.sources.torchrl.actor import KeyedActor

        return KeyedActor(module, profile, label)


def assemble(
    module: nn.Module, profile: Profile, label: str, saved: Saved, used: Collection[str], path: Path | None
) -> Policy:
    """`used` are the names in `saved` that `module` holds, and `path` is the file that they came from."""
    source = profile.source
    check_finite(module, saved.label)
    actor = actor_of(module, profile, label)
    named = (
        look_up(saved.values, source.log_std, saved.label, "source.log_std")
        if isinstance(source.log_std, str)
        else None
    )
    description = described_heads(actor.outputs, profile, label, named and named[1])
    _check_action_scale(profile, saved)
    statistics = statistics_of(profile, actor.inputs, saved)
    network = _Network(actor, statistics.steps, description)

    def reference(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        with undisturbed():
            return description.greedy(actor.play([torch.tensor(values) for values in statistics.apply(episode)]))

    memory, keyed = sum(network.sizes), not isinstance(actor, ModuleActor)
    policy = Policy(
        inputs=actor.inputs,
        network=network,
        heads=description.heads,
        initial_state=torch.zeros(memory) if memory else None,
        description=f"{'TorchRL policy' if keyed else 'torch module'} {label}",
        facts=(*actor.facts, *statistics.facts, *description.facts),
        findings=(*actor.findings, *description.findings, *forgotten(profile, saved, used, path)),
        reference=reference,
        user_code=True,
    )
    check_policy(policy, label, module, None if keyed else source.submodule or "")
    if actor.reads_mask:
        with undisturbed(), user_code(f"{label} ran with an action mask"):
            _check_mask(actor, description)
    return policy


class _Network(nn.Module):
    def __init__(self, actor: Actor, steps: Sequence[nn.Module], description: Description) -> None:
        super().__init__()
        self.actor, self.steps, self.description = actor, nn.ModuleList(steps), description
        self.sizes = [math.prod(shape) for shape in actor.state_shapes]

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: None) -> tuple[Tensor, Tensor | None]:
        parts = [] if state is None else zip(split(state, self.sizes), self.actor.state_shapes, strict=True)
        values, states = self.actor(
            [step(x) for step, x in zip(self.steps, inputs, strict=True)],
            [part.reshape(-1, *shape).clone() for part, shape in parts],
        )
        scores = [output.meaning in ("logits", "q_values") for output in self.actor.outputs]
        values = [x.clamp_min(_LOWEST_SCORE) if is_score else x for x, is_score in zip(values, scores, strict=True)]
        kept = [one.float().reshape(-1, size) for one, size in zip(states, self.sizes, strict=True)]
        return self.description.parameters(values), join(kept) if kept else None


def _check_action_scale(profile: Profile, saved: Saved) -> None:
    """SAC actors keep their bounds as buffers and apply them after the tanh, so outside the part that is exported."""
    if profile.source.squash != "tanh" or profile.source.bounds is not None:
        return
    for name, scale in saved.values.items():
        if name.rpartition(".")[2] != "action_scale" or not isinstance(scale, np.ndarray):
            continue
        bias = saved.values.get(name.removesuffix("scale") + "bias")
        bias = bias if isinstance(bias, np.ndarray) and bias.shape == scale.shape else 0
        low, high = np.ravel(bias - scale), np.ravel(bias + scale)
        if not (np.allclose(low, -1) and np.allclose(high, 1)):
            raise MissingKeyError(
                f"{saved.label} holds {name}, which scales actions after the tanh, and the profile stops at -1..1.",
                {
                    "source.bounds": "rescale  # or none, if the game does the scaling",
                    "actions.low": f"[{', '.join(f'{end:.7g}' for end in low)}]",
                    "actions.high": f"[{', '.join(f'{end:.7g}' for end in high)}]",
                },
            )


def _check_mask(actor: Actor, description: Description) -> None:
    """The graph allows the network every action and masks its scores. That is exact if it does no more itself."""
    observations, mask = examples(actor.inputs, 8), actor.open_mask(8)
    sizes = [size for head in description.heads if isinstance(head, Discrete) for size in head.branches]
    if sum(sizes) != mask.shape[1]:
        return  # The builder reports the misfit, with both sides.
    draws = split(torch.rand(mask.shape, generator=torch.Generator().manual_seed(0)), sizes)
    masks = [(draw > 0.5) | (draw == draw.max(1, keepdim=True).values) for draw in draws]

    def effects(given: Tensor) -> Tensor:
        values, states = actor(observations, actor.zero_states(8), given)
        parts, allowed, found = (
            split(description.parameters(values), [h.width for h in description.heads]),
            iter(masks),
            [],
        )
        for head, part in zip(description.heads, parts, strict=True):
            branches = split(part, head.branches) if isinstance(head, Discrete) else []
            found += [scores.masked_fill(~next(allowed), -1e30).softmax(1) for scores in branches] or [part]
        return join([*found, *(state.float().flatten(1) for state in states)])

    if not torch.allclose(effects(mask), effects(join(masks)), atol=1e-4):
        raise UnsupportedError(
            f"{actor.label} does more with the action mask than forbid actions, and Unity's mask reaches only the "
            "final scores. Export the scores, or send the mask through a sensor too and give that sensor its key.",
            code="mask-as-input",
        )
