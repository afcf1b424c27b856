"""A list of wrappers, turned into steps around a policy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bridge.arrays import Array
from bridge.errors import ActionMismatchError, InputError, ObservationMismatchError
from bridge.findings import Finding
from bridge.policy import Continuous, Input, Policy
from bridge.policy.steps import Affine, Clip, Flatten, OneHot, Permute, Reshape, Stack, Step, action_steps
from bridge.profile.wrappers import FrameStack, Wrapper
from bridge.sources.bare.inputs import fitted
from bridge.sources.bare.statistics import SavedValues, normalize_step
from bridge.sources.wrappers.shapes import affected_inputs, after_wrapper, join_order, stack_axis

_FACTS = {
    "normalize": "normalized",
    "clip": "clipped",
    "rescale": "rescaled",
    "flatten": "flattened",
    "stack": "stacked",
    "transpose": "transposed",
    "reshape": "reshaped",
    "clip_actions": "clipped",
    "rescale_actions": "rescaled",
}


def reading_inputs(policy: Policy, given: Sequence[Input]) -> Policy:
    """Let a policy take what the outermost wrapper gives, which may differ from its inputs in form but not in content.

    SB3, for one, transposes an image by itself, and a bare network reads an index as a one-hot.
    """
    steps = [_adapting_steps(one, wanted) for one, wanted in zip(given, policy.inputs, strict=True)]
    return policy.with_steps(steps, inputs=given)


def with_observation_wrappers(
    policy: Policy, wrappers: Sequence[Wrapper], inputs: Sequence[Input], saved: SavedValues
) -> Policy:
    """Put wrappers ahead of a policy that takes what they make of the game's `inputs`."""
    stages = []
    for wrapper in wrappers:
        if wrapper.changes_observations:
            stages.append((wrapper, inputs))
            inputs = after_wrapper(wrapper, inputs)
    for wrapper, given in reversed(stages):
        steps: list[list[Step]] = [[] for _ in given]
        for index in affected_inputs(wrapper, given):
            steps[index] = _observation_steps(wrapper, given[index], saved)
        policy = policy.with_steps(steps, inputs=given, join=join_order(wrapper, given))
    return policy


def with_action_wrappers(policy: Policy, wrappers: Sequence[Wrapper]) -> Policy:
    """Put wrappers after a policy's continuous actions, which meet the outermost one first."""
    size = sum(head.size for head in policy.heads if isinstance(head, Continuous))
    for wrapper in reversed(wrappers):
        interval = wrapper.clip_actions or wrapper.rescale_actions
        if interval is None:
            continue
        rescale = wrapper.rescale_actions is not None
        low, high = action_bounds(interval.low, interval.high, size, f"`{wrapper.kind}` in `wrappers`", finite=rescale)
        if not rescale:
            _check_order(low, high, wrapper)
        policy = policy.with_action_steps(steps_by_head(policy, low, high, rescale=rescale, clip=not rescale))
    return policy


def steps_by_head(policy: Policy, low: Array, high: Array, *, rescale: bool, clip: bool) -> list[list[Step]]:
    """The `action_steps` of each continuous head. `low` and `high` are for all continuous actions together."""
    steps = []
    start = 0
    for head in policy.heads:
        if isinstance(head, Continuous):
            own = slice(start, start + head.size)
            steps.append(action_steps(low[own], high[own], rescale=rescale, clip=clip))
            start += head.size
    return steps


def action_bounds(low: ArrayLike, high: ArrayLike, size: int, setting: str, *, finite: bool) -> tuple[Array, Array]:
    """Spell out both ends for each of `size` continuous actions."""
    low, high = np.ravel(low), np.ravel(high)
    if not size or len(low) not in (1, size) or len(high) not in (1, size):
        raise ActionMismatchError(
            f"{setting} has {max(len(low), len(high))} values, but the policy has {size} continuous actions. Give one "
            "number, or one for each."
        )
    if finite and not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise InputError(f"{setting} needs a finite `low` and `high`. Add them.", code="bad-profile")
    return np.broadcast_to(low, size), np.broadcast_to(high, size)


