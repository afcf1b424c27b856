"""Small graphs from a line of text, such as `h = Relu(x); y = Add(h, c)`."""

import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser

from bridge.checks.model import run_checks
from bridge.runtimes import RUNTIMES
from tests.checks.runtimes import (
    affected,
)

UNPROVEN = "unproven-graph"
BATCH = "batch"
VECTOR, BUFFER, IMAGE = (BATCH, 4), (BATCH, 5, 4), (BATCH, 3, 6, 6)


def floats(*shape):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def build(text, opset=9, outputs=None, producer="", **tensors):
    """A tuple declares an input (`x` is a vector unless given); an array, number or tensor is an initializer.

    Names that start with `y` are the outputs unless they are given. Only tensors that the text names are kept.
    """
    nodes = [parser.parse_node(line) for line in text.split(";")]
    outputs = outputs or [name for node in nodes for name in node.output if name.startswith("y")]
    named = {*re.findall(r"\w+", text), *outputs}
    inputs, initializers = [], []
    for name, value in {"x": VECTOR, **tensors}.items():
        if name not in named:
            continue
        if isinstance(value, tuple):
            inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, value))
        elif isinstance(value, TensorProto):
            initializers.append(value)
        else:
            initializers.append(numpy_helper.from_array(np.float32(value) if isinstance(value, float) else value, name))
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], initializers)
    opsets = [helper.make_opsetid("", opset)]
    # The IR version that onnx writes by default can be newer than the installed onnxruntime opens.
    model = helper.make_model(graph, opset_imports=opsets, producer_name=producer, ir_version=10)
    inferred = onnx.shape_inference.infer_shapes(model)
    del inferred.graph.value_info[:]
    return inferred


def check_graph(model, runtimes):
    return run_checks(model, runtimes, graph_only=True).findings


def runtimes_with(code, model):
    return affected(check_graph(model, RUNTIMES), code)


def policy(extra="", **changes):
    """A portable graph with most of the form's operators. `extra` turns the hidden vector `h` into `g`."""
    text = f"""
        a = Conv<kernel_shape=[3,3], pads=[1,1,1,1]>(image, k, kb);
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a); f = Reshape(p, flat); j = Concat<axis=1>(f, x);
        h = Gemm<transB=1>(j, w, b); {extra or "s = Sigmoid(h); g = Mul(s, h)"};
        y = Max(g, floor); i = Max(g, other_floor); y2 = ArgMax<axis=1>(i); y3 = Identity(version)"""
    tensors = {
        "image": IMAGE,
        "k": floats(2, 3, 3, 3),
        "kb": floats(2),
        "flat": ints(-1, 18),
        "w": floats(4, 22),
        "b": floats(4),
        "floor": -3e38,
        "other_floor": -2.9e38,
        "version": floats(1),
    }
    return build(text, **{**tensors, **changes})
