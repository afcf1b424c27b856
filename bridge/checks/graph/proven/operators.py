"""The operators and attributes that are proven on some runtime."""

from collections.abc import Iterator

from onnx import TensorProto

from bridge.checks.graph import hazards
from bridge.checks.graph.analysis import INTEGERS, MOVES, GraphAnalysis
from bridge.checks.graph.rules.axes import ONE_AXIS_SOFTMAX
from bridge.onnx_graph import Node

_UNARY = """
    Abs Atan Celu Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Selu
    Sigmoid Sign Sin Softplus Softsign Sqrt Tanh
"""
_OTHERS = """
    ArgMax BatchNormalization Cast Concat Constant ConstantOfShape Conv Expand Flatten Gather Gemm Identity
    InstanceNormalization LSTM LayerNormalization LogSoftmax MatMul Mod Multinomial Not OneHot PRelu Pad
    RandomNormalLike Reshape Resize Shape Slice Softmax Split Squeeze Transpose Unsqueeze Upsample Where
"""
UNARY = frozenset(_UNARY.split())
ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max", "Pow"})
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
REDUCTIONS = frozenset({"ReduceL2", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"})
POOLING = frozenset({"AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"})
OPERATORS = UNARY | ARITHMETIC | COMPARISONS | REDUCTIONS | POOLING | frozenset(_OTHERS.split())

TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)

# The operators whose later inputs are data too. Those of the others are weights, axes, bounds or shapes.
_SEVERAL_OPERANDS = ARITHMETIC | COMPARISONS | {"Concat", "Gather", "LSTM", "MatMul", "Where"}
# The optional inputs that are not proven: an LSTM's lengths and peepholes, a Pad's axes and a Resize's sizes.
_UNPROVEN_INPUTS = {"LSTM": (4, 7), "Pad": (3,), "Resize": (3,)}
# What may be done with integers that depend on the observations, such as the result of an ArgMax.
_ON_INDICES = MOVES | {"Cast", "Concat", "Equal", "OneHot", "Shape"}

# Attributes that are proven with any value, apart from the faults that the rules know.
_FREE = """
    allowzero alpha approximate axes axis beta count_include_pad end ends epsilon group hidden_size keepdims
    kernel_shape max mean min momentum num_outputs pads perm scale seed split start starts strides transB value
"""
_FREE_ATTRIBUTES = frozenset(_FREE.split())
# Attributes that are proven with these values only.
_ATTRIBUTE_VALUES: dict[str, tuple[object, ...]] = {
    "auto_pad": ("NOTSET",),
    "ceil_mode": (0,),
    "coordinate_transformation_mode": ("asymmetric",),
    "cubic_coeff_a": (-0.75,),
    "dilations": ([1], [1, 1]),
    "direction": ("forward",),
    "dtype": TYPES,
    "exclude_outside": (0,),
    "fmod": (0,),
    "input_forget": (0,),
    "layout": (0,),
    "mode": ("constant", "nearest"),
    "nearest_mode": ("floor",),
    "noop_with_empty_axes": (0,),
    "sample_size": (1,),
    "select_last_index": (0,),
    "stash_type": (1,),
    "storage_order": (0,),
    "to": TYPES,
    "training_mode": (0,),
    "transA": (0,),
}


def operator_doubts(node: Node) -> Iterator[str]:
    """Why a node's operator or attributes are proven on no runtime."""
    if node.proto.domain or node.op not in OPERATORS:
        yield "is not among the proven operators"
        return
    for name, value in node.attrs.items():
        if name not in _FREE_ATTRIBUTES and value not in _ATTRIBUTE_VALUES.get(name, ()):
            yield f"has a value of `{name}` that is not proven"
    if len(node.outputs) > 1 and node.op not in ("LSTM", "Split"):
        yield "has optional outputs"
    if any(node.input(index) for index in _UNPROVEN_INPUTS.get(node.op, ())):
        yield "has an optional input that is not proven"
    if node.op == "Resize" and not {"coordinate_transformation_mode", "nearest_mode"} <= node.attrs.keys():
        yield "does not sample as torch's `nearest` does"
    if node.op in ARITHMETIC and len(node.inputs) != 2:
        yield "does not have two operands"


def operand_doubts(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    """Why a node's operands, whose shapes have been measured, are proven on no runtime."""
    first = node.input(0)
    rank = len(graph.dims(first))
    if any(graph.is_empty(name) and name in graph.observed for name in node.outputs):
        yield "gives an empty tensor"
    if node.op not in _ON_INDICES and first in graph.observed and graph.dtype(first) in INTEGERS:
        yield "computes with integers"
    if node.op not in _SEVERAL_OPERANDS and not graph.observed.isdisjoint(node.inputs[1:]):
        yield "has weights or arguments that depend on the observations"
    if node.op == "Gemm" and node.input(2) and graph.dims(node.input(2)) != graph.dims(node.output)[1:]:
        yield "has a bias that is not a vector of its width"
    old_softmax = node.op in ("Softmax", "LogSoftmax") and graph.opset < ONE_AXIS_SOFTMAX
    if old_softmax and node.attrs.get("axis", 1) not in (-1, rank - 1):
        yield "covers several axes"
    if node.op in ("Resize", "Upsample") and not hazards.scales_by_whole_factors(graph, node):
        yield "does not scale height and width by whole factors"
    if node.op == "Mod" and node.output in graph.observed:
        yield "is proven only on shapes"
    if (node.op == "Conv" or node.op in POOLING) and rank > 4:
        yield "is 3-D"
