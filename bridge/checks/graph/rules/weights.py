"""Weights that an importer cannot find or cannot decode."""

import math
from collections import Counter
from collections.abc import Iterator

from onnx import TensorProto, helper

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule
from bridge.onnx_graph import Node

INLINE = "Load the model with onnx.load and save it with onnx.save, which puts the weights inside the file"
# Barracuda reads parameters while it parses, before it folds constants. It sees through these operators only.
SEEN_THROUGH = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Gather", "Range")
# The input that must be stored in the file for a node to import.
REQUIRED = {"Conv": 1, "ConvTranspose": 1, "BatchNormalization": 4, "InstanceNormalization": 1, "OneHot": 1}
# The inputs that are otherwise replaced in silence, each with the number put in its place.
REPLACED: dict[str, dict[int, float]] = {
    "BatchNormalization": {1: 1, 2: 0, 3: 0},
    "Clip": {1: -math.inf, 2: math.inf},
    "Conv": {2: 0},
    "ConvTranspose": {2: 0},
    "Gemm": {2: 0},
    "InstanceNormalization": {2: 0},
}


def _stored(graph: GraphAnalysis) -> set[str]:
    """The tensors whose values Barracuda knows while it parses."""
    stored = set(graph.initializers)
    for node in graph.sorted_nodes:
        if node.op == "Constant" or (node.op in SEEN_THROUGH and stored.issuperset(node.inputs)):
            stored.add(node.output)
    return stored


def _tensors(graph: GraphAnalysis) -> Iterator[tuple[str, TensorProto]]:
    for name in graph.stored_names():
        tensor = graph.tensor(name)
        if tensor is not None:
            yield f"tensor {name!r}", tensor


def _computed_gemms(graph: GraphAnalysis) -> Iterator[Node]:
    stored = _stored(graph)
    for node in graph.find("Gemm"):
        if node.input(1) not in stored:
            yield node


@rule("external-weights", "The importer cannot read weights from a side file, so the import fails", INLINE)
def external_weights(graph: GraphAnalysis) -> Places:
    for place, tensor in _tensors(graph):
        if tensor.data_location == TensorProto.EXTERNAL:
            yield place


@rule(
    "external-weights-order",
    "The importer reads a side file from start to end and ignores offsets, so it silently loads the wrong weights",
    INLINE,
)
def external_weights_order(graph: GraphAnalysis) -> Places:
    positions: Counter[str] = Counter()
    for place, tensor in _tensors(graph):
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            if int(entries.get("offset", 0)) != positions[entries["location"]]:
                yield place
            item_size = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            positions[entries["location"]] += math.prod(tensor.dims) * item_size


@rule(
    "float16-field",
    "float16 values outside `raw_data` are not decoded: they silently become almost zero, or the import fails",
    "Store them as float32" + OR_CONVERT,
)
def float16_field(graph: GraphAnalysis) -> Places:
    for place, tensor in _tensors(graph):
        if tensor.data_type == TensorProto.FLOAT16 and tensor.int32_data:
            yield place


@rule("float64-field", "float64 values outside `raw_data` fail to import", "Store them as float32" + OR_CONVERT)
def float64_field(graph: GraphAnalysis) -> Places:
    for place, tensor in _tensors(graph):
        if tensor.double_data:
            yield place


@rule(
    "computed-weights",
    "These weights are computed or pass through Identity (torch adds one when two parameters are equal), so the "
    "import fails",
    "Give each layer initializers of its own" + OR_CONVERT,
)
def computed_weights(graph: GraphAnalysis) -> Places:
    stored = _stored(graph)
    for node in graph.find(*REQUIRED):
        if node.input(REQUIRED[node.op]) not in stored:
            yield node


@rule(
    "computed-gemm",
    "A Gemm whose weights are computed or pass through Identity fails to import",
    "Give each layer initializers of its own" + OR_CONVERT,
)
def computed_gemm(graph: GraphAnalysis) -> Places:
    return _computed_gemms(graph)


@rule(
    "gemm-bias-lost",
    "A Gemm whose weights are computed or pass through Identity silently loses its bias",
    "Give each layer initializers of its own" + OR_CONVERT,
)
def gemm_bias_lost(graph: GraphAnalysis) -> Places:
    for node in _computed_gemms(graph):
        if node.input(2) and not graph.is_all(node.input(2), 0):
            yield node


@rule(
    "parameter-dropped",
    "A bias, scale or clipping bound is silently dropped when it is computed, passes through Identity (torch adds one "
    "when two parameters are equal) or, for a Gemm bias, has two axes",
    "Give each layer rank-1 initializers of its own" + OR_CONVERT,
)
def parameter_dropped(graph: GraphAnalysis) -> Places:
    stored = _stored(graph)
    for node in graph.find(*REPLACED):
        for index, replacement in REPLACED[node.op].items():
            name = node.input(index)
            unread = name not in stored or (node.op == "Gemm" and graph.rank(name) == 2)
            if name and unread and not graph.is_all(name, replacement):
                yield node


@rule(
    "computed-slice",
    "A Slice with computed bounds and no `steps` input, as torch.chunk exports, is left out of the model, which then "
    "throws on its first step",
    "Slice with fixed numbers" + OR_CONVERT,
)
def computed_slice(graph: GraphAnalysis) -> Places:
    stored = _stored(graph)
    for node in graph.find("Slice"):
        if len(node.inputs) == 4 and not stored.issuperset(node.inputs[1:3]):
            yield node


@rule(
    "batch-norm-one-channel",
    "A BatchNormalization of a single channel silently gives wrong values",
    "Write it as Mul and Add" + OR_CONVERT,
)
def batch_norm_one_channel(graph: GraphAnalysis) -> Places:
    for node in graph.find("BatchNormalization"):
        # Beside a linear layer it may be merged away before it does harm.
        neighbors = {neighbor.op for neighbor in graph.real_neighbors(node)}
        if graph.size(node.input(1)) == 1 and neighbors.isdisjoint(("Conv", "Gemm", "Add")):
            yield node
