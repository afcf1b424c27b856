"""VecNormalize and VecFrameStack, as steps ahead of a policy."""

import dataclasses

import numpy as np

from bridge.checkpoints.spaces import leaves
from bridge.errors import InputError
from bridge.findings import Finding
from bridge.policy import Input, Policy
from bridge.policy.frames import stack_frames
from bridge.profile import Profile
from bridge.sources.sb3.observations import is_image
from bridge.sources.sb3.saved import SavedModel
from bridge.sources.sb3.vec_normalize import VecNormalizeState


def with_wrappers(policy: Policy, saved: SavedModel, normalizer: VecNormalizeState | None, frames: int) -> Policy:
    """`policy` behind `normalizer`, and a stack of `frames` if that lay between the two.

    A stack on the game's side of VecNormalize is added later, as for every source.
    """
    if frames > 1:
        policy = policy.with_findings(_stack_axis_findings(policy, saved))
    if normalizer is None:
        return policy
    if not normalizer.mean:
        return policy.with_facts(["VecNormalize normalized rewards only, so nothing of it is needed"])
    if not normalizer.clip > 0:
        raise InputError(f"{normalizer.label} clips to {normalizer.clip}. Save it again.", code="damaged-file")

    policy = dataclasses.replace(policy, inputs=tuple(_with_pixel_range(one, normalizer) for one in policy.inputs))
    if normalizer.frames == 1:  # Any stack lay between the game and VecNormalize.
        return _normalized(policy, normalizer)
    if frames == 1:
        message = (
            f"Training normalized each observation and then stacked {normalizer.frames}, so an episode began with "
            f"frames of normalized zeros. Unity's stacking begins with raw zeros: actions differ for the first "
            f"{normalizer.frames - 1} decisions of each episode. For an exact model, set source.frame_stack to "
            f"{normalizer.frames} and Stacked Vectors to 1."
        )
        policy = _normalized(policy, normalizer.tiled(saved))
        return policy.with_findings([Finding("stack-start-differs", "warning", message)])
    policy = stack_frames(policy, frames)
    if any(one.shape != normalizer.shapes[one.key] for one in policy.inputs):
        raise InputError(
            f"source.frame_stack is {frames}, but {normalizer.label} shows a stack of {normalizer.frames} frames of "
            f"{[list(shape) for shape in normalizer.shapes.values()]}. Correct the number, or leave the key out."
        )
    return _normalized(policy, normalizer)


def stack_order_findings(policy: Policy, profile: Profile, frames: int) -> list[Finding]:
    """A warning where Unity is left to stack training's `frames`, and would put the values in another order."""
    if frames < 2 or len(profile.read_sensors) <= len(policy.inputs):
        return []
    message = (
        f"Training stacked {frames} whole observations, and here an observation comes from several sensors. Unity "
        f"stacks each sensor by itself, which gives the values in another order. Set source.frame_stack to {frames}, "
        "and turn stacking off in Unity."
    )
    return [Finding("stack-order-differs", "warning", message)]


def _normalized(policy: Policy, normalizer: VecNormalizeState) -> Policy:
    fact = f"VecNormalize is baked in, from {normalizer.label}, with clipping at {normalizer.clip:g}"
    return policy.with_steps([normalizer.steps(one.key) for one in policy.inputs], facts=[fact])


def _stack_axis_findings(policy: Policy, saved: SavedModel) -> list[Finding]:
    """A warning where the axis of the stack is assumed. VecFrameStack finds the channels only of a uint8 image."""
    spaces = leaves(saved.observation_space)
    doubtful = [str(one) for one in policy.inputs if one.layout == "chw" and not is_image(spaces[one.key])]
    if not doubtful or saved.copy_submodule:
        return []
    message = (
        f"Frames of {', '.join(doubtful)} are joined on the channel axis. VecFrameStack does that for this space only "
        "with channels_order='first'. If training left that out, leave source.frame_stack out and stack in the game."
    )
    return [Finding("stack-axis-assumed", "warning", message)]


def _with_pixel_range(one: Input, normalizer: VecNormalizeState) -> Input:
    """Give a normalized image its range. VecNormalize replaces its space, so only the last observation shows bytes."""
    last = normalizer.last_raw.get(one.key)
    if one.layout and one.key in normalizer.mean and last is not None and last.dtype == np.uint8:
        return dataclasses.replace(one, pixel_range=(0, 255))
    return one
