"""The keys under `source` for Stable-Baselines3."""

from typing import Annotated

from pydantic import Field

from bridge.profile.section import Code, FileOrNone, Section


class Sb3Keys(Section):
    vecnormalize: FileOrNone | None = Field(
        None, description="SB3: the VecNormalize file, or `none`. Default: the one beside the zip that belongs to it."
    )
    activation_fn: Annotated[Code | str, Field(union_mode="left_to_right")] | None = Field(
        None, description="SB3: the activation, if it was saved as code: `LeakyReLU(0.2)`, or `file.py:name` (is run)."
    )
