"""The keys under `source` for TorchRL."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from bridge.profile.section import Section


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class TorchRLKeys(Section):
    observation_norm: Annotated[tuple[str, ...], BeforeValidator(_listed)] | dict[str, str] = Field(
        (),
        description="TorchRL: where the checkpoint holds the env's ObservationNorm. Several in order, or one for each "
        "observation's key.",
    )
    action_keys: Annotated[tuple[str, ...], BeforeValidator(_listed)] = Field(
        (), description="TorchRL: the keys that the env reads, with dots between levels. Default: `action`."
    )
    agent: int | None = Field(
        None, ge=0, description="TorchRL: which agent of a multi-agent network, where they do not share weights."
    )
