"""Rewrite any ONNX graph into the portable form that every Unity runtime computes correctly (docs/portable-form.md)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.findings import Finding
from bridge.lowering.graph import PortableGraph, PortableTensor, Shape
from bridge.lowering.guards import add_guards
from bridge.lowering.inputs import bind, count_agents, declare
from bridge.lowering.interpreter import explained, inlined, interpret
from bridge.lowering.outputs import computed_output, constant_output
from bridge.lowering.writer import write
from bridge.runtimes import Runtime

__all__ = ["lower"]


def lower(
    model: onnx.ModelProto,
    inputs: Mapping[str, Shape],
    outputs: Mapping[str, Shape | None],
    targets: Sequence[Runtime],
    *,
    fixed: Mapping[str, Array] | None = None,
) -> tuple[onnx.ModelProto, list[Finding]]:
    """The portable form of `model`, with a batch axis of any size in front of every input and computed output.

    `inputs` and `outputs` give shapes for one agent; None marks a constant output. An input that `model` lacks or never
    reads is declared all the same. `fixed` pins other inputs of `model` to constants. `model` is not changed.
    """
    with explained("The graph"):
        graph = PortableGraph(count_agents(model.graph, inputs), targets)
        scope: dict[str, Any] = {name: np.asarray(value) for name, value in (fixed or {}).items()}
        declared = {value.name: value for value in model.graph.input}
        for name, size in inputs.items():
            tensor = declare(graph, name, tuple(size))
            if name in declared:
                scope[name] = bind(tensor, size, declared[name])
        values = interpret(inlined(model), scope, list(outputs))
    results: list[PortableTensor] = []
    for (name, shape), value in zip(outputs.items(), values, strict=True):
        with explained(f"The output {name!r}"):
            if shape is None:
                results.append(constant_output(graph, name, value))
            else:
                results.append(computed_output(graph, name, value, tuple(shape), len(results)))
    with explained("The graph"):
        return write(inputs, dict(zip(outputs, add_guards(results), strict=True))), graph.findings
