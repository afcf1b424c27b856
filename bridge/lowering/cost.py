"""What one decision costs for one agent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from onnx import helper


@dataclass(frozen=True)
class DecisionCost:
    """`multiplications` are those of dense layers, matrix products and convolutions. Each node writes `values`."""

    multiplications: int = 0
    values: int = 0
    nodes: int = 0

    @property
    def nanoseconds(self) -> float:
        """A rough time, fitted to Sentis 2.1.0's CPU back end without Burst. Only ratios of it mean anything."""
        return 2.4 * self.multiplications + 2.5 * self.values + 1000 * self.nodes

    def as_fact(self) -> str:
        """The line that a conversion prints."""
        return f"one agent's decision costs {self}"

    def __add__(self, other: "DecisionCost") -> "DecisionCost":
        multiplications = self.multiplications + other.multiplications
        return DecisionCost(multiplications, self.values + other.values, self.nodes + other.nodes)

    def __str__(self) -> str:
        return f"{self.multiplications:,} multiplications and {self.values:,} values written, in {self.nodes:,} nodes"


def node_cost(op: str, size: int, operand_shapes: Sequence[Sequence[int]]) -> DecisionCost:
    """The cost of a portable node whose result has `size` values."""
    terms = 0
    if op in ("Conv", "Gemm"):
        terms = math.prod(operand_shapes[1][1:])
    elif op == "MatMul":
        terms = operand_shapes[0][-1]
    return DecisionCost(size * terms, size, 1)


def decision_cost(model: onnx.ModelProto) -> DecisionCost:
    """The cost of a model in the portable form."""
    shapes = _shapes_for_one_agent(model)
    cost = DecisionCost()
    for node in model.graph.node:
        if node.op_type != "Identity":
            cost += node_cost(node.op_type, math.prod(shapes[node.output[0]]), [shapes[name] for name in node.input])
    return cost


def _shapes_for_one_agent(model: onnx.ModelProto) -> dict[str, list[int]]:
    outline = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    graph = outline.graph
    graph.node.extend(model.graph.node)
    graph.input.extend(model.graph.input)
    for value in graph.input:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    for tensor in model.graph.initializer:
        # Only shapes and scales need their values, and inference would copy the weights twice.
        graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        if math.prod(tensor.dims) <= 4:
            graph.initializer.append(tensor)
    inferred = onnx.shape_inference.infer_shapes(outline).graph
    shapes = {}
    for value in (*inferred.input, *inferred.value_info):
        shapes[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    return shapes
