"""The keys under `source` for Stable-Baselines3."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from bridge.profile.section import Code, FilePath, Section


def _none(value: Any) -> Any:
    absent = value is False or (isinstance(value, str) and value.lower() in ("none", "false", "no", "off"))
    return "none" if absent else value


class Sb3Keys(Section):
    vecnormalize: (
        Annotated[Literal["none"] | FilePath, Field(union_mode="left_to_right"), BeforeValidator(_none)] | None
    ) = Field(
        None, description="SB3: the VecNormalize file, or `none`. Default: the one beside the zip that belongs to it."
    )
    activation_fn: Annotated[Code | str, Field(union_mode="left_to_right")] | None = Field(
        None, description="SB3: the activation, if it was saved as code: `LeakyReLU(0.2)`, or `file.py:name` (is run)."
    )
