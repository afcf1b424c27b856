"""Normalization layers, spelled out so that no Unity optimizer recognizes and miscompiles them."""

from collections.abc import Sequence

import numpy as np

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import NoFormError
from bridge.lowering.rewrites.elementwise import absolute, add, divide, maximum, multiply, sqrt, subtract
from bridge.lowering.rewrites.reductions import keeping, mean, total
from bridge.lowering.values import Value, reshape


def _unit_power(call: OperatorCall, x: Value, axes: Sequence[int]) -> Value:
    return divide(x, sqrt(add(keeping(mean, multiply(x, x), axes), call.get("epsilon", 1e-5))))


def _standardized(call: OperatorCall, x: Value, axes: Sequence[int]) -> Value:
    return _unit_power(call, subtract(x, keeping(mean, x, axes)), axes)


def _per_channel(values: Value, rank: int) -> Value:
    return reshape(values, (-1, *[1] * (rank - 2)))


def _layer_norm(call: OperatorCall) -> Value:
    scaled = multiply(_standardized(call, call[0], range(call.axis(-1), call[0].ndim)), call[1])
    return scaled if call.optional(2) is None else add(scaled, call[2])


def _group_norm(call: OperatorCall) -> Value:
    x = call[0]
    groups = reshape(x, (x.shape[0], call.get("num_groups", x.shape[1]), -1))
    # Opset 18 has a scale for each group; opset 21 and InstanceNormalization have one for each channel.
    result = reshape(_standardized(call, groups, [2]), (x.shape[0], call[1].size, -1))
    return reshape(add(multiply(result, _per_channel(call[1], 3)), _per_channel(call[2], 3)), x.shape)


def _batch_norm(call: OperatorCall) -> Value:
    if call.get("training_mode") or call.outputs > 1:
        raise NoFormError("is in training mode, so it mixes the agents of a batch. Call eval() first", "mixes-agents")
    scale, shift, center, variance = (call.constant(index, "statistics").astype(np.float64) for index in range(1, 5))
    scale = scale / np.sqrt(variance + call.get("epsilon", 1e-5))
    x, rank = call[0], call[0].ndim
    if np.abs(center * scale).max() > 16:
        # A mean far from zero is taken off first, or the scaled values would lose their low digits to it.
        x, center = subtract(x, _per_channel(center, rank)), np.zeros_like(center)
    return add(multiply(x, _per_channel(scale, rank)), _per_channel(shift - center * scale, rank))


def _lp_norm(call: OperatorCall) -> Value:
    x, axes = call[0], [call.axis(-1)]
    length = keeping(total, absolute(x), axes) if call.get("p", 2) == 1 else sqrt(keeping(total, multiply(x, x), axes))
    return divide(x, maximum(length, 1e-37))


REWRITES: dict[str, Rewrite] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": lambda call: multiply(_unit_power(call, call[0], range(call.axis(-1), call[0].ndim)), call[1]),
}
