"""The branch sizes of a format 2 model. It declares only their sum, but its graph joins one softmax for each branch."""

import numpy as np
import onnx

from bridge import contract
from bridge.errors import InputError
from bridge.onnx_graph import GraphIndex
from bridge.runner.feeding import default_input
from bridge.runner.session import open_engine
from bridge.runner.signature import Signature


def read_branches(model: onnx.ModelProto, signature: Signature) -> tuple[int, ...] | None:
    """The widths of the parts of the discrete output, if each part's probabilities add up to 1; otherwise None."""
    if not signature.runnable:
        return None
    graph = GraphIndex(model.graph)
    parts_by_output = {}
    # Some trainers of that time wrote only the last branch to `discrete_actions`, and all of them to `action`.
    for name in (contract.DISCRETE, contract.LEGACY_ACTION):
        if name in signature.outputs:
            parts_by_output[signature.outputs[name]] = _joined_parts(graph, signature.outputs[name])
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for parts in parts_by_output.values():
        copy.graph.output.extend(onnx.ValueInfoProto(name=part) for part in parts)
    feed = {value.name: default_input(name, value, 1, None) for name, value in signature.inputs.items()}
    try:
        results = open_engine(copy)(feed)
    except InputError:
        return None

    total = sum(signature.behavior.branches)
    for output, parts in parts_by_output.items():
        sizes = tuple(results[part].size for part in parts)
        if sum(sizes) != total or results[output].size != total:
            continue
        with np.errstate(over="ignore"):
            probabilities = np.exp(results[output].ravel().astype(np.float64))
        totals = [branch.sum() for branch in np.split(probabilities, np.cumsum(sizes)[:-1])]
        if np.allclose(totals, 1, atol=1e-2):
            return sizes
    return None


def _joined_parts(graph: GraphIndex, output: str) -> tuple[str, ...]:
    """The inputs of the Concat that makes an output, looking past a final Log(p + epsilon); or the output itself."""
    node = graph.producer(output)
    for _ in range(4):
        if node.op in ("Identity", "Log", "Add"):
            node = graph.producer(node.input(0))
    if node.op == "Concat":
        return node.inputs
    return (output,)
