"""What a checkpoint says of one policy, in one form for every layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from bridge.arrays import Array
from bridge.checkpoints.records import Record, class_name
from bridge.checkpoints.spaces import Space
from bridge.findings import Finding
from bridge.policy.weights import Weights

AlgorithmFamily = Literal["policy-gradient", "sac", "dqn"]


@dataclass(frozen=True)
class FlattenObservations:
    """The observation becomes one vector, without the Dict entries in `dropped`."""

    dropped: tuple[str, ...] = ()


@dataclass(frozen=True)
class AtariRamPreprocessor:
    """Every leaf of shape (128,) becomes (x - 128) / 128."""


@dataclass(frozen=True, eq=False)
class MeanStdFilter:
    """A mean and a std for the flat observation, or for each leaf, from `count` observations."""

    moments: tuple[tuple[Array, Array], ...]
    clip: float | None
    count: int


@dataclass(frozen=True)
class FrameStacking:
    """The last `count` observations are joined on their last axis."""

    count: int


@dataclass(frozen=True)
class PreviousAction:
    """The last action, one-hot, follows the observation."""


Preprocessor = FlattenObservations | AtariRamPreprocessor | MeanStdFilter | FrameStacking | PreviousAction


@dataclass(kw_only=True, eq=False)
class RllibPolicy:
    """One policy as it was saved. Readers fill it in as they learn more, and add to `facts` and `findings`."""

    label: str  # The file or object, for errors.
    title: str  # The version, stack and algorithm, for the result.
    stack: Literal["new", "old"]
    family: AlgorithmFamily
    weights: Weights
    model_config: dict[str, Any]
    config: Mapping[str, Any] = field(default_factory=dict)  # The algorithm's own settings.
    # The environment's spaces, with Dict entries in the order in which RLlib takes them.
    observation_space: Space
    action_space: Space
    module_space: Space | None = None  # What an RLModule observes, after the connectors.
    preprocessors: tuple[Preprocessor, ...] = ()  # In running order.
    normalize_actions: bool = True
    clip_actions: bool = False
    tensorflow: bool = False
    version: tuple[int, ...] = (2, 1)  # Ray's. It is only read before 2.1, where it matters.
    centers_advantages: bool = False
    custom_class: str = ""  # The user's class, if the network is one.
    facts: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def warn(self, code: str, message: str) -> None:
        """Add a warning, once."""
        finding = Finding(code, "warning", message)
        if finding not in self.findings:
            self.findings.append(finding)

    def add_fact(self, fact: str) -> None:
        """Add a line on what was found or baked in, once."""
        if fact not in self.facts:
            self.facts.append(fact)


def name_of(value: Any) -> str:
    """The name of what a config gives either as a class or as a string, such as a model or an activation."""
    return class_name(value) or str(value)


def as_dict(value: Any) -> dict[str, Any]:
    """A config that may be a dict or an object, live or pickled."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, Record):
        return dict(value.state or {})
    return dict(getattr(value, "__dict__", value) or {})
