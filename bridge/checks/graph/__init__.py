"""What each Unity runtime would do with a graph: portable, known to fail, or outside the proven form."""

from collections.abc import Sequence

import onnx

from bridge.checks.graph.form import form_faults
from bridge.checks.graph.view import Graph
from bridge.findings import Finding
from bridge.runtimes import Runtime

__all__ = ["check_graph"]


def check_graph(model: onnx.ModelProto, runtimes: Sequence[Runtime]) -> list[Finding]:
    """A runtime that no finding names runs the graph as onnxruntime does."""
    if faults := form_faults(Graph(model)):
        message = f"The graph is outside the form that is proven to work in Unity: {faults[0]}."
        return [Finding("unproven-graph", "warning", message, tuple(runtime.name for runtime in runtimes))]
    return []
