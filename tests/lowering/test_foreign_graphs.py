"""Graphs that torch does not write, compared with onnxruntime's own reading of them."""

import contextlib
import json
import random

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper, parser

from bridge.errors import InputError
from bridge.lowering import lower
from bridge.lowering.rewrites.table import REWRITES
from bridge.runtimes import RUNTIMES
from tests.lowering.harness import SENTIS, faults, run

RNG = np.random.default_rng(0)


def graph(text, opset=17, extra="", **weights):
    """`weights` are shapes to fill at random, or arrays."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]> g {text} {extra}')
    for name, value in weights.items():
        array = RNG.normal(size=value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def assert_agrees(model, shape, tolerance=1e-5):
    """The source is run one agent at a time, in every row of its own batch."""
    declared = model.graph.input[0].type.tensor_type
    sizes, dtype = (
        [dim.dim_value or 1 for dim in declared.shape.dim],
        helper.tensor_dtype_to_np_dtype(declared.elem_type),
    )
    x = (RNG.normal(size=(3, *shape)) * 2).astype(np.float32)
    copies = np.prod(sizes) // np.prod(shape)
    expected = np.stack([run(model, {"x": np.resize(row, sizes).astype(dtype)})[0].reshape(copies, -1)[0] for row in x])
    lowered, _ = lower(model, {"x": shape}, {"y": expected.shape[1:]}, SENTIS)
    assert faults(lowered) == []
    np.testing.assert_allclose(run(lowered, {"x": x})[0], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("sizes", ["N, 4", "1, 4", "5, 4", "4"])
def test_any_batch_axis(sizes):
    assert_agrees(
        graph(f"(float[{sizes}] x) => (float y) {{ h = MatMul(x, w)  y = Softmax<axis=-1>(h) }}", w=(4, 3)), (4,)
    )


def test_agents_are_told_apart_where_the_default_integer_has_32_bits(monkeypatch):
    """So it has with numpy 1 on Windows, which is what the mlagents package installs."""
    arange = np.arange

    def arange_as_on_windows(*bounds, dtype=None):
        if dtype is None and all(type(bound) is int for bound in bounds):
            dtype = np.int32
        return arange(*bounds, dtype=dtype)

    monkeypatch.setattr(np, "arange", arange_as_on_windows)
    assert_agrees(graph("(float[2, 4] x) => (float y) { y = MatMul(x, w) }", w=(4, 3)), (4,))


CASES = {
    "old attributes": (
        "a = Slice<starts=[1], ends=[-1], axes=[1]>(x)  b = Pad<pads=[0,1,0,0], value=2.0>(a)  y = Clip<min=-1.0>(b)",
        (6,),
        7,
        {},
    ),
    "old softmax flattens": ("y = Softmax<axis=1>(x)", (2, 3), 11, {}),
    "backward slice": ("y = Slice(x, s, e, a, s)", (6,), 13, {"s": [-2], "e": [-(2**63)], "a": [1]}),
    "gemm settings": ("y = Gemm<alpha=0.5, beta=2.0>(x, w, b)", (4,), 9, {"w": (4, 3), "b": (1, 1)}),
    "same padding": ('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', (2, 7, 8), 11, {"w": (3, 2, 3, 4)}),
    "same pooling": ('y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[2,2]>(x)', (2, 5, 6), 11, {}),
    "last index": ("r = Relu(x)  n = Neg(r)  y = ArgMax<axis=1, select_last_index=1>(n)", (9,), 13, {}),
    "reset first": (
        "s = Unsqueeze(x, a)  all, y = GRU<hidden_size=4>(s, w, r, b, , s)",
        (4,),
        14,
        {"a": [0], "w": (1, 12, 4), "r": (1, 12, 4), "b": (1, 24)},
    ),
    "constant condition": (
        "y = If(c) <then_branch = t () => (float p) { p = Tanh(x) }, else_branch = e () => (float q) { q = Neg(x) }>",
        (4,),
        17,
        {"c": False},
    ),
    "activation of a constant": ("e = Elu(w)  y = Mul(e, x)", (4,), 17, {"w": (4,)}),
    "reverse sum": ("y = CumSum<reverse=1, exclusive=1>(x, a)", (5,), 17, {"a": 1}),
    "unit length": ("y = LpNormalization<p=1>(x)", (5,), 17, {}),
    "stacked weights": ("u = Unsqueeze(x, a)  y = MatMul(u, w)", (2, 4), 17, {"a": [2], "w": (2, 4, 3)}),
    "many winners": ("i = ArgMax<axis=2>(x)  y = Cast<to=1>(i)", (70, 5), 17, {}),
    "attention": ("k = Tanh(x)  y = Attention(x, k, x, m)", (2, 3, 4), 23, {"m": (3, 3)}),
    "causal attention": ("y = Attention<is_causal=1, scale=0.3>(x, x, x)", (2, 3, 4), 23, {}),
    "masked attention": ("y = Attention(x, x, x, m)", (2, 3, 4), 23, {"m": ~np.eye(3, dtype=bool)}),
    "hyperbolic": ("a = Sinh(x)  b = Asinh(a)  c = Cosh(b)  d = Reciprocal(c)  y = Tan(d)", (5,), 17, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_form(name):
    body, shape, opset, weights = CASES[name]
    kind = "int64" if name == "last index" else "float"
    assert_agrees(
        graph(f"(float{['N', *shape]} x) => ({kind} y) {{ {body} }}".replace("'", ""), opset, **weights), shape
    )


@pytest.mark.parametrize(("kind", "dtype", "tolerance"), [("double", np.float64, 1e-5), ("float16", np.float16, 2e-2)])
def test_other_float_types(kind, dtype, tolerance):
    model = graph(f"({kind}[N, 4] x) => ({kind} y) {{ y = MatMul(x, w) }}", w=RNG.normal(size=(4, 3)).astype(dtype))
    assert_agrees(model, (4,), tolerance)


def test_space_to_depth_in_the_order_of_torch():
    """The mode is new in opset 28, which older onnxruntimes cannot run."""
    model = graph('(float[N, 2, 4, 6] x) => (float y) { y = SpaceToDepth<blocksize=2, mode="CRD">(x) }', 28)
    x = torch.rand(3, 2, 4, 6)
    lowered, _ = lower(model, {"x": (2, 4, 6)}, {"y": (8, 2, 3)}, SENTIS)
    np.testing.assert_array_equal(run(lowered, {"x": x.numpy()})[0], torch.pixel_unshuffle(x, 2))


def test_attention_in_a_sliding_window_is_refused():
    model = graph("(float[N, 1, 3, 4] x) => (float y) { y = Attention<left_window_size=1>(x, x, x) }", 25)
    with pytest.raises(InputError, match="sliding window"):
        lower(model, {"x": (1, 3, 4)}, {"y": (1, 3, 4)}, SENTIS)


def test_local_function():
    function = '<domain: "own", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }'
    assert_agrees(graph("(float[N, 4] x) => (float y) { y = own.Twice(x) }", extra=function), (4,))


def test_unread_input_and_constant_output():
    model = graph("(float[N, 2] x) => (float y, int64 v) { y = Identity(x) }", v=[[3, 4]])
    lowered, _ = lower(model, {"unread": (3,), "x": (2,)}, {"y": (2,), "v": None}, RUNTIMES)
    assert faults(lowered) == []
    y, v = run(lowered, {"unread": np.zeros((4, 3), np.float32), "x": np.ones((4, 2), np.float32)})
    assert (y.tolist(), v.tolist(), v.dtype) == ([[1, 1]] * 4, [[3, 4]], np.float32)


@pytest.mark.parametrize(
    ("body", "weights", "code"),
    [
        ("y = Expand(x, s)", {"s": [2**40, 4]}, "too-large"),
        ("y = Tile(x, s)", {"s": [2**20, 2**20]}, "too-large"),
        ("y = MatMul(x, w)", {"w": (5, 3)}, "invalid-graph"),
        ("y = Add(x, missing)", {}, "invalid-graph"),
        ("y = own.Thing(x)", {}, "unsupported-operator"),
    ],
)
def test_bad_graph(body, weights, code):
    with pytest.raises(InputError) as caught:
        lower(graph(f"(float[N, 4] x) => (float y) {{ {body} }}", **weights), {"x": (4,)}, {"y": (4,)}, RUNTIMES)
    assert caught.value.code == code


def test_a_fault_in_a_rewrite_is_not_blamed_on_the_graph(monkeypatch):
    monkeypatch.setitem(REWRITES, "Tanh", lambda call: {}["planted"])
    with pytest.raises(InputError, match="may be ours"):
        lower(graph("(float[N, 4] x) => (float y) { y = Tanh(x) }"), {"x": (4,)}, {"y": (4,)}, RUNTIMES)


def test_damaged_graphs_give_a_result_or_our_error():
    rng, lowered = random.Random(0), 0
    for body, shape, opset, weights in CASES.values():
        model = graph(f"(float{json.dumps([2, *shape])} x) => (float y) {{ {body} }}", opset, **weights)
        for _ in range(40):
            data = bytearray(model.SerializeToString())
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, rng.randrange(256)])
            try:
                damaged = onnx.load_from_string(bytes(data))
            except Exception:
                continue
            with contextlib.suppress(InputError):
                lowered += bool(lower(damaged, {"x": shape}, {"y": shape}, SENTIS))
    assert lowered > 20
