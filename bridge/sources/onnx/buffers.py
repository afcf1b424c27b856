"""Whether a graph that begins by transposing a buffer was written for Barracuda, or does that in its network."""

import dataclasses
from dataclasses import dataclass

import onnx

from bridge.errors import InputError
from bridge.findings import Finding
from bridge.onnx_graph import GraphIndex
from bridge.runner import Signature
from bridge.runner.signature import restores_buffer_shape
from bridge.version import PRODUCER


@dataclass(frozen=True)
class BufferReading:
    """The signature with the layout of each buffer settled, and what the user is told of that."""

    signature: Signature
    facts: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def read_buffers(model: onnx.ModelProto, signature: Signature, stated: str | None) -> BufferReading:
    """Settle the order in which the graph expects its buffers. `stated` is `source.buffer_order`."""
    swapped = {name: one for name, one in signature.inputs.items() if one.layout == "swapped"}
    if not swapped:
        if stated == "barracuda":
            raise InputError(
                "source.buffer_order is barracuda, but this is no ML-Agents model that begins with Transpose(0, 2, 1) "
                "and a Reshape on a buffer, as one for Barracuda does. Remove the key.",
                code="bad-profile",
            )
        return BufferReading(signature)

    names = ", ".join(swapped)
    is_ours = model.producer_name == PRODUCER  # We write that Transpose for Barracuda only.
    if stated == "sentis":
        if is_ours:
            message = "source.buffer_order is sentis, but this file was converted for Barracuda. Remove the key."
            raise InputError(message, code="bad-profile")
        plain = {name: dataclasses.replace(one, layout="plain") for name, one in swapped.items()}
        signature = dataclasses.replace(signature, inputs=signature.inputs | plain)
        return BufferReading(signature, (f"the Transpose of {names} is kept as part of the network",))

    facts = (f"the Transpose of {names} is read as undoing Barracuda's order of a buffer",)
    if stated or is_ours:
        return BufferReading(signature, facts)
    graph = GraphIndex(model.graph)
    # With one entity or one feature, both orders are the same.
    doubted = [name for name, one in swapped.items() if 1 not in one.row and not restores_buffer_shape(graph, one)]
    if not doubted:
        return BufferReading(signature, facts)
    message = (
        f"The graph begins with Transpose(0, 2, 1) and a Reshape on {', '.join(doubted)}, so it is read as written for "
        "Barracuda. If it was written for Sentis and those are the network's own steps, the model sees that buffer "
        "scrambled. Set source.buffer_order to barracuda to accept this, or to sentis to keep them."
    )
    return BufferReading(signature, facts, (Finding("buffer-order-assumed", "warning", message),))
