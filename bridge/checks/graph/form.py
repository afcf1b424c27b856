"""The portable form: the graphs that are known to compute the same on every Unity runtime.

docs/reference/portable-form.md describes it.
"""

import math
from collections.abc import Iterator

from onnx import TensorProto

from bridge.checks.graph import hazards
from bridge.checks.graph.analysis import GraphAnalysis, NodeCheck
from bridge.onnx_graph import Node

OPSET = 9
# A guard is Max(t, floor) with a floor at or below this. It changes no value, and no optimizer merges across it.
GUARD_CEILING = -1e37
# Protobuf cannot give a field's length without copying it, so larger weights are only checked for being there.
MEASURED_WEIGHTS = 1 << 16


def form_faults(graph: GraphAnalysis) -> list[str]:
    """Each way in which the graph leaves the form."""
    model = graph.model
    if [(entry.domain, entry.version) for entry in model.opset_import] != [("", OPSET)]:
        found = ", ".join(f"{entry.domain} {entry.version}".strip() for entry in model.opset_import) or "none"
        return [f"the file must use opset {OPSET} of the default domain alone (found: {found})"]
    if model.functions or model.graph.sparse_initializer:
        return ["the file must have no functions and no sparse initializers"]
    if graph.invalid:
        # The rules below rely on operands and attributes being those that the operator's schema allows.
        return [f"the file is not valid ONNX: {graph.invalid}"]
    faults = []
    for node in graph.nodes:
        try:
            for fault in _node_faults(graph, node):
                faults.append(f"{node} {fault}")
        except (IndexError, ValueError):
            faults.append(f"{node} has an attribute or operand of a length that ONNX does not allow")
    faults += _output_faults(graph)
    faults += _initializer_faults(graph)
    faults += _input_faults(graph)
    return list(dict.fromkeys(faults))


