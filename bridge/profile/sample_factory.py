"""The keys under `source` for Sample Factory."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bridge.profile.section import Section, spelling


class SampleFactoryKeys(Section):
    checkpoint_kind: Annotated[Literal["latest", "best"], BeforeValidator(spelling)] | None = Field(
        None, description="Sample Factory: which file of a folder to take. Default: the run's `load_checkpoint_kind`."
    )
    action_space: str | None = Field(
        None, description="Sample Factory: the action space in order, such as `Tuple(Discrete(3), Box(2))`."
    )
