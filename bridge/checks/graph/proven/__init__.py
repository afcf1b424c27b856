"""Which graphs outside the portable form are proven on a runtime: those built only from what was seen to work there.

A doubt is a reason why a graph is not proven. The known faults are the rules' business, so a graph is clean only if it
has neither. Each limit here was found by running generated graphs on Unity's own code; widen one only in that way.
"""

from collections.abc import Iterator

from onnx import TensorProto

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.proven import barracuda, sentis
from bridge.checks.graph.proven.operators import TYPES, operand_doubts, operator_doubts
from bridge.runtimes import Runtime

__all__ = ["doubts_before_running", "doubts_on"]

OPSETS = range(9, 21)


def doubts_before_running(graph: GraphAnalysis) -> list[str]:
    """The doubts that hold on every runtime and need no shapes. A graph without any is safe to run."""
    if graph.invalid:
        return [f"the file is not valid ONNX: {graph.invalid}"]
    doubts = list(_file_doubts(graph))
    for node in graph.nodes:
        doubts += [f"{node} {doubt}" for doubt in operator_doubts(node)]
    return doubts


def doubts_on(graph: GraphAnalysis, runtime: Runtime) -> list[str]:
    """The further doubts on one runtime, for a graph whose shapes have been measured."""
    family = barracuda if runtime.family == "barracuda" else sentis
    doubts = list(family.graph_doubts(graph, runtime))
    for node in graph.nodes:
        for doubt in (*operand_doubts(graph, node), *family.node_doubts(graph, node, runtime)):
            doubts.append(f"{node} {doubt}")
    return doubts


def _file_doubts(graph: GraphAnalysis) -> Iterator[str]:
    model = graph.model
    if graph.opset not in OPSETS or any(entry.domain == "ai.onnx" for entry in model.opset_import):
        yield f"only opsets {OPSETS[0]} to {OPSETS[-1]} under an empty domain are proven"
    if model.functions or model.graph.sparse_initializer:
        yield "the file has functions or sparse initializers"
    if not graph.outputs or len(set(graph.outputs)) < len(graph.outputs):
        yield "the file has no output, or lists one twice"
    for name in graph.inputs:
        if name in graph.outputs:
            yield f"input {name!r} is also an output"
        dynamic_axes = graph.dims(name).count(0)
        if graph.dtype(name) != TensorProto.FLOAT or graph.rank(name) not in (2, 3, 4) or dynamic_axes > 1:
            yield f"input {name!r} is not float32 of rank 2 to 4 with at most one dynamic axis"
    for name in graph.stored_names():
        if graph.dtype(name) not in TYPES:
            yield f"tensor {name!r} has a type that is not proven"
