"""Patterns that Barracuda gets wrong. The portable form forbids them, and the rules report them in other graphs."""

from typing import Literal

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.onnx_graph import Node


def is_padded(node: Node) -> bool:
    """Whether a convolution or pooling has explicit padding."""
    return any(node.attrs.get("pads", ()))


def has_uneven_pool_padding(node: Node) -> bool:
    """Whether a 2-D pooling pads the top and the left differently. Barracuda swaps the two."""
    pads = node.attrs.get("pads", [])
    return node.op in ("MaxPool", "AveragePool") and len(pads) == 4 and pads[0] != pads[1]


def softplus_can_overflow(graph: GraphAnalysis, node: Node) -> bool:
    """Barracuda's Softplus overflows, unless its input is never positive or a Tanh flattens the result."""
    before = graph.producer(node.input(0))
    never_positive = before.op == "Neg" and graph.producer(before.input(0)).op == "Abs"
    return not never_positive and {user.op for user in graph.consumers(node.output)} != {"Tanh"}


def has_column_in_padding(graph: GraphAnalysis, conv: Node) -> bool:
    """Whether some column of a 2-D kernel never meets a real pixel, as for 3x3 with stride 2 and pads 1 at width 2."""
    width = graph.dims(conv.input(0))[3]
    columns = graph.dims(conv.input(1))[3]
    _, left, _, right = conv.attrs.get("pads", [0, 0, 0, 0])
    stride = conv.attrs.get("strides", [1, 1])[1]
    starts = range(-left, width + right - columns + 1, stride)
    for column in range(columns):
        meets_a_pixel = any(0 <= start + column < width for start in starts)
        if not meets_a_pixel:
            return True
    return False


def has_proven_groups(graph: GraphAnalysis, conv: Node) -> bool:
    """Whether a Conv has one group, or is depthwise with one filter for each channel and four equal pads."""
    groups = conv.attrs.get("group", 1)
    depthwise = groups == graph.dims(conv.input(1))[0] == graph.dims(conv.input(0))[1]
    return groups == 1 or (depthwise and len(set(conv.attrs.get("pads", [0]))) == 1)


def scales_by_whole_factors(graph: GraphAnalysis, resize: Node) -> bool:
    """Whether a resize scales only height and width, by stored whole numbers. Others round differently."""
    scales = graph.value(resize.inputs[-1])
    if scales is None or scales.shape != (4,):
        return False
    return bool((scales[:2] == 1).all() and (scales % 1 == 0).all())


def swaps_two_axes(transpose: Node) -> bool:
    """Whether a Transpose exchanges exactly two axes, and leaves the batch first."""
    order = transpose.attrs.get("perm", [])
    moved = [axis for place, axis in enumerate(order) if axis != place]
    return len(moved) == 2 and 0 not in moved


def layout_change(graph: GraphAnalysis, reshape: Node) -> Literal["channels_last", "channels_first"] | None:
    """The change of layout that Barracuda takes a Reshape for: from (a, b, c) to (b, c, a), or to (c, a, b)."""
    sizes = list(graph.dims(reshape.input(0))[1:4])
    while len(sizes) < 3:
        sizes.append(1)
    a, b, c = sizes
    result = graph.dims(reshape.output)[1:]
    if result == (b, c, a):
        return "channels_last"
    if result == (c, a, b):
        return "channels_first"
    return None


def reorders(graph: GraphAnalysis, node: Node) -> bool:
    """Whether Barracuda 2 begins and ends this node with a transpose."""
    if node.op == "Softmax":
        return len(graph.dims(node.input(0))) > 2
    return node.op in ("Reshape", "Transpose")


def shares_a_reordering(graph: GraphAnalysis, node: Node) -> bool:
    """Whether this node reorders a result that was just reordered, and that another node reads too.

    Barracuda 2 merges the two reorderings, and the other node then reads the merged result.
    """
    shared = node.input(0)
    return reorders(graph, node) and reorders(graph, graph.producer(shared)) and len(graph.consumers(shared)) > 1


def linear_steps_before(graph: GraphAnalysis, name: str) -> tuple[list[Node], Node]:
    """The run of constant Add and Mul nodes that ends in a tensor, last first, and the node before that run."""
    steps = []
    node = graph.producer(name)
    while node.op in ("Add", "Mul") and node not in steps:
        operands = graph.operands(node)
        if operands is None:
            break
        steps.append(node)
        node = graph.producer(operands[0])
    return steps, node


def has_width_constant(graph: GraphAnalysis, node: Node) -> bool:
    """Whether a node's constant varies only along the last axis. Beside a Conv, Barracuda takes that for channels."""
    operands = graph.operands(node)
    if operands is None:
        return False
    _, constant = operands
    return graph.width(constant) > 1 and all(size == 1 for size in graph.dims(constant)[:-1])


def is_width_constant_after_conv(graph: GraphAnalysis, node: Node) -> bool:
    """Whether an Add or Mul with such a constant would be merged into a Conv before it."""
    if not graph.has_conv or not has_width_constant(graph, node):
        return False
    _, before = linear_steps_before(graph, node.output)
    return before.op == "Conv"
