"""Attributes that an importer ignores. Each counts only where ignoring it changes the result."""

from collections.abc import Callable
from typing import Any

from bridge.checks.graph.flow import Flow
from bridge.checks.graph.rule import OR_CONVERT, Places, runtime_rule
from bridge.checks.graph.view import Node
from bridge.runtimes import Runtime

Matters = Callable[[Flow, Node, Any], bool]


def _unless(default: object) -> Matters:
    return lambda graph, node, value: bool(value != default)


def _any_above_one(graph: Flow, node: Node, value: list[int]) -> bool:
    return any(number != 1 for number in value)


def _padding_counts(graph: Flow, node: Node, value: int) -> bool:
    return bool(value) and (any(node.attrs.get("pads", ())) or node.attrs.get("auto_pad", "").startswith("SAME"))


def _adds_a_window(graph: Flow, node: Node, value: int) -> bool:
    kernel = node.attrs["kernel_shape"]
    strides, pads = node.attrs.get("strides", [1] * len(kernel)), node.attrs.get("pads", [0, 0] * len(kernel))
    sizes = graph.dims(node.input(0))[2:] or (0,) * len(kernel)
    return bool(value) and any(
        (size + sum(pads[axis :: len(kernel)]) - kernel[axis]) % strides[axis] if size else strides[axis] > 1
        for axis, size in enumerate(sizes)
    )


def _not_the_last_axis(graph: Flow, node: Node, value: int) -> bool:
    rank = graph.rank(node.output)
    return value != -1 and (value < 0 if rank is None else value != rank - 1)


def _not_after_the_batch(graph: Flow, node: Node, value: int) -> bool:
    return value not in (1, 1 - len(graph.dims(node.input(0))))


def _scales_a_bias(graph: Flow, node: Node, value: float) -> bool:
    return value != 1 and bool(node.input(2)) and not graph.is_all(node.input(2), 0)


MATTERS: dict[str, Matters] = {
    "AveragePool.ceil_mode": _adds_a_window,
    "AveragePool.count_include_pad": _padding_counts,
    "AveragePool.dilations": _any_above_one,
    "ConvTranspose.dilations": _any_above_one,
    "ConvTranspose.group": _unless(1),
    "ConvTranspose.output_shape": _unless([]),
    "Flatten.axis": _not_after_the_batch,
    "Gelu.approximate": _unless("none"),
    "Gemm.alpha": _unless(1),
    "Gemm.beta": _scales_a_bias,
    "Gemm.transA": _unless(0),
    "LSTM.activations": _unless([b"Sigmoid", b"Tanh", b"Tanh"]),
    "LSTM.clip": _unless(None),
    "LSTM.direction": _unless("forward"),
    "LSTM.input_forget": _unless(0),
    "LSTM.layout": _unless(0),
    "LayerNormalization.axis": _not_the_last_axis,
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
def ignored_attribute(graph: Flow, runtime: Runtime) -> Places:
    for node in graph.live:
        for name, value in node.attrs.items():
            key = f"{node.op}.{name}"
            if key in runtime.faults and MATTERS[key](graph, node, value):
                yield f"`{name}` of {node}"
