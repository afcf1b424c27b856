"""For each rule: the runtimes that have the fault, a graph that shows it, and the nearest graph that does not."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.checks.graph.building import (
    BATCH,
    BUFFER,
    IMAGE,
    build,
    floats,
    ints,
)
from tests.checks.runtimes import (
    ALL,
    B2,
    B3,
    BARRACUDA,
    E22,
    S12,
    S210,
    S213,
    SENTIS,
    UNTIL_2_2,
)

TENSORS = {
    **{"c": floats(4), "d": floats(4), "w": floats(4, 4), "v": floats(4, 4), "row": floats(1, 4)},
    **{"zeros": np.zeros(4, np.float32), "half": 0.5, "two": 2.0, "unit": 1.0, "column": floats(4, 1)},
    **{"zero": ints(0), "one": ints(1), "minus": ints(-1), "four": ints(4), "flat": ints(-1, 48)},
    **{"image": IMAGE, "k": floats(3, 3, 3, 3), "kb": floats(3), "buffer": BUFFER, "obs_0": BUFFER},
    **{"recurrent_in": (BATCH, 1, 4), "action_masks": (BATCH, 4), "version_number": floats(1)},
    **{"lw": floats(1, 8, 4), "lr": floats(1, 8, 2), "on_off": np.float32([0, 1])},
}


@dataclass(frozen=True)
class Sample:
    code: str
    runtimes: list[str]
    faulty: onnx.ModelProto
    sound: onnx.ModelProto


def graph(text, **options):
    return build(text, **{**TENSORS, **options})


def pair(code, runtimes, text, faulty, sound, **options):
    """Two graphs that differ only in what stands for `@`."""
    return Sample(code, runtimes, *(graph(text.replace("@", part), **options) for part in (faulty, sound)))


def typed(name, kind):
    return helper.make_tensor(name, kind, [4], [1.0, 2.0, 3.0, 4.0])


def external(name, offset):
    tensor = TensorProto(name=name, dims=[4], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.data")
    tensor.external_data.add(key="offset", value=str(offset))
    return tensor


def spelled_out(model):
    model.opset_import[0].domain = "ai.onnx"
    return model


SINCE_2_1, SIDE = SENTIS[1:], {"e": external("e", 0), "f": external("f", 16), "g": external("g", 64)}
INDEX = "i = ArgMax<axis=1>(x)"
PADDED = "y = Conv<pads=[1,1,1,1]>(a, k, kb)"
NORM = """m = ReduceMean<axes=[-1]>(x); s = Sub(x, m); p = Pow(s, two); n = ReduceMean<axes=[-1]>(p);
    e = Add(n, half); r = Sqrt(e); q = Div(s, r); a = Mul(q, @); y = Add(a, d)"""
RMS = (
    "p = @; n = ReduceMean<axes=[-1]>(p); e = Add(n, half); r = Sqrt(e); q = Div(unit, r); a = Mul(x, q); y = Mul(c, a)"
)
SIZE = "s = Shape(buffer); n = Gather(s, @); t = Concat<axis=0>(n, minus); y = Reshape(buffer, t)"
LEGACY = """s = Slice<axes=[2], starts=[0], ends=[2]>(recurrent_in); t = Transpose<perm=[1,0,2]>(s);
    u = Unsqueeze<axes=[0]>(x); o, recurrent_out, e = LSTM<hidden_size=2>(u, lw, lr, , , @)"""
WITH_MEMORY = """a = Conv(image, k, kb); t = @(a); f = Reshape(t, flat); m = Squeeze<axes=[1]>(recurrent_in);
    y = Concat<axis=1>(f, m)"""
FOR_AGENTS = {"outputs": ["y", "version_number"], "size": ints(-1, 20)}
SWAP = "Transpose<perm=[0,2,1]>"

# One sample a line reads as a table, which the formatter would spread over hundreds of lines.
# fmt: off
IMPORT = [
    pair("broken-graph", ALL, "y = Relu(@)", "nothing", "x"),
    pair("broken-graph", ALL, "y = Relu(a); a = Tanh(@)", "y", "x"),
    pair("unknown-operator", [B2], "y = @(x)", "Erf", "Tanh"),
    pair("unknown-operator", ALL[:5], "y = @(x)", "Mish", "Tanh", opset=18),
    pair("opset-form", SINCE_2_1, "y = Slice@", "(x, zero, one, one)", "<starts=[0], ends=[1], axes=[1]>(x)"),
    Sample("opset-form", SINCE_2_1, spelled_out(graph("y = Clip<max=1.0>(x)")), spelled_out(graph("y = Relu(x)"))),
    pair("constant-attribute", ALL[:6], "a = Constant<@>(); y = Mul(x, a)", "value_float=2.0", "value=float {2}",
         opset=13),
    pair("split-sizes", BARRACUDA, "y, y2 = Split<axis=1@>(x)", "", ", split=[2,2]"),
    pair("axes-input", [B2], "y = @", "ReduceSum(x, one)", "ReduceMax<axes=[1]>(x)", opset=13),
    pair("axes-input", [B2], "y = @", "Unsqueeze(x, one)", "Relu(x)", opset=13),
    pair("gemm-without-bias", [B3], "y = Gemm(x, w@)", "", ", c", opset=11),
    pair("layer-norm-bias", SENTIS, "y = LayerNormalization(x, c@)", "", ", d", opset=17),
    pair("lstm-outputs", [S210, S213, E22], "y@ = LSTM<hidden_size=2>(buffer, lw, lr)", "", ", h, s"),
    pair("single-sum", SENTIS, "y = Sum(x@)", "", ", x"),
    pair("clip-upper-bound", [S12], "y = Clip(x, @, two)", "", "half", opset=11),
    pair("one-hot-indices", SINCE_2_1, INDEX + "; y = OneHot(@, four, on_off)", "x", "i"),
    pair("gather-elements", [S12], INDEX + "; y = @<axis=1>(x, i)", "GatherElements", "Gather", opset=13),
    pair("einsum-same-operand", [S12], 'y = Einsum<equation="bid,bjd->bij">(buffer, @)', "buffer", "obs_0", opset=13),
    pair("rank-limit", SENTIS, "y = Unsqueeze<axes=[2,3,4,5,6,7@]>(x)", ",8", ""),
    pair("name-collision", BARRACUDA, "@ = Tanh(x); z = Add(x, c); y = Mul(@, z)", "cz", "dz"),
    pair("external-weights", BARRACUDA, "y = Add(x, @)", "e", "c", **SIDE),
    pair("external-weights-order", SENTIS, "a = Add(x, e); y = Mul(a, @)", "g", "f", **SIDE),
    *(
        pair(code, runtimes, "a = Cast<to=1>(@); y = Mul(x, a)", "t", "raw", t=typed("t", kind),
             raw=floats(4).astype(raw))
        for code, runtimes, kind, raw in [
            ("float16-field", SENTIS, TensorProto.FLOAT16, np.float16),
            ("float64-field", UNTIL_2_2, TensorProto.DOUBLE, np.float64),
        ]
    ),
    pair("computed-weights", BARRACUDA, "a = @(k); y = Conv(image, a, kb)", "Identity", "Transpose"),
    pair("computed-gemm", [B2], "a = @(w); y = Gemm(x, a, c)", "Identity", "Transpose"),
    pair("gemm-bias-lost", [B3], "a = Identity(w); y = Gemm(x, a, @)", "c", "zeros"),
    pair("parameter-dropped", BARRACUDA, "a = Identity(@); y = Gemm(x, w, a)", "c", "zeros"),
    pair("parameter-dropped", BARRACUDA, "y = Gemm(x, w, @)", "row", "c"),
    pair("parameter-dropped", BARRACUDA, "a = Neg(two); y = Clip(x, @, two)", "a", "half", opset=11),
    pair("computed-slice", BARRACUDA, "a = Add(one, one); y = Slice(x, zero, a, one@)", "", ", one", opset=11),
    pair("twin-outputs", [S210], "a = Tanh(x); y = Identity(a); y2 = @(a)", "Identity", "Relu"),
    pair("twin-outputs", [S210], "y = ArgMax<axis=1>(x); y2 = ArgMax<axis=@>(x)", "1", "0"),
    Sample("output-listed-twice", [S210, S213, E22], graph("y = Relu(x)", outputs=["y", "y"]), graph("y = Relu(x)")),
    Sample("input-as-output", SENTIS, graph("y = Relu(x)", outputs=["y", "x"]), graph("y = Identity(x)")),
    pair("integer-output-merged", [S12], "y = Gather<axis=1>(x, one); y2 = Identity(@)", "one", "four"),
]
WRONG = [
    pair("attribute-ignored", [B2, B3, S12], "y = Gemm<alpha=@>(x, w, c)", "2.0", "1.0"),
    pair("attribute-ignored", [B2, B3, S12], "y = Gemm<beta=2.0>(x, w, @)", "c", "zeros"),
    pair("attribute-ignored", ALL, "y = MaxPool<kernel_shape=@, strides=[2,2], ceil_mode=1>(image)", "[3,3]", "[2,2]",
         opset=11),
    pair("attribute-ignored", ALL, "y = MaxPool<kernel_shape=[2,2], dilations=@>(image)", "[2,2]", "[1,1]", opset=11),
    pair("attribute-ignored", ALL, "y = AveragePool<kernel_shape=[3,3], count_include_pad=1@>(image)",
         ", pads=[1,1,1,1]", ""),
    pair("attribute-ignored", BARRACUDA, "y = Flatten<axis=@>(buffer)", "2", "-2", opset=11),
    pair("attribute-ignored", [S12, S210, S213], 'y = Gelu<approximate="@">(x)', "tanh", "none", opset=20),
    pair("attribute-ignored", SENTIS, "y = LayerNormalization<axis=@>(buffer, c, d)", "1", "2", opset=17),
    pair("buffer-order", BARRACUDA, "t = @(obs_0); y = Reshape(t, size)", "Identity", SWAP, **FOR_AGENTS),
    pair("flatten-order", [B2], "a = Conv(image, k, kb); f = @; y = MatMul(f, m)", "Flatten(a)", "Reshape(a, flat)",
         m=floats(48, 2)),
    pair("flatten-order", [B2], "f = Flatten(buffer); y = @", "Concat<axis=1>(f, x)", "MatMul(f, m)", m=floats(20, 2)),
    pair("layout-guess", BARRACUDA, WITH_MEMORY, "Transpose<perm=[0,2,3,1]>", "Relu"),
    pair("legacy-lstm", BARRACUDA, LEGACY, "s", "t", producer="pytorch", outputs=["recurrent_out"]),
    pair("frozen-batch", BARRACUDA, SIZE, "zero", "one"),
    pair("frozen-batch", BARRACUDA, "s = Shape(x); e = Expand(c, s); y = @(x, e)", "Concat<axis=1>", "Add"),
    pair("fixed-batch", SINCE_2_1, "y = Relu(@)", "single", "x", single=(1, 4), **FOR_AGENTS),
    pair("where-broadcast", BARRACUDA, "m = @(x); l = Less(m, half); y = Where(l, x, c)", "ReduceMax<axes=[1]>", "Abs"),
    pair("uneven-window", BARRACUDA, "y = Conv<strides=[2,@]>(image, k, kb)", "1", "2"),
    pair("uneven-window", BARRACUDA, "y = MaxPool<kernel_shape=[2,@]>(image)", "3", "2"),
    pair("grouped-convolution", BARRACUDA, "y = Conv@", "<group=2>(x, g)", "<group=4>(x, e)", x=(BATCH, 4, 6, 6),
         g=floats(4, 2, 3, 3), e=floats(4, 1, 3, 3)),
    pair("auto-pad", BARRACUDA, 'y = Conv<auto_pad="@">(image, k, kb)', "SAME_UPPER", "VALID"),
    pair("add-before-padding", BARRACUDA, "s = @(image, two); a = Mul(s, half);" + PADDED, "Add", "Sub"),
    pair("batch-norm-before-padding", UNTIL_2_2, "a = BatchNormalization(image, kb, kb, kb, kb); y = Conv<@>(a, k)",
         'auto_pad="SAME_UPPER"', "pads=[1,1,1,1]"),
    pair("pad-form", BARRACUDA, "y = Pad@", "<pads=[0,0,0,2]>(x)", "<pads=[0,0,1,1,0,0,1,1]>(image)"),
    pair("pad-value", [B2], "y = Pad(image, p, @)", "two", "n", opset=11, p=ints(0, 0, 1, 1, 0, 0, 1, 1), n=0.0),
    pair("reduce-axes", BARRACUDA, "y = ReduceMean@(x)", "", "<axes=[1]>"),
    pair("reduce-axes", BARRACUDA, "y = ReduceMean<axes=@, keepdims=0>(image)", "[-1,-2]", "[2,3]", opset=11),
    pair("reduce-axes", BARRACUDA, "y = ReduceMean<axes=[1,2,3], keepdims=@>(image)", "0", "1"),
    pair("softmax-trailing-axes", ALL, "y = Softmax<axis=@>(buffer)", "1", "2"),
    pair("softmax-axis", BARRACUDA, "y = Softmax@(buffer)", "", "<axis=2>", opset=13),
    pair("negative-index", BARRACUDA, "y = Gather<axis=1>(x, @)", "minus", "one", opset=11),
    pair("slice-bounds", BARRACUDA, "y = Slice<axes=[1], starts=[0], ends=[@]>(x)", "0", "1"),
    pair("prelu-slopes", BARRACUDA, "y = PRelu(x, @)", "c", "half"),
    pair("cast-ignored", BARRACUDA, "a = @(x); y = Cast<to=7>(a)", "Tanh", "Floor"),
    pair("cast-ignored", BARRACUDA, "a = Cast<to=9>(x); y = @", "Cast<to=1>(a)", "Where(a, x, c)"),
    pair("cast-to-bool", SENTIS, "a = Cast<to=9>(@); y = Where(a, x, c)", "x", "action_masks"),
    pair("cast-after-concat", [S12], INDEX + "; j = Concat<axis=1>(i@); y = Cast<to=1>(j)", ", i", ""),
    pair("integer-division", BARRACUDA, INDEX + "; y = @(i, four)", "Div", "Mul"),
    pair("integer-range", SENTIS, INDEX + "; y = @", "Add(i, big)", "Slice(x, one, big, one)", opset=13,
         big=ints(2**40)),
    pair("one-hot-values", BARRACUDA, INDEX + "; y = OneHot(i, four, @)", "soft", "on_off", soft=floats(2)),
    pair("softplus-overflow", BARRACUDA, "a = Softplus(x); y = @(a)", "Neg", "Tanh"),
    pair("sigmoid-product", UNTIL_2_2, "s = Sigmoid(x); y = Mul(@)", "c, s", "s, c"),
    pair("sigmoid-product", UNTIL_2_2, "s = Sigmoid(x); y = Mul(@, s)", "s", "x"),
    pair("shared-sigmoid", UNTIL_2_2, "s = Sigmoid(x); m = Mul(@); y = Add(m, s)", "x, s", "s, x"),
    pair("layer-norm-pattern", SENTIS, NORM, "unit", "c"),
    pair("rms-norm-pattern", [S213], RMS, "Pow(x, two)", "Mul(x, x)"),
    pair("output-merged", UNTIL_2_2, "y = Mul(x, c); y2 = @(y, d)", "Mul", "Add"),
    pair("output-merged", [S210, S213, E22], "y = Gemm(x, w, c); y2 = Gemm(@, v, d)", "y", "x"),
    pair("output-merged", [S210, S213, E22], "y = Mul(x, two); y2 = @(y, half)", "Add", "Min"),
    pair("add-then-sub", UNTIL_2_2, "a = Add(x, c); y = Sub(@)", "d, a", "a, d"),
    pair("add-then-sub", [S12], "a = Add(@); y = Sub(a, half)", "two, x", "x, two"),
    pair("dense-shape", SINCE_2_1, "a = MatMul(x, @); y = Add(a, d)", "column", "w"),
    pair("dense-shape", SINCE_2_1, "a = MatMul(x, @); y = Add(a, two)", "c", "w"),
    pair("shared-matmul", [S12], "a = MatMul(x, w); b = Add(a, c); y = Mul(b, @)", "a", "x"),
    pair("batch-norm-after-matmul", [S12], "a = MatMul(@, w); b = Add(a, c); y = BatchNormalization(b, d, d, d, d)",
         "square", "x", square=(BATCH, 4, 4)),
    pair("frozen-noise", BARRACUDA, "s = Shape(x); e = Expand(c, s); y = RandomNormalLike(@)", "e", "x"),
    pair("biased-uniform-noise", [B3], "y = @(x)", "RandomUniformLike", "Multinomial"),
    pair("biased-normal-noise", [B3], "n = RandomNormalLike(x); y = Slice<axes=[1], starts=[@], ends=[10]>(n)", "0",
         "8", x=(BATCH, 10)),
    pair("noise-merged", [S12], "a = Tanh(x); y = RandomNormalLike(x); y2 = RandomNormalLike(@)", "x", "a"),
    pair("narrow-convolution", BARRACUDA, "y = Conv<pads=[1,1,1,1], strides=[2,2]>(@, k, kb)", "narrow", "image",
         narrow=(BATCH, 3, 2, 2)),
    pair("width-constant", BARRACUDA, "a = Conv(small, k, kb); m = Mul(a, @); y = Elu(m)", "by_column", "by_channel",
         small=(BATCH, 3, 5, 5), by_column=floats(1, 1, 1, 3), by_channel=floats(1, 3, 1, 1)),
    pair("linear-resize", BARRACUDA, 'y = Upsample<mode="@">(image, twice)', "linear", "nearest",
         twice=np.float32([1, 1, 2, 2])),
    pair("reshape-dropped", BARRACUDA, "a = Reshape(@, s); y = Conv(a, k, kb)", "last", "vector",
         last=(BATCH, 4, 5, 3), vector=(BATCH, 60), s=ints(-1, 3, 4, 5)),
    pair("shared-reordering", [B2], "a = Reshape(x, s); y = Reshape(@, back); y2 = GlobalAveragePool(a)", "a", "x",
         x=(BATCH, 8), s=ints(-1, 2, 2, 2), back=ints(-1, 8)),
    pair("split-rank", BARRACUDA, "a, b = Split<axis=1, split=[2,2]>(x); y = ArgMax<axis=1>(@)", "b", "a"),
    pair("flatten-order", [B2], "f = @(x); y = Concat<axis=1>(f, x)", "Flatten", "Relu"),
    pair("batch-norm-one-channel", [S12], "y = BatchNormalization(@)", "single, p, q, r, s", "x, c, d, zeros, e",
         single=(BATCH, 1), p=floats(1), q=floats(1), r=floats(1), s=floats(1), e=floats(4)),
    pair("uneven-window", BARRACUDA, "y = MaxPool<kernel_shape=[3,3], pads=[1,@,1,0]>(image)", "0", "1"),
    pair("shared-noise", ALL, "n = RandomNormalLike(@); y = Add(x, n)", "c", "x"),
    pair("sampled-probabilities", ALL, "p = @(x); y = Multinomial(p)", "Softmax", "LogSoftmax"),
]
# fmt: on
SAMPLES = IMPORT + WRONG
