"""Every rewrite, by the name of its ONNX operator."""

from typing import Any

import numpy as np

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.rewrites import (
    activations,
    elementwise,
    indexing,
    logic,
    movement,
    norms,
    products,
    recurrent,
    reductions,
    resize,
    windows,
)
from bridge.lowering.values import View

# These rewrites also take inputs that are all constants.
FOLDING_REWRITES: dict[str, Rewrite] = {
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
REWRITES: dict[str, Rewrite] = {**FOLDING_REWRITES, **activations.REWRITES, **windows.REWRITES}


def onnx_operator(op: str, *inputs: Any, **attributes: Any) -> Any:
    """Lower one ONNX operator, with the meaning that it has in opset 17 and later. Numbers are taken as constants."""
    values = [value if value is None or isinstance(value, View) else np.asarray(value) for value in inputs]
    return REWRITES[op](OperatorCall(op, values, attributes, opset=17, outputs=1))
