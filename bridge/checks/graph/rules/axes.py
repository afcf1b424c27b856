"""Operators that work along other axes, or pick other elements, than ONNX says."""

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.checks.graph.rules.operators import REDUCTIONS

# From this opset on, Softmax covers one axis, by default the last. Before, it covered every axis from 1 on.
ONE_AXIS_SOFTMAX = 13


def _drops_other_axes(axes: list[int], rank: int) -> bool:
    """Barracuda drops the axes one by one, and allows for those already gone by subtracting one, whatever they were."""
    left = list(range(rank))
    for step, axis in enumerate(axes):
        position = axis if step == 0 else axis - 1
        if not -len(left) <= position < len(left):
            return True
        del left[position]
    return set(left) != set(range(rank)) - {axis % rank for axis in axes}


@rule(
    "reduce-axes",
    "A reduction with no axes silently runs across agents, and one that drops several axes picks the wrong ones",
    "Reduce one explicit axis in each node" + OR_CONVERT,
)
def reduce_axes(graph: GraphAnalysis) -> Places:
    for node in graph.find(*REDUCTIONS):
        rank = len(graph.dims(node.input(0)))
        axes = graph.integers(node, "axes", 1)
        axes_are_computed = axes is None and node.input(1)
        if rank < 2 or axes_are_computed:
            continue
        drops_axes = not node.attrs.get("keepdims", 1)
        if not axes or (drops_axes and _drops_other_axes(axes, rank)):
            yield node


@rule(
    "softmax-trailing-axes",
    "Below opset 13 a Softmax covers its axis and all later ones. Unity silently normalizes the one axis alone",
    "Reshape to rank 2 first, or use the last axis" + OR_CONVERT,
)
def softmax_trailing_axes(graph: GraphAnalysis) -> Places:
    for node in graph.find("Softmax", "LogSoftmax"):
        covered = graph.dims(node.input(0))[node.attrs.get("axis", 1) :]
        if graph.opset < ONE_AXIS_SOFTMAX and any(size != 1 for size in covered[1:]):
            yield node


@rule(
    "softmax-axis",
    "Above rank 2, a Softmax with no `axis` and a LogSoftmax on an inner axis silently normalize the wrong elements",
    "Reshape to rank 2 first, or use Softmax with an explicit last axis" + OR_CONVERT,
)
def softmax_axis(graph: GraphAnalysis) -> Places:
    for node in graph.find("Softmax", "LogSoftmax"):
        rank = len(graph.dims(node.input(0)))
        by_default = graph.opset >= ONE_AXIS_SOFTMAX and "axis" not in node.attrs
        inner_axis = node.op == "LogSoftmax" and node.attrs.get("axis") not in (-1, rank - 1)
        if rank > 2 and (by_default or inner_axis):
            yield node


@rule(
    "negative-index",
    "Gather does not wrap a negative index, so it silently reads the wrong value",
    "Count from the start" + OR_CONVERT,
)
def negative_index(graph: GraphAnalysis) -> Places:
    for node in graph.find("Gather"):
        indices = graph.integers(node, "indices", 1)
        if node.input(0) in graph.observed and indices and min(indices) < 0:
            yield node


@rule(
    "slice-bounds",
    "A slice from 0 to 0 silently returns the whole axis, and a negative step gives the wrong length",
    "Leave empty slices out, and reverse with Gather" + OR_CONVERT,
)
def slice_bounds(graph: GraphAnalysis) -> Places:
    for node in graph.find("Slice"):
        starts = graph.integers(node, "starts", 1) or []
        ends = graph.integers(node, "ends", 2) or []
        steps = graph.integers(node, "steps", 4) or [1]
        empty = (0, 0) in zip(starts, ends, strict=False)
        if node.input(0) in graph.observed and (empty or min(steps) < 0):
            yield node


@rule(
    "prelu-slopes",
    "A PRelu with a slope for each feature of a vector silently gives wrong values",
    "Write it as Relu(x) - slopes * Relu(-x)" + OR_CONVERT,
)
def prelu_slopes(graph: GraphAnalysis) -> Places:
    for node in graph.find("PRelu"):
        if graph.rank(node.input(0)) == 2 and graph.size(node.input(1)) != 1:
            yield node
