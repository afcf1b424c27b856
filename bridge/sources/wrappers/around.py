"""The wrappers of one conversion, from its profile or from an environment, put around whatever a source reads."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import InputError, ObservationMismatchError
from bridge.findings import Finding
from bridge.policy import Input, Policy
from bridge.policy.playing import own_reference
from bridge.policy.steps import Normalize
from bridge.profile import Profile
from bridge.profile.frameworks import Framework
from bridge.profile.wrappers import Wrapper
from bridge.sources.bare.statistics import SavedValues
from bridge.sources.wrappers import listed, shapes
from bridge.sources.wrappers.environment import EnvLayer, outermost_layer
from bridge.sources.wrappers.live import (
    LiveWrappers,
    action_keys,
    keys_for_source,
    live_facts,
    live_findings,
    read_wrappers,
    through_real_wrappers,
)

Load = Callable[[Profile], Policy]


def with_listed_wrappers(load: Load, profile: Profile, wrappers: Sequence[Wrapper]) -> Policy:
    """Load a policy, and put around it the wrappers that its profile lists."""
    kinds = {wrapper.kind for wrapper in wrappers}
    from_sensors = outputs = None
    if profile.read_sensors and kinds & {"flatten", "stack", "transpose", "reshape"}:
        from_sensors = shapes.game_inputs(profile.read_sensors, wrappers)
        outputs = shapes.policy_side(wrappers, from_sensors)
    policy = load(_policy_side_profile(profile, wrappers, outputs, normalizer_known="normalize" in kinds))
    saved = SavedValues(policy.checkpoint_values or {}, profile.source.checkpoint)

    if from_sensors is not None and kinds & {"flatten", "reshape"}:  # Only the sensors know the shapes before those.
        inputs, wrappers = _in_policy_order(from_sensors, wrappers, policy)
    else:
        inputs = shapes.game_side(wrappers, policy.inputs)
    policy = listed.reading_inputs(policy, shapes.policy_side(wrappers, inputs))
    policy = listed.with_observation_wrappers(policy, wrappers, inputs, saved)
    policy = listed.with_action_wrappers(policy, wrappers)
    return listed.with_report(policy, wrappers)


def with_live_wrappers(load: Load, profile: Profile, framework: Framework | None, env: Any) -> Policy:
    """Load a policy, and put around it the wrappers of `env`, which the caller passed."""
    found = read_wrappers(outermost_layer(env))
    return _with_found(load, profile, framework, found, shapes.policy_side(found.wrappers, found.inputs))


def with_own_wrappers(load: Load, profile: Profile, framework: Framework, env: Any) -> Policy:
    """Load a live model, and put around it the wrappers of `env`, which it holds."""
    # Its source has keys for some wrappers. If the profile uses one, the source handles all of those itself.
    source_wrappers = framework.wrapper_keys
    uses_keys = any(profile.source.model_fields_set & keys.keys() for keys in source_wrappers.values())
    found = read_wrappers(outermost_layer(env), source_wrappers if uses_keys else ())
    if any(layer.is_a(*source_wrappers) for layer in found.observations_from.chain()):
        # They lie inside a wrapper that we cannot rebuild, and the source bakes them in even so.
        return without_live_wrappers(load, profile, framework, env)
    outputs = shapes.policy_side(found.wrappers, found.inputs) if found.observation_layers else None
    policy = _with_found(load, profile, framework, found, outputs)

    unasked = [layer.name for layer in found.baked if not layer.is_a(*source_wrappers)]
    if not unasked or profile.wrappers is not None:
        return policy
    message = (
        f"The model contains the environment's {', '.join(unasked)}, so the game must send raw observations and "
        "take the actions as they are. Release 0.1.0 left that work to the game. Pass wrappers='auto' to accept "
        "this, or wrappers='none' if your game does it already."
    )
    return policy.with_findings([Finding("wrappers-baked", "warning", message)])


def without_live_wrappers(load: Load, profile: Profile, framework: Framework, env: Any) -> Policy:
    """Load a live model, and warn of all the wrappers of `env` that its source does not handle itself."""
    found = read_wrappers(outermost_layer(env), framework.wrapper_keys)
    names = found.left_out + [layer.name for layer in found.baked]
    return load(profile).with_findings(listed.left_to_game(names))


def refuse_repeated_normalizer(policy: Policy) -> None:
    """Statistics that were both listed and found by the source would be applied twice."""
    for steps in policy.steps:
        normalizers = [step for step in steps if isinstance(step, Normalize)]
        for earlier, later in itertools.combinations(normalizers, 2):
            if _same_statistics(earlier, later):
                raise InputError(
                    f"The same observation statistics would be applied twice: from {earlier.origin or 'the file'} "
                    f"and from {later.origin or 'the checkpoint'}. Remove one of them, or set its key to none.",
                    code="bad-profile",
                )


def _same_statistics(first: Normalize, second: Normalize) -> bool:
    if not first.statistics[0].any():  # With a mean of zero, it may be a placeholder that changes nothing.
        return False
    one = np.concatenate([np.ravel(part) for part in first.statistics])
    other = np.concatenate([np.ravel(part) for part in second.statistics])
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-4, atol=1e-7)


def _with_found(
    load: Load, profile: Profile, framework: Framework | None, found: LiveWrappers, outputs: Sequence[Input] | None
) -> Policy:
    """Load a policy inside the wrappers that were `found`. The source is told that it reads `outputs`, if given."""
    inner = _policy_side_profile(profile, found.wrappers, outputs)
    inner = inner.model_copy(update={"wrappers": tuple(found.wrappers)})
    inner = with_unset_keys(inner, keys_for_source(found, framework))
    inner = _without_repeated_stack(inner, found)
    inner = _with_actions_of(inner, found.outer)
    policy = _bake(load(inner), found)
    findings = listed.left_to_game(found.left_out) + live_findings(found)
    return policy.with_facts(live_facts(found)).with_findings(findings)


def _bake(policy: Policy, found: LiveWrappers) -> Policy:
    """Add the wrappers as steps, and make copies of the real ones the reference."""
    inputs, wrappers = list(policy.inputs), found.wrappers
    if found.observation_layers:
        inputs, wrappers = _in_policy_order(found.inputs, wrappers, policy)
        inputs = _with_known_layouts(inputs, wrappers, policy)
        policy = listed.reading_inputs(policy, shapes.policy_side(wrappers, inputs))
    else:
        policy = dataclasses.replace(policy, inputs=tuple(_with_bounds(one, found.inputs) for one in inputs))
    if not found.baked:
        return policy

    reference = through_real_wrappers(found, inputs, policy.inputs, policy.reference or own_reference(policy))
    compared_with = policy.compared_with if policy.reference else ()
    policy = listed.with_observation_wrappers(policy, wrappers, inputs, SavedValues({}, Path()))
    policy = listed.with_action_wrappers(policy, wrappers)
    return dataclasses.replace(policy, reference=reference, compared_with=(*compared_with, "wrappers"))


def _with_bounds(one: Input, game_inputs: Sequence[Input]) -> Input:
    """A bare network records nothing of its observations, and the environment's space does."""
    for known in game_inputs:
        if (known.key, known.shape) == (one.key, one.shape) and one.bounds is None:
            pixel_range = one.pixel_range or known.pixel_range
            return dataclasses.replace(one, bounds=known.bounds, whole=known.whole, pixel_range=pixel_range)
    return one


