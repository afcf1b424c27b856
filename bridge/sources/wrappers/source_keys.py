"""The keys under `source` that each stand for one wrapper: `normalizer`, `frame_stack`, `squash` and `bounds`."""

import numpy as np

from bridge.errors import InputError, MissingKeyError, ObservationMismatchError
from bridge.messages import BLANK
from bridge.policy import Continuous, Policy
from bridge.policy.frames import stack_frames
from bridge.policy.steps import Normalize, Stack, Step, Tanh
from bridge.profile import Profile
from bridge.sources.bare.continuous import action_facts, stated_bounds
from bridge.sources.bare.statistics import with_normalizers
from bridge.sources.wrappers.listed import action_bounds, steps_by_head


def with_observation_keys(policy: Policy, profile: Profile) -> Policy:
    """Add `source.normalizer` and `source.frame_stack`, unless the source has.

    Statistics that fit the whole stack apply to it. Those that fit only one frame apply before it is stacked.
    """
    frames = profile.source.frame_stack if policy.frames == 1 else 1
    for steps in policy.steps:
        if any(isinstance(step, Normalize) and step.origin == "source.normalizer" for step in steps):
            return _stacked(policy, frames)
    values = policy.checkpoint_values or {}
    try:
        return _stacked(with_normalizers(policy, profile, values), frames)
    except ObservationMismatchError as error:
        if frames == 1:
            advice = "If they are those of one frame of a stack, set source.frame_stack."
            raise ObservationMismatchError(f"{error} {advice}") from error
    return with_normalizers(_stacked(policy, frames), profile, values)


def ask_for_stack_axis(policy: Policy, profile: Profile) -> None:
    """`source.frame_stack` joins frames on the last axis. Ask where training may as well have used another."""
    frames = profile.source.frame_stack
    sensor_shapes = [sensor.shape for sensor in profile.read_sensors]
    for one, steps in zip(policy.inputs, policy.steps, strict=True):
        on_last_axis = any(isinstance(step, Stack) and step.axis == "last" for step in steps)
        if frames == 1 or len(one.shape) == 1 or not on_last_axis:
            continue
        if one.layout:
            could_be_first = one.shape[0] == frames
            confirmed = (one.shape[2], *one.shape[:2]) in sensor_shapes
        else:
            could_be_first = one.shape[0] % frames == 0
            confirmed = one.shape in sensor_shapes
        if could_be_first and not confirmed:
            stacked = [*one.shape[:-1], one.shape[-1] * frames]
            raise MissingKeyError(
                f"The policy reads {stacked}, which may be a stack of {frames} frames in more than one way. Remove "
                "source.frame_stack, and say how training stacked them.",
                {"wrappers": stack_question(frames)},
            )


def stack_question(frames: int) -> str:
    """The line to fill in for a stack of which only the number of frames is known."""
    entry = f"[{{stack: {{frames: {frames}, axis: {BLANK}, padding: {BLANK}}}}}]"
    return f"{entry}  # gymnasium: new, and first (or zeros); SB3: last (or first), and zeros"


def with_action_keys(policy: Policy, profile: Profile) -> Policy:
    """Add `source.squash` and `source.bounds`, for a source that reads its own actions from the checkpoint.

    They then say what the environment did to those actions.
    """
    squash, bounds = profile.source.squash, profile.source.bounds
    if squash is None and bounds is None:
        return policy
    heads = [head for head in policy.heads if isinstance(head, Continuous)]
    _refuse_recorded(heads, profile)
    steps: list[list[Step]] = [[] for _ in heads]
    if bounds in ("clip", "rescale"):
        rescale = bounds == "rescale"
        low, high = stated_bounds(profile)
        low, high = action_bounds(low, high, sum(head.size for head in heads), "`actions`", finite=rescale)
        steps = steps_by_head(policy, low, high, rescale=rescale, clip=True)
    if squash == "tanh":
        steps = [[Tanh(), *own] for own in steps]
    return policy.with_action_steps(steps).with_facts(action_facts(profile.source))


def _stacked(policy: Policy, frames: int) -> Policy:
    if frames == 1:
        return policy
    for one in policy.inputs:
        fits_first_axis_only = one.shape[0] % frames == 0 and one.shape[-1] % frames != 0
        if fits_first_axis_only and one.layout != "chw":
            raise MissingKeyError(
                f"source.frame_stack joins frames on the last axis, and {one} is no such stack of {frames}. Remove "
                "the key, and say how training stacked them.",
                {"wrappers": stack_question(frames)},
            )
    return stack_frames(policy, frames)


def _refuse_recorded(heads: list[Continuous], profile: Profile) -> None:
    """A key that only repeats or denies what the checkpoint records would apply it twice, or seem to remove it."""
    source = profile.source
    key = "source.squash" if source.squash else "source.bounds"
    if not heads:
        raise InputError(f"{key} is for continuous actions, and the policy has none. Remove it.", code="bad-profile")
    for head in heads:
        if head.bounds is None or not np.isfinite(head.bounds).any():
            continue
        from_unit_range = bool(np.allclose(head.bounds[0], -1) and np.allclose(head.bounds[1], 1))
        if source.squash or source.bounds == "none" or (source.bounds == "rescale" and not from_unit_range):
            raise InputError(
                f"{key} has no meaning for {source.checkpoint}, which records how its actions reach their bounds. "
                "Remove the key. What the environment did to them after that goes under `wrappers`.",
                code="bad-profile",
            )
