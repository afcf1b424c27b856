"""What a checkpoint says of one policy, in one form for every layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from bridge.arrays import Array
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Space
from bridge.findings import Finding
from bridge.policy.weights import Weights

Family = Literal["policy-gradient", "sac", "dqn"]


@dataclass(frozen=True)
class Flatten:
    """The observation becomes one vector, without the Dict entries in `dropped`."""

    dropped: tuple[str, ...] = ()


@dataclass(frozen=True)
class AtariRam:
    """Every leaf of shape (128,) becomes (x - 128) / 128."""


@dataclass(frozen=True, eq=False)
class Filter:
    """A MeanStdFilter: a mean and a divisor for the flat observation, or for each leaf."""

    moments: tuple[tuple[Array, Array], ...]
    clip: float | None
    count: int


@dataclass(frozen=True)
class Frames:
    count: int


@dataclass(frozen=True)
class PreviousAction:
    """The last action, one-hot, follows the observation."""


Step = Flatten | AtariRam | Filter | Frames | PreviousAction


@dataclass(kw_only=True, eq=False)
class Saved:
    """The spaces are the environment's, with Dict entries in the order that RLlib takes them.

    `steps` lead from an observation to the network. `model` is the model config, and `config` holds the algorithm's
    own settings. `custom` names the user's class, if the network is one. `version` is Ray's, known only before 2.1,
    where it matters. `module_space` is what an RLModule observes. Readers add to `facts` and `findings`.
    """

    label: str
    title: str
    stack: Literal["new", "old"]
    family: Family
    weights: Weights
    model: dict[str, Any]
    observation_space: Space
    action_space: Space
    config: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    normalize_actions: bool = True
    clip_actions: bool = False
    tensorflow: bool = False
    version: tuple[int, ...] = (2, 1)
    module_space: Space | None = None
    centers_advantages: bool = False
    custom: str = ""
    facts: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def warn(self, code: str, message: str) -> None:
        if (finding := Finding(code, "warning", message)) not in self.findings:
            self.findings.append(finding)

    def tell(self, fact: str) -> None:
        if fact not in self.facts:
            self.facts.append(fact)


def class_name(value: Any) -> str:
    """The dotted name of a class, live or pickled. One that was pickled by value has no module."""
    if isinstance(value, type):
        return f"{value.__module__}.{value.__name__}"
    if not isinstance(value, Record):
        return str(value)
    if "_make_skeleton_class" in value.name and value.args:
        return str(value.args[1])
    return "a function" if "cloudpickle" in value.name else value.name


def as_dict(value: Any) -> dict[str, Any]:
    """A config that may be a dict or an object, live or pickled."""
    state = value.state if isinstance(value, Record) else getattr(value, "__dict__", value)
    return dict(value if isinstance(value, dict) else state or {})
