"""onnxruntime, set up to stand in for Unity's runtimes."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import onnx
import onnxruntime

from bridge.arrays import Array
from bridge.errors import InputError, UnsupportedError
from bridge.runner.reading import side_weights
from bridge.runtimes.operators import RANDOM

NamedArrays = dict[str, Array]
Engine = Callable[[NamedArrays], Mapping[str, Array]]

_BEYOND_ONNXRUNTIME = re.compile("NOT_IMPLEMENTED|Unsupported model IR version|is under development|not a registered")


def open_session(model: bytes | onnx.ModelProto, *, optimize: bool = False) -> onnxruntime.InferenceSession:
    """A quiet CPU session. It starts no thread, so the process may still fork.

    onnxruntime's optimizer is off unless asked for, since it only slows the opening of a small dense graph.
    """
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = model if isinstance(model, bytes) else model.SerializeToString()
    try:
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # onnxruntime's errors have no common base
        if _BEYOND_ONNXRUNTIME.search(str(error)):
            raise UnsupportedError(f"onnxruntime cannot run this model: {_reason(error)}") from error
        raise InputError(f"The model is not valid ONNX: {_reason(error)}", code="invalid-graph") from error


def open_engine(
    model: onnx.ModelProto, *, seed: int | None = None, quiet: bool = False, optimize: bool = True
) -> Engine:
    """A function from inputs to every output, both by name, as lenient about declarations as Unity is.

    `seed` seeds the graph's own random operators. `quiet` makes each of them give its most likely value instead.
    `optimize` allows onnxruntime's optimizer where it pays.
    """
    if side_weights(model):
        raise InputError("The model keeps its weights in a side file. Give its path, so that they can be found.")
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    _relax_declarations(copy.graph)
    _control_noise(copy.graph, seed, quiet=quiet)
    # Optimized convolutions take half the time.
    session = open_session(copy, optimize=optimize and any(node.op_type == "Conv" for node in copy.graph.node))
    names = [output.name for output in copy.graph.output]

    def run(feed: NamedArrays) -> NamedArrays:
        try:
            return dict(zip(names, session.run(names, feed), strict=True))
        except Exception as error:
            raise InputError(f"The model failed to run: {_reason(error)}", code="run-failed") from error

    return run


def _relax_declarations(graph: onnx.GraphProto) -> None:
    """Unity resizes the batch axis, never reads a declared output shape, and drops outputs that nothing produces."""
    weights = {tensor.name for tensor in graph.initializer}
    known = weights.union(value.name for value in graph.input)
    for node in graph.node:
        known.update(node.output)
    outputs = dict.fromkeys(output.name for output in graph.output if output.name in known)
    graph.ClearField("value_info")
    graph.ClearField("output")
    for name in outputs:
        graph.output.add(name=name)
    for value in graph.input:
        if value.name not in weights and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"


def _control_noise(graph: onnx.GraphProto, seed: int | None, *, quiet: bool) -> None:
    """Seed each random node and, if `quiet`, make it give its most likely value."""
    nodes = [(index, node) for index, node in enumerate(graph.node) if node.op_type in RANDOM]
    if not nodes:
        return
    # Left unseeded, onnxruntime would give every session of a process the same numbers.
    # The attribute is a float32, which holds whole numbers up to 2**24.
    seeds = np.random.default_rng(seed).choice(1 << 24, len(nodes), replace=False)
    # Last first, since a node that is inserted moves those after it.
    for (index, node), own_seed in zip(reversed(nodes), seeds, strict=True):
        _set_attributes(node, seed=float(own_seed))
        if quiet:
            _give_most_likely(graph, index)


def _give_most_likely(graph: onnx.GraphProto, index: int) -> None:
    """Make the random node at `index` give its most likely value."""
    node = graph.node[index]
    floats = {attribute.name: attribute.f for attribute in node.attribute}
    integers = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type.startswith("RandomNormal"):
        _set_attributes(node, scale=1e-30)
    elif node.op_type.startswith("RandomUniform"):
        middle = (floats.get("low", 0.0) + floats.get("high", 1.0)) / 2
        _set_attributes(node, low=middle, high=middle)
    elif node.op_type == "Multinomial" and integers.get("sample_size", 1) == 1 and node.output:
        best = f"{node.output[0]}/most_likely"
        dtype = integers.get("dtype", onnx.TensorProto.INT32)
        cast = onnx.helper.make_node("Cast", [best], node.output, to=dtype)
        node.CopyFrom(onnx.helper.make_node("ArgMax", node.input, [best], axis=1, keepdims=1))
        graph.node.insert(index + 1, cast)


def _set_attributes(node: onnx.NodeProto, **values: float) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name not in values]
    node.ClearField("attribute")
    node.attribute.extend(kept)
    for name, value in values.items():
        node.attribute.append(onnx.helper.make_attribute(name, value))


def _reason(error: Exception) -> str:
    """onnxruntime's message without its status prefix and C++ source positions."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ [^(]*\(.*?\)(?: const)? ", "", text)
    return " ".join(text.split())[:400].rstrip(".") + "."
