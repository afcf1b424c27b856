"""Graphs that are right for one agent and wrong for several."""

from bridge import contract
from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.onnx_graph import Node

# These make a tensor whose size is given by the inputs from this position on.
SIZED_BY = {"ConstantOfShape": 0, "Range": 0, "Expand": 1, "Tile": 1, "Reshape": 1}


def _selected(graph: GraphAnalysis, node: Node, sizes: list[bool]) -> list[bool]:
    """The entries of a shape that a node picks; all of them where that cannot be told."""
    if node.op == "Gather":
        indices = graph.integers(node, "indices", 1)
        if indices is not None:
            return [sizes[index] for index in indices]
    if node.op == "Slice":
        starts, ends = graph.integers(node, "starts", 1), graph.integers(node, "ends", 2)
        if starts and ends:
            return sizes[starts[0] : ends[0]]
    return sizes


def _from_batch_size(graph: GraphAnalysis) -> tuple[set[str], set[str]]:
    """Follow the batch size from each Shape node, through the tensors that are computed from shapes alone.

    Returns those that hold it as a number, and those that have an axis of that length.
    """
    dynamic_axes: dict[str, list[bool]] = {}
    holds_batch: set[str] = set()
    batch_long: set[str] = set()
    for node in graph.live_nodes:
        if node.output in graph.observed:
            continue
        first = node.input(0)
        if node.op == "Shape":
            dynamic = [not size for size in graph.dims(first)]
            dynamic_axes[node.output] = dynamic[node.attrs.get("start") : node.attrs.get("end")]
            if (first in graph.observed or first in batch_long) and any(dynamic_axes[node.output]):
                holds_batch.update(node.outputs)
            continue
        sized_by_batch = node.op in SIZED_BY and not holds_batch.isdisjoint(node.inputs[SIZED_BY[node.op] :])
        if sized_by_batch or not batch_long.isdisjoint(node.inputs):
            batch_long.update(node.outputs)
        elif first in holds_batch and first in dynamic_axes:
            if any(_selected(graph, node, dynamic_axes[first])):
                holds_batch.update(node.outputs)
        elif not holds_batch.isdisjoint(node.inputs):
            holds_batch.update(node.outputs)
    return holds_batch, batch_long


@rule(
    "frozen-batch",
    "The importer fixes every Shape at a batch of 1 (view(x.size(0), -1), expand_as, ones_like and repeat export "
    "one), so the model works for one agent and throws or is wrong for more",
    "Use reshape(-1, n) and plain broadcasting" + OR_CONVERT,
)
def frozen_batch(graph: GraphAnalysis) -> Places:
    holds_batch, batch_long = _from_batch_size(graph)
    # A tensor that is frozen at one row does no harm where it is only broadcast against the real batch.
    for node in graph.find("Reshape", "Concat"):
        frozen = holds_batch if node.op == "Reshape" else batch_long
        if node.output in graph.observed and not frozen.isdisjoint(node.inputs):
            yield node
    for name in graph.outputs:
        if name in batch_long:
            yield f"output {name!r}"


@rule(
    "fixed-batch",
    "The input is declared with a fixed number of rows, so Unity throws as soon as another number of agents decides",
    "Export with a dynamic batch axis" + OR_CONVERT,
)
def fixed_batch(graph: GraphAnalysis) -> Places:
    if contract.VERSION_NUMBER in graph.outputs:
        for name in graph.inputs:
            dims = graph.dims(name)
            if dims and dims[0] > 0 and graph.consumers(name):
                yield f"input {name!r}"


@rule(
    "where-broadcast",
    "A Where with one condition for each agent and several values is broadcast wrongly, in silence",
    "Give the condition the full shape, or blend with arithmetic" + OR_CONVERT,
)
def where_broadcast(graph: GraphAnalysis) -> Places:
    for node in graph.find("Where"):
        condition = node.input(0)
        if condition in graph.observed and graph.width(condition) == 1 and graph.width(node.output) > 1:
            yield node
