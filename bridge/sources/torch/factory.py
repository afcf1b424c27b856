"""Calling the user's factory, and finding the part of its result to export."""

import copy
import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.errors import InputError, MissingKeyError
from bridge.messages import listing
from bridge.profile import Profile
from bridge.sources.torch.observations import given_inputs
from bridge.sources.user_code import call_user_code

_ENVIRONMENT = ("env", "envs", "observation_space", "action_space")


def construct(factory: Any, profile: Profile) -> Any:
    """The factory's result. Where it wants an environment or a space that the profile lacks, it gets a stand-in."""
    source = profile.source
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(f"{source.factory} is a {type(factory).__name__}. Name a class or function that builds it.")
    wanted = _unfilled(factory, source.args, source.kwargs)
    if others := [name for name in wanted if name not in _ENVIRONMENT]:
        raise MissingKeyError(
            f"{source.factory} needs the arguments {', '.join(others)}, as they were in training.",
            {"source.kwargs": f"{{{', '.join(f'{name}: ...' for name in (*source.kwargs, *others))}}}"},
        )
    env = _environment(profile) if wanted else SimpleNamespace()
    arguments = {name: getattr(env, name, env) for name in wanted} | copy.deepcopy(source.kwargs)
    try:
        return call_user_code(factory, *copy.deepcopy(source.args), **arguments)
    except AttributeError as error:
        if wanted and error.obj is env.action_space and error.name in ("low", "high"):
            message = f"{source.factory} reads the bounds of the actions."
            raise MissingKeyError(message, {"actions.low": "-1", "actions.high": "1"}) from error
        if error.obj is env or any(error.obj is part for part in vars(env).values()):
            raise InputError(
                f"{source.factory} reads `{error.name}` from its environment, and a profile gives only the shapes of "
                "the spaces. Name a function of your own that builds the network with no arguments.",
                code="user-code-failed",
            ) from error
        raise


def along(root: Any, path: str | None, label: str) -> dict[str, nn.Module]:
    """The modules from `root` down to the one at `path`, by their paths. Plain objects may lie between them."""
    value, walked, found = unwrapped(root), "", {}
    for part in path.split(".") if path else ():
        if isinstance(value, nn.Module):
            found[walked] = value
        parts = _parts(value)
        if part not in parts:
            raise InputError(
                f"source.submodule is {path}, but {walked or label} has no part {part}. It has: {_modules(value)}.",
                code="bad-profile",
            )
        value, walked = unwrapped(parts[part]), f"{walked}.{part}".strip(".")
    if not isinstance(value, nn.Module):
        example = next((name for name, part in _parts(value).items() if isinstance(part, nn.Module)), None)
        problem = f"{walked or label} is a {type(value).__name__}, not a torch module."
        if example is None:
            raise InputError(f"{problem} Name what builds the network.", code="bad-profile")
        raise MissingKeyError(
            f"{problem} It holds: {_modules(value)}.", {"source.submodule": f"{walked}.{example}".strip(".")}
        )
    return found | {walked: value}


def beside(root: Any, path: str) -> dict[str, nn.Module]:
    """The modules that branch off on the way from `root` to `path`, by their paths."""
    value, walked = unwrapped(root), ""
    found: dict[str, nn.Module] = {}
    for step in path.split("."):
        parts = _parts(value)
        found |= {walked + name: part for name, part in parts.items() if name != step and isinstance(part, nn.Module)}
        value, walked = unwrapped(parts[step]), f"{walked}{step}."
    return found


def unwrapped(value: Any) -> Any:
    """The module inside torch.compile's and DataParallel's wrappers."""
    if isinstance(value, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(value.module)
    inner = value._modules.get("_orig_mod") if isinstance(value, nn.Module) and "_orig_mod" in value._modules else None
    return value if inner is None else unwrapped(inner)


def prepared(module: nn.Module) -> nn.Module:
    """`module` itself, on the CPU, in eval mode and in at least float32."""
    for part in list(module.modules()):
        for name, child in part.named_children():
            if unwrapped(child) is not child:
                setattr(part, name, unwrapped(child))
        for name, value in vars(part).items():
            if isinstance(value, torch.device) or (name == "device" and isinstance(value, str)):
                vars(part)[name] = torch.device("cpu")
            elif isinstance(value, Tensor) and not value.is_meta:
                vars(part)[name] = value.detach().cpu()
    if any(value.device.type not in ("cpu", "meta") for value in module.parameters()):
        module.cpu()
    if any(value.dtype in (torch.float16, torch.bfloat16) for value in module.parameters()):
        module.float()
    return module.eval()


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, dict | list | tuple):
        return {str(key): part for key, part in (value.items() if isinstance(value, dict) else enumerate(value))}
    children = dict(value._modules.items()) if isinstance(value, nn.Module) else {}
    return children | {name: part for name, part in getattr(value, "__dict__", {}).items() if name[:1] != "_"}


def _modules(value: Any) -> str:
    return listing((name for name, part in _parts(value).items() if isinstance(part, nn.Module)), 12)


def _unfilled(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    try:
        signature = inspect.signature(factory)
        given = signature.bind_partial(*args, **kwargs).arguments
    except (TypeError, ValueError):  # The call itself then says what is wrong.
        return []
    named = [one for one in signature.parameters.values() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return [one.name for one in named if one.default is one.empty and one.name not in given]


def _environment(profile: Profile) -> SimpleNamespace:
    """An object with the spaces of a gym environment or vector of them, and nothing else."""
    actions, ends = profile.actions, (profile.actions.low, profile.actions.high)
    size = actions.continuous or max((len(end) for end in ends if isinstance(end, tuple)), default=0)
    keys = {"observations": "[{shape: [8]}]"} if profile.observations is None else {}
    keys |= {} if size or actions.branches else {"actions.continuous": "2  # or branches: [3]"}
    if keys:
        raise MissingKeyError(f"{profile.source.factory} takes its sizes from the environment.", keys)
    inputs = given_inputs(profile, 1)
    if len(inputs) > 1 or (size and actions.branches):
        raise InputError(
            f"{profile.source.factory} wants an environment, and we stand in only for one with a single observation "
            "and one kind of action. Name a function of your own that builds the network with no arguments.",
            code="user-code-failed",
        )
    # Only where the user's code has imported it can it test for gym's classes.
    spaces = sys.modules.get("gymnasium.spaces") or sys.modules.get("gym.spaces")
    observation = _box(spaces, inputs[0].shape, None, None)
    if size:
        action = _box(spaces, (size,), *ends)
    elif len(branches := actions.branches or ()) == 1 or profile.source.flattened:
        count = int(np.prod(branches))
        action = spaces.Discrete(count) if spaces else SimpleNamespace(n=count, shape=())
    else:
        action = SimpleNamespace(nvec=np.array(branches), shape=(len(branches),))
        action = spaces.MultiDiscrete(branches) if spaces else action
    named = {"observation_space": observation, "action_space": action}
    return SimpleNamespace(**named, **{f"single_{name}": space for name, space in named.items()})


def _box(spaces: Any, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    """A bound that the profile does not give is absent, so that no made-up one reaches the network."""
    box = spaces.Box(-np.inf, np.inf, shape) if spaces else SimpleNamespace(shape=shape, dtype=np.dtype(np.float32))
    for name, end in (("low", low), ("high", high)):
        vars(box).pop(name, None)
        if end is not None and np.size(end) in (1, shape[0]):
            vars(box)[name] = np.full(shape, end, np.float32)
    return box
