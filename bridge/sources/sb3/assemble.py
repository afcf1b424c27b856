"""A whole policy: the actor, and the wrappers that stood between it and the environment."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from bridge.checkpoints.spaces import CompositeSpace, leaves
from bridge.errors import InputError
from bridge.findings import Finding
from bridge.policy import Input, Network, Policy, Reference
from bridge.policy.frames import stack_frames
from bridge.policy.layers import Normalize
from bridge.policy.network import Preceded
from bridge.profile import Profile
from bridge.sources.sb3.actor import Layers, algorithm_of, family_of, refuse_leftovers
from bridge.sources.sb3.features import Extracted, inputs_of, is_image, preprocessing, stock_encoders
from bridge.sources.sb3.saved import Saved
from bridge.sources.sb3.statistics import Statistics

_HELD_NOISE = Finding(
    "greedy-only",
    "warning",
    "This policy explores with gSDE, whose noise is held across steps, and a model cannot reproduce that. Both outputs "
    "give the mean action, as predict(deterministic=True) does.",
)


def bare_policy(saved: Saved, extractor: nn.Module | None = None, activation: str | None = None) -> Policy:
    """What `predict` does. `extractor` is the user's own, where the model has one."""
    family = family_of(saved)
    name = family.extractor(saved.weights)
    actor = family.build(Layers(saved, activation, family.activation))
    cells = saved.weights.under("lstm_actor").cells()
    encoders = stock_encoders(saved, saved.weights.under(name)) if extractor is None else [nn.Identity()]
    core = Network(encoders, cells=cells, head=actor.layers)
    keys = list(leaves(saved.observation_space)) if isinstance(saved.observation_space, CompositeSpace) else None
    refuse_leftovers(saved.weights.under("lstm_actor") if saved.own else saved.weights, name)
    steps = saved.attribute("num_timesteps")
    policy = Policy(
        inputs=inputs_of(saved, saved.weights.under(name)),
        network=Preceded(preprocessing(saved), core if extractor is None else Extracted(extractor, keys, core)),
        heads=(actor.head,),
        initial_state=core.initial_state,
        description=f"Stable-Baselines3 {algorithm_of(saved)}"
        + (f", {steps:,} steps" if isinstance(steps, int) else ""),
        facts=("the observation is HER's `observation`, then its `desired_goal`",) * saved.is_old_her,
        findings=(_HELD_NOISE,) * actor.holds_noise,
    )
    user_code = any(_is_foreign(module) for module in policy.network.modules())
    if not user_code:
        _try_once(policy, saved.label)
    return dataclasses.replace(policy, user_code=user_code)


def _is_foreign(module: nn.Module) -> bool:
    return type(module).__module__.partition(".")[0] not in ("bridge", "torch", "stable_baselines3", "sb3_contrib")


def _try_once(policy: Policy, label: str) -> None:
    state = None if policy.initial_state is None else policy.initial_state[None]
    with torch.no_grad():
        parameters, _ = policy.network([torch.zeros(1, *one.shape) for one in policy.inputs], state, None)
    if parameters.shape != (1, policy.heads[0].width):
        message = f"The weights in {label} do not fit its action space. It is damaged: copy or save it again."
        raise InputError(message, code="damaged-file")


