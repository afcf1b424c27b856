"""The agents of a running game. It shows the sensors and actuators that are made in code, which no prefab can."""

import dataclasses
import logging
from pathlib import Path

from bridge.behavior import Behavior, without_team
from bridge.errors import PlayerError
from bridge.profile.model import EDITOR, SIMULATED
from bridge.profile.validation import PlayerSettings
from bridge.unity import simulated
from bridge.unity.player.builds import looks_like_build

# Enough for every agent that is there from the start, since a Decision Period is at most 20.
_STEPS = 25
# How long to wait for a behavior that was asked for by name, or for any at all.
_MAX_STEPS = 10_000


@dataclasses.dataclass(frozen=True)
class RunningGame:
    """What a game showed. It is `simulated` if the simulated player connected, however that was started."""

    behaviors: list[Behavior]
    simulated: bool


def is_game(source: Path) -> bool:
    """Whether a `behavior` is a build, the simulated player or the Editor, and not a file to be read."""
    return str(source).lower() in (EDITOR, SIMULATED) or looks_like_build(source)


def game_label(source: Path) -> str:
    """What a message calls the place that an agent was read from."""
    return {EDITOR: "the Unity Editor", SIMULATED: "the simulated player"}.get(str(source).lower(), str(source))


def game_settings(source: Path, validation: PlayerSettings | None = None) -> PlayerSettings:
    """How to reach the game `source`. If a `validation` plays in the same one, its settings are taken."""
    if str(source).lower() == EDITOR:
        if validation and validation.editor:
            return validation
        return PlayerSettings.from_arguments({"editor": True})
    if validation and validation.build and Path(validation.build) == source:
        return validation
    return PlayerSettings.from_arguments({"build": source})


def read_game(settings: PlayerSettings, name: str | None = None) -> list[Behavior]:
    """The behaviors that `observe_game` finds."""
    return observe_game(settings, name).behaviors


def observe_game(settings: PlayerSettings, name: str | None = None) -> RunningGame:
    """Start the game, or wait for the Editor, and find its distinct behaviors, without their teams.

    The game runs for a few steps with zeros as actions, and for longer while no behavior is called `name`.
    """
    from bridge.unity.player.session import open_player  # gRPC is slow to import, and cannot survive a fork.

    with open_player(settings) as player:
        is_simulated = player.name == simulated.PLAYER_NAME
        if is_simulated and not simulated.is_named_by(settings.build):
            logging.getLogger("bridge").warning("It is the simulated player that has connected, and not Unity.")
        player.reset()
        for step in range(_MAX_STEPS):
            seen = [without_team(full_name) for full_name in player.behaviors]
            if step >= _STEPS and seen and (name is None or without_team(name) in seen):
                break
            player.step({})
        if not player.behaviors:
            raise PlayerError(
                "No agent asked for a decision. Set Behavior Type to Default, and give the agent a Decision Requester.",
                code="player-no-agents",
            )
        behaviors: list[Behavior] = []
        for full_name, behavior in sorted(player.behaviors.items()):
            behavior = dataclasses.replace(behavior, name=without_team(full_name))
            if not any(other.name == behavior.name and other.fits(behavior) for other in behaviors):
                behaviors.append(behavior)
    return RunningGame(behaviors, simulated=is_simulated)
