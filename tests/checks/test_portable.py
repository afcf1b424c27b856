import runpy

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from bridge.checks.portable import portable_faults
from tests.checks.graph.building import BATCH, BUFFER, IMAGE, build, floats, ints, policy
from tests.checks.graph.mutation import mutants
from tests.checks.probes import probes
from tests.paths import SHARED, needs_shared


def image_graph(text, **tensors):
    defaults = {"x": IMAGE, "k": floats(3, 3, 3, 3), "b": floats(3), "floor": -3e38}
    return build(f"{text}; y = Max(g, floor)", **{**defaults, **tensors})


PADDED = "g = Conv<kernel_shape=[3,3], pads=[1,1,1,1]>(a, k, b)"
INSIDE = {
    "a policy": policy(),
    "large weights": build(
        "g = Gemm<transB=1>(x, w, b); y = Max(g, floor)", w=floats(20_000, 4), b=floats(20_000), floor=-3e38
    ),
    "stable softplus": policy("m = Abs(h); n = Neg(m); g = Softplus(n)"),
    "mish": policy("m = Softplus(h); n = Tanh(m); g = Mul(h, n)"),
    "guarded shift": image_graph(f"s = Add(x, c); a = Max(s, low); {PADDED}", c=1.0, low=-3e38),
    "swapped buffer": image_graph("t = Transpose<perm=[0,2,1]>(x); g = Reshape(t, s)", x=BUFFER, s=ints(-1, 20)),
}
OUTSIDE = [
    ("opset 9", policy(opset=11)),
    ("not valid ONNX", policy(w=floats(4, 21), b=floats(4).astype(np.float64))),
    ("form's operators", policy("g = Erf(h)")),
    ("only from an initializer", policy("g = Identity(h)")),
    ("first operand", policy("g = Add(c, h)", c=floats(4))),
    ("negate or invert", policy("g = Sub(h, c)", c=floats(4))),
    ("two operands", policy("g = Max(h, h, h)")),
    ("second operand", policy("s = Sigmoid(h); g = Mul(h, s)")),
    ("used elsewhere", policy("s = Sigmoid(h); m = Mul(s, h); g = Add(m, s)")),
    ("overflow", policy("g = Softplus(h)")),
    ("rank-1 bias", policy(b=floats(1, 4))),
    ("transB=1", policy("g = Gemm(h, v, c)", v=floats(4, 4), c=floats(4))),
    ("not the batch", policy("g = ReduceSum<axes=[0]>(h)")),
    ("outside its axis", policy("g = Slice<axes=[1], starts=[-2], ends=[4]>(h)")),
    ("two or more", policy("g = Concat<axis=1>(h)")),
    ("constant shape", policy(flat=ints(0, 18))),
    ("swap two axes", policy("t = Transpose<perm=[1,0]>(h); g = Transpose<perm=[1,0]>(t)")),
    ("result of an ArgMax", build("g = Max(x, c); i = ArgMax<axis=1>(g); y = Reshape(i, s)", c=-3e38, s=ints(-1, 1))),
    ("top and the left", image_graph("g = MaxPool<kernel_shape=[3,3], pads=[1,0,1,0]>(x)")),
    ("square", image_graph("g = MaxPool<kernel_shape=[3,2]>(x)")),
    ("unequal strides", image_graph("g = Conv<kernel_shape=[3,3], strides=[2,1]>(x, k, b)")),
    ("auto_pad", image_graph('g = Conv<kernel_shape=[3,3], auto_pad="VALID">(x, k, b)')),
    ("dilated", image_graph("g = Conv<kernel_shape=[3,3], dilations=[2,2]>(x, k, b)")),
    ("is padded", image_graph("g = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)")),
    ("constant Add", image_graph(f"s = Add(x, c); a = Mul(s, d); {PADDED}", c=1.0, d=2.0)),
    ("keep the rank", image_graph("g = ReduceMean<axes=[2,3], keepdims=0>(x)")),
    ("last axis", image_graph("g = Softmax<axis=1>(x)")),
    ("none negative", policy("g = Gather<axis=1>(h, at)", at=ints(-1, 0))),
    ("same leading axes", policy("g = MatMul(h, v)", v=floats(4, 4))),
    ("whole factors", image_graph("g = Upsample(x, s)", s=np.float32([1, 1, 1.5, 1.5]))),
    ("rank 2 to 4", image_graph("g = Reshape(x, s)", s=ints(-1, 3, 6, 2, 3))),
    ("no guard", policy(floor=-1e30)),
    ("no guard", policy(other_floor=-3e38)),
    ("also feeds", build("y = Max(x, c); y2 = Max(y, d)", c=-3e38, d=-2e38)),
    ("exactly once", policy("g = Add(h, b)")),
    ("raw float32", policy(b=helper.make_tensor("b", TensorProto.FLOAT, [4], [1, 2, 3, 4]))),
    ("named batch axis", build("y = Max(x, c)", x=(1, 4), c=-3e38)),
    ("fixed sizes", build("y = Max(x, c)", x=(BATCH, "width"), c=-3e38)),
]


@pytest.mark.parametrize("name", INSIDE)
def test_accepts(name):
    assert portable_faults(INSIDE[name]) == []


@pytest.mark.parametrize(("words", "model"), OUTSIDE, ids=[words for words, _ in OUTSIDE])
def test_rejects(words, model):
    assert words in "\n".join(portable_faults(model))


@pytest.mark.parametrize("probe", probes("form/"), ids=lambda probe: probe.name)
def test_each_example_of_the_form_gets_its_label(probe):
    assert (portable_faults(probe.model()) == []) == probe.portable


def test_no_probe_that_failed_anywhere_is_in_the_form():
    failed = [probe for probe in probes("form/", "layout/") if not all(probe.works.values())]
    assert len(failed) > 25
    assert [probe.name for probe in failed if not portable_faults(probe.model())] == []


def test_an_output_listed_twice_is_rejected():
    model = policy()
    model.graph.output.append(model.graph.output[0])
    assert portable_faults(model) == ["output 'y' is listed twice"]


def test_weights_that_are_cut_short_are_rejected():
    model = policy()
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == "w")
    weights.raw_data = weights.raw_data[:-4]
    assert "'w' must be raw float32" in "\n".join(portable_faults(model))


def test_onnx_is_never_handed_the_weights(monkeypatch):
    sizes, infer = [], onnx.shape_inference.infer_shapes

    def measured(model, **options):
        sizes.append(model.ByteSize())
        return infer(model, **options)

    monkeypatch.setattr(onnx.shape_inference, "infer_shapes", measured)
    assert portable_faults(INSIDE["large weights"]) == []
    assert 0 < max(sizes) < 1000


@needs_shared
def test_agrees_with_the_independent_checker():
    faults = runpy.run_path(str(SHARED / "tools" / "portable2.py"))["faults"]

    def accepted(model):
        try:
            return not faults(model)
        except Exception:  # It refuses a malformed model by raising whatever comes.
            return False

    examples = [probe.model() for probe in probes("form/") if probe.portable]
    for model in [*examples, *INSIDE.values()]:
        assert accepted(model)
        assert portable_faults(model) == []
    verdicts = [
        (not portable_faults(mutant), mutant) for model in (policy(), *examples) for mutant in mutants(model, 30)
    ]
    assert {ours for ours, _ in verdicts} == {True, False}
    assert [ours for ours, _ in verdicts] == [accepted(mutant) for _, mutant in verdicts]
