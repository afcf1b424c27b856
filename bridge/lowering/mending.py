"""Lower again a file that an earlier release wrote, keeping its inputs and outputs as they are."""

import onnx
from onnx import numpy_helper

from bridge.lowering import lower
from bridge.lowering.graph import Shape
from bridge.lowering.inputs import declared_sizes
from bridge.runtimes import RUNTIMES


def mend(model: onnx.ModelProto) -> onnx.ModelProto:
    """What `model` computes, in today's portable form. A buffer sensor stays in the order that it was written for."""
    source = onnx.ModelProto()
    source.CopyFrom(model)
    inputs = {value.name: _shape_for_one_agent(value) for value in source.graph.input}
    constant_outputs = {node.output[0] for node in source.graph.node if node.op_type == "Identity"}
    outputs: dict[str, Shape | None] = {}
    for value in source.graph.output:
        outputs[value.name] = None if value.name in constant_outputs else _shape_for_one_agent(value)

    # Lowering adds its own guards, and its own Transpose of a buffer.
    weights = {tensor.name: tensor for tensor in source.graph.initializer}
    swaps_buffers = False
    for node in source.graph.node:
        is_swap = node.op_type == "Transpose" and node.input[0] in inputs
        is_guard = node.op_type == "Max" and _is_floor(weights.get(node.input[-1]))
        swaps_buffers |= is_swap
        if is_swap or is_guard:
            node.op_type = "Identity"
            del node.input[1:]
            del node.attribute[:]
    targets = [runtime for runtime in RUNTIMES if runtime.swaps_buffer_axes == swaps_buffers]
    return lower(source, inputs, outputs, targets)[0]


def _shape_for_one_agent(value: onnx.ValueInfoProto) -> Shape:
    return tuple(size or 1 for size in declared_sizes(value)[1:])


def _is_floor(tensor: onnx.TensorProto | None) -> bool:
    return tensor is not None and bool(numpy_helper.to_array(tensor).max() < -1e38)
