"""ONNX's own checker and shape inference, run on a copy without weights so that they cost next to nothing."""

import math

import onnx
from onnx import TensorProto

# Shapes, axes, bounds and floors are smaller than this; the values of anything larger never decide a shape.
SMALL = 64

# What ONNX raises on a model that it cannot make sense of. Its C++ exceptions arrive under several names.
ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
    RuntimeError,
    IndexError,
    MemoryError,
)


def _copy_if_small(source: TensorProto, copy: TensorProto) -> None:
    if math.prod(source.dims) <= SMALL and source.data_location != TensorProto.EXTERNAL:
        copy.CopyFrom(source)
        return
    copy.name, copy.data_type = source.name, source.data_type
    copy.dims.extend(source.dims)
    # ONNX takes a location that starts with "#" to mean "held in memory elsewhere", and opens no file.
    copy.data_location = TensorProto.EXTERNAL
    copy.external_data.add(key="location", value="#")


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto(ir_version=model.ir_version)
    copy.opset_import.extend(model.opset_import)
    copy.metadata_props.extend(model.metadata_props)
    source, graph = model.graph, copy.graph
    graph.name = source.name
    graph.input.extend(source.input)
    graph.output.extend(source.output)
    graph.value_info.extend(source.value_info)
    for tensor in source.initializer:
        _copy_if_small(tensor, graph.initializer.add())
    for node in source.node:
        if node.op_type == "Constant" and len(node.attribute) == 1 and node.attribute[0].HasField("t"):
            constant = graph.node.add(op_type="Constant", name=node.name, domain=node.domain, output=node.output)
            value = constant.attribute.add(name="value", type=onnx.AttributeProto.TENSOR)
            _copy_if_small(node.attribute[0].t, value.t)
        else:
            graph.node.append(node)
    return copy


def infer_types(model: onnx.ModelProto) -> tuple[list[onnx.ValueInfoProto], str]:
    """Every type and shape that can be inferred, and ONNX's complaint about the model ("" if it has none)."""
    graph = model.graph
    complaint = ""
    try:
        copy = _without_weights(model)
        try:
            onnx.checker.check_model(copy)
            graph = onnx.shape_inference.infer_shapes(copy, check_type=True, strict_mode=True).graph
        except ONNX_ERRORS as error:
            complaint = _first_line(error)
            # The lenient inference still gives the rules most shapes.
            graph = onnx.shape_inference.infer_shapes(copy).graph
    except ONNX_ERRORS as error:
        complaint = _first_line(error)
    return [*graph.input, *graph.output, *graph.value_info], complaint


def _first_line(error: BaseException) -> str:
    text = str(error) or type(error).__name__  # Python 3.10 drops a message that is not UTF-8.
    return text.strip().partition("\n")[0][:200]
