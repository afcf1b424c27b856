"""LSTM, GRU and RNN, unrolled into Gemm and gate arithmetic. The steps share one copy of the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.refusals import NoFormError
from bridge.lowering.rewrites.elementwise import add, multiply, relu, sigmoid, subtract, tanh
from bridge.lowering.rewrites.products import linear
from bridge.lowering.values import Value, View, concatenate, move_axis, pick, stack

Activation = Callable[..., Value]

_ACTIVATIONS = {"Relu": relu, "Sigmoid": sigmoid, "Tanh": tanh}
_DEFAULT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


@dataclass(frozen=True)
class RecurrentGate:
    """One gate's weights. Each gate is a Gemm of its own, which takes fewer nodes than slicing one for all."""

    input_weight: Array
    hidden_weight: Array
    input_bias: Array
    hidden_bias: Array

    @cached_property
    def _joint_weight(self) -> Array:
        return np.concatenate([self.input_weight, self.hidden_weight], 1)

    def __call__(self, x: Value, hidden: Value) -> Value:
        """The gate before its activation."""
        return linear(concatenate([x, hidden], 1), self._joint_weight, self.input_bias + self.hidden_bias)


def split_gates(count: int, *weights: Array) -> list[RecurrentGate]:
    """The gates of a layer, from its four arrays in the order of `RecurrentGate`'s fields."""
    split_weights = [np.split(array, count) for array in weights]
    return [RecurrentGate(*parts) for parts in zip(*split_weights, strict=True)]


def lstm_step(
    gates: Sequence[RecurrentGate],
    x: Value,
    hidden: Value,
    cell: Value,
    activations: Sequence[Activation] = (sigmoid, tanh, tanh),
) -> list[Value]:
    """The next hidden and cell state. `gates` are the input, forget, candidate and output gate, as in torch."""
    input_gate, forget_gate, candidate, output_gate = (gate(x, hidden) for gate in gates)
    gate_activation, candidate_activation, cell_activation = activations
    next_cell = multiply(gate_activation(input_gate), candidate_activation(candidate))
    if isinstance(cell, View) or cell.any():
        next_cell = add(multiply(gate_activation(forget_gate), cell), next_cell)
    next_hidden = multiply(gate_activation(output_gate), cell_activation(next_cell))
    return [next_hidden, next_cell]


def gru_step(
    gates: Sequence[RecurrentGate],
    x: Value,
    hidden: Value,
    activations: Sequence[Activation] = (sigmoid, tanh),
    *,
    linear_before_reset: bool = True,
) -> list[Value]:
    """The next hidden state. `gates` are the reset, update and candidate gate, as in torch."""
    gate_activation, candidate_activation = activations
    reset_gate, update_gate, candidate_gate = gates
    reset = gate_activation(reset_gate(x, hidden))
    update = gate_activation(update_gate(x, hidden))
    if linear_before_reset:
        from_hidden = multiply(reset, linear(hidden, candidate_gate.hidden_weight, candidate_gate.hidden_bias))
        from_input = linear(x, candidate_gate.input_weight, candidate_gate.input_bias)
        candidate = candidate_activation(add(from_input, from_hidden))
    else:
        candidate = candidate_activation(candidate_gate(x, multiply(reset, hidden)))
    return [add(candidate, multiply(update, subtract(hidden, candidate)))]


def stack_states(states: Sequence[Sequence[Value]]) -> list[Value]:
    """The states of several layers or directions, as one [count, batch, size] for each part of a state."""
    return [stack(parts) for parts in zip(*states, strict=True)]


def unroll(
    step: Callable[..., list[Value]], x: Value, state: list[Value], *, reverse: bool
) -> tuple[Value, list[Value]]:
    """Run `step(x, *state)` over `x`, [steps, batch, features]. Gives each step's hidden state, and the last state."""
    times = range(x.shape[0])
    if isinstance(x, View) and not isinstance(state[0], View) and len(times) > 1:
        # A constant state would be folded into the first step's weights, which the other steps could then not share.
        zeros = dense(pick(x, np.s_[0, :, :1]), np.zeros((state[0].shape[1], 1), np.float32))
        state = [add(zeros, state[0]), *state[1:]]
    outputs = {}
    order = times[::-1] if reverse else times
    for time in order:
        state = step(pick(x, time), *state)
        outputs[time] = state[0]
    if isinstance(x, View):
        # A runtime's own recurrent operator also works through the gates step by step.
        x.graph.count_source_work(nodes=8 * len(times))
    return stack([outputs[time] for time in times]), state


