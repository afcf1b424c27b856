"""Barracuda holds every number as a float, and Sentis as a float or a 32-bit integer."""

import numpy as np
from onnx import TensorProto

from bridge import contract
from bridge.checks.graph.flow import FLOATS, INTEGERS, MOVES, Flow
from bridge.checks.graph.form import softplus_is_safe
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.checks.graph.view import Node

LOGIC = ("Where", "Not", "And", "Or", "Xor")
ROUNDING = ("Floor", "Ceil", "Round", "Sign")
KEEP_WHOLE = ("Add", "Sub", "Mul", "Neg", "Abs", "Relu", "Min", "Max", "Concat", "Cast", "ReduceSum", "ReduceMax")


def _whole(graph: Flow) -> set[str]:
    """The tensors that are sure to hold whole numbers."""
    whole = {contract.ACTION_MASKS, contract.PREVIOUS_ACTION}

    def is_whole(name: str) -> bool:
        value = graph.small_value(name)
        exact = graph.dtype(name) in (*INTEGERS, TensorProto.BOOL)
        return exact or name in whole or (value is not None and bool(np.all(value == np.floor(value))))

    for node in graph.live:
        data = node.inputs[:1] if node.op in MOVES else node.inputs
        if node.op in ROUNDING or (node.op in (*MOVES, *KEEP_WHOLE) and all(map(is_whole, data))):
            whole.update(node.outputs)
    return whole | {name for node in graph.each("Cast") for name in node.inputs if is_whole(name)}


def _is_flag(graph: Flow, name: str) -> bool:
    """Whether a tensor holds only 0 and 1: a boolean or the action mask, however it was moved, cast or inverted."""
    flags = {
        contract.ACTION_MASKS,
        *(node.output for node in graph.live if graph.dtype(node.output) == TensorProto.BOOL),
    }

    def keeps_flags(node: Node) -> bool:
        return node.op in MOVES or node.op == "Cast" or (node.op == "Sub" and graph.is_all(node.input(0), 1))

    return graph.dtype(name) == TensorProto.BOOL or name in graph.spread(flags, keeps_flags)


def _used_only(graph: Flow, cast: Node, positions: dict[str, slice]) -> bool:
    """Whether a result goes only to the given inputs of the given operators."""
    ends = graph.ends(cast.output, lambda node, name: node.op in MOVES and name == node.input(0))
    return all(node.op in positions and name in node.inputs[positions[node.op]] for node, name in ends)


def _counts_as_a_number(graph: Flow, cast: Node) -> bool:
    """Whether a cast to bool must really give 0 or 1. Logic takes anything but 0 as true."""
    return not _used_only(graph, cast, dict.fromkeys(LOGIC, slice(None))) and not _is_flag(graph, cast.input(0))


def _casts(graph: Flow, *types: int) -> list[Node]:
    return [node for node in graph.each("Cast") if node.attrs.get("to") in types and node.input(0) in graph.observed]


@rule(
    "cast-ignored",
    "A Cast to an integer or to bool silently leaves the values as they are",
    "Use Floor or a comparison" + OR_CONVERT,
)
def cast_ignored(graph: Flow) -> Places:
    yield from (node for node in _casts(graph, TensorProto.BOOL) if _counts_as_a_number(graph, node))
    as_index = {"Gather": slice(1, 2), "OneHot": slice(0, 1)}
    if casts := [node for node in _casts(graph, *INTEGERS) if not _used_only(graph, node, as_index)]:
        whole = _whole(graph)
        yield from (node for node in casts if node.input(0) not in whole)


@rule(
    "cast-to-bool",
    "A Cast to bool silently truncates: 0.5 becomes false, and 2 stays 2",
    "Make booleans with a comparison" + OR_CONVERT,
)
def cast_to_bool(graph: Flow) -> Places:
    if casts := _casts(graph, TensorProto.BOOL):
        whole = _whole(graph)
        yield from (node for node in casts if node.input(0) not in whole or _counts_as_a_number(graph, node))


@rule(
    "cast-after-concat",
    "A Cast to float after a Concat of integers is silently dropped",
    "Cast each part before the Concat" + OR_CONVERT,
)
def cast_after_concat(graph: Flow) -> Places:
    for node in _casts(graph, *FLOATS):
        if graph.origin(node.input(0)).op == "Concat" and graph.dtype(node.input(0)) in INTEGERS:
            yield node


@rule(
    "integer-division",
    "A Div of integers silently keeps the fraction",
    "Divide floats and apply Floor" + OR_CONVERT,
)
def integer_division(graph: Flow) -> Places:
    for node in graph.each("Div"):
        if node.output in graph.observed and graph.dtype(node.output) in INTEGERS:
            yield node


@rule(
    "integer-range",
    "Integers have 32 bits in Unity, so this constant silently becomes another number",
    "Keep integers below 2^31, or store the value as a float",
)
def integer_range(graph: Flow) -> Places:
    limits = np.iinfo(np.int32)
    for name in (*graph.initializers, *(node.output for node in graph.each("Constant"))):
        value = graph.value(name) if graph.dtype(name) == TensorProto.INT64 else None
        if value is not None and np.any((value < limits.min) | (value > limits.max)):
            # As a bound, the nearest 32-bit integer does as well.
            ends = graph.ends(name, lambda node, _: node.op != "Slice" and graph.is_constant(node.output))
            if any(node.op not in ("Slice", "Clip", "Min", "Max") for node, _ in ends):
                yield f"tensor {name!r}"


@rule(
    "one-hot-values",
    "The on and off values of a OneHot are silently truncated to integers",
    "Use 0 and 1, and scale afterwards" + OR_CONVERT,
)
def one_hot_values(graph: Flow) -> Places:
    for node in graph.each("OneHot"):
        if (values := graph.value(node.input(2))) is not None and np.any(values != np.trunc(values)):
            yield node


@rule(
    "softplus-overflow",
    "Softplus returns infinity once its input is above about 88",
    "If it can get that large, write Relu(x) + Softplus(-Abs(x))" + OR_CONVERT,
    "warning",
)
def softplus_overflow(graph: Flow) -> Places:
    return (node for node in graph.each("Softplus") if not softplus_is_safe(graph, node))
