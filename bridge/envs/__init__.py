"""A Unity game as a standard environment, to train against with any library. Needs the `train` extra.

Each function starts `build`: a player's path, or "simulated" for the built-in simulated player. With `editor=True` it
waits for Play in the Unity Editor. Observations are decoded as for `validate`, and the spaces are such that a
checkpoint converts with no profile. docs/guides/training.md has the details.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

from bridge.errors import InputError
from bridge.profile.validation import PlayerSettings
from bridge.unity import simulated

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from bridge.envs.parallel import UnityParallelEnv
    from bridge.envs.rllib import UnityMultiAgentEnv
    from bridge.envs.sb3 import UnityVecEnv
    from bridge.envs.single import UnityEnv
    from bridge.envs.vector import UnityVectorEnv

__all__ = ["make", "make_parallel", "make_rllib", "make_sb3", "make_vector"]

# "float" is what a model gets in the game: float32 [C, H, W]. "channels_last" is the same as [H, W, C]. "uint8" gives
# cameras as bytes, [C, H, W], which is what SB3 takes for an image.
ImageFormat = Literal["float", "uint8", "channels_last"]

_PIP_NAMES = {
    "gymnasium": '"mlagents-bridge[train]"',
    "pettingzoo": '"mlagents-bridge[train]"',
    "stable_baselines3": '"mlagents-bridge[train]"',
    "ray": '"ray[rllib]"',
}


class PlayerOptions(TypedDict, total=False):
    """How to start the player and talk to it. Each option means what it does for `bridge.validate`."""

    editor: bool
    seed: int
    timeout: float
    time_scale: float
    environment_parameters: Mapping[str, float]
    graphics: bool
    player_args: Sequence[str]
    port: int | None


def make(
    build: str | Path | None = None,
    *,
    behavior_name: str | None = None,
    images: ImageFormat = "uint8",
    **options: "Unpack[PlayerOptions]",
) -> "UnityEnv":
    """A game with one agent, as a `gymnasium.Env`. The simulated player is started with one agent."""
    settings = _settings(build, options)
    if simulated.is_named_by(settings.build):
        settings = settings.model_copy(update={"player_args": ("--agents", "1", *settings.player_args)})
    with _optional_imports():
        from bridge.envs.single import UnityEnv
    return UnityEnv(settings, behavior_name=behavior_name, images=images)


def make_vector(
    build: str | Path | None = None,
    *,
    players: int = 1,
    behavior_name: str | None = None,
    images: ImageFormat = "float",
    **options: "Unpack[PlayerOptions]",
) -> "UnityVectorEnv":
    """Every agent of one behavior, in `players` copies of the game, as a `gymnasium.vector.VectorEnv`."""
    settings = _settings(build, options)
    with _optional_imports():
        from bridge.envs.vector import UnityVectorEnv
    return UnityVectorEnv(settings, players=players, behavior_name=behavior_name, images=images)


def make_sb3(
    build: str | Path | None = None,
    *,
    players: int = 1,
    behavior_name: str | None = None,
    images: ImageFormat = "uint8",
    **options: "Unpack[PlayerOptions]",
) -> "UnityVecEnv":
    """As `make_vector`, but a Stable-Baselines3 `VecEnv`, with `action_masks` for MaskablePPO."""
    settings = _settings(build, options)
    with _optional_imports():
        from bridge.envs.sb3 import UnityVecEnv
    return UnityVecEnv(settings, players=players, behavior_name=behavior_name, images=images)


def make_parallel(
    build: str | Path | None = None,
    *,
    max_agents: int | None = None,
    survey_steps: int = 0,
    images: ImageFormat = "channels_last",
    **options: "Unpack[PlayerOptions]",
) -> "UnityParallelEnv":
    """All behaviors and teams, as a PettingZoo `ParallelEnv`. Agents may come, go and decide at different times.

    `possible_agents` grows as agents appear, unless one of these fixes it. `survey_steps` are played first, to count
    the agents of each behavior and team. `max_agents` gives each at least that many names.
    """
    settings = _settings(build, options)
    with _optional_imports():
        from bridge.envs.parallel import UnityParallelEnv
    return UnityParallelEnv(settings, max_agents=max_agents, survey_steps=survey_steps, images=images)


def make_rllib(
    build: str | Path | None = None,
    *,
    max_agents: int | None = None,
    survey_steps: int = 100,
    images: ImageFormat = "channels_last",
    **options: "Unpack[PlayerOptions]",
) -> "UnityMultiAgentEnv":
    """`make_parallel` as RLlib's `MultiAgentEnv`. RLlib's own wrapper knows only the agents of the first step."""
    with _optional_imports():
        from bridge.envs.rllib import UnityMultiAgentEnv
    game = make_parallel(build, max_agents=max_agents or 1, survey_steps=survey_steps, images=images, **options)
    return UnityMultiAgentEnv(game)


def _settings(build: str | Path | None, options: Mapping[str, object]) -> PlayerSettings:
    known = [name for name in PlayerSettings.model_fields if name != "build"]
    for name in options:
        if name not in known:
            raise InputError(f"`{name}` is no option of this function. The player's options are {', '.join(known)}.")
    return PlayerSettings.from_arguments({"build": build, **options})


@contextlib.contextmanager
def _optional_imports() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _PIP_NAMES:
            raise
        message = f"This needs a current {package} ({error}). Run: pip install {_PIP_NAMES[package]}"
        raise InputError(message) from error
