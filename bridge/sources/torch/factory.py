"""Calling the user's factory, with a stand-in for the environment where it wants one."""

import copy
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.messages import BLANK, flow_yaml, listing
from bridge.profile import AgentActions, Observation, Profile, Source
from bridge.sources.bare.continuous import BOUNDS_TO_FILL
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.fitting import fits_somewhere
from bridge.sources.torch.observations import SENSORS_TO_FILL, inputs_from_sensors
from bridge.sources.torch.questions import OUTPUTS_TO_FILL, saved_action_bounds
from bridge.sources.user_code import call_user_code

_ENVIRONMENT_ARGUMENTS = ("env", "envs", "observation_space", "action_space")
_WRITE_A_FUNCTION = "Name a function of your own that builds the network with no arguments."


def call_factory(factory: Any, profile: Profile, checkpoint: TorchCheckpoint) -> Any:
    """Build the agent. An environment or a space that `factory` needs and the profile lacks gets a stand-in."""
    source = profile.source
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(f"{source.factory} is a {type(factory).__name__}. Name a class or function that builds it.")
    unfilled = _unfilled_arguments(factory, source)
    from_env = [name for name in unfilled if name in _ENVIRONMENT_ARGUMENTS]
    unknown = [name for name in unfilled if name not in from_env]
    if unknown:
        raise MissingKeyError(
            f"{source.factory} needs the arguments {', '.join(unknown)}, as they were in training.",
            {
                "source.kwargs": flow_yaml(source.kwargs | dict.fromkeys(unknown, BLANK)),
                **_ask_how_it_acts(factory, source),
            },
        )
    if from_env:
        profile = _with_saved_bounds(profile, checkpoint)
        if _missing_sizes(profile):
            return _call_with_guessed_sizes(factory, profile, checkpoint, from_env)
    return _call(factory, profile, from_env)


def _call_with_guessed_sizes(factory: Any, profile: Profile, checkpoint: TorchCheckpoint, from_env: list[str]) -> Any:
    """Build the agent with each size that the weights suggest, until they fit it."""
    source = profile.source
    missing_sizes = _missing_sizes(profile)
    for trial in _sizes_to_try(profile, checkpoint):
        try:
            agent = _call(factory, trial, from_env)
        except MissingKeyError as error:
            missing_sizes |= error.keys
            continue
        except Exception:  # Such as a Box that has no `n`.
            continue
        if fits_somewhere(agent, checkpoint, source):
            return agent
    reason = f"{source.factory} reads its environment's spaces, and the weights do not tell them."
    raise MissingKeyError(reason, missing_sizes | _ask_how_it_acts(factory, source))


def _with_saved_bounds(profile: Profile, checkpoint: TorchCheckpoint) -> Profile:
    """The profile with the action bounds that the file holds, unless it states any."""
    saved_bounds = saved_action_bounds(checkpoint)
    if not saved_bounds or profile.actions.low is not None or profile.actions.high is not None:
        return profile
    ends: dict[str, Any] = {}
    for end, values in saved_bounds.items():
        ends[end] = tuple(values) if len(values) > 1 else values[0]
    return profile.with_actions(**ends)


def _ask_how_it_acts(factory: Any, source: Source) -> dict[str, str]:
    """The line for `submodule` or `method`, if the class shows before it is built that one must be named."""
    if not isinstance(factory, type) or source.submodule or source.method:
        return {}
    if not issubclass(factory, nn.Module):
        return {"source.submodule": f"{BLANK}  # the attribute that holds the policy's network"}
    if factory.forward is nn.Module.forward:
        methods = [name for name, member in vars(factory).items() if inspect.isfunction(member) and name[0] != "_"]
        return {"source.method": f"{BLANK}  # one of {listing(methods)}; or `submodule`"}
    return {}


def _call(factory: Any, profile: Profile, from_env: list[str]) -> Any:
    """Call the factory, with a stand-in environment or its spaces for the arguments named in `from_env`."""
    source = profile.source
    env = _stand_in_environment(profile) if from_env else SimpleNamespace()
    kwargs = copy.deepcopy(source.kwargs)
    for name in from_env:
        kwargs[name] = getattr(env, name, env)
    try:
        return call_user_code(factory, *copy.deepcopy(source.args), **kwargs)
    except AttributeError as error:
        reads_bounds = from_env and error.obj is env.action_space and error.name in ("low", "high")
        if reads_bounds and not profile.actions.branches:
            keys = BOUNDS_TO_FILL | _ask_how_it_acts(factory, source)
            if source.outputs is None:
                keys["source.outputs"] = OUTPUTS_TO_FILL
            raise MissingKeyError(f"{source.factory} reads the bounds of the actions.", keys) from error
        if error.obj is env or any(error.obj is space for space in vars(env).values()):
            raise InputError(
                f"{source.factory} reads `{error.name}` from its environment, and a profile gives only the shapes of "
                f"the spaces. {_WRITE_A_FUNCTION}",
                code="user-code-failed",
            ) from error
        raise


