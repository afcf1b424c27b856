"""The agent's side of a check: a behavior, or the prefab, scene, demo or profile that describes one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.arrays import Array
from bridge.behavior import Behavior, Sensor


@dataclass(frozen=True)
class Reference:
    """`behaviors` holds the agents in a Unity file. The last three fields are what a profile states, if anything."""

    behaviors: tuple[Behavior, ...] = ()
    path: Path | None = None
    observations: Sequence[Array] | None = None
    target: str | None = None
    sensors: tuple[Sensor, ...] | None = None
    continuous: int | None = None
    branches: tuple[int, ...] | None = None

    def agent(self, model_name: str) -> Behavior | None:
        """The agent for a model. Among several, it is the one that the model's file is named after."""
        if len(self.behaviors) < 2 or self.path is None:
            return next(iter(self.behaviors), None)
        from bridge.unity.assets import read_behavior

        named = [behavior for behavior in self.behaviors if behavior.name.casefold() == model_name.casefold()]
        return named[0] if len(named) == 1 else read_behavior(self.path)

    def stated(self, expected: Behavior) -> Behavior | None:
        """What a profile says, with whatever it leaves out taken from the behavior that the model `expected`."""
        parts = {"sensors": self.sensors, "continuous": self.continuous, "branches": self.branches}
        given = {key: value for key, value in parts.items() if value is not None}
        return dataclasses.replace(expected, **given) if given else None  # type: ignore[arg-type]


def read_reference(source: Behavior | str | Path | None, name: str | None = None) -> Reference:
    """The readers are imported here, since most checks need none of them."""
    if source is None or isinstance(source, Behavior):
        return Reference((source,) if source else ())
    path = Path(source)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _read_profile(path, name)
    from bridge.unity.assets import read_behavior, read_behaviors, read_observations

    behaviors = [] if name else read_behaviors(path)
    return Reference(tuple(behaviors or [read_behavior(path, name)]), path, read_observations(path))


def _read_profile(path: Path, name: str | None) -> Reference:
    from bridge.profile import load_profile

    profile = load_profile(path)
    unity = profile.behavior if profile.behavior and profile.behavior.suffix.lower() not in (".yaml", ".yml") else None
    return dataclasses.replace(
        read_reference(unity, name or profile.behavior_name),
        target=profile.target,
        sensors=None if profile.observations is None else tuple(Sensor(each.shape) for each in profile.observations),
        continuous=profile.actions.continuous,
        branches=profile.actions.branches,
    )
