"""Graphs that are right for one agent and wrong for several."""

from bridge import contract
from bridge.checks.graph.flow import Flow
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.checks.graph.view import Node

# These make a tensor whose size is given by the inputs from this position on.
SIZED_BY = {"ConstantOfShape": 0, "Range": 0, "Expand": 1, "Tile": 1, "Reshape": 1}


def _selected(graph: Flow, node: Node, sizes: list[bool]) -> list[bool]:
    """The entries of a shape that a node picks; all of them where that cannot be told."""
    if node.op == "Gather" and (indices := graph.integers(node, "indices", 1)) is not None:
        return [sizes[index] for index in indices]
    if node.op == "Slice":
        starts, ends = graph.integers(node, "starts", 1), graph.integers(node, "ends", 2)
        if starts and ends:
            return sizes[starts[0] : ends[0]]
    return sizes


def _batch_sized(graph: Flow) -> tuple[set[str], set[str]]:
    """Among what is computed from shapes alone: the tensors that hold the batch size, and those as long as it."""
    shapes: dict[str, list[bool]] = {}
    holding: set[str] = set()
    long: set[str] = set()
    for node in graph.live:
        if node.output in graph.observed:
            continue
        if node.op == "Shape":
            sizes = [not size for size in graph.dims(node.input(0))]
            shapes[node.output] = sizes[node.attrs.get("start") : node.attrs.get("end")]
            holds = node.input(0) in graph.observed | long and any(shapes[node.output])
        elif node.input(0) in holding and node.input(0) in shapes:
            holds = any(_selected(graph, node, shapes[node.input(0)]))
        else:
            holds = not holding.isdisjoint(node.inputs)
        sized = node.op in SIZED_BY and not holding.isdisjoint(node.inputs[SIZED_BY[node.op] :])
        if node.op != "Shape" and (sized or not long.isdisjoint(node.inputs)):
            long.update(node.outputs)
        elif holds:
            holding.update(node.outputs)
    return holding, long


@rule(
    "frozen-batch",
    "The importer fixes every Shape at a batch of 1 (view(x.size(0), -1), expand_as, ones_like and repeat export "
    "one), so the model works for one agent and throws or is wrong for more",
    "Use reshape(-1, n) and plain broadcasting" + OR_CONVERT,
)
def frozen_batch(graph: Flow) -> Places:
    holding, long = _batch_sized(graph)
    # A tensor that is frozen at one row does no harm where it is only broadcast against the real batch.
    for node in graph.each("Reshape", "Concat"):
        if node.output in graph.observed and not (holding if node.op == "Reshape" else long).isdisjoint(node.inputs):
            yield node
    yield from (f"output {name!r}" for name in graph.outputs if name in long)


@rule(
    "fixed-batch",
    "The input is declared with a fixed number of rows, so Unity throws as soon as another number of agents decides",
    "Export with a dynamic batch axis" + OR_CONVERT,
)
def fixed_batch(graph: Flow) -> Places:
    if contract.VERSION_NUMBER in graph.outputs:
        yield from (f"input {name!r}" for name in graph.inputs if graph.dims(name)[:1] > (0,) and graph.users(name))


@rule(
    "where-broadcast",
    "A Where with one condition for each agent and several values is broadcast wrongly, in silence",
    "Give the condition the full shape, or blend with arithmetic" + OR_CONVERT,
)
def where_broadcast(graph: Flow) -> Places:
    for node in graph.each("Where"):
        condition, result = graph.dims(node.input(0)), graph.dims(node.output)
        if node.input(0) in graph.observed and condition[-1:] == (1,) and result[-1:] > (1,):
            yield node
