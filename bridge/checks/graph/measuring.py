"""The real shape of every tensor, found by running the graph.

ONNX's inference loses track at the first shape that a graph computes, and most exports from torch compute some.
"""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from bridge.arrays import Array
from bridge.errors import InputError
from bridge.onnx_graph import GraphIndex
from bridge.runner.session import NamedArrays, open_engine
from bridge.runner.signature import MAX_ROW

# Two numbers of agents. An axis whose size differs between the two runs depends on the batch.
BATCHES = (1, 3)


def run_with_every_tensor(model: onnx.ModelProto, graph: GraphIndex) -> list[NamedArrays]:
    """The inputs and every computed tensor, on zeros, for each of `BATCHES`. Empty if the graph does not run."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.ClearField("output")
    for name, node in graph.producers.items():
        if node.op != "Constant":
            copy.graph.output.add(name=name)
    try:
        for tensor in copy.graph.initializer:
            if tensor.data_location == TensorProto.EXTERNAL:
                _replace_with_zeros(tensor)
        engine = open_engine(copy, seed=0, optimize=False)
        runs = []
        for batch in BATCHES:
            feed = {value.name: _zeros(value, batch) for value in model.graph.input if value.name in graph.inputs}
            runs.append(feed | dict(engine(feed)))
    except (InputError, MemoryError, KeyError, ValueError):
        return []
    return runs


def _replace_with_zeros(tensor: TensorProto) -> None:
    """Weights in a side file have no bearing on shapes."""
    item_size = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    tensor.raw_data = bytes(_checked_size(list(tensor.dims), 16 * MAX_ROW) * item_size)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _zeros(value: onnx.ValueInfoProto, batch: int) -> Array:
    tensor_type = value.type.tensor_type
    shape = [dim.dim_value if dim.HasField("dim_value") else batch for dim in tensor_type.shape.dim]
    _checked_size(shape, batch * MAX_ROW)
    return np.zeros(shape, helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))


def _checked_size(shape: list[int], limit: int) -> int:
    size = math.prod(shape)
    if size > limit:
        raise MemoryError
    return size
