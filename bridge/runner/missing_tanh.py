"""The tanh that Unity's trainer leaves out of the deterministic action of a SAC model."""

import onnx

from bridge import contract
from bridge.findings import Finding
from bridge.onnx_graph import GraphIndex
from bridge.runner.signature import Signature

TANH_APPLIED = Finding(
    "tanh-applied",
    "note",
    "Unity's trainer leaves the tanh out of SAC's deterministic action, which can then lie far outside -1..1. "
    "Training acted around tanh(mean), so that is this model's deterministic action.",
)


def lacks_tanh(graph: GraphIndex, signature: Signature) -> bool:
    """Whether the sampled action is tanh(mean + the graph's own noise), and the deterministic one the bare mean."""
    sampled = signature.outputs.get(contract.CONTINUOUS)
    greedy = signature.outputs.get(contract.DETERMINISTIC_CONTINUOUS)
    if sampled is None or greedy is None:
        return False
    squash = graph.producer(graph.before_identities(sampled))
    addition = graph.producer(squash.input(0))
    if squash.op != "Tanh" or addition.op != "Add" or addition.output not in graph.random_tensors:
        return False
    mean = graph.before_identities(greedy)
    return mean not in graph.random_tensors and any(graph.before_identities(name) == mean for name in addition.inputs)


def add_tanh(graph: onnx.GraphProto, output: str) -> None:
    """Put a tanh ahead of an output. Other nodes that read it still get the value without."""
    bare = f"{output}/before_tanh"
    for node in graph.node:
        for names in (node.input, node.output):
            for index, name in enumerate(names):
                if name == output:
                    names[index] = bare
    graph.node.append(onnx.helper.make_node("Tanh", [bare], [output]))
