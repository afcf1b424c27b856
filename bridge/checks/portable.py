"""Whether a model is in the portable form, which docs/reference/portable-form.md describes."""

import onnx

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.form import form_faults


def portable_faults(model: onnx.ModelProto) -> list[str]:
    """Each way in which `model` leaves the portable form; none if it is portable.

    A buffer input may have its axes swapped or not: which is right depends on the runtime, and `check_graph` says.
    """
    return form_faults(GraphAnalysis(model))
