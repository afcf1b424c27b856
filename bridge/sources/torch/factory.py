"""Calling the user's factory, with a stand-in for the environment where it wants one."""

import copy
import inspect
import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.profile import Profile, Source
from bridge.sources.torch.observations import inputs_from_sensors
from bridge.sources.user_code import call_user_code

_ENVIRONMENT_ARGUMENTS = ("env", "envs", "observation_space", "action_space")
_WRITE_A_FUNCTION = "Name a function of your own that builds the network with no arguments."


def call_factory(factory: Any, profile: Profile) -> Any:
    """Build the agent. An environment or a space that `factory` needs and the profile lacks gets a stand-in."""
    source = profile.source
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(f"{source.factory} is a {type(factory).__name__}. Name a class or function that builds it.")
    unfilled = _unfilled_arguments(factory, source)
    if unknown := [name for name in unfilled if name not in _ENVIRONMENT_ARGUMENTS]:
        entries = ", ".join(f"{name}: ..." for name in (*source.kwargs, *unknown))
        raise MissingKeyError(
            f"{source.factory} needs the arguments {', '.join(unknown)}, as they were in training.",
            {"source.kwargs": f"{{{entries}}}"},
        )

    env = _stand_in_environment(profile) if unfilled else SimpleNamespace()
    kwargs = copy.deepcopy(source.kwargs)
    for name in unfilled:
        kwargs[name] = getattr(env, name, env)
    try:
        return call_user_code(factory, *copy.deepcopy(source.args), **kwargs)
    except AttributeError as error:
        if unfilled and error.obj is env.action_space and error.name in ("low", "high"):
            message = f"{source.factory} reads the bounds of the actions."
            raise MissingKeyError(message, {"actions.low": "-1", "actions.high": "1"}) from error
        if error.obj is env or any(error.obj is space for space in vars(env).values()):
            raise InputError(
                f"{source.factory} reads `{error.name}` from its environment, and a profile gives only the shapes of "
                f"the spaces. {_WRITE_A_FUNCTION}",
                code="user-code-failed",
            ) from error
        raise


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
    continuous = actions.continuous or 0
    if not continuous:
        continuous = max((len(end) for end in (actions.low, actions.high) if isinstance(end, tuple)), default=0)
    missing = {}
    if profile.observations is None:
        missing["observations"] = "[{shape: [8]}]"
    if not continuous and not actions.branches:
        missing["actions.continuous"] = "2  # or branches: [3]"
    if missing:
        raise MissingKeyError(f"{profile.source.factory} takes its sizes from the environment.", missing)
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
    """A bound that the profile does not give is absent, so that no made-up one reaches the network."""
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
