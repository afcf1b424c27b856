"""Rewrite any ONNX graph into the portable form that every Unity runtime computes correctly (docs/portable-form.md)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from bridge.errors import InputError, UnsupportedError
from bridge.findings import Finding
from bridge.lowering.graph import Array, Graph, NoFormError, Shape, Tensor
from bridge.lowering.guards import add_guards
from bridge.lowering.inputs import bind, count_agents, declare
from bridge.lowering.interpreter import MALFORMED, evaluate
from bridge.lowering.outputs import computed_output, constant_output
from bridge.lowering.writer import write
from bridge.runtimes import Runtime

__all__ = ["lower"]

OLDEST_OPSET = 7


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
    subject = "The graph"
    try:
        # Constants overflow and divide by zero here just as they would have at run time.
        with np.errstate(all="ignore"):
            graph = Graph(count_agents(model.graph, inputs), targets)
            values = _evaluate(graph, model, inputs, list(outputs), fixed or {})
            results: list[Tensor] = []
            for (name, shape), value in zip(outputs.items(), values, strict=True):
                subject = f"The output {name!r}"
                if shape is None:
                    results.append(constant_output(graph, name, value))
                else:
                    results.append(computed_output(graph, name, value, tuple(shape), len(results)))
            return write(inputs, dict(zip(outputs, add_guards(results), strict=True))), graph.findings
    except NoFormError as error:
        raise UnsupportedError(f"{subject} {error}.", code=error.code) from error
    except MALFORMED as error:
        raise InputError(f"{subject} is not valid ONNX: {error}. Export it again.", code="invalid-graph") from error


def _evaluate(
    graph: Graph, model: onnx.ModelProto, inputs: Mapping[str, Shape], wanted: list[str], fixed: Mapping[str, Array]
) -> list[Any]:
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset < OLDEST_OPSET:
        raise NoFormError(f"has opset {opset}. Export it again with opset {OLDEST_OPSET} or later", "old-opset")
    if model.functions:
        from onnx.inliner import inline_local_functions

        try:
            model = inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ValueError(f"its functions cannot be inlined ({error})") from error
    scope: dict[str, Any] = {name: np.asarray(value) for name, value in fixed.items()}
    declared = {value.name: value for value in model.graph.input}
    for name, shape in inputs.items():
        tensor = declare(graph, name, tuple(shape))
        if name in declared:
            scope[name] = bind(tensor, shape, declared[name])
    return evaluate(model.graph, scope, wanted, opset)
