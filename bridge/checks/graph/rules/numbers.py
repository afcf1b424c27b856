"""Barracuda holds every number as a float, and Sentis as a float or a 32-bit integer."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from bridge import contract
from bridge.checks.graph.analysis import FLOATS, INTEGERS, MOVES, GraphAnalysis
from bridge.checks.graph.hazards import softplus_can_overflow
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.onnx_graph import Node

LOGIC = ("Where", "Not", "And", "Or", "Xor")
# The input that these take as indices, and so round by themselves.
INDEX_INPUT = {"Gather": 1, "OneHot": 0}
ROUNDING = ("Floor", "Ceil", "Round", "Sign")
KEEP_WHOLE = ("Add", "Sub", "Mul", "Neg", "Abs", "Relu", "Min", "Max", "Concat", "Cast", "ReduceSum", "ReduceMax")


def _whole_tensors(graph: GraphAnalysis) -> set[str]:
    """The tensors that are sure to hold whole numbers."""
    whole = {contract.ACTION_MASKS, contract.PREVIOUS_ACTION}

    def is_whole(name: str) -> bool:
        if name in whole or graph.dtype(name) in (*INTEGERS, TensorProto.BOOL):
            return True
        value = graph.small_value(name)
        return value is not None and bool(np.all(value == np.floor(value)))

    for node in graph.live_nodes:
        data = node.inputs[:1] if node.op in MOVES else node.inputs
        if node.op in ROUNDING or (node.op in (*MOVES, *KEEP_WHOLE) and all(map(is_whole, data))):
            whole.update(node.outputs)
    for node in graph.find("Cast"):
        if is_whole(node.input(0)):
            whole.add(node.input(0))
    return whole


def _is_flag(graph: GraphAnalysis, name: str) -> bool:
    """Whether a tensor holds only 0 and 1: a boolean or the action mask, however it was moved, cast or inverted."""
    if graph.dtype(name) == TensorProto.BOOL:
        return True
    booleans = [node.output for node in graph.live_nodes if graph.dtype(node.output) == TensorProto.BOOL]

    def keeps_flags(node: Node) -> bool:
        return node.op in MOVES or node.op == "Cast" or (node.op == "Sub" and graph.is_all(node.input(0), 1))

    return name in graph.downstream([contract.ACTION_MASKS, *booleans], through=keeps_flags)


def _uses(graph: GraphAnalysis, cast: Node) -> Iterator[tuple[Node, str]]:
    """The nodes that compute with a cast's result, however it is moved first, each with the name that it reads."""
    return graph.final_uses(cast.output, through=lambda node, name: node.op in MOVES and name == node.input(0))


def _used_only_as_index(graph: GraphAnalysis, cast: Node) -> bool:
    for node, name in _uses(graph, cast):
        if node.op not in INDEX_INPUT or name != node.input(INDEX_INPUT[node.op]):
            return False
    return True


def _counts_as_a_number(graph: GraphAnalysis, cast: Node) -> bool:
    """Whether a cast to bool must really give 0 or 1. Logic takes anything but 0 as true."""
    only_in_logic = all(node.op in LOGIC for node, _ in _uses(graph, cast))
    return not only_in_logic and not _is_flag(graph, cast.input(0))


def _casts(graph: GraphAnalysis, *types: int) -> list[Node]:
    return [node for node in graph.find("Cast") if node.attrs.get("to") in types and node.input(0) in graph.observed]


@rule(
    "cast-ignored",
    "A Cast to an integer or to bool silently leaves the values as they are",
    "Use Floor or a comparison" + OR_CONVERT,
)
def cast_ignored(graph: GraphAnalysis) -> Places:
    for node in _casts(graph, TensorProto.BOOL):
        if _counts_as_a_number(graph, node):
            yield node
    whole = _whole_tensors(graph)
    for node in _casts(graph, *INTEGERS):
        if node.input(0) not in whole and not _used_only_as_index(graph, node):
            yield node


@rule(
    "cast-to-bool",
    "A Cast to bool silently truncates: 0.5 becomes false, and 2 stays 2",
    "Make booleans with a comparison" + OR_CONVERT,
)
def cast_to_bool(graph: GraphAnalysis) -> Places:
    whole = _whole_tensors(graph)
    for node in _casts(graph, TensorProto.BOOL):
        if node.input(0) not in whole or _counts_as_a_number(graph, node):
            yield node


@rule(
    "cast-after-concat",
    "A Cast to float after a Concat of integers is silently dropped",
    "Cast each part before the Concat" + OR_CONVERT,
)
def cast_after_concat(graph: GraphAnalysis) -> Places:
    for node in _casts(graph, *FLOATS):
        if graph.real_producer(node.input(0)).op == "Concat" and graph.dtype(node.input(0)) in INTEGERS:
            yield node


@rule(
    "integer-division",
    "A Div of integers silently keeps the fraction",
    "Divide floats and apply Floor" + OR_CONVERT,
)
def integer_division(graph: GraphAnalysis) -> Places:
    for node in graph.find("Div"):
        if node.output in graph.observed and graph.dtype(node.output) in INTEGERS:
            yield node


@rule(
    "integer-range",
    "Integers have 32 bits in Unity, so this constant silently becomes another number",
    "Keep integers below 2^31, or store the value as a float",
)
def integer_range(graph: GraphAnalysis) -> Places:
    limits = np.iinfo(np.int32)
    for name in graph.stored_names():
        if graph.dtype(name) != TensorProto.INT64:
            continue
        value = graph.value(name)
        if value is not None and np.any((value < limits.min) | (value > limits.max)):
            # As a bound, the nearest 32-bit integer does as well.
            uses = graph.final_uses(name, through=lambda node, _: node.op != "Slice" and graph.is_constant(node.output))
            if any(node.op not in ("Slice", "Clip", "Min", "Max") for node, _ in uses):
                yield f"tensor {name!r}"


@rule(
    "one-hot-values",
    "The on and off values of a OneHot are silently truncated to integers",
    "Use 0 and 1, and scale afterwards" + OR_CONVERT,
)
def one_hot_values(graph: GraphAnalysis) -> Places:
    for node in graph.find("OneHot"):
        values = graph.value(node.input(2))
        if values is not None and np.any(values != np.trunc(values)):
            yield node


@rule(
    "softplus-overflow",
    "Softplus returns infinity once its input is above about 88",
    "If it can get that large, write Relu(x) + Softplus(-Abs(x))" + OR_CONVERT,
    severity="warning",
)
def softplus_overflow(graph: GraphAnalysis) -> Places:
    for node in graph.find("Softplus"):
        if softplus_can_overflow(graph, node):
            yield node
