"""A policy from a live SB3 model, or its `.policy`. Nothing of the user's is changed."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.spaces import Box, CompositeSpace, read_space
from bridge.errors import InputError, UnsupportedError
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.copies import detached
from bridge.sources.sb3.actor import family_of
from bridge.sources.sb3.assemble import bare_policy, split_stack_findings, wrapped, wrapper_findings
from bridge.sources.sb3.features import custom_extractor
from bridge.sources.sb3.pairing import pair
from bridge.sources.sb3.saved import PACKAGES, Saved, class_name, weights_of
from bridge.sources.sb3.statistics import statistics_of
from bridge.sources.sb3.zoo import Zoo

# What lies between the modules, which we rebuild and so cannot follow if it is overridden.
_GLUE = ("predict", "_predict", "extract_features", "get_distribution", "_get_action_dist_from_latent")
_ACTOR_GLUE = (*_GLUE, "forward", "get_action_dist_params")
_ACTORS = ("actor", "q_net", "quantile_net")
_CHANGING_WRAPPERS = {
    "ObservationWrapper",
    "ActionWrapper",
    "FrameStack",
    "FrameStackObservation",
    "TimeFeatureWrapper",
}


def from_object(value: Any, profile: Profile) -> Policy:
    source, module = profile.source, getattr(value, "policy", value)
    module = getattr(module, "_orig_mod", module)
    if not (isinstance(module, nn.Module) and hasattr(module, "predict") and hasattr(module, "optimizer_class")):
        raise InputError(f"Cannot convert this {type(value).__name__}. Pass the SB3 model, or its `.policy`.")
    if source.factory or source.activation_fn:
        message = "A live SB3 model brings its own code. Remove source.factory and source.activation_fn."
        raise InputError(message, code="bad-profile")
    attributes: dict[str, Any] = {} if value is module else vars(value)
    saved = describe(module, f"This {type(value).__name__}", attributes.get)
    policy = predicting(value, module, saved)
    layers = list(_layers(vars(value).get("env")))
    normalizer, stack = (_only(layers, kind) for kind in ("VecNormalize", "VecFrameStack"))
    if normalizer is None or source.vecnormalize:
        named = source.vecnormalize
        statistics, findings = pair(saved, named, None, Zoo())
        findings = [one for one in findings if not (layers and one.code == "vecnormalize-unrecorded")]
    else:
        _refuse_overrides(normalizer, ("normalize_obs", "_normalize_obs", "step_wait"))
        statistics, findings = statistics_of(normalizer, "the model's environment", saved), []
        if not statistics.frames:
            raise UnsupportedError(
                "A wrapper between VecNormalize and the model changes the observations' shape, and is not "
                "VecFrameStack. Put VecNormalize outside it."
            )
    findings += wrapper_findings([type(layer).__name__ for layer in layers if _changes_things(layer)])
    if (frames := _frames(stack, policy, profile)) == 1 and stack is not None:
        findings += split_stack_findings(policy, profile, int(stack.stacked_obs.n_stack))
    policy = dataclasses.replace(policy, findings=(*policy.findings, *findings))
    return wrapped(policy, saved, statistics, frames)


def describe(module: Any, label: str, attribute: Callable[[str], Any]) -> Saved:
    """What a zip of this policy would record."""
    actor = next((getattr(module, name) for name in _ACTORS if hasattr(module, name)), module)
    _refuse_overrides(module, _GLUE if hasattr(module, "value_net") else _ACTOR_GLUE)
    _refuse_overrides(actor, () if actor is module else _ACTOR_GLUE)
    _refuse_overrides(getattr(actor, "action_dist", None), ("proba_distribution", "sample", "mode", "get_actions"))
    extractor = getattr(actor, "pi_features_extractor", actor.features_extractor)
    options = {"normalize_images": actor.normalize_images, "squash_output": actor.squash_output}
    state = {name: value.detach().cpu() for name, value in module.state_dict().items() if isinstance(value, Tensor)}
    arrays = {name: (value.float() if value.is_floating_point() else value).numpy() for name, value in state.items()}
    weights = weights_of(arrays, label)

    def own(name: str) -> nn.Module:
        for inner in weights.under(name).names:
            weights.under(name).array(inner)  # Refuses NaN.
        return detached(module.get_submodule(name)).eval()

    return Saved(
        label=label,
        policy_class=next((name for name in map(class_name, type(module).__mro__) if name.startswith(PACKAGES)), ""),
        options=options | {"features_extractor_class": type(extractor)},
        observation_space=read_space(module.observation_space, label),
        action_space=read_space(module.action_space, label),
        weights=weights,
        attribute=attribute,
        own=own,
    )


def predicting(model: Any, module: nn.Module, saved: Saved) -> Policy:
    """The policy without its wrappers, and with `model.predict` as its reference."""
    name = family_of(saved).extractor(saved.weights)
    policy = bare_policy(saved, saved.own(name) if saved.own and custom_extractor(saved) else None)

    def reference(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        actions, state = [], None
        with _undisturbed(module):
            for step in zip(*episode, strict=True):
                parts = {
                    one.key: x.astype(np.int64 if one.categories else np.float32).reshape(1, *shape)
                    for one, x, shape in zip(policy.inputs, step, _shapes(module), strict=True)
                }
                observation = parts if isinstance(saved.observation_space, CompositeSpace) else parts[""]
                action, state = model.predict(observation, state=state, deterministic=True)
                actions.append(np.ravel(action))
        stacked = np.stack(actions)
        return (stacked, None) if isinstance(saved.action_space, Box) else (None, stacked.astype(np.int64))

    return dataclasses.replace(policy, reference=reference)


def _shapes(module: Any) -> list[tuple[int, ...]]:
    space = module.observation_space
    return [part.shape for part in getattr(space, "spaces", {"": space}).values()]


@contextlib.contextmanager
def _undisturbed(module: nn.Module) -> Iterator[None]:
    """`predict` switches to eval mode and leaves its distribution behind, and a user's layer may draw numbers."""
    parts = [
        *module.modules(),
        *(vars(part)["action_dist"] for part in module.modules() if "action_dist" in vars(part)),
    ]
    before, numbers = [dict(vars(part)) for part in parts], np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(numbers)
        for part, attributes in zip(parts, before, strict=True):
            vars(part).clear()
            vars(part).update(attributes)


