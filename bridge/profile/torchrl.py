"""The keys under `source` for TorchRL."""

from pydantic import Field

from bridge.profile.section import Names, Section


class TorchRLKeys(Section):
    observation_norm: Names | dict[str, str] = Field(
        (),
        description="TorchRL: where the checkpoint holds the env's ObservationNorm. Several in order, or one for each "
        "observation's key.",
    )
    action_keys: Names = Field(
        (), description="TorchRL: the keys that the env reads, with dots between levels. Default: `action`."
    )
    agent: int | None = Field(
        None, ge=0, description="TorchRL: which agent of a multi-agent network, where they do not share weights."
    )
