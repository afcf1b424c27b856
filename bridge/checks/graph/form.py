"""The portable form: the graphs that are known to compute the same on every Unity runtime (docs/portable-form.md)."""

import math
from collections.abc import Callable, Iterator

from onnx import TensorProto

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.onnx_graph import Node, to_array

OPSET = 9
# A guard is Max(t, floor) with a floor at or below this. It changes no value, and no optimizer merges across it.
GUARD_CEILING = -1e37
# Protobuf cannot give a field's length without copying it, so larger weights are only checked for being there.
MEASURED_WEIGHTS = 1 << 16


def _with_constant(graph: GraphAnalysis, node: Node, operator: str) -> bool:
    return node.op == operator and node.input(1) in graph.initializers


def _plain(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    yield from ()


def _binary(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if len(node.inputs) != 2:
        yield "must have two operands"
    elif node.op in ("Sub", "Div") and node.input(1) in graph.initializers:
        yield "has a constant operand; negate or invert it, and use Add or Mul"


def _product(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    first, second = (graph.producer(name) for name in node.inputs)
    if second.op == "Sigmoid":
        yield "has a Sigmoid as its second operand"
    if first.op == "Sigmoid" and first.input(0) == node.input(1) and len(graph.consumers(first.output)) > 1:
        yield "is a SiLU whose Sigmoid is also used elsewhere"


def softplus_is_safe(graph: GraphAnalysis, node: Node) -> bool:
    """Barracuda's Softplus overflows, unless its input is never positive or a Tanh flattens the result."""
    before = graph.producer(node.input(0))
    never_positive = before.op == "Neg" and graph.producer(before.input(0)).op == "Abs"
    return never_positive or {user.op for user in graph.consumers(node.output)} == {"Tanh"}


def _softplus(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if not softplus_is_safe(graph, node):
        yield "can overflow; it must follow Neg(Abs(x)) or feed only Tanh"


def _weighted(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    weights, bias = node.input(1), node.input(2)
    if weights not in graph.initializers or bias not in graph.initializers or graph.rank(bias) != 1:
        yield "needs its weights and a rank-1 bias as initializers"


def _gemm(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    yield from _weighted(graph, node)
    attrs = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0} | node.attrs
    if (attrs["alpha"], attrs["beta"], attrs["transA"], attrs["transB"]) != (1, 1, 0, 1):
        yield "must have transB=1 and no other option"


def _window(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    kernel = node.attrs.get("kernel_shape", [])
    if len(kernel) != 2 or (node.op != "Conv" and kernel[0] != kernel[1]):
        yield "needs a 2-D kernel_shape, which for pooling is square"
    if len(set(node.attrs.get("strides", [1]))) != 1:
        yield "has unequal strides"
    if "auto_pad" in node.attrs:
        yield "has auto_pad in place of explicit pads"
    if node.attrs.get("group", 1) != 1 or set(node.attrs.get("dilations", [1])) != {1}:
        yield "is grouped or dilated"
    if node.op == "AveragePool" and any(node.attrs.get("pads", ())):
        yield "is padded"


def _conv(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    yield from _weighted(graph, node)
    yield from _window(graph, node)
    before = graph.producer(node.input(0))
    while _with_constant(graph, before, "Mul"):
        before = graph.producer(before.input(0))
    if any(node.attrs.get("pads", ())) and _with_constant(graph, before, "Add"):
        yield "is padded, and follows a constant Add with no guard between them"


def _along_features(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    axes = node.attrs.get("axes", [node.attrs.get("axis", int(node.op == "Softmax"))])
    if graph.rank(node.input(0)) != 2 or axes != [1] or not node.attrs.get("keepdims", 1):
        yield "must work along axis 1 of a rank-2 tensor and keep the rank"


def _slice(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    yield from _along_features(graph, node)
    if not all(0 <= start < end for start, end in zip(node.attrs["starts"], node.attrs["ends"], strict=False)):
        yield "has a negative bound or is empty"


def _concat(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if node.attrs["axis"] != 1 or len(node.inputs) < 2 or any(name in graph.initializers for name in node.inputs):
        yield "must join two or more computed tensors along axis 1"


def _reshape(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    shape = to_array(graph.initializers[node.input(1)]) if node.input(1) in graph.initializers else None
    if shape is None or shape.ndim != 1 or shape[:1].tolist() != [-1] or (shape[1:] < 1).any():
        yield "needs a constant shape of -1 and then fixed sizes"


def _transpose(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if node.input(0) not in graph.inputs or node.attrs.get("perm") != [0, 2, 1]:
        yield "is allowed only to swap the two axes of a buffer input"


OPERATORS: dict[str, Callable[[GraphAnalysis, Node], Iterator[str]]] = {
    **dict.fromkeys(("Abs", "Neg", "Sign", "Floor", "Sqrt", "Exp", "Log", "Reciprocal", "Sin", "Cos"), _plain),
    **dict.fromkeys(("Tanh", "Sigmoid", "Relu", "LeakyRelu", "Elu", "Selu", "Clip", "GlobalAveragePool"), _plain),
    **dict.fromkeys(("Add", "Sub", "Div", "Min", "Max"), _binary),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "Softmax", "ArgMax"), _along_features),
    **dict.fromkeys(("MaxPool", "AveragePool"), _window),
    "Mul": _product,
    "Softplus": _softplus,
    "Gemm": _gemm,
    "Conv": _conv,
    "Slice": _slice,
    "Concat": _concat,
    "Reshape": _reshape,
    "Transpose": _transpose,
}


def _node_faults(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if node.op == "Identity" and not node.proto.domain:
        if node.input(0) not in graph.initializers or node.output not in graph.outputs:
            yield "is allowed only from an initializer to an output"
    elif node.proto.domain or node.op not in OPERATORS:
        yield "is not one of the form's operators"
    else:
        if node.input(0) in graph.initializers:
            yield "has a constant as its first operand"
        if node.op != "Concat" and any(graph.producer(name).op == "ArgMax" for name in node.inputs):
            yield "computes with the result of an ArgMax"
        yield from OPERATORS[node.op](graph, node)


def _floors(graph: GraphAnalysis, output: str) -> Iterator[float | None]:
    """The floor of the guard on each path into an output; None for a path that has no guard."""
    pending, seen = [output], set()
    while pending:
        node = graph.producer(pending.pop())
        if node in seen:
            continue
        seen.add(node)
        if node.op in ("Concat", "Reshape", "Slice", "ArgMax"):
            pending += node.inputs if node.op == "Concat" else node.inputs[:1]
            continue
        floor = to_array(graph.initializers[node.input(1)]) if _with_constant(graph, node, "Max") else None
        yield float(floor.max()) if floor is not None and floor.size and floor.max() <= GUARD_CEILING else None


def _output_faults(graph: GraphAnalysis) -> Iterator[str]:
    owners: dict[float, str] = {}
    for output in graph.outputs:
        if graph.outputs.count(output) > 1:
            yield f"output {output!r} is listed twice"
        if graph.consumers(output):
            yield f"output {output!r} also feeds another node"
        if graph.producer(output).op != "Identity" and any(
            floor is None or owners.setdefault(floor, output) != output for floor in _floors(graph, output)
        ):
            yield f"output {output!r} has no guard of its own"


def _is_raw(tensor: TensorProto, item_size: int) -> bool:
    size = math.prod(tensor.dims)
    if tensor.data_location == TensorProto.EXTERNAL or tensor.float_data or tensor.int64_data:
        return False
    return tensor.HasField("raw_data") if size > MEASURED_WEIGHTS else 0 < len(tensor.raw_data) == size * item_size


def _tensor_faults(graph: GraphAnalysis) -> Iterator[str]:
    for name, tensor in graph.initializers.items():
        users = graph.consumers(name)
        kind, item_size = (TensorProto.INT64, 8) if users and users[0].op == "Reshape" else (TensorProto.FLOAT, 4)
        if tensor.data_type != kind or not _is_raw(tensor, item_size):
            yield f"initializer {name!r} must be raw float32 inside the file (int64 for a shape)"
        if len(users) != 1:
            yield f"initializer {name!r} must be used exactly once"
    for name in graph.inputs:
        batch, *rest = graph.shape(name) or (None,)
        if graph.dtype(name) != TensorProto.FLOAT or not isinstance(batch, str):
            yield f"input {name!r} must be float32 with a named batch axis"
        if not all(isinstance(size, int) and size > 0 for size in rest):
            yield f"input {name!r} must have fixed sizes after the batch axis"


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
    in_nodes = (f"{node} {fault}" for node in graph.nodes for fault in _node_faults(graph, node))
    return list(dict.fromkeys((*in_nodes, *_output_faults(graph), *_tensor_faults(graph))))