def _refuse_unusual_settings(call: OperatorCall, steps: int) -> None:
    """Refuse the settings that no RL framework exports."""
    names = call.get("activations", [])
    unusual = {
        f"the activations {names}": not set(names) <= set(_ACTIVATIONS),
        "peepholes": call.optional(7) is not None,
        "clipped gates": "clip" in call.attributes,
        "coupled gates": call.get("input_forget"),
        "sequences of several lengths": any(length != steps for length in call.ints(4, "sequence_lens")),
    }
    for setting, is_used in unusual.items():
        if is_used:
            raise NoFormError(f"uses {setting}, for which there is no portable form")


def _activations(call: OperatorCall, direction: int) -> list[Activation]:
    """The activations of one direction. The node lists those of both."""
    names = _DEFAULT_ACTIVATIONS[call.op]
    if "activations" in call.attributes:
        count = len(names)
        names = call.attributes["activations"][direction * count : (direction + 1) * count]
    return [_ACTIVATIONS[name] for name in names]


def _step_function(call: OperatorCall, direction: int) -> Callable[..., list[Value]]:
    """One direction's step, as `unroll` takes it. ONNX orders the gates differently from torch."""
    input_weight = call.constant(1, "weights")[direction]
    hidden_weight = call.constant(2, "weights")[direction]
    if call.optional(3) is None:
        input_bias = hidden_bias = np.zeros(len(input_weight), np.float32)
    else:
        input_bias, hidden_bias = np.split(call.constant(3, "biases")[direction], 2)
    gate_count = len(hidden_weight) // hidden_weight.shape[1]
    gates = split_gates(gate_count, input_weight, hidden_weight, input_bias, hidden_bias)
    activations = _activations(call, direction)
    if call.op == "LSTM":
        input_gate, output_gate, forget_gate, candidate = gates
        return partial(lstm_step, [input_gate, forget_gate, candidate, output_gate], activations=activations)
    if call.op == "GRU":
        update, reset, candidate = gates
        linear_first = bool(call.get("linear_before_reset"))
        return partial(gru_step, [reset, update, candidate], activations=activations, linear_before_reset=linear_first)
    gate, activation = gates[0], activations[0]
    return lambda x, hidden: [activation(gate(x, hidden))]


def _recurrent(call: OperatorCall) -> list[Value]:
    """Gives the hidden states as [steps, directions, batch, size], and then each part of the final state."""
    is_batch_first = call.get("layout")

    def convert_layout(value: Value) -> Value:
        """Between the node's layout and that with the batch on axis 1."""
        return move_axis(value, 1, 0) if is_batch_first else value

    x = convert_layout(call[0])
    steps, batch = x.shape[:2]
    directions, _, size = call[2].shape
    _refuse_unusual_settings(call, steps)
    state_inputs = (5, 6) if call.op == "LSTM" else (5,)
    initial_states: list[Value] = []
    for index in state_inputs:
        if call.optional(index) is None:
            initial_states.append(np.zeros((directions, batch, size), np.float32))
        else:
            initial_states.append(convert_layout(call[index]))

    sequences, final_states = [], []
    for direction in range(directions):
        state = [pick(initial, direction) for initial in initial_states]
        reverse = direction == 1 or call.get("direction") == "reverse"
        sequence, state = unroll(_step_function(call, direction), x, state, reverse=reverse)
        sequences.append(sequence)
        final_states.append(state)
    sequence = stack(sequences, 1)
    if is_batch_first:
        sequence = move_axis(sequence, 2, 0)
    return [sequence, *map(convert_layout, stack_states(final_states))]


REWRITES: dict[str, Rewrite] = dict.fromkeys(_DEFAULT_ACTIVATIONS, _recurrent)
