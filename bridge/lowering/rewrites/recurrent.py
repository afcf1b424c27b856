"""LSTM, GRU and RNN, unrolled into Gemm and gate arithmetic. The steps share one copy of the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.graph import NoFormError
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
    written = multiply(gate_activation(input_gate), candidate_activation(candidate))
    if isinstance(cell, View) or cell.any():
        written = add(multiply(gate_activation(forget_gate), cell), written)
    return [multiply(gate_activation(output_gate), cell_activation(written)), written]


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
    reset, update = (gate_activation(gate(x, hidden)) for gate in gates[:2])
    last = gates[2]
    if linear_before_reset:
        remembered = multiply(reset, linear(hidden, last.hidden_weight, last.hidden_bias))
        candidate = candidate_activation(add(linear(x, last.input_weight, last.input_bias), remembered))
    else:
        candidate = candidate_activation(last(x, multiply(reset, hidden)))
    return [add(candidate, multiply(update, subtract(hidden, candidate)))]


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
    for time in reversed(times) if reverse else times:
        state = step(pick(x, time), *state)
        outputs[time] = state[0]
    if isinstance(x, View):
        # A runtime's own recurrent operator also works through the gates step by step.
        x.graph.count_source_work(nodes=8 * len(times))
    return stack([outputs[time] for time in times]), state


def _activations(call: OperatorCall, steps: int, direction: int) -> list[Activation]:
    """Refuses the settings that no RL framework exports."""
    defaults = _DEFAULT_ACTIVATIONS[call.op]
    names = call.get("activations", defaults * 2)[direction * len(defaults) :][: len(defaults)]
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
    return [_ACTIVATIONS[name] for name in names]


def _step_function(call: OperatorCall, steps: int, direction: int) -> Callable[..., list[Value]]:
    input_weight, hidden_weight = (call.constant(index, "weights")[direction] for index in (1, 2))
    biases = np.zeros(2 * len(input_weight), np.float32)
    if call.optional(3) is not None:
        biases = call.constant(3, "biases")[direction]
    gates = split_gates(len(hidden_weight) // hidden_weight.shape[1], input_weight, hidden_weight, *np.split(biases, 2))
    activations = _activations(call, steps, direction)
    if call.op == "LSTM":
        input_gate, output_gate, forget_gate, candidate = gates
        gates = [input_gate, forget_gate, candidate, output_gate]
        return lambda x, hidden, cell: lstm_step(gates, x, hidden, cell, activations)
    if call.op == "GRU":
        update, reset, candidate = gates
        is_linear_first = bool(call.get("linear_before_reset"))
        gates = [reset, update, candidate]
        return lambda x, hidden: gru_step(gates, x, hidden, activations, linear_before_reset=is_linear_first)
    return lambda x, hidden: [activations[0](gates[0](x, hidden))]


def _recurrent(call: OperatorCall) -> list[Value]:
    def time_first(value: Value) -> Value:
        return move_axis(value, 1, 0) if call.get("layout") else value

    x = time_first(call[0])
    directions, _, size = call[2].shape
    initial_states: list[Value] = []
    for index in (5, 6) if call.op == "LSTM" else (5,):
        if call.optional(index) is None:
            initial_states.append(np.zeros((directions, x.shape[1], size), np.float32))
        else:
            initial_states.append(time_first(call[index]))
    sequences, final_states = [], []
    for direction in range(directions):
        state = [pick(initial, direction) for initial in initial_states]
        reverse = direction == 1 or call.get("direction") == "reverse"
        sequence, state = unroll(_step_function(call, x.shape[0], direction), x, state, reverse=reverse)
        sequences.append(sequence)
        final_states.append(state)
    sequence = move_axis(stack(sequences), 0, 1)
    if call.get("layout"):
        sequence = move_axis(sequence, 2, 0)
    return [sequence, *(time_first(stack(parts)) for parts in zip(*final_states, strict=True))]


REWRITES: dict[str, Rewrite] = dict.fromkeys(_DEFAULT_ACTIVATIONS, _recurrent)
