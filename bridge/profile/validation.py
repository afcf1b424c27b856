"""The settings of a validation. One model serves `bridge.validate`, the command and a profile's `validate` block."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from bridge.errors import InputError
from bridge.profile.section import Section, Text, one_or_more, resolve_path

# The link to a player carries int32 and float32.
_MAX_INT32 = 2**31 - 1
_MAX_FLOAT32 = 3e38
# Options that are repeated on the command line have singular names there.
_FLAGS = {"environment_parameters": "--env-param", "player_args": "--player-arg"}


def _from_profile_folder(value: str, info: ValidationInfo) -> str:
    """A path in a profile starts at the profile's folder. An argument stays as it was given."""
    base = (info.context or {}).get("base")
    if base is None:
        return value
    return str(resolve_path(value, base))


def _build(value: str, info: ValidationInfo) -> str:
    if value.lower() == "simulated":
        return value
    return _from_profile_folder(value, info)


def _ascii_names(parameters: dict[str, float]) -> dict[str, float]:
    if not all(name and name.isascii() for name in parameters):
        raise ValueError("should have ASCII names, since ML-Agents can send no others")
    return parameters


def _spelled(name: str, *, command_line: bool) -> str:
    if command_line:
        return _FLAGS.get(name, "--" + name.replace("_", "-"))
    return f"`{name}`"


Finite = Annotated[float, Field(gt=-_MAX_FLOAT32, lt=_MAX_FLOAT32, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, lt=_MAX_FLOAT32, allow_inf_nan=False)]
SettingsT = TypeVar("SettingsT", bound="PlayerSettings")


class PlayerSettings(Section):
    """How to start a player, or wait for the Editor, and talk to it."""

    build: Annotated[Text, AfterValidator(_build)] | None = Field(
        None, description="The headless player, or `simulated`."
    )
    editor: bool = Field(False, description="Wait for Play in the Unity Editor, in place of a build.")
    seed: int = Field(0, ge=0, le=_MAX_INT32, description="Seeds the player and the sampling.")
    timeout: Positive = Field(60.0, description="Seconds to wait for the player.")
    time_scale: Positive = Field(20.0, description="Unity's time scale.")
    environment_parameters: Annotated[dict[str, Finite], AfterValidator(_ascii_names)] = Field(
        default_factory=dict, description="Values for the Academy's parameters."
    )
    graphics: bool = Field(False, description="Start the player with graphics, which cameras need.")
    player_args: Annotated[tuple[Text, ...], one_or_more(str)] = Field((), description="More arguments for the player.")
    port: int | None = Field(None, ge=0, le=65535, description="The loopback port; by default, a free one.")

    _command_line: bool = PrivateAttr(default=False)

    @classmethod
    def from_arguments(cls: type[SettingsT], arguments: Mapping[str, Any], *, command_line: bool = False) -> SettingsT:
        """The settings among a function's or a command's `arguments`. A bad one raises `InputError` with its name."""
        values = {name: value for name, value in arguments.items() if name in cls.model_fields}
        try:
            return cls.model_validate(values, context={"command_line": command_line})
        except ValidationError as error:
            raise InputError(_explain(error.errors()[0], command_line=command_line)) from error

    def option(self, name: str) -> str:
        """A setting's name for a message, as the user would type it: with dashes if these came from a command."""
        return _spelled(name, command_line=self._command_line)

    @model_validator(mode="after")
    def _check_together(self: SettingsT, info: ValidationInfo) -> SettingsT:
        self._command_line = (info.context or {}).get("command_line", False)
        self._check_where_to_play()
        return self

    def _check_where_to_play(self) -> None:
        if self.editor == bool(self.build):
            raise ValueError(
                f"should say where to play, with one of {self.option('build')} (a Unity player's path, or `simulated` "
                f"for the built-in simulated player) and {self.option('editor')} (wait for Play in the Unity Editor)"
            )


class Validation(PlayerSettings):
    """Play the converted model in a build, or replay a demo of it."""

    demo: Annotated[tuple[Annotated[Text, AfterValidator(_from_profile_folder)], ...], one_or_more(str)] = Field(
        (), description="Demos, or folders of them, recorded while Unity ran the model: replayed in place of a build."
    )
    shipped: bool = Field(False, description="Have the player run the model by itself, as the shipped game does.")
    behavior_name: str | None = Field(None, description="Which behavior, where the build has several.")
    episodes: int = Field(24, ge=1, le=_MAX_INT32, description="How many episodes to play.")
    min_mean_reward: Finite | None = Field(None, description="Fail below this mean reward.")
    deterministic: bool = Field(False, description="Play the greedy actions.")
    baseline: bool = Field(False, description="Also score random actions.")
    in_engine: bool = Field(False, description="Run the model in the player's own engine, and compare.")
    tolerance: Positive = Field(1e-4, description="The largest difference allowed in a comparison.")
    max_steps: int = Field(
        10_000, ge=1, le=_MAX_INT32, description="Steps to wait for an episode to end or a behavior to appear."
    )

    def _check_where_to_play(self) -> None:
        if self.demo:
            self._refuse_beside("demo", "build", "editor", "shipped", "in_engine", "baseline", "environment_parameters")
            return
        if not (self.build or self.editor):
            raise ValueError(
                f"should say where to play, with one of {self.option('demo')} (a recording of the game), "
                f"{self.option('build')} (a Unity player's path, or `simulated` for the built-in simulated player) and "
                f"{self.option('editor')} (wait for Play in the Unity Editor)"
            )
        super()._check_where_to_play()
        if self.shipped:
            # ML-Agents has no public way to set environment parameters without a connection.
            self._refuse_beside("shipped", "editor", "in_engine", "environment_parameters")

    def _refuse_beside(self, name: str, *others: str) -> None:
        for other in others:
            if getattr(self, other):
                raise ValueError(f"should give either {self.option(name)} or {self.option(other)}, not both")


def _explain(error: Mapping[str, Any], *, command_line: bool) -> str:
    """One of pydantic's errors as a sentence about an argument."""
    wanted = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not error["loc"]:
        return f"You {wanted}."
    name, *inside = error["loc"]
    subject = " ".join([_spelled(name, command_line=command_line), *map(str, inside)])
    return f"{subject} is {error['input']!r}. It {wanted}."
