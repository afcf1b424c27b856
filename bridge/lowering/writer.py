"""Write portable tensors as an ONNX model. Names count up from the first node, so equal graphs give equal bytes."""

import itertools
import string
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

from bridge.arrays import Array
from bridge.lowering.graph import PortableTensor, Shape, fingerprint
from bridge.lowering.guards import upstream
from bridge.version import PRODUCER

OPSET = 9
IR_VERSION = 4
BATCH = "batch"
# No "c": Barracuda names the constant of an Add or a Mul "c" plus the name of its result.
_NAME_DIGITS = string.digits + string.ascii_letters.replace("c", "")


def write(inputs: Mapping[str, Shape], outputs: Mapping[str, PortableTensor]) -> onnx.ModelProto:
    """The model with these inputs, given by their shapes for one agent, and these outputs."""
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER)
    model.opset_import.add(domain="", version=OPSET)
    graph = model.graph
    graph.name = "policy"
    for name, shape in inputs.items():
        graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, *shape]))
    writer = _NodeWriter(graph, {tensor: name for name, tensor in outputs.items()}, {*inputs, *outputs})
    for tensor in upstream(outputs.values()):
        writer.add(tensor)
    for name, tensor in outputs.items():
        sizes: list[str | int] = [*tensor.shape] if tensor.op == "Identity" else [BATCH, *tensor.shape]
        graph.output.append(helper.make_tensor_value_info(name, _element_type(tensor), sizes))
    return model


class _NodeWriter:
    """Names are short, and nodes have none of their own: in an unrolled cell, they would outweigh the weights."""

    def __init__(self, graph: onnx.GraphProto, names: dict[PortableTensor, str], taken: set[str]) -> None:
        self._graph = graph
        self._names = names
        self._new_names = (name for name in map(_short_name, itertools.count()) if name not in taken)
        self._dense_layers: dict[object, list[tuple[PortableTensor, list[str]]]] = {}

    def add(self, tensor: PortableTensor) -> None:
        if tensor.op == "Input":
            self._names[tensor] = tensor.attributes["name"]
            return
        if tensor not in self._names:
            self._names[tensor] = next(self._new_names)
        node = self._graph.node.add(op_type=tensor.op, output=[self._names[tensor]])
        node.input.extend(self._names[source] for source in tensor.inputs)
        node.input.extend(self._shared_weights(tensor) if tensor.op == "Gemm" else self._new_weights(tensor))
        if tensor.op != "Identity":
            node.attribute.extend(helper.make_attribute(key, value) for key, value in tensor.attributes.items())

    def _shared_weights(self, gemm: PortableTensor) -> list[str]:
        """Only Gemm nodes may share initializers, as the steps of an unrolled cell do."""
        earlier = self._dense_layers.setdefault(tuple(map(fingerprint, gemm.weights)), [])
        for other, names in earlier:
            if all(map(np.array_equal, other.weights, gemm.weights)):
                return names
        earlier.append((gemm, self._new_weights(gemm)))
        return earlier[-1][1]

    def _new_weights(self, tensor: PortableTensor) -> list[str]:
        names = []
        for array in tensor.weights:
            if tensor.op in ("Add", "Max", "Min", "Mul") and array.ndim > 1:
                array = array[None]  # Barracuda 2 misplaces a constant of lower rank than its tensor.
            names.append(next(self._new_names))
            _store(self._graph.initializer.add(name=names[-1]), array, is_integer=tensor.op in ("Gather", "Reshape"))
        return names


def _short_name(number: int) -> str:
    name = _NAME_DIGITS[number % len(_NAME_DIGITS)]
    return name if number < len(_NAME_DIGITS) else _short_name(number // len(_NAME_DIGITS)) + name


def _element_type(tensor: PortableTensor) -> int:
    while tensor.op in ("Concat", "Reshape"):
        tensor = tensor.inputs[0]
    return TensorProto.INT64 if tensor.op == "ArgMax" else TensorProto.FLOAT


def _store(initializer: TensorProto, array: Array, *, is_integer: bool) -> None:
    initializer.dims.extend(array.shape)
    initializer.data_type = TensorProto.INT64 if is_integer else TensorProto.FLOAT
    initializer.raw_data = np.asarray(array, "<i8" if is_integer else "<f4").tobytes()
