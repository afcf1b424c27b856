"""The keys under `source` for Sample Factory."""

from pydantic import Field

from bridge.profile.section import Section


class SampleFactoryKeys(Section):
    action_space: str | None = Field(
        None, description="Sample Factory: the action space in order, such as `Tuple(Discrete(3), Box(2))`."
    )
