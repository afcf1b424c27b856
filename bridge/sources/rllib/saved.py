"""What a checkpoint says of one policy, in one form for every layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from bridge.arrays import Array
from bridge.checkpoints.records import Record, class_name
from bridge.checkpoints.spaces import Space
from bridge.findings import Finding
from bridge.policy.weights import Weights

LATEST_VERSION = (3, 0)  # Stands for a version of Ray that is not recorded, but is at least 2.1.
STOCK_PACKAGE = "ray.rllib.algorithms."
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
    # The spaces that the model was built with, with Dict entries in their own order. An RLModule's observation space
    # is the one after the connectors.
    declared_observation_space: Space
    declared_action_space: Space
    preprocessors: tuple[Preprocessor, ...] = ()  # In running order.
    normalize_actions: bool = True
    clip_actions: bool = False
    tensorflow: bool = False
    version: tuple[int, ...] = LATEST_VERSION  # Ray's, or the nearest that the checkpoint shows.
    centers_advantages: bool = False
    custom_class: str = ""  # The user's class, if the network is one.
    wraps_stock_network: bool = False  # For the network inside one of RLlib's action-masking examples.
    module_class: str = ""  # An RLModule's class and its catalog's, be they the user's or RLlib's.
    catalog_class: str = ""
    samples: bool = True  # Whether training drew actions from the network's distribution.
    temperature: float = 1.0  # What the logits were divided by for that.
    facts: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def has_own_catalog(self) -> bool:
        """Whether an RLModule was built by a catalog of the user's."""
        return bool(self.catalog_class) and not self.catalog_class.startswith(STOCK_PACKAGE)

    def warn(self, code: str, message: str) -> None:
        """Add a warning, once."""
        finding = Finding(code, "warning", message)
        if finding not in self.findings:
            self.findings.append(finding)

    def add_fact(self, fact: str) -> None:
        """Add a line on what was found or baked in, once."""
        if fact not in self.facts:
            self.facts.append(fact)


def dotted_name(value: Any) -> str:
    """The name of what a config gives as a class or as a string, such as a model. JSON has a class as printed."""
    return class_name(value) or str(value).removeprefix("<class '").removesuffix("'>")


def plain_config(value: Any) -> dict[str, Any]:
    """A config as plain dicts at every depth, where training used subclasses of dict."""
    config = as_dict(value)
    for key, entry in config.items():
        if isinstance(entry, dict):
            config[key] = plain_config(entry)
        elif isinstance(entry, Record) and entry.items:
            config[key] = dict(entry.items)  # No deeper, since records may refer to each other in circles.
    return config


def as_dict(value: Any) -> dict[str, Any]:
    """A config that may be a dict or an object, live or pickled."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, Record):  # A subclass of dict has items, and any other object has attributes.
        return dict(value.items or value.state or {})
    return dict(getattr(value, "__dict__", value) or {})


def flatten_nested(value: Any) -> list[Any]:
    """List the leaves of nested dicts, lists and tuples in RLlib's order, which takes dict entries by sorted key."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if not isinstance(value, list | tuple):
        return [value]
    found = []
    for part in value:
        found += flatten_nested(part)
    return found