def _continuous_size(actions: AgentActions) -> int:
    """The stated number of continuous actions, or else as many as the bounds list."""
    lengths = [len(end) for end in (actions.low, actions.high) if isinstance(end, tuple)]
    return actions.continuous or max(lengths, default=0)


def _missing_sizes(profile: Profile) -> dict[str, str]:
    missing = {}
    if profile.observations is None:
        missing["observations"] = SENSORS_TO_FILL
    if not _continuous_size(profile.actions) and not profile.actions.branches:
        missing["actions.continuous"] = f"{BLANK}  # how many; or `branches`, as [3]"
    return missing


def _sizes_to_try(profile: Profile, checkpoint: TorchCheckpoint) -> Iterator[Profile]:
    """The profile with sizes that the weights suggest: widths that layers only read, and that layers only give."""
    matrices = [x for name, x in checkpoint.values.items() if name.endswith("weight") and np.ndim(x) == 2]
    read = [matrix.shape[1] for matrix in matrices]
    given = [matrix.shape[0] for matrix in matrices]
    missing = _missing_sizes(profile)
    observations: list[Any] = [profile.observations]
    if "observations" in missing:
        if any(np.ndim(x) == 4 for x in checkpoint.values.values() if isinstance(x, np.ndarray)):
            return  # Images of many sizes fit the same weights.
        widths = [width for width in read if width not in given] + read[:1]
        observations = []
        for width in list(dict.fromkeys(widths))[:3]:
            observations.append((Observation.model_validate({"shape": [width]}),))
    actions = [profile.actions]
    if "actions.continuous" in missing:
        actions = []
        sizes = [size for size in given if size not in read] + given[-1:]
        for size in sorted(set(sizes), reverse=True)[:4]:
            # Discrete comes second, since its shape would count as one continuous action.
            actions.append(profile.actions.model_copy(update={"continuous": size}))
            actions.append(profile.actions.model_copy(update={"branches": (size,)}))
    for sensors, own in itertools.product(observations, actions):
        yield profile.model_copy(update={"observations": sensors, "actions": own})


def _unfilled_arguments(factory: Callable[..., Any], source: Source) -> list[str]:
    try:
        signature = inspect.signature(factory)
        given = signature.bind_partial(*source.args, **source.kwargs).arguments
    except (TypeError, ValueError):  # The call itself then says what is wrong.
        return []
    unfilled = []
    for name, parameter in signature.parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not is_variadic and parameter.default is parameter.empty and name not in given:
            unfilled.append(name)
    return unfilled


def _stand_in_environment(profile: Profile) -> SimpleNamespace:
    """An object with the spaces of a gym environment or of a vector of them, and nothing else."""
    actions = profile.actions
    continuous = _continuous_size(actions)
    inputs = inputs_from_sensors(profile, 1)
    if len(inputs) > 1 or (continuous and actions.branches):
        raise InputError(
            f"{profile.source.factory} wants an environment, and we stand in only for one with a single observation "
            f"and one kind of action. {_WRITE_A_FUNCTION}",
            code="user-code-failed",
        )

    # Only where the user's code has imported gym can it test for gym's classes.
    spaces = sys.modules.get("gymnasium.spaces") or sys.modules.get("gym.spaces")
    observation_space = _box(spaces, inputs[0].shape, None, None)
    if continuous:
        action_space = _box(spaces, (continuous,), actions.low, actions.high)
    else:
        action_space = _discrete(spaces, actions.branches or (), flattened=bool(profile.source.flattened))
    return SimpleNamespace(
        observation_space=observation_space,
        action_space=action_space,
        single_observation_space=observation_space,
        single_action_space=action_space,
    )


def _box(spaces: Any, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    """A stand-in Box. It lacks a bound that the profile does not give, so that no made-up one reaches the network."""
    box = spaces.Box(-np.inf, np.inf, shape) if spaces else SimpleNamespace(shape=shape, dtype=np.dtype(np.float32))
    for name, end in (("low", low), ("high", high)):
        vars(box).pop(name, None)
        if end is not None and np.size(end) in (1, shape[0]):
            vars(box)[name] = np.full(shape, end, np.float32)
    return box


def _discrete(spaces: Any, branches: tuple[int, ...], *, flattened: bool) -> Any:
    if len(branches) == 1 or flattened:
        count = math.prod(branches)
        return spaces.Discrete(count) if spaces else SimpleNamespace(n=count, shape=())
    if spaces:
        return spaces.MultiDiscrete(branches)
    return SimpleNamespace(nvec=np.array(branches), shape=(len(branches),))
