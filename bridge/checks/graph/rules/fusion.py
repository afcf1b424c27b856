"""Sentis merges neighboring linear steps with constants into one. These rules follow its merges to the faulty ones."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule, runtime_rule
from bridge.onnx_graph import Node
from bridge.runtimes import Runtime

# Arithmetic with one number: x * c, x + c, and anything else of the form x * a + b.
SCALARS = ("Scale", "Shift", "Affine")
# The pairs of steps that are merged, and the step that each becomes.
MERGED = {
    # Any two scalar steps make an Affine, unless a later entry says otherwise.
    **dict.fromkeys(itertools.product(SCALARS, SCALARS), "Affine"),
    ("Scale", "Scale"): "Scale",
    ("Shift", "Shift"): "Shift",
    ("Add", "Add"): "Add",
    ("Add", "Sub"): "Add",
    ("Sub", "Add"): "Add",
    ("Add", "Shift"): "Add",
    ("Shift", "Add"): "Add",
    ("Sub", "Shift"): "Sub",
    ("Shift", "Sub"): "Sub",
    ("Mul", "Mul"): "Mul",
    ("Mul", "Scale"): "Mul",
    ("Scale", "Mul"): "Mul",
    ("Dense", "Dense"): "Dense",
    ("Norm", "Dense"): "Dense",
    ("Norm", "Norm"): "Norm",
    ("Conv", "Norm"): "Conv",
}


@dataclass(frozen=True)
class LinearStep:
    """A linear step as the optimizer sees it. `source` is "" where it cannot be merged with the step before."""

    kind: str
    node: Node
    source: str
    constant_first: bool = False


@dataclass(frozen=True)
class _DenseLayer:
    """A product that is merged with the one node after it, `addition`, whose constant becomes its `bias`."""

    product: Node
    addition: Node
    bias: str


def _is_scalar(graph: GraphAnalysis, name: str) -> bool:
    return graph.shape(name) in ((), (1,))


def _products(graph: GraphAnalysis) -> Iterator[Node]:
    """The products with constant weights that have no bias of their own."""
    for node in graph.find("MatMul", "Gemm"):
        if node.input(0) in graph.varying and graph.is_constant(node.input(1)) and not node.input(2):
            yield node


def _bias(graph: GraphAnalysis, node: Node, runtime: Runtime) -> str:
    """The constant that a node adds, if the optimizer would make it the bias of a product before it."""
    operands = graph.operands(node)
    if operands is None or (not runtime.scalar_layers and node.output in graph.outputs):
        return ""
    constant = operands[1]
    if runtime.scalar_layers and _is_scalar(graph, constant):
        is_bias = node.op == "Add" or (node.op == "Sub" and constant == node.input(1))
    else:
        is_bias = node.op == "Add" and graph.rank(constant) == 1
    return constant if is_bias else ""


def _dense_layers(graph: GraphAnalysis, runtime: Runtime) -> Iterator[_DenseLayer]:
    for product in _products(graph):
        readers = graph.real_consumers(product.output)
        if len(readers) != 1:
            continue
        bias = _bias(graph, readers[0], runtime)
        if bias:
            yield _DenseLayer(product, readers[0], bias)


def _arithmetic(graph: GraphAnalysis, node: Node, runtime: Runtime) -> LinearStep | None:
    operands = graph.operands(node)
    if operands is None:
        return None
    source, constant = operands
    constant_first = constant == node.input(0)
    if runtime.scalar_layers and _is_scalar(graph, constant) and not (constant_first and node.op == "Div"):
        if node.op in ("Mul", "Div"):
            return LinearStep("Scale", node, source)
        if constant_first and node.op == "Sub":
            return LinearStep("Affine", node, source)
        return LinearStep("Shift", node, source)
    if len(graph.real_consumers(graph.original(constant))) != 1:
        return None
    return LinearStep(node.op, node, source, constant_first=constant_first)


def _step(graph: GraphAnalysis, node: Node, runtime: Runtime) -> LinearStep | None:
    if node.op in ("Add", "Sub", "Mul", "Div"):
        return _arithmetic(graph, node, runtime)
    if graph.is_constant(node.output) or not all(map(graph.is_constant, node.inputs[1:])):
        return None
    if node.op == "Conv":
        return LinearStep("Conv", node, node.input(0))
    if node.op == "BatchNormalization":
        return LinearStep("Norm", node, node.input(0))
    if not node.input(2) or len(graph.real_consumers(graph.original(node.input(2)))) > 1:
        return None
    # A Gemm arrives as a product and an Add, and stays so unless the two are merged.
    if graph.rank(node.input(2)) == 1 and (runtime.scalar_layers or node.output not in graph.outputs):
        return LinearStep("Dense", node, node.input(0))
    return LinearStep("Add", node, "")


def _merged_step(before: LinearStep, step: LinearStep) -> LinearStep:
    """The one step that takes the place of two."""
    kept = step if before.kind in SCALARS else before
    kind = MERGED[before.kind, step.kind]
    if kept.kind == "Sub" and kept.constant_first:
        kind = "Sub"
    return replace(kept, kind=kind, node=step.node)


def _merges(graph: GraphAnalysis, runtime: Runtime) -> Iterator[tuple[LinearStep, LinearStep]]:
    """Each pair of steps that the optimizer merges, in the order in which it does."""
    dense = {}
    for layer in _dense_layers(graph, runtime):
        dense[layer.addition] = LinearStep("Dense", layer.addition, layer.product.input(0))
    steps: dict[str, LinearStep] = {}
    for node in graph.find("Add", "Sub", "Mul", "Div", "Gemm", "Conv", "BatchNormalization"):
        step = dense.get(node) or _step(graph, node, runtime)
        if step is None:
            continue
        before = steps.get(graph.original(step.source))
        if before and (before.kind, step.kind) in MERGED and len(graph.real_consumers(before.node.output)) == 1:
            yield before, step
            step = _merged_step(before, step)
        steps[node.output] = step


@runtime_rule(
    "output-merged",
    "This output also feeds a linear step, such as a rescaling. The optimizer merges the two, so the output is "
    "silently wrong or the import fails",
    "End the output in a Max(t, -3e38) that nothing else reads" + OR_CONVERT,
)
def output_merged(graph: GraphAnalysis, runtime: Runtime) -> Places:
    merged = [before.node for before, _ in _merges(graph, runtime)]
    merged += [layer.product for layer in _dense_layers(graph, runtime)]
    for node in merged:
        if node.output in graph.outputs:
            yield f"output {node.output!r}"


@runtime_rule(
    "add-then-sub",
    "The optimizer merges a constant Add with this constant Sub and picks the wrong operand, so the result is "
    "silently wrong or the import fails",
    "Apply constants only with Add and Mul, as the second operand" + OR_CONVERT,
)
def add_then_sub(graph: GraphAnalysis, runtime: Runtime) -> Places:
    for before, step in _merges(graph, runtime):
        if (before.kind, step.kind) == ("Add", "Sub") and (before.constant_first or step.constant_first):
            yield step.node


@runtime_rule(
    "dense-shape",
    "The optimizer makes a dense layer of this MatMul and the Add after it, although the weights are a vector or the "
    "bias is wider than the product. It then throws or silently gives the wrong shape",
    "Write the layer as Gemm with a matrix and a bias of its width" + OR_CONVERT,
)
def dense_shape(graph: GraphAnalysis, runtime: Runtime) -> Places:
    for layer in _dense_layers(graph, runtime):
        widens = graph.width(layer.product.output) == 1 and graph.width(layer.bias) > 1
        if widens or graph.rank(layer.product.input(1)) == 1:
            yield layer.product


@runtime_rule(
    "shared-matmul",
    "The optimizer merges a bias into this product although another node reads it too, and that node silently gets "
    "the bias as well",
    "Compute the product once for each use" + OR_CONVERT,
)
def shared_matmul(graph: GraphAnalysis, runtime: Runtime) -> Places:
    for product in _products(graph):
        readers = graph.real_consumers(product.output)
        adds = [node for node in readers if node.op == "Add"]
        if len(readers) > 1 and graph.rank(product.input(1)) == 2 and adds and _bias(graph, adds[0], runtime):
            yield product


@rule(
    "batch-norm-after-matmul",
    "BatchNormalization after a dense layer of rank 3 or more is merged along the wrong axis, in silence",
    "Write it as Mul and Add" + OR_CONVERT,
)
def batch_norm_after_matmul(graph: GraphAnalysis) -> Places:
    products = set(_products(graph))
    for node in graph.find("BatchNormalization"):
        add = graph.real_producer(node.input(0))
        if add.op != "Add" or len(graph.real_consumers(add.output)) != 1:
            continue
        operands = graph.operands(add)
        if operands and graph.real_producer(operands[0]) in products and len(graph.dims(add.output)) > 2:
            yield node
