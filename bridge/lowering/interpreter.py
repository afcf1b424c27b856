"""Walk the source graph, folding what is constant and handing the rest to the rewrites."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from bridge.arrays import Array
from bridge.errors import MAY_BE_OURS, InputError
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import MAX_TENSORS
from bridge.lowering.refusals import InvalidGraphError, NoFormError, lowering_of
from bridge.lowering.rewrites.table import FOLDING_REWRITES, REWRITES
from bridge.lowering.values import View
from bridge.runtimes.operators import RANDOM

OLDEST_OPSET = 7
# What numpy and onnx raise when a file's shapes or attributes make no sense, and what a bug of ours would raise.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)
_ONLY_ON_CONSTANTS = ("Compress", "EyeLike", "NonZero")
Scope = MutableMapping[str, Any]


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """Report whatever goes wrong with part of an ONNX file as one of our errors about `subject`."""
    try:
        with lowering_of(subject):
            yield
    except InvalidGraphError as error:
        message = f"{subject} cannot be evaluated: {str(error)[:300]}. Export the model again."
        raise InputError(message, code="invalid-graph") from error
    except _MALFORMED as error:
        message = (
            f"{subject} cannot be evaluated ({type(error).__name__}: {str(error)[:300]}). If onnxruntime cannot run "
            f"the file either, export the model again. {MAY_BE_OURS}"
        )
        raise InputError(message, code="invalid-graph") from error


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` without local functions."""
    if not model.functions:
        return model
    from onnx.inliner import inline_local_functions

    if _inlined_size(model) > MAX_TENSORS:
        raise NoFormError(f"has more than {MAX_TENSORS:,} operators once its functions are written out", "too-large")
    try:
        return inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise InvalidGraphError(f"its functions cannot be inlined ({error})") from error


def _inlined_size(model: onnx.ModelProto) -> int:
    """The nodes that inlining would give, counted only as far as the limit: each level of calls can double them."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}
    pending, size = [model.graph.node], 0
    while pending and size <= MAX_TENSORS:
        for node in pending.pop():
            size += 1
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    pending.append(attribute.g.node)
            if body := bodies.get((node.domain, node.op_type, node.overload)):
                pending.append(body)
    return size


def interpret(
    model: onnx.ModelProto, scope: Scope, wanted: Sequence[str], random: Mapping[str, Rewrite] | None = None
) -> list[Any]:
    """The values of `wanted`, from the inputs in `scope`. A random operator is refused unless `random` rewrites it."""
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset < OLDEST_OPSET:
        raise NoFormError(f"has opset {opset}. Export it again with opset {OLDEST_OPSET} or later", "old-opset")
    return _evaluate(model.graph, scope, wanted, opset, random or {})


def _evaluate(
    graph: onnx.GraphProto, scope: Scope, wanted: Sequence[str], opset: int, random: Mapping[str, Rewrite]
) -> list[Any]:
    nodes, needed = needed_nodes(graph, wanted)
    for tensor in graph.initializer:
        if tensor.name in needed and tensor.name not in scope:
            with explained(f"The weight {tensor.name!r}"):
                scope[tensor.name] = _array(tensor)
    for node in nodes:
        place = f"{node.op_type} in {_layer(node)}"
        with explained(place):
            results = _run(node, place, scope, opset, random)
        if not isinstance(results, list):
            results = [results]
        scope.update(zip(node.output, results, strict=False))
        if results and isinstance(results[0], View):
            results[0].graph.count_source_work(values=results[0].size, nodes=1)
    return [_look_up(scope, name) for name in wanted]


def needed_nodes(graph: onnx.GraphProto, wanted: Sequence[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `wanted` depends on, in order, and every name that they read."""
    needed, nodes = set(wanted), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(filter(None, _reads(node)))
    return nodes[::-1], needed


def _layer(node: onnx.NodeProto) -> str:
    """The module path where the exporter recorded one (dynamo does so in metadata), else the node's name."""
    for entry in node.metadata_props:
        scopes = entry.value.split("'")[1::2]
        if entry.key == "pkg.torch.onnx.name_scopes" and len(scopes) > 2:
            return f"layer {scopes[-2]!r}"
    return f"layer {node.name or next(iter(node.output), '')!r}"


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that `node` reads, and those that its branches do."""
    yield from node.input
    if node.op_type == "If":
        for attribute in node.attribute:
            yield from (output.name for output in attribute.g.output)
            for inner in attribute.g.node:
                yield from _reads(inner)


def _look_up(scope: Scope, name: str) -> Any:
    if name not in scope:
        raise InputError(
            f"The graph reads {name!r}, which no input, weight or earlier node gives.", code="invalid-graph"
        )
    return scope[name]


def _array(tensor: onnx.TensorProto) -> Array:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InvalidGraphError("its values are in a side file that was not loaded")
    array = numpy_helper.to_array(tensor)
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


def _run(node: onnx.NodeProto, place: str, scope: Scope, opset: int, random: Mapping[str, Rewrite]) -> Any:
    op = node.op_type
    if node.domain not in ("", "ai.onnx"):
        raise NoFormError(f"belongs to the operator set {node.domain!r}, which no Unity runtime has")
    if op in RANDOM and op not in random:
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
        return _evaluate(branch, ChainMap({}, scope), [output.name for output in branch.output], opset, random)
    for value in inputs:
        if isinstance(value, View):
            value.graph.place = place
    rewrites = REWRITES if computed else FOLDING_REWRITES
    if rewrite := random.get(op) or rewrites.get(op):
        return rewrite(OperatorCall(op, inputs, attributes, opset, len(node.output)))
    if computed or (op not in REWRITES and op not in _ONLY_ON_CONSTANTS):
        raise NoFormError("has no portable form, and is not known to run correctly on any target. Replace that layer")
    return _fold(node, inputs, opset)


def _fold(node: onnx.NodeProto, inputs: list[Any], opset: int) -> list[Array]:
    """Evaluate an operator on constants with onnx's own evaluator."""
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    try:
        return [np.asarray(value) for value in ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)]
    except (AssertionError, RuntimeError) as error:
        raise ValueError(str(error)) from error
