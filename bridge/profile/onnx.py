"""The keys under `source` for foreign ONNX."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bridge.profile.section import Section, spelling

Role = Annotated[Literal["observation", "state", "previous_action", "noise"], BeforeValidator(spelling)]


class OnnxKeys(Section):
    input_roles: dict[str, Role | float] = Field(
        {},
        description="What an input of an ONNX graph is, where its name does not say: `observation`, `state`, "
        "`previous_action`, `noise`, or a number to hold it at.",
    )
    carry_state: bool | None = Field(
        None, description="Keep in memory the state of a one-step LSTM or GRU that has no input for it."
    )
    buffer_order: Annotated[Literal["barracuda", "sentis"], BeforeValidator(spelling)] | None = Field(
        None,
        description="The runtime that an ML-Agents model was written for, if it begins with `Transpose(0, 2, 1)` and a "
        "`Reshape` on a buffer sensor. With `sentis`, those are the network's own steps.",
    )
