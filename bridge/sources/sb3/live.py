"""A policy from a live SB3 model, or its `.policy`.

Its wrappers are read by `bridge.sources.wrappers`. VecNormalize and VecFrameStack are left to this file where the
profile has `vecnormalize` or `frame_stack`, or where the game does the work of the others.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

from bridge.errors import InputError, UnsupportedError
from bridge.findings import Finding
from bridge.policy import Policy
from bridge.policy.frames import stack_frames
from bridge.profile import Profile
from bridge.sources.factory_key import unused_arguments
from bridge.sources.sb3.live_policy import describe_policy, policy_with_reference, refuse_overrides
from bridge.sources.sb3.pairing import choose_normalizer
from bridge.sources.sb3.saved import SavedModel
from bridge.sources.sb3.vec_normalize import VecNormalizeState, describe_vec_normalize
from bridge.sources.sb3.wrappers import stack_order_findings, with_wrappers
from bridge.sources.sb3.zoo import ZooRun
from bridge.sources.user_code import unwrap
from bridge.sources.wrappers.environment import EnvLayer, outermost_layer


def environment_of(value: Any) -> Any:
    """The environment that a model holds. Its `.policy` has none."""
    return vars(value).get("env")


def from_object(value: Any, profile: Profile) -> Policy:
    """The policy of a live model. Nothing of the user's is changed."""
    module = unwrap(getattr(value, "policy", value))
    if not (isinstance(module, nn.Module) and hasattr(module, "predict") and hasattr(module, "optimizer_class")):
        raise InputError(f"Cannot convert this {type(value).__name__}. Pass the SB3 model, or its `.policy`.")
    if profile.source.factory or profile.source.activation_fn:
        message = "A live SB3 model brings its own code. Remove source.factory and source.activation_fn."
        raise InputError(message, code="bad-profile")
    attributes: dict[str, Any] = {} if value is module else vars(value)
    saved = describe_policy(module, f"This {type(value).__name__}", attributes.get)
    policy = policy_with_reference(value, module, saved).with_findings(unused_arguments(profile.source, saved.label))
    return _with_live_wrappers(policy, saved, environment_of(value), profile)


def _with_live_wrappers(policy: Policy, saved: SavedModel, env: Any, profile: Profile) -> Policy:
    """`policy` behind the VecNormalize and the VecFrameStack of `env`, which may be None."""
    envs = [] if env is None else outermost_layer(env).chain()
    stacks = _wrappers(envs, "VecFrameStack", only_one=not _leaves_stack_to_game(profile))
    normalizer, findings = _normalizer(envs, saved, profile)
    frames = profile.source.frame_stack
    if stacks:
        frames = _frames_in_memory(stacks[0], policy, profile)
        if frames == 1:
            findings += stack_order_findings(policy, profile, int(stacks[0].stacked_obs.n_stack))
    policy = with_wrappers(policy.with_findings(findings), saved, normalizer, frames)
    if frames > policy.frames and profile.source.frame_stack == 1:  # Only the environment has told of this stack.
        policy = stack_frames(policy, frames)
    return policy


def _normalizer(
    envs: Sequence[EnvLayer], saved: SavedModel, profile: Profile
) -> tuple[VecNormalizeState | None, list[Finding]]:
    source = profile.source
    if source.vecnormalize == "none" and profile.lists_normalizer:
        return None, []
    wrappers = [] if source.vecnormalize else _wrappers(envs, "VecNormalize", only_one=True)
    if not wrappers:
        return choose_normalizer(saved, source.vecnormalize, None, ZooRun(), settled=bool(envs))
    (wrapper,) = wrappers
    refuse_overrides(wrapper, ("normalize_obs", "_normalize_obs", "step_wait"))
    normalizer = describe_vec_normalize(wrapper, "the model's environment", saved)
    if not normalizer.frames:
        raise UnsupportedError(
            "A wrapper between VecNormalize and the model changes the observations' shape, and is not "
            "VecFrameStack. Put VecNormalize outside it."
        )
    return normalizer, []


def _wrappers(envs: Sequence[EnvLayer], name: str, *, only_one: bool) -> list[Any]:
    """The wrappers of the class `name`, from the outermost in."""
    found = [layer.env for layer in envs if layer.is_a(name)]
    if only_one and len(found) > 1:
        raise UnsupportedError(f"The model's environment has {len(found)} {name} wrappers. Train with one.")
    return found


def _leaves_stack_to_game(profile: Profile) -> bool:
    return profile.source.frame_stack == 1 and "frame_stack" in profile.source.model_fields_set


def _frames_in_memory(stack: Any, policy: Policy, profile: Profile) -> int:
    """How many frames the model must keep: all of the stack, unless the profile shows that Unity stacks them."""
    stated = profile.source.frame_stack
    frames = int(stack.stacked_obs.n_stack)
    if stated not in (1, frames):
        raise InputError(
            f"source.frame_stack is {stated}, but the model's VecFrameStack stacks {frames}. Remove the key."
        )
    sent_size = sum(math.prod(sensor.shape) for sensor in profile.read_sensors)
    unity_stacks = sent_size == sum(one.size for one in policy.inputs)
    if _leaves_stack_to_game(profile) or (stated == 1 and unity_stacks):
        return 1
    _check_stack_axis(stack, policy)
    return frames


def _check_stack_axis(stack: Any, policy: Policy) -> None:
    parts = getattr(stack.stacked_obs, "sub_stacked_observations", {"": stack.stacked_obs})
    for one in policy.inputs:
        part = parts[one.key]
        transposed_later = tuple(part.stacked_shape) != one.shape
        on_first_axis = part.channels_first or transposed_later
        if len(one.shape) > 1 and on_first_axis != (one.layout == "chw"):
            raise UnsupportedError(
                f"VecFrameStack joins the frames of {one} on an axis that is not its channels, or for a table its "
                "last. Set source.frame_stack to 1, and stack them that way in the game."
            )
