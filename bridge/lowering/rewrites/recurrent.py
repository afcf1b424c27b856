"""LSTM, GRU and RNN, unrolled into Gemm and gate arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.graph import NoFormError
from bridge.lowering.rewrites.elementwise import add, multiply, relu, sigmoid, subtract, tanh
from bridge.lowering.values import Value, move_axis, pick, stack

_ACTIVATIONS = {"Relu": relu, "Sigmoid": sigmoid, "Tanh": tanh}
_DEFAULT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


@dataclass(frozen=True)
class _RecurrentWeights:
    """The recurrent half of one direction's weights. Each step takes the input's share of the gates, and the state."""

    weight: Array
    bias: Array
    activations: list[Callable[..., Value]]
    linear_before_reset: bool

    def gates(self, value: Value, first: int, count: int = 1) -> Value:
        size = self.weight.shape[1]
        return pick(value, np.s_[:, first * size : (first + count) * size])

    def rnn(self, incoming: Value, hidden: Value) -> list[Value]:
        return [self.activations[0](add(incoming, dense(hidden, self.weight, self.bias)))]

    def lstm(self, incoming: Value, hidden: Value, cell: Value) -> list[Value]:
        gate, candidate, squash = self.activations
        total = add(incoming, dense(hidden, self.weight, self.bias))
        input_gate, output_gate, forget_gate = (gate(self.gates(total, index)) for index in range(3))
        cell = add(multiply(forget_gate, cell), multiply(input_gate, candidate(self.gates(total, 3))))
        return [multiply(output_gate, squash(cell)), cell]

    def gru(self, incoming: Value, hidden: Value) -> list[Value]:
        gate, squash = self.activations
        split = 2 * self.weight.shape[1]
        rows = slice(None if self.linear_before_reset else split)
        recurrent = dense(hidden, self.weight[rows], self.bias[rows])
        opened = gate(add(self.gates(incoming, 0, 2), self.gates(recurrent, 0, 2)))
        update, reset = self.gates(opened, 0), self.gates(opened, 1)
        if self.linear_before_reset:
            remembered = multiply(reset, self.gates(recurrent, 2))
        else:
            remembered = dense(multiply(reset, hidden), self.weight[split:], self.bias[split:])
        candidate = squash(add(self.gates(incoming, 2), remembered))
        return [add(candidate, multiply(update, subtract(hidden, candidate)))]


def _activations(call: OperatorCall, steps: int, direction: int) -> list[Callable[..., Value]]:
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


def _recurrent(call: OperatorCall) -> list[Value]:
    def time_first(value: Value) -> Value:
        return move_axis(value, 1, 0) if call.get("layout") else value

    x = time_first(call[0])
    weights, recurrent = call.constant(1, "weights"), call.constant(2, "weights")
    directions, rows, size = recurrent.shape
    biases = call.setting(3, "biases", np.zeros((directions, 2 * rows), np.float32))
    zeros = np.zeros((directions, x.shape[1], size), np.float32)
    initial_states: list[Value] = []
    for index in (5, 6) if call.op == "LSTM" else (5,):
        initial_states.append(zeros if call.optional(index) is None else time_first(call[index]))
    sequences, finals = [], []
    for direction in range(directions):
        activations = _activations(call, x.shape[0], direction)
        cell = _RecurrentWeights(
            recurrent[direction], biases[direction, rows:], activations, call.get("linear_before_reset", False)
        )
        step: Callable[..., list[Value]] = getattr(cell, call.op.lower())
        order = -1 if direction or call.get("direction") == "reverse" else 1
        incoming = dense(x, weights[direction], biases[direction, :rows])
        state = [pick(initial, direction) for initial in initial_states]
        hidden = []
        for time in range(x.shape[0])[::order]:
            state = step(pick(incoming, time), *state)
            hidden.append(state[0])
        sequences.append(stack(hidden[::order]))
        finals.append(state)
    sequence = move_axis(stack(sequences), 0, 1)
    states = [time_first(stack(parts)) for parts in zip(*finals, strict=True)]
    return [move_axis(sequence, 2, 0) if call.get("layout") else sequence, *states]


REWRITES: dict[str, Rewrite] = dict.fromkeys(_DEFAULT_ACTIVATIONS, _recurrent)
