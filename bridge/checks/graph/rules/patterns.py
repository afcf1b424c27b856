"""Sentis replaces some runs of nodes with one layer of its own, and matches them too loosely."""

from collections.abc import Iterator

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.onnx_graph import Node

# A pattern is an operator with a pattern for each input; a number for a constant that holds it; None for anything.
MEAN = ("ReduceMean", None)
CENTERED = ("Sub", None, MEAN)


def _root_mean_square(of: object) -> object:
    return ("Sqrt", ("Add", ("ReduceMean", ("Pow", of, 2.0)), None))


NORMALIZED = ("Div", CENTERED, _root_mean_square(CENTERED))
LAYER_NORM = ("Add", ("Mul", NORMALIZED, None), None)
RMS_NORM = ("Mul", None, ("Mul", None, ("Div", 1.0, _root_mean_square(None))))


def matches(graph: GraphAnalysis, name: str, pattern: object) -> bool:
    """Whether a tensor is computed as `pattern` describes."""
    if isinstance(pattern, float):
        return graph.is_all(name, pattern)
    if not isinstance(pattern, tuple):
        return True
    node = graph.real_producer(name)
    if node.op != pattern[0] or (node.op == "ReduceMean" and graph.integers(node, "axes", 1) != [-1]):
        return False
    return all(matches(graph, node.input(index), part) for index, part in enumerate(pattern[1:]))


def _taken_for_silu(graph: GraphAnalysis) -> Iterator[tuple[Node, Node]]:
    """Each Mul that the optimizer replaces with x * Sigmoid(x), and the Sigmoid that it then deletes."""
    for node in graph.find("Mul"):
        first = graph.original(node.input(0))
        sigmoid = graph.real_producer(node.input(1))
        if sigmoid.op != "Sigmoid" or sigmoid.output in graph.outputs or graph.is_constant(sigmoid.output):
            continue
        # It asks only that one varying tensor enters the pair, and that nothing leaves but to readers of the Mul.
        one_enters = graph.is_constant(first) or first in (sigmoid.output, graph.original(sigmoid.input(0)))
        if one_enters and set(graph.real_consumers(sigmoid.output)) <= {node, *graph.real_consumers(node.output)}:
            yield node, sigmoid


@rule(
    "sigmoid-product",
    "The optimizer takes this product with Sigmoid(x) for SiLU, and silently computes x * Sigmoid(x) instead",
    "Put the Sigmoid first, as in torch.sigmoid(h) * scale, or square it with Pow" + OR_CONVERT,
)
def sigmoid_product(graph: GraphAnalysis) -> Places:
    for node, sigmoid in _taken_for_silu(graph):
        if graph.original(node.input(0)) != graph.original(sigmoid.input(0)):
            yield node


@rule(
    "shared-sigmoid",
    "The optimizer deletes the Sigmoid of this SiLU although another node reads it, so the import or the run fails",
    "Write the SiLU as Sigmoid(x) * x" + OR_CONVERT,
)
def shared_sigmoid(graph: GraphAnalysis) -> Places:
    for node, sigmoid in _taken_for_silu(graph):
        if len(graph.real_consumers(sigmoid.output)) > 1:
            yield node


@rule(
    "layer-norm-pattern",
    "The optimizer takes the scale and bias of this spelled-out layer norm for vectors. They are not, so it fails to "
    "import or is silently wrong",
    "Square with d * d in place of Pow" + OR_CONVERT,
)
def layer_norm_pattern(graph: GraphAnalysis) -> Places:
    for node in graph.find("Add"):
        scale = graph.real_producer(node.input(0)).input(1)
        bias = node.input(1)
        if graph.is_constant(scale) and graph.is_constant(bias) and matches(graph, node.output, LAYER_NORM):
            for name in (scale, bias):
                broadcasts = graph.dims(name) == (1,) and graph.width(node.output) > 1
                if graph.rank(name) not in (1, None) or broadcasts:
                    yield node


@rule(
    "rms-norm-pattern",
    "The optimizer replaces this spelled-out RMS norm with a layer that refuses vectors, so the import fails",
    "Square with x * x in place of Pow" + OR_CONVERT,
)
def rms_norm_pattern(graph: GraphAnalysis) -> Places:
    for node in graph.find("Mul"):
        if graph.rank(node.output) == 2 and graph.is_constant(node.input(0)) and matches(graph, node.output, RMS_NORM):
            yield node
