"""A validation's arguments, checked before anything is started."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path

from bridge.errors import InputError
from bridge.unity import simulated
from bridge.unity.player.builds import find_program

PathLike = str | os.PathLike[str]
_INT32 = 2**31 - 1
_FLOAT32 = 3e38


def model_paths(model: PathLike | Mapping[str, PathLike], behavior_name: str | None) -> dict[str | None, Path]:
    """The models by behavior name, which is None where the player is to show it."""
    if not isinstance(model, Mapping):
        return {behavior_name or None: Path(model)}
    if behavior_name:
        raise InputError("--behavior-name is for a single model. Several are named as NAME=MODEL, so leave it out.")
    if not model:
        raise InputError("There is no model to validate. Give a path, or a path for each behavior name.")
    return {name: Path(path) for name, path in model.items()}


def player_command(build: PathLike | None, *, editor: bool) -> list[str]:
    """What to start: nothing, for the Editor."""
    if editor == bool(build):
        raise InputError(
            "Say where to play, with one of: --build PATH for a Unity player, --build simulated for the built-in "
            "simulated player, or --editor to wait for Play in the Unity Editor."
        )
    if not build:
        return []
    return simulated.command() if os.fspath(build).lower() == simulated.BUILD else [str(find_program(Path(build)))]


def require_whole(option: str, value: object, low: int, high: int = _INT32) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise InputError(f"{option} is {value!r}. Give a whole number from {low} to {high}.")


def require_number(option: str, value: object, *, positive: bool = False) -> None:
    if not (isinstance(value, Real) and (0 if positive else -_FLOAT32) < float(value) < _FLOAT32):
        raise InputError(f"{option} is {value!r}. Give a finite number{' above 0' * positive}.")


def require_parameters(parameters: Mapping[str, float]) -> None:
    for name, value in parameters.items():
        if not (isinstance(name, str) and name and name.isascii()):
            raise InputError(f"The environment parameter {name!r} needs an ASCII name: ML-Agents can send no other.")
        require_number(f"The environment parameter {name}", value)