def _refuse_overrides(value: Any, methods: Sequence[str]) -> None:
    for kind in type(value).__mro__:
        theirs = not class_name(kind).startswith((*PACKAGES, "torch.", "builtins."))
        if theirs and (changed := [name for name in methods if name in vars(kind)]):
            raise UnsupportedError(
                f"{class_name(kind).removeprefix('__main__.')} overrides {', '.join(changed)}, and only a custom "
                "class's layers can be taken over. Write a torch module that goes from observation to action, and "
                "convert that.",
                code="custom-policy",
            )


def _layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, through to those of the first environment if it is in this process."""
    while env is not None:
        yield env
        attributes = vars(env)
        env = attributes.get("venv", attributes.get("env", next(iter(attributes.get("envs") or ()), None)))


def _kinds(value: Any) -> set[str]:
    return {kind.__name__ for kind in type(value).__mro__}


def _only(layers: Sequence[Any], kind: str) -> Any:
    found = [layer for layer in layers if kind in _kinds(layer)]
    if len(found) > 1:
        raise UnsupportedError(f"The model's environment has {len(found)} {kind} wrappers. Train with one.")
    return found[0] if found else None


def _changes_things(layer: Any) -> bool:
    if "VecEnvWrapper" in _kinds(layer):
        stock = class_name(type(layer)).startswith(PACKAGES) or "VecNormalize" in _kinds(layer)
        return not stock or "VecExtractDictObs" in _kinds(layer)
    return bool(_kinds(layer) & _CHANGING_WRAPPERS)


def _frames(stack: Any, policy: Policy, profile: Profile) -> int:
    """The game sent single frames in training, so the stack goes into memory unless the profile says otherwise."""
    given = profile.source.frame_stack
    if stack is None:
        return given
    frames = int(stack.stacked_obs.n_stack)
    if given not in (1, frames):
        raise InputError(
            f"source.frame_stack is {given}, but the model's VecFrameStack stacks {frames}. Remove the key."
        )
    sent = sum(math.prod(one.shape) for one in profile.read_sensors)
    if given == 1 and ("frame_stack" in profile.source.model_fields_set or sent == sum(x.size for x in policy.inputs)):
        return 1
    parts = getattr(stack.stacked_obs, "sub_stacked_observations", {"": stack.stacked_obs})
    for one in policy.inputs:
        part = parts[one.key]
        transposed = tuple(part.stacked_shape) != one.shape
        if len(one.shape) > 1 and (part.channels_first or transposed) != (one.layout == "chw"):
            raise UnsupportedError(
                f"VecFrameStack joins the frames of {one} on an axis that is not its channels, or for a table its "
                "last. Set source.frame_stack to 1, and stack them that way in the game."
            )
    return frames
