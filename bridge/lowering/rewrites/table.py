"""Every rewrite, by the name of its ONNX operator."""

from typing import Any

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.rewrites import (
    activations,
    convolution,
    einsum,
    elementwise,
    indexing,
    logic,
    movement,
    norms,
    pooling,
    products,
    recurrent,
    reductions,
    resize,
)
from bridge.lowering.values import as_value

# These rewrites also take inputs that are all constants.
FOLDING_REWRITES: dict[str, Rewrite] = {
    **einsum.REWRITES,
    **elementwise.REWRITES,
    **indexing.REWRITES,
    **logic.REWRITES,
    **movement.REWRITES,
    **norms.REWRITES,
    **products.REWRITES,
    **recurrent.REWRITES,
    **reductions.REWRITES,
    **resize.REWRITES,
}
REWRITES: dict[str, Rewrite] = {**FOLDING_REWRITES, **activations.REWRITES, **convolution.REWRITES, **pooling.REWRITES}


def onnx_operator(op: str, *inputs: Any, **attributes: Any) -> Any:
    """Lower one ONNX operator, with the meaning that it has in opset 17 and later. Numbers are taken as constants."""
    values = [None if value is None else as_value(value) for value in inputs]
    return REWRITES[op](OperatorCall(op, values, attributes, opset=17, outputs=1))
