"""The settings of a validation."""

import os
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from bridge.profile.section import Section, base_of, resolve_path


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _build(value: str, info: ValidationInfo) -> str:
    return value if value.lower().partition(":")[0] == "simulated" else str(resolve_path(value, base_of(info)))


class Validation(Section):
    """Play the converted model in a build."""

    build: Annotated[str, BeforeValidator(_text), AfterValidator(_build)] = Field(
        description="The headless player, or `simulated`."
    )
    behavior_name: str | None = Field(None, description="Which behavior, where the build has several.")
    episodes: int | None = Field(None, ge=1, description="How many episodes to play.")
    min_mean_reward: float | None = Field(None, description="Fail below this mean reward.")
    seed: int | None = Field(None, description="Seeds the player and the sampling.")
    timeout: float | None = Field(None, gt=0, description="Seconds to wait for the player.")
    deterministic: bool | None = Field(None, description="Play the greedy actions.")
    in_engine: bool | None = Field(None, description="Run the model in the player's own engine, and compare.")
    time_scale: float | None = Field(None, gt=0, description="Unity's time scale.")
    environment_parameters: dict[str, float] | None = Field(None, description="Values for the Academy's parameters.")
    graphics: bool | None = Field(None, description="Start the player with graphics, which cameras need.")
