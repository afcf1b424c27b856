"""Normalization layers, spelled out so that no Unity optimizer recognizes and miscompiles them."""

from collections.abc import Sequence

import numpy as np

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import NoFormError
from bridge.lowering.rewrites.elementwise import absolute, add, divide, maximum, multiply, sqrt, subtract
from bridge.lowering.rewrites.reductions import keeping, mean, total
from bridge.lowering.values import Value, reshape


def _divide_by_rms(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return divide(x, sqrt(add(keeping(mean, multiply(x, x), axes), epsilon)))


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """`x` with a mean of zero and a variance of one along `axes`."""
    return _divide_by_rms(subtract(x, keeping(mean, x, axes)), axes, epsilon)


def channel_shape(x: Value) -> list[int]:
    """The shape in which one value for each channel broadcasts over `x`, [batch, channels, ...]."""
    return [-1, *[1] * (x.ndim - 2)]


def _epsilon(call: OperatorCall) -> float:
    return float(call.get("epsilon", 1e-5))


def _layer_norm(call: OperatorCall) -> Value:
    scaled = multiply(standardize(call[0], range(call.axis(-1), call[0].ndim), _epsilon(call)), call[1])
    return scaled if call.optional(2) is None else add(scaled, call[2])


def _rms_norm(call: OperatorCall) -> Value:
    return multiply(_divide_by_rms(call[0], range(call.axis(-1), call[0].ndim), _epsilon(call)), call[1])


def _group_norm(call: OperatorCall) -> Value:
    x = call[0]
    groups = reshape(x, (x.shape[0], call.get("num_groups", x.shape[1]), -1))
    # Opset 18 has a scale for each group; opset 21 and InstanceNormalization have one for each channel.
    result = reshape(standardize(groups, [2], _epsilon(call)), (x.shape[0], call[1].size, -1))
    scale, shift = reshape(call[1], (-1, 1)), reshape(call[2], (-1, 1))
    return reshape(add(multiply(result, scale), shift), x.shape)


def _batch_norm(call: OperatorCall) -> Value:
    if call.get("training_mode") or call.outputs > 1:
        raise NoFormError("is in training mode, so it mixes the agents of a batch. Call eval() first", "mixes-agents")
    x = call[0]
    scale, shift, center, variance = (
        call.constant(index, "statistics").astype(np.float64).reshape(channel_shape(x)) for index in range(1, 5)
    )
    scale = scale / np.sqrt(variance + _epsilon(call))
    if np.abs(center * scale).max() > 16:
        # A mean far from zero is taken off first, or the scaled values would lose their low digits to it.
        return add(multiply(subtract(x, center), scale), shift)
    return add(multiply(x, scale), shift - center * scale)


def _lp_norm(call: OperatorCall) -> Value:
    x, axes = call[0], [call.axis(-1)]
    if call.get("p", 2) == 1:
        return divide(x, maximum(keeping(total, absolute(x), axes), 1e-37))
    return divide(x, maximum(sqrt(keeping(total, multiply(x, x), axes)), 1e-37))


REWRITES: dict[str, Rewrite] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
}
