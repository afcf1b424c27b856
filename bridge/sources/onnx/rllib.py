"""RLlib's exports of DQN and SAC, which stop short of the layers that give the actions."""

import re
from collections.abc import Sequence

import onnx

from bridge.errors import UnsupportedError
from bridge.findings import Finding
from bridge.onnx_graph import GraphIndex
from bridge.sources.onnx.exporters import Exporter
from bridge.sources.onnx.outputs import OutputPart

_LAYERS = ("Gemm", "MatMul", "Conv")
_ACTIVATIONS = ("Elu", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Tanh")
# The weights of the trunk in RLlib's torch models. Those of the layer that gives logits are named `_logits`.
_TRUNK_WEIGHT = re.compile(r"(.*\.)?_(hidden_layers|convs)\.\d+\._model\.")


def refuse_missing_layers(graph: onnx.GraphProto, exporter: Exporter, output: str) -> None:
    """Refuse an export that passes its observation straight through."""
    if exporter == "RLlib" and not any(node.op_type in _LAYERS for node in graph.node):
        raise UnsupportedError(
            f"The graph computes {output!r} with no layer, as RLlib's export of SAC does. Convert the checkpoint."
        )


def check_last_layer(
    graph: onnx.GraphProto, exporter: Exporter, parts: Sequence[OutputPart], *, stated: bool
) -> list[Finding]:
    """Refuse Q-values that come straight from a hidden layer, and warn of logits that do unless they were `stated`."""
    index = GraphIndex(graph)
    for part in parts:
        meaning = part.output.meaning
        if meaning not in ("logits", "q_values") or not _ends_in_hidden_layer(index, exporter, part.name):
            continue
        message = (
            f"The graph takes {part.name!r} from a hidden layer. RLlib's export of DQN stops there and leaves out "
            "the layers that give Q-values, so convert the checkpoint. Only if the model was configured with "
            "no_final_linear are these the actions' scores: then set source.outputs to logits."
        )
        if meaning == "q_values" and stated:
            raise UnsupportedError(message)
        if not stated:
            return [Finding("outputs-assumed", "warning", message)]
    return []


def _ends_in_hidden_layer(index: GraphIndex, exporter: Exporter, output: str) -> bool:
    """Look back from `output` as far as the last layer with weights."""
    for name in index.upstream([output], through=lambda node: node.op not in (*_LAYERS, "Shape")):
        node = index.producer(name)
        if node.op in _LAYERS and any(_TRUNK_WEIGHT.match(weight) for weight in node.inputs):
            return True
    # A custom model or one from TensorFlow has other names, but its trunk ends in an activation too.
    last = index.upstream([output], through=lambda node: node.op in ("Identity", "Mul", "Reshape", "Squeeze"))
    return exporter == "RLlib" and any(index.producer(name).op in _ACTIVATIONS for name in last)
