"""Choosing the reader for a file, and one behavior among those in it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bridge.behavior import Behavior, without_team
from bridge.errors import InputError
from bridge.unity.assets.agents import read_agents
from bridge.unity.assets.guids import guid_of

SUFFIXES = (".prefab", ".unity", ".demo")


def read_behaviors(path: Path, *, model: Path | None = None) -> list[Behavior]:
    """The distinct behaviors in a prefab, scene or demo. A file without any is an error.

    If any agents have the file `model` in their Model field, only those count.
    """
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        fix = f"Give {path.stem}, which it describes." if suffix == ".meta" else "Give the one that holds the agent."
        raise InputError(f"{path} is not a .prefab, .unity or .demo file, or a build. {fix}", code="not-an-asset")
    if suffix == ".demo":
        from bridge.unity.demonstration import Demonstration  # A prefab needs no protobuf.

        return [Demonstration(path).behavior()]
    return read_agents(path, guid_of(model) if model else None)


def read_behavior(path: Path, name: str | None = None, *, model: Path | None = None) -> Behavior:
    """The file's only behavior, or the one called `name`, with or without Python's `?team=0`.

    Without a name, agents that have the file `model` in their Model field are preferred.
    """
    return choose_behavior(read_behaviors(path, model=model if name is None else None), name, path)


def choose_behavior(behaviors: Sequence[Behavior], name: str | None, path: object) -> Behavior:
    """The only one of `behaviors`, or the one called `name`. `path` says where they were found, for messages."""
    chosen = list(behaviors)
    if name is not None:
        chosen = [behavior for behavior in behaviors if behavior.name == without_team(name)]
    if len(chosen) == 1:
        return chosen[0]
    listing = "".join(f"\n  {behavior.name!r}: {behavior}" for behavior in chosen or behaviors)
    if not chosen:
        raise InputError(f"{path} has no behavior called {name!r}. It has:{listing}", code="unknown-behavior")
    fix = "Name one with --behavior-name, or give"
    if len({behavior.name for behavior in chosen}) == 1:
        fix = "They share a name, so give"
    raise InputError(
        f"{path} has {len(chosen)} behaviors. {fix} a prefab that holds only one:{listing}", code="several-behaviors"
    )


def read_observations(path: Path) -> list[NDArray[np.float32]] | None:
    """A demo's observations, [steps, *shape] for each sensor, images as [C, H, W] in 0..1; None for other files."""
    if path.suffix.lower() != ".demo":
        return None
    from bridge.unity.demonstration import Demonstration

    return Demonstration(path).observations()
