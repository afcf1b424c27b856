"""Walk the source graph, folding what is constant and handing the rest to the rewrites."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from bridge.errors import InputError, UnsupportedError
from bridge.lowering import (
    activations,
    elementwise,
    indexing,
    logic,
    movement,
    norms,
    products,
    recurrent,
    reductions,
    resize,
    windows,
)
from bridge.lowering.call import Call
from bridge.lowering.graph import Array, NoFormError
from bridge.lowering.values import View

# These rewrites take constants as well. For any other operator, onnx's own evaluator folds them.
_FOLDING = (elementwise, indexing, logic, movement, norms, products, recurrent, reductions, resize)
_FOLDS = {op: rewrite for module in _FOLDING for op, rewrite in module.REWRITES.items()}
REWRITES = _FOLDS | activations.REWRITES | windows.REWRITES
RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# What numpy and onnx raise when a file's shapes or attributes make no sense.
MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


def evaluate(graph: onnx.GraphProto, scope: MutableMapping[str, Any], wanted: Sequence[str], opset: int) -> list[Any]:
    """The values of `wanted`. `scope` holds the inputs. Nodes and weights that they do not need are never touched."""
    nodes, needed = needed_nodes(graph, wanted)
    for tensor in graph.initializer:
        if tensor.name in needed and tensor.name not in scope:
            scope[tensor.name] = _array(tensor)
    for node in nodes:
        try:
            results = _run(node, scope, opset)
        except NoFormError as error:
            raise UnsupportedError(f"{node.op_type} in {layer_of(node)} {error}.", code=error.code) from error
        except MALFORMED as error:
            message = f"{node.op_type} in {layer_of(node)} cannot be evaluated: {error}. Export the model again."
            raise InputError(message, code="invalid-graph") from error
        scope.update(zip(node.output, results if isinstance(results, list) else [results], strict=False))
    return [_look_up(scope, name) for name in wanted]


def needed_nodes(graph: onnx.GraphProto, wanted: Sequence[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `wanted` depends on, in order, and every name that they read."""
    needed, nodes = set(wanted), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(filter(None, _reads(node)))
    return nodes[::-1], needed


def layer_of(node: onnx.NodeProto) -> str:
    """The module path where the exporter recorded one (dynamo does so in metadata), else the node's name."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and len(scopes := entry.value.split("'")[1::2]) > 2:
            return f"layer {scopes[-2]!r}"
    return f"layer {node.name or next(iter(node.output), '')!r}"


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    if node.op_type == "If":
        for attribute in node.attribute:
            yield from (output.name for output in attribute.g.output)
            for inner in attribute.g.node:
                yield from _reads(inner)


def _look_up(scope: MutableMapping[str, Any], name: str) -> Any:
    if name not in scope:
        raise InputError(
            f"The graph reads {name!r}, which no input, weight or earlier node gives.", code="invalid-graph"
        )
    return scope[name]


def _array(tensor: onnx.TensorProto) -> Array:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InputError(f"The weights {tensor.name!r} are in a side file that was not loaded.", code="invalid-graph")
    try:
        array = numpy_helper.to_array(tensor)
    except MALFORMED as error:
        raise InputError(f"The weights {tensor.name!r} are damaged: {error}.", code="invalid-graph") from error
    narrow = tensor.data_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    return array.astype(np.float32) if narrow else array


def _attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return _array(attribute.t)
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode()
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode() for text in attribute.strings]
    return helper.get_attribute_value(attribute)


def _run(node: onnx.NodeProto, scope: MutableMapping[str, Any], opset: int) -> Any:
    op = node.op_type
    if node.domain not in ("", "ai.onnx"):
        raise NoFormError(f"belongs to the operator set {node.domain!r}, which no Unity runtime has")
    if op in RANDOM:
        raise NoFormError(
            "draws random numbers inside the network. Export the part before the noise; sampling is added afterwards",
            "random-operator",
        )
    inputs = [_look_up(scope, name) if name else None for name in node.input]
    attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    computed = any(isinstance(value, View | tuple) for value in inputs)
    if op == "If":
        if computed:
            raise NoFormError("branches on the observations. Compute both sides and choose with torch.where")
        branch = attributes["then_branch" if np.asarray(inputs[0]).item() else "else_branch"]
        return evaluate(branch, ChainMap({}, scope), [output.name for output in branch.output], opset)
    if rewrite := (REWRITES if computed else _FOLDS).get(op):
        return rewrite(Call(op, layer_of(node), inputs, attributes, opset, len(node.output)))
    if computed or op not in REWRITES.keys() | {"EyeLike", "NonZero", "Compress", "Hardmax"}:
        raise NoFormError("has no portable form, and no Unity runtime is known to run it correctly. Replace that layer")
    return _fold(node, inputs, opset)


def _fold(node: onnx.NodeProto, inputs: list[Any], opset: int) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    try:
        return [np.asarray(value) for value in ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)]
    except (AssertionError, RuntimeError) as error:
        raise ValueError(str(error)) from error
