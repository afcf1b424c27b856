"""The observations and actions of a Unity agent."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Sensor:
    """One observation: [n] for a vector, [entities, features] for a buffer, and always [C, H, W] for an image.

    `compressed` says that it is known to be sent as PNG, and `goal` that it is known to be a Goal Signal.
    """

    shape: tuple[int, ...]
    name: str = ""
    compressed: bool = field(default=False, compare=False)
    goal: bool = field(default=False, compare=False)

    @property
    def kind(self) -> Literal["vector", "buffer", "image"]:
        if len(self.shape) == 3:
            return "image"
        if len(self.shape) == 2:
            return "buffer"
        return "vector"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stacked_frames(self) -> int:
        """How many observations Unity stacks in it, which shows in its name."""
        stack = re.match(r"StackingSensor_size([1-9][0-9]{0,5})_", self.name)
        return int(stack[1]) if stack else 1

    @property
    def is_grid(self) -> bool:
        """Whether its name shows it to be a Grid Sensor."""
        return self.kind == "image" and (self.name.endswith("-OneHot") or "GridSensor" in self.name)

    @property
    def is_one_channel_grid(self) -> bool:
        """Whether it is a Grid Sensor with one value in each cell, as with a single detectable tag."""
        return self.is_grid and self.shape[0] == self.stacked_frames

    def __str__(self) -> str:
        text = f"{self.kind} {list(self.shape)}"
        if self.name:
            text += f" ({self.name})"
        return text


@dataclass(frozen=True)
class Behavior:
    """An agent's sensors, in `obs_i` order, and its actions.

    `deterministic` is the Deterministic Inference box, where known. `gaps` says what the file that this was read
    from cannot show; with any gap, the real agent may have more sensors or actions. `decision_period` is that of its
    Decision Requester, where known. `decides_at_start` says that it is known to decide as soon as an episode begins.
    """

    sensors: tuple[Sensor, ...]
    continuous: int = 0
    branches: tuple[int, ...] = ()
    name: str = ""
    deterministic: bool | None = None
    gaps: tuple[str, ...] = ()
    decision_period: int | None = field(default=None, compare=False)
    decides_at_start: bool = field(default=False, compare=False)

    def fits(self, other: "Behavior") -> bool:
        """Whether both have the same sensor shapes, in the same order, and the same actions."""
        same_sensors = [sensor.shape for sensor in self.sensors] == [sensor.shape for sensor in other.sensors]
        return same_sensors and (self.continuous, self.branches) == (other.continuous, other.branches)

    def __str__(self) -> str:
        sensors = ", ".join(map(str, self.sensors)) or "none"
        actions = []
        if self.continuous:
            actions.append(f"{self.continuous} continuous")
        if self.branches:
            actions.append(f"branches {list(self.branches)}")
        return f"sensors: {sensors}; actions: {' and '.join(actions) or 'none'}"


def without_team(name: str) -> str:
    """`Striker` for the full name `Striker?team=0`."""
    return name.partition("?team=")[0]


def within(part: Sequence[object], whole: Sequence[object]) -> bool:
    """Whether `part` is `whole` with some items left out, as an agent with gaps is to the real one."""
    rest = iter(whole)
    return all(item in rest for item in part)
