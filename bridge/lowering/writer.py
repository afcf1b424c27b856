"""Write portable tensors as an ONNX model. Names count up from the first node, so equal graphs give equal bytes."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

from bridge.arrays import Array
from bridge.lowering.graph import PortableTensor, Shape
from bridge.lowering.guards import upstream
from bridge.version import PRODUCER

OPSET = 9
IR_VERSION = 4
BATCH = "batch"


def write(inputs: Mapping[str, Shape], outputs: Mapping[str, PortableTensor]) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER)
    model.opset_import.add(domain="", version=OPSET)
    graph = model.graph
    graph.name = "policy"
    graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, *shape]) for name, shape in inputs.items()
    )
    names = {tensor: name for name, tensor in outputs.items()}
    for tensor in upstream(outputs.values()):
        if tensor.op == "Input":
            names[tensor] = tensor.attributes["name"]
            continue
        label = f"{tensor.op}_{len(graph.node)}"
        node = graph.node.add(op_type=tensor.op, name=label, output=[names.setdefault(tensor, label)])
        node.input.extend(names[source] for source in tensor.inputs)
        for index, array in enumerate(tensor.weights):
            node.input.append(name := f"{label}_w{index}")
            _store(graph.initializer.add(name=name), _shaped(tensor, array), integer=tensor.op == "Reshape")
        if tensor.op != "Identity":
            node.attribute.extend(helper.make_attribute(key, value) for key, value in tensor.attributes.items())
    for name, tensor in outputs.items():
        shape: list[str | int] = [*tensor.shape] if tensor.op == "Identity" else [BATCH, *tensor.shape]
        graph.output.append(helper.make_tensor_value_info(name, _element_type(tensor), shape))
    return model


def _element_type(tensor: PortableTensor) -> int:
    while tensor.op in ("Concat", "Reshape"):
        tensor = tensor.inputs[0]
    return TensorProto.INT64 if tensor.op == "ArgMax" else TensorProto.FLOAT


def _shaped(tensor: PortableTensor, array: Array) -> Array:
    """An image's flat elementwise constant, as one value for each channel if that is all it has."""
    if tensor.op not in ("Add", "Mul", "Min", "Max") or array.size == 1 or len(tensor.shape) == 1:
        return array
    image = array.reshape(1, *tensor.shape)
    return image[:, :, :1, :1] if (image == image[:, :, :1, :1]).all() else image


def _store(initializer: TensorProto, array: Array, integer: bool) -> None:
    initializer.dims.extend(array.shape)
    initializer.data_type = TensorProto.INT64 if integer else TensorProto.FLOAT
    initializer.raw_data = np.asarray(array, "<i8" if integer else "<f4").tobytes()
