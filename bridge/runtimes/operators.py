"""The operator names that each importer knows. Knowing a name is not computing it rightly: see faults.py."""

# ONNX's operators that draw random numbers.
RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)

_SHARED = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat
    Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout Elu Equal Exp Expand Flatten Floor
    Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity ImageScaler InstanceNormalization LRN LSTM LeakyRelu
    Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Mean Min Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot
    Or PRelu Pad Pow RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round Selu Shape Sigmoid Sign Sin Sinh Slice Softmax Softplus
    SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh Tile TopK Transpose Unsqueeze Upsample Where Xor
"""
_NEW_IN_SENTIS = """
    Bernoulli CastLike Celu Compress CumSum Einsum GatherElements GatherND Gelu GreaterOrEqual HardSwish Hardmax IsInf
    IsNaN LayerNormalization Mod ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare Scatter ScatterElements
    Shrink Size Softsign ThresholdedRelu Trilu
"""
_NEW_IN_2_4 = """
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow DFT HammingWindow HannWindow MelWeightMatrix STFT
"""

BARRACUDA_2 = frozenset(_SHARED.split()) | {"MirrorPad"}
BARRACUDA_3 = BARRACUDA_2 | {"Erf", "HardSigmoid", "RoiAlign", "ScatterND"}
SENTIS_1_2 = (BARRACUDA_3 - {"MirrorPad"}).union(_NEW_IN_SENTIS.split())
SENTIS_2_1 = SENTIS_1_2 | {"GridSample"}
ENGINE_2_2 = SENTIS_2_1 | {"Mish"}
ENGINE_2_4 = ENGINE_2_2.union(_NEW_IN_2_4.split())
