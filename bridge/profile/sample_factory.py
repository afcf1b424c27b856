"""The keys under `source` for Sample Factory."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bridge.profile.section import FilePath, Section, spelling


class SampleFactoryKeys(Section):
    config: FilePath | None = Field(
        None, description="Sample Factory: the experiment's config.json, for a .pth that was moved away from it."
    )
    checkpoint_kind: Annotated[Literal["latest", "best"], BeforeValidator(spelling)] | None = Field(
        None, description="Sample Factory: which file of a folder to take. Default: the run's `load_checkpoint_kind`."
    )
    action_space: str | None = Field(
        None, description="Sample Factory: the action space in order, such as `Tuple(Discrete(3), Box(2))`."
    )
