"""Which tool exported a graph. Each has its own names, and leaves its own steps outside the file."""

from typing import Literal

import onnx

from bridge import contract
from bridge.runner import Signature

Exporter = Literal["ML-Agents", "RLlib", "Sample Factory", "TorchRL", "Stable-Baselines3", "unknown"]


def recognize_exporter(graph: onnx.GraphProto, signature: Signature) -> Exporter:
    """Tell the exporter by the names and shapes that it gives."""
    outputs = signature.outputs
    if any(name in outputs for name in contract.ACTION_OUTPUTS if name != contract.LEGACY_ACTION):
        return "ML-Agents"
    if contract.LEGACY_ACTION in outputs and contract.LEGACY_ACTION_SHAPE in signature.constants:
        return "ML-Agents"
    has_state_output = any(name.startswith("state_out") for name in outputs)
    if "output" in outputs and "obs" in signature.inputs and has_state_output:
        return "RLlib"
    if "output_actions" in outputs:
        return "Sample Factory"
    # The dynamo exporter notes the class of every module that a node lies in.
    for node in graph.node:
        if any("tensordict.nn" in str(entry.value) for entry in node.metadata_props):
            return "TorchRL"
    # SB3's documented wrapper returns actions, values and log-probabilities.
    ranks = [len(value.type.tensor_type.shape.dim) for value in graph.output]
    if ranks[1:] == [2, 1]:
        return "Stable-Baselines3"
    return "unknown"