def _node_faults(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if node.proto.domain or node.op not in _OPERATORS:
        yield "is not one of the form's operators"
        return
    if node.op == "Identity":
        if node.input(0) not in graph.initializers or node.output not in graph.outputs:
            yield "is allowed only from an initializer to an output"
        return
    if node.input(0) in graph.initializers:
        yield "has a constant as its first operand"
    if graph.rank(node.input(0)) not in (2, 3, 4) or graph.rank(node.output) not in (2, 3, 4):
        yield "must work on tensors of rank 2 to 4"
        return
    if node.op != "Concat" and any(graph.producer(name).op == "ArgMax" for name in node.inputs):
        yield "computes with the result of an ArgMax"
    if hazards.shares_a_reordering(graph, node):
        yield f"shares the result of a {graph.producer(node.input(0)).op} with another node"
    for check in _CHECKS.get(node.op, ()):
        yield from check(graph, node)


def _arithmetic(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if len(node.inputs) != 2:
        yield "must have two operands"
        return
    first, second = node.inputs
    constant = second in graph.initializers
    if constant and node.op in ("Sub", "Div"):
        yield "has a constant operand; negate or invert it, and use Add or Mul"
    rank, other_rank = len(graph.dims(first)), len(graph.dims(second))
    if other_rank != rank:
        broadcasts = constant and other_rank < rank and (rank == 2 or graph.size(second) == 1)
        if not broadcasts:
            yield "needs operands of the same rank, except for a single value, or a vector on rank 2"


def _width_constant(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if hazards.is_width_constant_after_conv(graph, node):
        yield "has a constant that varies only along the width, and follows a Conv with no guard between them"


def _sigmoid_product(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    first = graph.producer(node.input(0))
    if graph.producer(node.input(1)).op == "Sigmoid":
        yield "has a Sigmoid as its second operand"
    if first.op == "Sigmoid" and first.input(0) == node.input(1) and len(graph.consumers(first.output)) > 1:
        yield "is a SiLU whose Sigmoid is also used elsewhere"


def _softplus(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if hazards.softplus_can_overflow(graph, node):
        yield "can overflow; it must follow Neg(Abs(x)) or feed only Tanh"


def _weights(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    weights, bias = node.input(1), node.input(2)
    if weights not in graph.initializers or bias not in graph.initializers or graph.rank(bias) != 1:
        yield "needs its weights and a rank-1 bias as initializers"


def _gemm(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    attrs = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0} | node.attrs
    if attrs != {"alpha": 1, "beta": 1, "transA": 0, "transB": 1}:
        yield "must have transB=1 and no other option"


def _matmul(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    first, second = graph.dims(node.input(0)), graph.dims(node.input(1))
    same_leading_axes = len(first) == len(second) and first[1:-2] == second[1:-2]
    if node.input(1) in graph.initializers or len(first) < 3 or not same_leading_axes:
        yield "needs two computed tensors of rank 3 or 4 with the same leading axes"


def _window(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    kernel = node.attrs.get("kernel_shape", [])
    if len(kernel) != 2 or (node.op != "Conv" and kernel[0] != kernel[1]):
        yield "needs a 2-D kernel_shape, which for pooling is square"
    if len(set(node.attrs.get("strides", [1]))) != 1:
        yield "has unequal strides"
    if "auto_pad" in node.attrs:
        yield "has auto_pad in place of explicit pads"
    if set(node.attrs.get("dilations", [1])) != {1}:
        yield "is dilated"
    if hazards.has_uneven_pool_padding(node):
        yield "pads the top and the left differently"
    if node.op == "AveragePool" and hazards.is_padded(node):
        yield "is padded"


def _conv(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if graph.rank(node.input(0)) != 4 or graph.rank(node.input(1)) != 4:
        yield "must be 2-D"
        return
    if not hazards.has_proven_groups(graph, node):
        yield "must have one group, or one filter for each channel and four equal pads"
    if hazards.has_column_in_padding(graph, node):
        yield "has a kernel column that meets only padding"
    steps, before = hazards.linear_steps_before(graph, node.input(0))
    if hazards.is_padded(node) and any(step.op == "Add" for step in steps):
        yield "is padded, and follows a constant Add with no guard between them"
    if before.op == "Conv" and hazards.is_padded(before):
        yield "follows a padded Conv with no guard between them"
    if any(hazards.has_width_constant(graph, step) for step in steps):
        yield "follows a constant that varies only along the width, with no guard between them"


def _axes(node: Node) -> list[int]:
    if "axes" in node.attrs:
        return list(node.attrs["axes"])
    default = 1 if node.op == "Softmax" else 0
    return [node.attrs.get("axis", default)]


def _has_one_axis(graph: GraphAnalysis, node: Node) -> bool:
    axes = _axes(node)
    return len(axes) == 1 and 0 < axes[0] < len(graph.dims(node.input(0)))


def _one_axis(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if not _has_one_axis(graph, node):
        yield "must work along one axis, which is positive and not the batch"


def _reduction(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if _axes(node) != [2, 3]:
        yield from _one_axis(graph, node)
    if not node.attrs.get("keepdims", 1):
        yield "must keep the rank"


def _softmax(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if _axes(node) != [len(graph.dims(node.input(0))) - 1]:
        yield "must work along the last axis, written as a positive number"


def _argmax(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if graph.rank(node.input(0)) != 2 or _axes(node) != [1] or not node.attrs.get("keepdims", 1):
        yield "must work along axis 1 of a rank-2 tensor and keep the rank"


def _slice(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if _has_one_axis(graph, node):
        length = graph.dims(node.input(0))[_axes(node)[0]]
        if not 0 <= node.attrs["starts"][0] < node.attrs["ends"][0] <= length:
            yield "is empty, or has a bound outside its axis"


def _gather(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if _has_one_axis(graph, node):
        length = graph.dims(node.input(0))[_axes(node)[0]]
        indices = graph.value(node.input(1))
        if indices is None or indices.ndim != 1 or not indices.size or indices.min() < 0 or indices.max() >= length:
            yield "needs a rank-1 initializer of indices within its axis, none negative"


def _concat(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if len(node.inputs) < 2 or not graph.initializers.keys().isdisjoint(node.inputs):
        yield "must join two or more computed tensors"


def _reshape(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    shape = graph.value(node.input(1))
    if shape is None or shape.ndim != 1 or shape[0] != -1 or (shape[1:] < 1).any():
        yield "needs a constant shape of -1 and then fixed sizes"
    elif graph.has_conv and hazards.layout_change(graph, node):
        yield "rotates the sizes of its input in a graph that has a Conv"


def _transpose(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if not hazards.swaps_two_axes(node):
        yield "must swap two axes other than the batch"


def _upsample(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if not hazards.scales_by_whole_factors(graph, node) or node.attrs.get("mode", "nearest") != "nearest":
        yield "must be `nearest`, by constant whole factors of height and width"


# The operators that the form limits, each with the checks of how it may be used.
_CHECKS: dict[str, tuple[NodeCheck, ...]] = {
    "Sub": (_arithmetic,),
    "Div": (_arithmetic,),
    "Min": (_arithmetic,),
    "Max": (_arithmetic,),
    "Add": (_arithmetic, _width_constant),
    "Mul": (_arithmetic, _width_constant, _sigmoid_product),
    "Softplus": (_softplus,),
    "Softmax": (_softmax,),
    "ReduceMean": (_reduction,),
    "ReduceSum": (_reduction,),
    "ReduceMax": (_reduction,),
    "ArgMax": (_argmax,),
    "Gemm": (_weights, _gemm),
    "MatMul": (_matmul,),
    "Conv": (_weights, _window, _conv),
    "MaxPool": (_window,),
    "AveragePool": (_window,),
    "Slice": (_one_axis, _slice),
    "Gather": (_one_axis, _gather),
    "Concat": (_one_axis, _concat),
    "Reshape": (_reshape,),
    "Transpose": (_transpose,),
    "Upsample": (_upsample,),
}
_MATH = frozenset({"Abs", "Neg", "Sign", "Floor", "Sqrt", "Exp", "Log", "Reciprocal", "Sin", "Cos"})
_ACTIVATIONS = frozenset({"Tanh", "Sigmoid", "Relu", "LeakyRelu", "Elu", "Selu", "Clip"})
_OPERATORS = _MATH | _ACTIVATIONS | {"GlobalAveragePool", "Identity"} | set(_CHECKS)


def _guard_floors(graph: GraphAnalysis, output: str) -> Iterator[float]:
    """The floor of the guard on each path into an output; infinity for a path that does not end in a constant Max."""
    pending = [output]
    seen = set()
    while pending:
        node = graph.producer(pending.pop())
        if node in seen:
            continue
        seen.add(node)
        if node.op == "Concat":
            pending += node.inputs
        elif node.op in ("Reshape", "Slice", "ArgMax"):
            pending.append(node.input(0))
        else:
            yield _floor_of(graph, node)


def _floor_of(graph: GraphAnalysis, node: Node) -> float:
    if node.op != "Max":
        return math.inf
    floor = graph.value(node.input(1))
    if floor is None or not floor.size:
        return math.inf
    return float(floor.max())


def _output_faults(graph: GraphAnalysis) -> Iterator[str]:
    output_of_floor: dict[float, str] = {}
    for output in graph.outputs:
        if graph.outputs.count(output) > 1:
            yield f"output {output!r} is listed twice"
        if graph.consumers(output):
            yield f"output {output!r} also feeds another node"
        if graph.producer(output).op == "Identity":
            continue
        for floor in _guard_floors(graph, output):
            is_guard = floor <= GUARD_CEILING
            if not is_guard or output_of_floor.setdefault(floor, output) != output:
                yield f"output {output!r} has no guard of its own"


def _is_raw(tensor: TensorProto, item_size: int) -> bool:
    if tensor.data_location == TensorProto.EXTERNAL or tensor.float_data or tensor.int64_data:
        return False
    size = math.prod(tensor.dims)
    if size > MEASURED_WEIGHTS:
        return tensor.HasField("raw_data")
    return 0 < len(tensor.raw_data) == size * item_size


def _initializer_faults(graph: GraphAnalysis) -> Iterator[str]:
    for name, tensor in graph.initializers.items():
        users = [node.op for node in graph.consumers(name)]
        dtype, item_size = TensorProto.FLOAT, 4
        if "Reshape" in users or "Gather" in users:
            dtype, item_size = TensorProto.INT64, 8
        if tensor.data_type != dtype or not _is_raw(tensor, item_size):
            yield f"initializer {name!r} must be raw float32 inside the file (int64 for a shape or indices)"
        if len(users) != 1 and set(users) != {"Gemm"}:
            yield f"initializer {name!r} must be used exactly once, or only by Gemm nodes"


def _input_faults(graph: GraphAnalysis) -> Iterator[str]:
    for name in graph.inputs:
        shape = graph.shape(name) or ()
        has_named_batch = len(shape) > 0 and isinstance(shape[0], str)
        if graph.dtype(name) != TensorProto.FLOAT or not has_named_batch:
            yield f"input {name!r} must be float32 with a named batch axis"
        if not all(isinstance(size, int) and size > 0 for size in shape[1:]):
            yield f"input {name!r} must have fixed sizes after the batch axis"
