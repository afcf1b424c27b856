"""Rewrite a network into the portable form that every Unity runtime computes correctly (docs/lowering.md)."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from bridge.findings import Finding
from bridge.lowering.graph import PortableGraph, Shape
from bridge.lowering.inputs import bind, count_agents, declare
from bridge.lowering.interpreter import explained, inlined, interpret
from bridge.lowering.outputs import finish
from bridge.runtimes import Runtime

__all__ = ["lower"]


def lower(
    model: onnx.ModelProto,
    inputs: Mapping[str, Shape],
    outputs: Mapping[str, Shape | None],
    targets: Sequence[Runtime],
) -> tuple[onnx.ModelProto, list[Finding]]:
    """The portable form of `model`, with a batch axis of any size in front of every input and computed output.

    `inputs` and `outputs` give shapes for one agent; None marks a constant output. An input that `model` lacks or never
    reads is declared all the same. `model` is not changed.
    """
    with explained("The graph"):
        graph = PortableGraph(count_agents(model.graph, inputs), targets)
        declared = {value.name: value for value in model.graph.input}
        scope: dict[str, Any] = {}
        for name, shape in inputs.items():
            tensor = declare(graph, name, tuple(shape))
            if name in declared:
                scope[name] = bind(tensor, shape, declared[name])
        values = interpret(inlined(model), scope, list(outputs))
    return finish(graph, inputs, outputs, values), graph.findings
