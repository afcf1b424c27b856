"""The agent's side of a check: a behavior, or the prefab, scene, demo, game or profile that describes one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.arrays import Array
from bridge.behavior import Behavior, Sensor

if TYPE_CHECKING:
    from bridge.profile.validation import Validation


@dataclass(frozen=True)
class AgentReference:
    """What is known of the agent that is to use a model.

    `behaviors` holds the agents in the Unity file or game at `path`, and `observations` what a demo recorded. The
    last four fields are what a profile states, if anything.
    """

    behaviors: tuple[Behavior, ...] = ()
    path: Path | None = None
    observations: Sequence[Array] | None = None
    target: str | None = None
    sensors: tuple[Sensor, ...] | None = None
    continuous: int | None = None
    branches: tuple[int, ...] | None = None

    def for_model(self, model: Path) -> "AgentReference":
        """Of several agents, only those that have `model` in their Model field, if any do."""
        if len(self.behaviors) < 2 or self.path is None:
            return self
        from bridge.unity.assets import SUFFIXES, read_behaviors

        if self.path.suffix.lower() not in SUFFIXES:
            return self  # A running game does not show its Model fields.
        return dataclasses.replace(self, behaviors=tuple(read_behaviors(self.path, model=model)))

    def agent(self, model_name: str) -> Behavior | None:
        """The agent for a model. Among several, it is the one that the model's file is named after."""
        if not self.behaviors:
            return None
        if len(self.behaviors) == 1 or self.path is None:
            return self.behaviors[0]
        named = [behavior for behavior in self.behaviors if behavior.name.casefold() == model_name.casefold()]
        if len(named) == 1:
            return named[0]
        from bridge.unity.assets.read import choose_behavior

        # This raises the error that lists the behaviors to choose from.
        return choose_behavior(self.behaviors, None, self.path)

    def stated(self, expected: Behavior) -> Behavior | None:
        """What a profile says, with whatever it leaves out taken from the behavior that the model `expected`."""
        if self.sensors is None and self.continuous is None and self.branches is None:
            return None
        if self.sensors is not None:
            expected = dataclasses.replace(expected, sensors=self.sensors)
        if self.continuous is not None:
            expected = dataclasses.replace(expected, continuous=self.continuous)
        if self.branches is not None:
            expected = dataclasses.replace(expected, branches=self.branches)
        return expected


def read_reference(source: Behavior | str | Path | None, name: str | None = None) -> AgentReference:
    """Read the agent called `name`, or all agents, from a prefab, scene, demo, game or profile."""
    if source is None:
        return AgentReference()
    if isinstance(source, Behavior):
        return AgentReference((source,))
    path = Path(source)
    if _is_profile(path):
        return _read_profile(path, name)
    return _read_agents(path, name)


def _read_agents(path: Path, name: str | None, validation: "Validation | None" = None) -> AgentReference:
    # The readers are imported late, since most checks need none of them.
    from bridge.unity.assets.read import choose_behavior, read_behaviors, read_observations
    from bridge.unity.game import game_label, game_settings, is_game, read_game

    behaviors = read_game(game_settings(path, validation), name) if is_game(path) else read_behaviors(path)
    if name:
        behaviors = [choose_behavior(behaviors, name, game_label(path))]
    return AgentReference(tuple(behaviors), path, read_observations(path))


def _is_profile(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _read_profile(path: Path, name: str | None) -> AgentReference:
    from bridge.profile import load_profile

    profile = load_profile(path)
    reference = AgentReference()
    if profile.behavior and not _is_profile(profile.behavior):
        reference = _read_agents(profile.behavior, name or profile.behavior_name, profile.validation)
    sensors = None
    if profile.observations is not None:
        sensors = tuple(Sensor(observation.shape) for observation in profile.observations)
    return dataclasses.replace(
        reference,
        target=profile.target,
        sensors=sensors,
        continuous=profile.actions.continuous,
        branches=profile.actions.branches,
    )
