"""What each runtime is known to get wrong.

A hyphenated entry is the code of a rule in bridge.checks.graph.rules. `Operator.attribute` is an attribute that the
importer ignores.
"""

_AVERAGE_POOL = frozenset({"AveragePool.ceil_mode", "AveragePool.count_include_pad", "AveragePool.dilations"})
_MAX_POOL = frozenset({"MaxPool.ceil_mode", "MaxPool.dilations"})
_GEMM_SCALES = frozenset({"Gemm.alpha", "Gemm.beta"})
_TRANSPOSED_CONV = frozenset({"ConvTranspose.dilations", "ConvTranspose.group"})
_EVERYWHERE = _AVERAGE_POOL | _MAX_POOL | {"ConvTranspose.output_shape", "softmax-trailing-axes"}

_BARRACUDA = (_EVERYWHERE | _GEMM_SCALES | _TRANSPOSED_CONV) | {
    "Flatten.axis",
    "LSTM.activations",
    "LSTM.clip",
    "LSTM.direction",
    "LSTM.input_forget",
    "LSTM.layout",
    "OneHot.axis",
    "add-before-padding",
    "auto-pad",
    "cast-ignored",
    "computed-slice",
    "computed-weights",
    "constant-attribute",
    "external-weights",
    "frozen-batch",
    "frozen-noise",
    "grouped-convolution",
    "integer-division",
    "layout-guess",
    "legacy-lstm",
    "linear-resize",
    "name-collision",
    "narrow-convolution",
    "negative-index",
    "one-hot-values",
    "pad-form",
    "parameter-dropped",
    "prelu-slopes",
    "reduce-axes",
    "reshape-dropped",
    "slice-bounds",
    "softmax-axis",
    "softplus-overflow",
    "split-rank",
    "split-sizes",
    "uneven-window",
    "where-broadcast",
    "width-constant",
}
BARRACUDA_2 = _BARRACUDA | {
    "Gemm.transA",
    "LogSoftmax.axis",
    "axes-input",
    "computed-gemm",
    "flatten-order",
    "pad-value",
    "shared-reordering",
}
BARRACUDA_3 = _BARRACUDA | {"biased-normal-noise", "biased-uniform-noise", "gemm-bias-lost", "gemm-without-bias"}

_SENTIS = _EVERYWHERE | {
    "LayerNormalization.axis",
    "cast-to-bool",
    "external-weights-order",
    "float16-field",
    "input-as-output",
    "integer-range",
    "layer-norm-bias",
    "layer-norm-pattern",
    "rank-limit",
    "single-sum",
}
_UNTIL_2_2 = _TRANSPOSED_CONV | {
    "add-then-sub",
    "batch-norm-before-padding",
    "constant-attribute",
    "float64-field",
    "output-merged",
    "shared-sigmoid",
    "sigmoid-product",
}
_SINCE_2_1 = frozenset({"dense-shape", "fixed-batch", "one-hot-indices", "opset-form"})

SENTIS_1_2 = (_SENTIS | _UNTIL_2_2 | _GEMM_SCALES) | {
    "Gelu.approximate",
    "batch-norm-after-matmul",
    "batch-norm-one-channel",
    "cast-after-concat",
    "clip-upper-bound",
    "einsum-same-operand",
    "gather-elements",
    "integer-output-merged",
    "noise-merged",
    "shared-matmul",
}
ENGINE_2_4 = _SENTIS | _SINCE_2_1
ENGINE_2_2 = ENGINE_2_4 | _UNTIL_2_2 | {"lstm-outputs", "output-listed-twice"}
SENTIS_2_1_0 = ENGINE_2_2 | {"Gelu.approximate", "twin-outputs"}
SENTIS_2_1_3 = ENGINE_2_2 | {"Gelu.approximate", "rms-norm-pattern"}
