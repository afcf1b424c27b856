"""What `inspect` reports."""

from dataclasses import dataclass, field
from typing import Literal

from bridge.behavior import Behavior
from bridge.findings import Result

InspectedKind = Literal["checkpoint", "folder", "model", "prefab", "scene", "demo", "build", "game", "project"]
# Facts by name. Each is text, a number or a list of texts.
Details = dict[str, str | int | list[str]]


@dataclass(frozen=True)
class InspectedBehavior:
    """An agent, a policy or a model. `behavior` is its sensors and actions, or None if they are not recorded."""

    name: str
    behavior: Behavior | None
    details: Details = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class InspectionResult(Result):
    """What a path holds: facts about the whole, and each agent or policy in it."""

    kind: InspectedKind
    details: Details = field(default_factory=dict)
    behaviors: tuple[InspectedBehavior, ...] = ()
