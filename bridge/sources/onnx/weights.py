"""A foreign graph's weights: their precision, and whether training left them sound."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from bridge.errors import InputError
from bridge.onnx_graph import GraphIndex

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def widen_to_float32(graph: onnx.GraphProto) -> None:
    """Turn half precision into float32, in place, so that the original is compared without its coarser rounding."""
    attributes: list[onnx.AttributeProto] = []
    for node in graph.node:
        attributes += node.attribute
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in _HALVES:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in _HALVES:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i in _HALVES:
            attribute.i = TensorProto.FLOAT
        elif attribute.HasField("g"):
            widen_to_float32(attribute.g)


def refuse_nan(graph: onnx.GraphProto, outputs: Iterable[str]) -> None:
    """Refuse NaN in the weights that `outputs` need. Infinity is left alone, since masks and bounds are made of it."""
    needed = GraphIndex(graph).upstream(outputs)
    for tensor in graph.initializer:
        floats = tensor.data_type in (TensorProto.FLOAT, TensorProto.DOUBLE)
        if floats and tensor.dims and tensor.name in needed and np.isnan(numpy_helper.to_array(tensor)).any():
            raise InputError(
                f"The graph holds NaN in {tensor.name}: training diverged. Export an earlier checkpoint.",
                code="nan-weights",
            )
