"""The keys of a profile."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
)

from bridge.behavior import Behavior
from bridge.profile.frameworks import FRAMEWORKS, Framework, FrameworkKeys
from bridge.profile.network import ActionKeys, Normalizers
from bridge.profile.section import FilePath, Numbers, Section, Sizes, Text, base_of, read_path, resolve_path, spelling
from bridge.profile.validation import Validation
from bridge.profile.wrappers import Wrappers

# What `behavior` may say in place of a path.
EDITOR = "editor"
SIMULATED = "simulated"


def _word_or_path(value: Any, info: ValidationInfo) -> Any:
    """Not a wrap validator, since pydantic 2.12.0 forgets the field's name inside one."""
    if isinstance(value, str | Path) and str(value).lower() in (EDITOR, SIMULATED):
        return Path(str(value).lower())
    return read_path(value, info)


def _framework_name(value: Any) -> Any:
    value = spelling(value)
    for framework in FRAMEWORKS:
        if value in framework.aliases:
            return framework.name
    return value


def _path_if_there(value: str, info: ValidationInfo) -> str:
    """For keys that take a word or a path."""
    path = resolve_path(value, base_of(info))
    is_path = any(mark in value for mark in "/\\") or value.startswith((".", "~"))
    is_project = (path / "ProjectSettings").is_dir() or (path / "Packages").is_dir()
    return str(path) if is_path or is_project else value


if TYPE_CHECKING:
    FrameworkName = str
else:
    FrameworkName = Annotated[Literal[tuple(row.name for row in FRAMEWORKS)], BeforeValidator(_framework_name)]


class CommonKeys(ActionKeys):
    """The keys under `source` that every framework takes."""

    checkpoint: FilePath = Field(description="The checkpoint: a file, a folder or a zip of one. May be a glob.")
    framework: FrameworkName | None = Field(None, description="Detected if left out.")
    policy: str | None = Field(None, description="Which policy, where there are several; `all` converts each.")
    frame_stack: int = Field(
        1, ge=1, le=1024, description="Keep this many frames in the model's memory. Without it, Unity stacks."
    )
    normalizer: Normalizers | None = Field(
        None, description="Observation statistics that training applied first: one, a list with `key`s, or `none`."
    )


class Source(FrameworkKeys, CommonKeys):
    """Where the policy comes from."""

    @property
    def runs_code(self) -> bool:
        """Whether a key is set that makes us run the user's code."""
        return any(self.model_fields_set.intersection(framework.code_keys) for framework in FRAMEWORKS)


def source_keys(framework: Framework) -> dict[str, str]:
    """List the keys under `source` that a framework takes, each with its description."""
    keys = {}
    sections: tuple[type[Section], ...] = (CommonKeys, *framework.keys)
    for section in sections:
        for name, field in section.model_fields.items():
            keys[name] = str(field.description)
    return keys


class Observation(Section):
    """One of Unity's sensors."""

    shape: Sizes = Field(min_length=1, max_length=3, description="[n], [entities, features], or [C, H, W].")
    key: str | None = Field(
        None, description="The entry of a Dict space, the index in a Tuple, or the place in one flat vector."
    )
    range: tuple[float, float] | None = Field(None, description="The values of black and white in training.")
    layout: Annotated[Literal["chw", "hwc"], BeforeValidator(spelling)] | None = Field(
        None, description="The order in which training saw an image's axes, where the checkpoint does not say."
    )
    categories: Sizes = Field((), description="The sensor sends indices into this many values, to be made one-hot.")
    low: Numbers | None = Field(None, description="The least that the sensor sends. The checks try nothing below.")
    high: Numbers | None = Field(None, description="The most that it sends: one number, or one for each value.")
    goal: bool = Field(False, description="Its Observation Type is Goal Signal. Only Unity's trainer uses that.")
    ignore: bool = Field(False, description="The agent has this sensor, and the policy does not read it.")

    @property
    def width(self) -> int:
        """How many values the policy gets from this sensor, with any indices made one-hot."""
        return sum(self.categories) or math.prod(self.shape)


class AgentActions(Section):
    """The agent's actions."""

    continuous: int | None = Field(None, ge=0, le=1 << 24, description="How many continuous actions there are.")
    branches: Sizes | None = Field(None, description="The size of each discrete branch; undoes a flattened Discrete.")
    low: Numbers | None = Field(None, description="The lower bound of the continuous actions: one number or one each.")
    high: Numbers | None = Field(None, description="The upper bound.")


class Profile(Section):
    """How to turn one checkpoint into one model."""

    source: Source = Field(description="Where the policy comes from.")
    observations: tuple[Observation, ...] | None = Field(None, description="Unity's sensors, in obs_i order.")
    actions: AgentActions = Field(default_factory=AgentActions.model_construct, description="The agent's actions.")
    wrappers: Wrappers | None = Field(
        None, description="What stood between the game and the policy in training: a list, `auto` or `none`."
    )
    behavior: Annotated[Path, BeforeValidator(_word_or_path)] | None = Field(
        None, description="The agent to fit the model to: a .prefab, .unity or .demo, a build, `editor` or `simulated`."
    )
    behavior_name: str | None = Field(None, description="Which behavior, where there are several.")
    deterministic: bool = Field(False, description="Put the greedy action on both outputs.")
    recording: FilePath | None = Field(None, description="An .npz of one episode, which the model must reproduce.")
    target: Annotated[Text, AfterValidator(_path_if_there)] | None = Field(
        None, description="A runtime, an ML-Agents package version or a Unity project's folder. Default: all runtimes."
    )
    output: FilePath | None = Field(None, description="The model to write. May hold {run}, {policy}, {step}, {name}.")
    validation: Validation | None = Field(None, alias="validate", description="Play the converted model in a build.")

    _game_agents: tuple[Behavior, ...] = PrivateAttr(default=())

    @property
    def game_agents(self) -> tuple[Behavior, ...]:
        """What the game that `behavior` names has shown, if it was asked already."""
        return self._game_agents

    @property
    def game_behavior_name(self) -> str | None:
        """The behavior to look for in a running game: the one named, or else the one to be validated."""
        if self.behavior_name is None and self.validation:
            return self.validation.behavior_name
        return self.behavior_name

    def with_output(self, output: Path) -> "Profile":
        """A copy with another `output`."""
        return self.model_copy(update={"output": output})

    def with_source(self, **keys: object) -> "Profile":
        """A copy with other values for some keys under `source`. They are not validated."""
        return self.model_copy(update={"source": self.source.model_copy(update=keys)})

    def with_actions(self, **keys: object) -> "Profile":
        """A copy with other values for some keys under `actions`. They are not validated."""
        return self.model_copy(update={"actions": self.actions.model_copy(update=keys)})

    def with_game_agents(self, agents: Sequence[Behavior]) -> "Profile":
        """A copy whose conversion takes `agents` in place of starting the game."""
        copy = self.model_copy()
        copy._game_agents = tuple(agents)
        return copy

    @property
    def read_sensors(self) -> list[Observation]:
        """The `observations` that are not ignored."""
        return [one for one in self.observations or () if not one.ignore]

    @property
    def lists_normalizer(self) -> bool:
        """Whether `wrappers` has observation statistics."""
        return isinstance(self.wrappers, tuple) and any(wrapper.normalize for wrapper in self.wrappers)
