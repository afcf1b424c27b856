"""A recurrent layer whose state was frozen by the export, because the module kept it in its own buffers."""

from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from bridge.errors import InputError
from bridge.findings import Finding
from bridge.onnx_graph import GraphIndex, reads_values

# How many state tensors each operator has. They are its inputs from the sixth on, and its outputs from the second.
_STATE_COUNTS = {"LSTM": 2, "GRU": 1, "RNN": 1}
_FIRST_STATE_INPUT = 5


class _FrozenLayer(NamedTuple):
    """A recurrent layer that runs one step from a constant state. `batch` is the size or the name of its batch axis."""

    node: onnx.NodeProto
    batch: int | str


def handle_frozen_state(model: onnx.ModelProto, carry: bool | None) -> list[Finding]:
    """Warn of one-step recurrent layers that never get their last state, or with `carry` give them inputs for it."""
    if carry is False:
        return []
    frozen = _frozen_layers(model)
    if carry:
        if not frozen:
            message = "source.carry_state is set, and the graph has no one-step recurrent layer without a state input."
            raise InputError(f"{message} Remove the key.", code="bad-profile")
        for number, layer in enumerate(frozen):
            _expose_state(model.graph, layer.node, number, layer.batch)
        return []
    if not frozen:
        return []
    message = (
        f"The graph's {frozen[0].node.op_type} runs one step from a constant state, so the agent forgets at every "
        "step. That happens when a module keeps its state in buffers. Set source.carry_state to true to keep the state "
        "in memory, starting at zero, or to false if training too began each step afresh."
    )
    return [Finding("state-frozen", "warning", message)]


def _frozen_layers(model: onnx.ModelProto) -> list[_FrozenLayer]:
    if not any(node.op_type in _STATE_COUNTS for node in model.graph.node):
        return []
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {value.name: value.type.tensor_type.shape.dim for value in (*inferred.input, *inferred.value_info)}
    index = GraphIndex(model.graph)
    varying = index.downstream(index.inputs, through=reads_values)  # A state of zeros reads only an input's shape.
    initial_states = set()
    for node in model.graph.node:
        if node.op_type in _STATE_COUNTS:
            initial_states.update(_state_inputs(node))

    frozen = []
    for node in model.graph.node:
        if node.op_type not in _STATE_COUNTS or varying.intersection(_state_inputs(node)):
            continue
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        sequence = list(shapes.get(node.input[0], []))
        is_plain = options.get("direction", b"forward") == b"forward" and not options.get("layout")
        is_one_step = is_plain and len(sequence) == 3 and sequence[0].dim_value == 1
        # A loop over a window of frames is exported as a chain of single steps.
        starts_chain = initial_states & index.downstream(node.output, through=reads_values)
        if is_one_step and not starts_chain:
            frozen.append(_FrozenLayer(node, sequence[1].dim_value or "batch"))
    return frozen


def _state_inputs(node: onnx.NodeProto) -> list[str]:
    return [name for name in node.input[_FIRST_STATE_INPUT:][: _STATE_COUNTS[node.op_type]] if name]


def _expose_state(graph: onnx.GraphProto, node: onnx.NodeProto, number: int, batch: int | str) -> None:
    """Make the layer's state inputs and outputs the graph's, under names by which they are paired."""
    count = _STATE_COUNTS[node.op_type]
    size = next(attribute.i for attribute in node.attribute if attribute.name == "hidden_size")
    node.input.extend([""] * (_FIRST_STATE_INPUT + count - len(node.input)))
    node.output.extend([""] * (1 + count - len(node.output)))
    for index in range(count):
        name = f"memory_{number}_{'hc'[index]}"
        node.input[_FIRST_STATE_INPUT + index] = f"{name}_in"
        node.output[1 + index] = node.output[1 + index] or f"{name}_next"
        graph.node.append(helper.make_node("Identity", [node.output[1 + index]], [f"{name}_out"]))
        graph.input.append(helper.make_tensor_value_info(f"{name}_in", TensorProto.FLOAT, [1, batch, size]))
        graph.output.append(helper.make_tensor_value_info(f"{name}_out", TensorProto.FLOAT, [1, batch, size]))
