"""Attributes that an importer ignores. Each counts only where ignoring it changes the result."""

from collections.abc import Callable
from typing import Any

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.hazards import is_padded
from bridge.checks.graph.rule import OR_CONVERT, Places, runtime_rule
from bridge.onnx_graph import Node
from bridge.runtimes import Runtime

ChangesResult = Callable[[GraphAnalysis, Node, Any], bool]


def _differs_from(default: object) -> ChangesResult:
    return lambda graph, node, value: bool(value != default)


def _any_above_one(graph: GraphAnalysis, node: Node, value: list[int]) -> bool:
    return any(number != 1 for number in value)


def _padding_counts(graph: GraphAnalysis, node: Node, value: int) -> bool:
    return bool(value) and (is_padded(node) or node.attrs.get("auto_pad", "").startswith("SAME"))


def _adds_a_window(graph: GraphAnalysis, node: Node, ceil_mode: int) -> bool:
    if not ceil_mode:
        return False
    kernel = node.attrs["kernel_shape"]
    strides = node.attrs.get("strides", [1] * len(kernel))
    pads = node.attrs.get("pads", [0, 0] * len(kernel))
    sizes = graph.dims(node.input(0))[2:] or (0,) * len(kernel)
    for axis, size in enumerate(sizes):
        padded_size = size + sum(pads[axis :: len(kernel)])
        left_over = (padded_size - kernel[axis]) % strides[axis]
        # Where the size is unknown, any stride may leave some pixels over.
        if strides[axis] > 1 and (left_over or not size):
            return True
    return False


def _not_the_last_axis(graph: GraphAnalysis, node: Node, value: int) -> bool:
    rank = graph.rank(node.output)
    if rank is None:
        return value < -1
    return value not in (-1, rank - 1)


def _not_after_the_batch(graph: GraphAnalysis, node: Node, value: int) -> bool:
    return value not in (1, 1 - len(graph.dims(node.input(0))))


def _above_rank_2(graph: GraphAnalysis, node: Node, value: int) -> bool:
    return len(graph.dims(node.input(0))) > 2


def _scales_a_bias(graph: GraphAnalysis, node: Node, value: float) -> bool:
    return value != 1 and bool(node.input(2)) and not graph.is_all(node.input(2), 0)


# For each attribute that some importer ignores: whether this value of it has an effect.
CHANGES_RESULT: dict[str, ChangesResult] = {
    "AveragePool.ceil_mode": _adds_a_window,
    "AveragePool.count_include_pad": _padding_counts,
    "AveragePool.dilations": _any_above_one,
    "ConvTranspose.dilations": _any_above_one,
    "ConvTranspose.group": _differs_from(1),
    "ConvTranspose.output_shape": _differs_from([]),
    "Flatten.axis": _not_after_the_batch,
    "Gelu.approximate": _differs_from("none"),
    "Gemm.alpha": _differs_from(1),
    "Gemm.beta": _scales_a_bias,
    "Gemm.transA": _differs_from(0),
    "LSTM.activations": _differs_from([b"Sigmoid", b"Tanh", b"Tanh"]),
    "LSTM.clip": _differs_from(None),
    "LSTM.direction": _differs_from("forward"),
    "LSTM.input_forget": _differs_from(0),
    "LSTM.layout": _differs_from(0),
    "LayerNormalization.axis": _not_the_last_axis,
    "LogSoftmax.axis": _above_rank_2,
    "MaxPool.ceil_mode": _adds_a_window,
    "MaxPool.dilations": _any_above_one,
    "OneHot.axis": _not_the_last_axis,
}


@runtime_rule(
    "attribute-ignored",
    "Unity's importer ignores this attribute, so the layer computes something else than in training or fails to import",
    "Build the layer without it" + OR_CONVERT,
    universal=True,
)
def ignored_attribute(graph: GraphAnalysis, runtime: Runtime) -> Places:
    for node in graph.live_nodes:
        for name, value in node.attrs.items():
            key = f"{node.op}.{name}"
            if key in runtime.faults and CHANGES_RESULT[key](graph, node, value):
                yield f"`{name}` of {node}"
