"""What is not proven on Sentis and Inference Engine.

They follow ONNX closely, so the doubts are about their optimizers: each covers the surroundings of a known fault, on
the runtimes that have it.
"""

from collections.abc import Hashable, Iterator

from bridge.checks.graph.analysis import FLOATS, INTEGERS, GraphAnalysis, operation_key
from bridge.checks.graph.proven.operators import REDUCTIONS
from bridge.checks.graph.rules import patterns
from bridge.onnx_graph import Node
from bridge.runtimes import Runtime

_MAX_RANK = 5
_ELEMENTWISE = frozenset({"Add", "Sub", "Mul", "Div"})
_LINEAR = _ELEMENTWISE | frozenset({"Gemm", "MatMul", "Conv", "BatchNormalization"})
_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_IDLE_ON_SAME_SHAPE = REDUCTIONS | {"Transpose", "Slice", "Expand"}


def graph_doubts(graph: GraphAnalysis, runtime: Runtime) -> Iterator[str]:
    """The doubts about the graph as a whole."""
    computed = [name for name in graph.outputs if name in graph.varying]
    if "twin-outputs" in runtime.faults:
        numbers = _value_numbers(graph)
        outputs_by_number: dict[int, str] = {}
        for name in computed:
            other = outputs_by_number.setdefault(numbers[name], name)
            if other != name:
                yield f"the outputs {other!r} and {name!r} may be merged into one"
    if "output-merged" in runtime.faults:
        for name in computed:
            source = _unchanged_source(graph, name)
            if not _is_linear(graph, graph.producer(source)):
                continue
            uses = graph.final_uses(source, through=lambda node, _: _changes_nothing(graph, node))
            if any(_is_linear(graph, node) for node, _ in uses):
                yield f"output {name!r} lies between two linear steps, which may be merged"


def node_doubts(graph: GraphAnalysis, node: Node, runtime: Runtime) -> Iterator[str]:
    """The doubts about one node, each as the rest of a sentence."""
    if len(graph.dims(node.output)) > _MAX_RANK:
        yield f"has more than {_MAX_RANK} axes"
    if node.op == "BatchNormalization":
        beside_matmul = any(neighbor.op == "MatMul" for neighbor in graph.real_neighbors(node))
        if beside_matmul and graph.rank(node.output) != 2:
            yield "may be merged with a MatMul along the wrong axis"
        if "batch-norm-one-channel" in runtime.faults and graph.size(node.input(1)) == 1:
            yield "has a single channel"
    if "layer-norm-pattern" in runtime.faults and _has_matrix_after_layer_norm(graph, node):
        yield "is a layer norm with a scale or bias that is not a vector"
    if "add-then-sub" in runtime.faults and _hides_a_merge(graph, node):
        yield "changes nothing, and once it is removed the steps around it may be merged wrongly"
    if "cast-after-concat" in runtime.faults and _casts_an_index_to_float(graph, node):
        yield "casts integers to float, which may be dropped"


def _is_linear(graph: GraphAnalysis, node: Node) -> bool:
    return node.op in _LINEAR and sum(name in graph.varying for name in node.inputs) == 1


def _changes_nothing(graph: GraphAnalysis, node: Node) -> bool:
    """Whether an optimizer may remove a node: a copy, a step that keeps shape and order, + 0 or * 1."""
    if graph.is_copy(node):
        return True
    if node.op in _RESHAPES or node.op in _IDLE_ON_SAME_SHAPE:
        return graph.shape(node.input(0)) == graph.shape(node.output)
    operands = graph.operands(node)
    if operands and node.op in ("Add", "Sub"):
        return graph.is_all(operands[1], 0)
    if operands and node.op in ("Mul", "Div", "Pow"):
        return graph.is_all(operands[1], 1)
    return False


def _unchanged_source(graph: GraphAnalysis, name: str) -> str:
    """The tensor that `name` becomes once the nodes that change nothing are removed."""
    node = graph.producer(name)
    while _changes_nothing(graph, node) and name in graph.varying:
        name = next(source for source in node.inputs if source in graph.varying)
        node = graph.producer(name)
    return name


def _value_numbers(graph: GraphAnalysis) -> dict[str, int]:
    """A number for each tensor, which two tensors share if an optimizer could find them equal."""
    number_of_key: dict[Hashable, int] = {}
    numbers = {"": -1}
    for name in (*graph.inputs, *graph.stored_names()):
        value = graph.small_value(name)
        key: Hashable = name if value is None else tuple(value.ravel().tolist())
        numbers[name] = number_of_key.setdefault(key, len(number_of_key))
    for node in graph.live_nodes:
        if node.op == "Constant":
            continue
        if node.output in graph.varying and _changes_nothing(graph, node):
            numbers[node.output] = numbers[_unchanged_source(graph, node.output)]
            continue
        operands = tuple(numbers[name] for name in node.inputs)
        work: Hashable = (operation_key(node), operands)
        if node.op in _RESHAPES:  # One shape has many spellings.
            work = (numbers[node.input(0)], graph.shape(node.output))
        for index, name in enumerate(node.outputs):
            if name:
                numbers[name] = number_of_key.setdefault((work, index), len(number_of_key))
    return numbers


def _has_matrix_after_layer_norm(graph: GraphAnalysis, node: Node) -> bool:
    """Constant steps are merged first, so any of those after a spelled-out layer norm may become its scale or bias."""
    if not patterns.matches(graph, node.output, patterns.NORMALIZED):
        return False
    steps = graph.downstream([node.output], through=lambda step: step.op in _ELEMENTWISE and _is_linear(graph, step))
    for name in steps:
        operands = graph.operands(graph.producer(name))
        if operands and len(graph.dims(operands[1])) > 1:
            return True
    return False


def _hides_a_merge(graph: GraphAnalysis, node: Node) -> bool:
    """The rules look through plain copies only, and the optimizers remove more than those."""
    if node.output not in graph.observed or graph.is_copy(node) or not _changes_nothing(graph, node):
        return False
    before = graph.producer(_unchanged_source(graph, node.output))
    uses = graph.final_uses(node.output, through=lambda user, _: _changes_nothing(graph, user))
    after = {user.op for user, _ in uses}
    if before.op == "Sigmoid":
        return "Mul" in after
    return before.op in ("Add", "Sub") and _is_linear(graph, before) and not after.isdisjoint(("Add", "Sub"))


def _casts_an_index_to_float(graph: GraphAnalysis, node: Node) -> bool:
    if node.op != "Cast" or node.attrs["to"] not in FLOATS or graph.dtype(node.input(0)) not in INTEGERS:
        return False
    return node.input(0) in graph.observed and graph.real_producer(node.input(0)).op != "OneHot"