def with_report(policy: Policy, wrappers: Sequence[Wrapper]) -> Policy:
    """Say what a profile's list put into the policy, and what it leaves to the game."""
    facts = []
    to_observations = [_FACTS[wrapper.kind] for wrapper in wrappers if wrapper.changes_observations]
    if to_observations:
        facts.append(f"observations are {', then '.join(to_observations)}, as `wrappers` says")
    to_actions = [_FACTS[wrapper.kind] for wrapper in reversed(wrappers) if wrapper.kind.endswith("_actions")]
    if to_actions:
        facts.append(f"actions are {', then '.join(to_actions)}, as `wrappers` says")
    findings = left_to_game([wrapper.in_game for wrapper in wrappers if wrapper.in_game])
    return policy.with_facts(facts).with_findings(findings)


def left_to_game(names: Sequence[str]) -> list[Finding]:
    """Warn of wrappers that are not in the model."""
    if not names:
        return []
    message = (
        f"Training wrapped the environment in {', '.join(names)}, which the model does not contain. Whatever that "
        "does to observations or actions, the game must do too."
    )
    return [Finding("env-wrappers", "warning", message)]


def _adapting_steps(given: Input, wanted: Input) -> list[Step]:
    if given.shape == wanted.shape:
        return []
    if given.categories and not wanted.categories and sum(given.categories) == wanted.size:
        return [Flatten(), OneHot(given.categories), Reshape(wanted.shape)]
    if given.layout == "hwc" and wanted.layout == "chw" and wanted.shape == (given.shape[2], *given.shape[:2]):
        return [Permute(2, 0, 1)]
    given_axes = [size for size in given.shape if size > 1]
    wanted_axes = [size for size in wanted.shape if size > 1]
    if given.size == wanted.size and (given_axes == wanted_axes or min(len(given_axes), len(wanted_axes)) == 1):
        return [Reshape(wanted.shape)]
    raise ObservationMismatchError(
        f"The wrappers give {given}, but the policy reads {wanted}. Check that they are all there, in training's "
        "order, and that `observations` has the game's own shapes."
    )


def _observation_steps(wrapper: Wrapper, one: Input, saved: SavedValues) -> list[Step]:
    if wrapper.normalize is not None:
        return [normalize_step(wrapper.normalize, one, saved, "wrappers.normalize")]
    if wrapper.clip is not None:
        low, high = _fit(wrapper.clip.low, one), _fit(wrapper.clip.high, one)
        _check_order(low, high, wrapper)
        return [Clip(low, high)]
    if wrapper.rescale is not None:
        return [Affine(_fit(wrapper.rescale.scale, one), _fit(wrapper.rescale.offset, one))]
    if wrapper.stack is not None:
        return _stack_steps(wrapper.stack, one)
    if wrapper.transpose is not None:
        return [Permute(*wrapper.transpose)]
    if wrapper.reshape is not None:
        return [Reshape(wrapper.reshape)]
    return [Flatten(), OneHot(one.categories)] if one.categories else [Flatten()]


def _stack_steps(stack: FrameStack, one: Input) -> list[Step]:
    axis = stack_axis(stack, one)
    if isinstance(stack.padding, str):
        return [Stack(stack.frames, axis, stack.padding)]
    # Memory starts at zero, so frames are kept as their difference from the padding.
    padding = np.broadcast_to(_fit(stack.padding, one), one.shape)
    stacked_padding = Stack(stack.frames, axis, "first").numpy(padding[None])[0]
    return [Affine(1.0, -padding), Stack(stack.frames, axis, "zeros"), Affine(1.0, stacked_padding)]


def _fit(values: float | Sequence[float], one: Input) -> Array:
    return fitted(np.ravel(values), one, "The numbers in `wrappers`")


def _check_order(low: Array, high: Array, wrapper: Wrapper) -> None:
    if not (low <= high).all():
        raise InputError(f"`{wrapper.kind}` in `wrappers` has `low` above `high`. Correct them.", code="bad-profile")
