"""nn.LSTM and nn.GRU over a sequence."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.lowering.refusals import NoFormError, dropout_in_training
from bridge.lowering.rewrites.products import linear
from bridge.lowering.rewrites.recurrent import gru_step, lstm_step, split_gates, stack_states, unroll
from bridge.lowering.values import Value, View, concatenate, move_axis, pick


def _step_function(weights: list[Array], *, is_lstm: bool, has_biases: bool) -> Callable[..., list[Value]]:
    """The step of one direction of one layer. `weights` are two matrices, then any two biases, then any projection."""
    input_weight, hidden_weight = weights[:2]
    if has_biases:
        input_bias, hidden_bias = weights[2:4]
    else:
        input_bias = hidden_bias = np.zeros(len(input_weight), np.float32)
    gates = split_gates(4 if is_lstm else 3, input_weight, hidden_weight, input_bias, hidden_bias)
    if not is_lstm:
        return functools.partial(gru_step, gates)
    has_projection = len(weights) % 2 == 1

    def step(x: Value, hidden: Value, cell: Value) -> list[Value]:
        hidden, cell = lstm_step(gates, x, hidden, cell)
        if has_projection:
            hidden = linear(hidden, weights[-1])
        return [hidden, cell]

    return step


def _layers(
    x: Value,
    initial: Value | list[Value],
    weights: list[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    """Gives the last layer's outputs, and then each part of the final state as [layers * directions, batch, size]."""
    if training and dropout and layers > 1:
        raise dropout_in_training()
    if any(isinstance(weight, View) for weight in weights):
        raise NoFormError("takes its weights from the observations, but only constants have a portable form")
    initial_states = initial if isinstance(initial, list) else [initial]
    directions = 2 if bidirectional else 1
    count = len(weights) // (layers * directions)
    if batch_first:
        x = move_axis(x, 1, 0)
    final_states = []
    for layer in range(layers):
        sequences = []
        for direction in range(directions):
            index = layer * directions + direction
            own_weights = weights[index * count : (index + 1) * count]
            step = _step_function(own_weights, is_lstm=len(initial_states) == 2, has_biases=has_biases)
            state = [pick(part, index) for part in initial_states]
            sequence, state = unroll(step, x, state, reverse=direction == 1)
            sequences.append(sequence)
            final_states.append(state)
        x = concatenate(sequences, 2)
    if batch_first:
        x = move_axis(x, 0, 1)
    return [x, *stack_states(final_states)]


REWRITES: dict[str, Callable[..., Any]] = {"gru": _layers, "lstm": _layers}
