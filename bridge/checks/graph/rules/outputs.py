"""Outputs that an importer cannot keep apart."""

from collections import Counter
from collections.abc import Hashable

from bridge.checks.graph.analysis import INTEGERS, GraphAnalysis, operation_key
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.onnx_graph import Node
from bridge.runtimes.operators import RANDOM

# Sentis turns these into a layer that holds the number itself when one operand is a single number.
SCALAR_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def _contents(graph: GraphAnalysis, name: str) -> Hashable:
    """Equal for two small constants of equal shape and numbers; None for anything else."""
    value = graph.small_value(name)
    if value is None:
        return None
    return value.shape, tuple(value.ravel().tolist())


def duplicates(graph: GraphAnalysis, *, random_too: bool) -> dict[str, Node]:
    """For each tensor that Sentis would drop as a repeat of earlier work, the node that it keeps instead."""
    kept: dict[Hashable, Node] = {}
    repeats: dict[str, Node] = {}
    renamed: dict[str, str] = {}

    def operand_key(node: Node, name: str) -> Hashable:
        """Sentis compares integer constants and single numbers by value, and other tensors by name."""
        if graph.dtype(name) in INTEGERS or (node.op in SCALAR_ARITHMETIC and graph.size(name) == 1):
            contents = _contents(graph, name)
            if contents:
                return contents
        original = graph.original(name)
        return renamed.get(original, original)

    for node in graph.live_nodes:
        if graph.is_constant(node.output) or (graph.is_copy(node) and node.output not in graph.outputs):
            continue
        if node.op in RANDOM and "seed" not in node.attrs and not random_too:
            continue
        work = "Identity" if graph.is_copy(node) else operation_key(node)
        operands = tuple(operand_key(node, name) for name in node.inputs)
        first = kept.setdefault((work, operands), node)
        if first is not node:
            renamed.update(zip(node.outputs, first.outputs, strict=False))
            repeats.update(dict.fromkeys(node.outputs, first))
    return repeats


@rule(
    "twin-outputs",
    "Two outputs hold the same tensor, as when one action fills both action outputs, so the import fails with a "
    "duplicate key",
    "End each in Max(t, floor) with a very low floor of its own" + OR_CONVERT,
)
def twin_outputs(graph: GraphAnalysis) -> Places:
    repeats = duplicates(graph, random_too=False)
    owners: dict[Hashable, str] = {}
    for name in graph.outputs:
        if name not in graph.producers:
            continue
        node = graph.producer(name)
        kept_node = repeats.get(name, node)
        owner = owners.setdefault((kept_node, node.outputs.index(name)), name)
        if owner != name:
            yield f"outputs {owner!r} and {name!r}"


@rule("output-listed-twice", "An output that is listed twice fails to import", "Remove the second entry")
def output_listed_twice(graph: GraphAnalysis) -> Places:
    for name, count in Counter(graph.outputs).items():
        if count > 1:
            yield f"output {name!r}"


@rule("input-as-output", "An input cannot also be an output, so the model fails", "Pass it through an Identity node")
def input_as_output(graph: GraphAnalysis) -> Places:
    for name in graph.outputs:
        if name in graph.inputs:
            yield f"output {name!r}"


@rule(
    "integer-output-merged",
    "An integer constant that is an output is merged with an equal constant and vanishes, so reading it throws",
    "Store it as float32" + OR_CONVERT,
)
def integer_output_merged(graph: GraphAnalysis) -> Places:
    kept = set(graph.outputs)
    for node in graph.live_nodes:
        if node.output in graph.varying:
            kept.update(node.inputs)
    first_of_shape: dict[Hashable, str] = {}
    results = [node.output for node in graph.live_nodes]
    for name in (*graph.initializers, *results):
        if name in kept and graph.dtype(name) in INTEGERS and _contents(graph, name):
            # The optimizer compares each constant only with the first that it met of the same shape.
            first = first_of_shape.setdefault(graph.shape(name), name)
            if first != name and name in graph.outputs and _contents(graph, first) == _contents(graph, name):
                yield f"output {name!r}"