def wrapped(policy: Policy, saved: Saved, statistics: Statistics | None, frames: int) -> Policy:
    """`policy` behind VecNormalize and, if `frames` is over 1, a stack in its own memory."""
    if frames > 1:
        policy = _with(policy, *_unrecorded_axes(policy, saved))
    if statistics is None or not statistics.mean:
        facts = ("VecNormalize normalized rewards only, so nothing of it is needed",) if statistics else ()
        policy = dataclasses.replace(policy, facts=(*policy.facts, *facts))
        return stack_frames(policy, frames) if frames > 1 else policy
    if not statistics.clip > 0:
        raise InputError(f"{statistics.label} clips to {statistics.clip}. Save it again.", code="damaged-file")
    fact = f"VecNormalize is baked in, from {statistics.label}, with clipping at {statistics.clip:g}"
    inputs = tuple(_as_sent(one, statistics) for one in policy.inputs)
    policy = dataclasses.replace(policy, inputs=inputs, facts=(*policy.facts, fact))
    if statistics.frames == 1:
        policy = _normalized(policy, statistics)
        return stack_frames(policy, frames) if frames > 1 else policy
    if frames == 1:
        message = (
            f"Training normalized each observation and then stacked {statistics.frames}, so an episode began with "
            f"frames of normalized zeros. Unity's stacking begins with raw zeros: actions differ for the first "
            f"{statistics.frames - 1} decisions of each episode. For an exact model, set source.frame_stack to "
            f"{statistics.frames} and Stacked Vectors to 1."
        )
        return _with(_normalized(policy, statistics.tiled(saved)), Finding("stack-start-differs", "warning", message))
    stacked = stack_frames(policy, frames)
    if any(one.shape != statistics.shapes[one.key] for one in stacked.inputs):
        raise InputError(
            f"source.frame_stack is {frames}, but {statistics.label} shows a stack of {statistics.frames} frames of "
            f"{[list(shape) for shape in statistics.shapes.values()]}. Correct the number, or leave the key out."
        )
    reference = _after(statistics, inputs, stacked.reference)
    return dataclasses.replace(stack_frames(policy, frames, _normalizers(statistics, inputs)), reference=reference)


def wrapper_findings(names: Sequence[str]) -> list[Finding]:
    message = (
        f"Training wrapped the environment in {', '.join(names)}, which the model does not contain. Whatever that "
        "does to observations or actions, the game must do too."
    )
    return [Finding("env-wrappers", "warning", message)] if names else []


def split_stack_findings(policy: Policy, profile: Profile, stacked: int) -> list[Finding]:
    """For a policy that leaves to Unity the `stacked` frames that training is known to have had."""
    if stacked < 2 or len(profile.read_sensors) <= len(policy.inputs):
        return []
    message = (
        f"Training stacked {stacked} whole observations, and here an observation comes from several sensors. Unity "
        f"stacks each sensor by itself, which gives the values in another order. Set source.frame_stack to {stacked}, "
        "and turn stacking off in Unity."
    )
    return [Finding("stack-order-differs", "warning", message)]


def _with(policy: Policy, *findings: Finding) -> Policy:
    return dataclasses.replace(policy, findings=(*policy.findings, *findings))


def _unrecorded_axes(policy: Policy, saved: Saved) -> list[Finding]:
    """VecFrameStack finds the channels only of a uint8 image; of anything else it stacks the last axis unless told."""
    spaces = leaves(saved.observation_space)
    doubtful = [str(one) for one in policy.inputs if one.layout == "chw" and not is_image(spaces[one.key])]
    message = (
        f"Frames of {', '.join(doubtful)} are joined on the channel axis. VecFrameStack does that for this space only "
        "with channels_order='first'. If training left that out, leave source.frame_stack out and stack in the game."
    )
    return [Finding("stack-axis-assumed", "warning", message)] if doubtful and not saved.own else []


def _as_sent(one: Input, statistics: Statistics) -> Input:
    """VecNormalize replaces an image's space, so only its last observation shows that pixels were bytes."""
    if one.layout and one.key in statistics.mean and one.key in statistics.last:
        return dataclasses.replace(one, pixel_range=(0, 255)) if statistics.last[one.key].dtype == np.uint8 else one
    return one


def _normalizers(statistics: Statistics, inputs: Sequence[Input]) -> list[nn.Module]:
    mean, std, clip = statistics.mean, statistics.std, statistics.clip if statistics.clip < 3e38 else None
    return [Normalize(mean[one.key], std[one.key], clip) if one.key in mean else nn.Identity() for one in inputs]


def _normalized(policy: Policy, statistics: Statistics) -> Policy:
    network = Preceded(_normalizers(statistics, policy.inputs), policy.network)
    return dataclasses.replace(policy, network=network, reference=_after(statistics, policy.inputs, policy.reference))


def _after(statistics: Statistics, inputs: Sequence[Input], reference: Reference | None) -> Reference | None:
    if reference is None:
        return None
    return lambda episode: reference([statistics.apply(one.key, x) for one, x in zip(inputs, episode, strict=True)])