def _with_known_layouts(inputs: Sequence[Input], wrappers: Sequence[Wrapper], policy: Policy) -> list[Input]:
    """A space only suggests which end of an image holds its channels. The policy may know."""
    if any(wrapper.kind in ("flatten", "reshape") for wrapper in wrappers):
        return list(inputs)
    try:
        derived = shapes.game_side(wrappers, policy.inputs)
    except InputError:  # The policy transposes by itself, or does not fit, which is reported later.
        return list(inputs)
    results = []
    for one, known in zip(inputs, derived, strict=True):
        if one.layout and known.layout and one.shape == known.shape and not known.layout_guessed:
            one = dataclasses.replace(one, layout=known.layout, layout_guessed=False)
        results.append(one)
    return results


def _in_policy_order(
    inputs: Sequence[Input], wrappers: Sequence[Wrapper], policy: Policy
) -> tuple[list[Input], list[Wrapper]]:
    """Order the game's inputs as the policy does. A key that it does not read is dropped, with that key's wrappers."""
    outputs = shapes.policy_side(wrappers, inputs)
    by_key = {one.key: one for one in inputs}
    keys = [one.key for one in policy.inputs]
    if len(outputs) == len(inputs) and by_key.keys() >= set(keys):
        kept = [wrapper for wrapper in wrappers if wrapper.observation_key in (None, *keys)]
        return [dataclasses.replace(by_key[one.key], action_mask=one.action_mask) for one in policy.inputs], kept
    if len(outputs) != len(keys):
        raise ObservationMismatchError(
            f"The wrappers give {', '.join(map(str, outputs))}, but the policy reads "
            f"{', '.join(map(str, policy.inputs))}. Check that they are those of its training, and give each entry "
            "of `observations` its `key`."
        )
    return list(inputs), list(wrappers)


def _policy_side_profile(
    profile: Profile, wrappers: Sequence[Wrapper], outputs: Sequence[Input] | None, *, normalizer_known: bool = True
) -> Profile:
    """The profile as a source needs it: `observations` and the bounds of `actions` are those of the game's side.

    `normalizer_known` says that there is no normalizer to ask about, beside any among the wrappers.
    """
    if outputs is not None:
        profile = profile.model_copy(update={"observations": tuple(shapes.sensor_for(one) for one in outputs)})
    if profile.source.bounds is None and any(wrapper.kind.endswith("_actions") for wrapper in wrappers):
        profile = profile.with_actions(low=None, high=None)
    if normalizer_known:
        profile = with_unset_keys(profile, {"normalizer": ()})
    return profile


def with_unset_keys(profile: Profile, keys: dict[str, object]) -> Profile:
    """Set those of these keys under `source` that the user has not."""
    unset = {key: value for key, value in keys.items() if key not in profile.source.model_fields_set}
    return profile.with_source(**unset)


def _with_actions_of(profile: Profile, outer: EnvLayer) -> Profile:
    if profile.actions.continuous is not None or profile.actions.branches is not None:
        return profile
    return profile.with_actions(**action_keys(outer))


def _without_repeated_stack(profile: Profile, found: LiveWrappers) -> Profile:
    """`source.frame_stack` may say again what the environment shows."""
    frames = {wrapper.stack.frames for wrapper in found.wrappers if wrapper.stack}
    given = profile.source.frame_stack
    if not frames or given == 1:
        return profile
    if frames != {given}:
        raise InputError(f"source.frame_stack is {given}, but the environment stacks {max(frames)}. Remove the key.")
    return profile.with_source(frame_stack=1)
