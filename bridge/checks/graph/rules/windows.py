"""Convolution, pooling and padding."""

from bridge.checks.graph import hazards
from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.onnx_graph import Node


def _auto_padded(graph: GraphAnalysis, conv: Node) -> bool:
    wide = any(size != 1 for size in graph.dims(conv.input(1))[2:])
    return wide and conv.attrs.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


@rule(
    "uneven-window",
    "Height and width are silently swapped in unequal strides and in a pooling window or padding that is not "
    "square, and 1-D pooling loses its stride",
    "Use ML-Agents 3.0 or later" + OR_CONVERT,
)
def uneven_window(graph: GraphAnalysis) -> Places:
    for node in graph.find("Conv", "MaxPool", "AveragePool"):
        strides = node.attrs.get("strides", [1])
        pool = [] if node.op == "Conv" else node.attrs.get("kernel_shape", [])
        uneven = len(set(strides)) > 1 or len(set(pool)) > 1 or hazards.has_uneven_pool_padding(node)
        if uneven or (len(pool) == 1 and strides != [1]):
            yield node


@rule(
    "grouped-convolution",
    "A grouped Conv that is not depthwise imports, and throws when it runs",
    "Use one group, or use ML-Agents 3.0 or later",
)
def grouped_convolution(graph: GraphAnalysis) -> Places:
    for node in graph.find("Conv"):
        weights = graph.dims(node.input(1))
        has_several_channels_in_a_group = len(weights) > 1 and weights[1] > 1
        if node.attrs.get("group", 1) > 1 and has_several_channels_in_a_group:
            yield node


@rule("auto-pad", "A Conv with auto_pad=SAME_UPPER silently gives other values", "Write explicit `pads`" + OR_CONVERT)
def auto_pad(graph: GraphAnalysis) -> Places:
    for node in graph.find("Conv"):
        if _auto_padded(graph, node) and node.attrs["auto_pad"] == "SAME_UPPER":
            yield node


@rule(
    "add-before-padding",
    "A constant Add is merged into the bias of the padded Conv after it, so the image's borders are silently wrong",
    "Subtract the negated constant instead" + OR_CONVERT,
)
def add_before_padding(graph: GraphAnalysis) -> Places:
    scaled_from: dict[str, str] = {}
    for node in graph.find("Mul"):
        operands = graph.operands(node)
        if operands:
            scaled_from[node.output] = scaled_from.get(graph.original(operands[0]), operands[0])
    for conv in graph.find("Conv"):
        add = graph.real_producer(scaled_from.get(graph.original(conv.input(0)), conv.input(0)))
        operands = graph.operands(add)
        padded = hazards.is_padded(conv) or _auto_padded(graph, conv)
        if not padded or add.op not in ("Add", "Sum") or operands is None:
            continue
        # The optimizer merges one number, or one for each channel where the Conv keeps the number of channels.
        mergeable = graph.size(operands[1]) in (1, *graph.dims(conv.input(1))[:1])
        if mergeable and not graph.is_all(operands[1], 0):
            yield add


@rule(
    "batch-norm-before-padding",
    "BatchNormalization is merged into the auto-padded Conv after it, so the image's borders are silently wrong",
    "Write explicit `pads`" + OR_CONVERT,
)
def batch_norm_before_padding(graph: GraphAnalysis) -> Places:
    for conv in graph.find("Conv"):
        norm = graph.real_producer(conv.input(0))
        feeds_only_this = len(graph.real_consumers(norm.output)) == 1
        if norm.op == "BatchNormalization" and feeds_only_this and _auto_padded(graph, conv):
            yield norm


@rule(
    "pad-form",
    "A Pad with an empty third input (F.pad from opset 11 on) fails to import, and one on a rank-2 tensor fails or "
    "pads the wrong axis",
    "Export at opset 9, and pad vectors with Concat" + OR_CONVERT,
)
def pad_form(graph: GraphAnalysis) -> Places:
    for node in graph.find("Pad"):
        has_empty_third_input = len(node.inputs) > 2 and not node.inputs[2]
        if has_empty_third_input or graph.rank(node.input(0)) == 2:
            yield node


@rule(
    "pad-value",
    "A Pad whose fill value is an input silently fills with zero",
    "Export at opset 9, where the value is an attribute",
)
def pad_value(graph: GraphAnalysis) -> Places:
    for node in graph.find("Pad"):
        if node.input(2) and not graph.is_all(node.input(2), 0):
            yield node


@rule(
    "narrow-convolution",
    "A column of this kernel meets only padding, as when a 3x3 Conv with stride 2 gets an image 2 wide, so the Conv "
    "throws when it runs",
    "Drop that column and its padding" + OR_CONVERT,
)
def narrow_convolution(graph: GraphAnalysis) -> Places:
    for conv in graph.find("Conv"):
        sized = graph.rank(conv.input(0)) == graph.rank(conv.input(1)) == 4 and graph.width(conv.input(0)) > 0
        # Barracuda 3 computes most convolutions of stride 1 in another way.
        strided = max(conv.attrs.get("strides", [1])) > 1
        if sized and strided and conv.attrs.get("group", 1) == 1 and hazards.has_column_in_padding(graph, conv):
            yield conv


@rule(
    "width-constant",
    "This constant varies along the image's width, but is merged into the Conv before it as one value for each filter, "
    "in silence",
    "Put a Max(t, -3e38) between them" + OR_CONVERT,
)
def width_constant(graph: GraphAnalysis) -> Places:
    for node in graph.find("Add", "Mul"):
        if graph.rank(node.output) != 4 or not hazards.is_width_constant_after_conv(graph, node):
            continue
        _, filters, _, width = graph.dims(node.output)
        if filters == width and node.output not in graph.outputs and all(graph.rank(name) == 4 for name in node.inputs):
            yield node


@rule(
    "linear-resize",
    "A bilinear Upsample or Resize silently samples at other places than ONNX says",
    "Use the mode `nearest`" + OR_CONVERT,
)
def linear_resize(graph: GraphAnalysis) -> Places:
    for node in graph.find("Upsample", "Resize"):
        if node.attrs.get("mode") == "linear":
            yield node
