"""Normalization layers, spelled out so that no Unity optimizer recognizes and miscompiles them."""

from collections.abc import Sequence

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.graph import SMALL_SHIFT, TINY
from bridge.lowering.refusals import NoFormError
from bridge.lowering.rewrites.elementwise import add, divide, maximum, multiply, sqrt, subtract
from bridge.lowering.rewrites.reductions import keep_dims, l1_norm, l2_norm, reduce_mean
from bridge.lowering.values import Value, reshape


def _divide_by_rms(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    mean_square = keep_dims(reduce_mean, multiply(x, x), axes)
    return divide(x, sqrt(add(mean_square, epsilon)))


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """`x` with a mean of zero and a variance of one along `axes`."""
    centered = subtract(x, keep_dims(reduce_mean, x, axes))
    return _divide_by_rms(centered, axes, epsilon)


def standardize_groups(x: Value, groups: int, epsilon: float) -> Value:
    """`x`, [batch, channels, ...], with each of so many `groups` of channels standardized alone."""
    grouped = reshape(x, (x.shape[0], groups, -1))
    return reshape(standardize(grouped, [2], epsilon), x.shape)


def channel_shape(x: Value) -> list[int]:
    """The shape in which one value for each channel broadcasts over `x`, [batch, channels, ...]."""
    return [-1] + [1] * (x.ndim - 2)


def _epsilon(call: OperatorCall) -> float:
    return float(call.get("epsilon", 1e-5))


def _layer_norm(call: OperatorCall) -> Value:
    x, scale, shift = call[0], call[1], call.optional(2)
    axes = range(call.axis(-1), x.ndim)
    scaled = multiply(standardize(x, axes, _epsilon(call)), scale)
    return scaled if shift is None else add(scaled, shift)


def _rms_norm(call: OperatorCall) -> Value:
    x, scale = call[0], call[1]
    axes = range(call.axis(-1), x.ndim)
    return multiply(_divide_by_rms(x, axes, _epsilon(call)), scale)


def _group_norm(call: OperatorCall) -> Value:
    x = call[0]
    scale, shift = reshape(call[1], (-1, 1)), reshape(call[2], (-1, 1))
    standardized = standardize_groups(x, call.get("num_groups", x.shape[1]), _epsilon(call))
    # Opset 18 has a scale for each group; opset 21 and InstanceNormalization have one for each channel.
    by_scale = reshape(standardized, (x.shape[0], scale.size, -1))
    return reshape(add(multiply(by_scale, scale), shift), x.shape)


def _batch_norm(call: OperatorCall) -> Value:
    if call.get("training_mode") or call.outputs > 1:
        raise NoFormError("is in training mode, so it mixes the agents of a batch. Call eval() first", "mixes-agents")
    x = call[0]

    def per_channel(index: int) -> Array:
        return call.constant(index, "statistics").astype(np.float64).reshape(channel_shape(x))

    weight, shift, mean, variance = per_channel(1), per_channel(2), per_channel(3), per_channel(4)
    scale = weight / np.sqrt(variance + _epsilon(call))
    if np.abs(mean * scale).max() > SMALL_SHIFT:
        # A mean far from zero is taken off first, or the scaled values would lose their low digits to it.
        return add(multiply(subtract(x, mean), scale), shift)
    return add(multiply(x, scale), shift - mean * scale)


def _lp_norm(call: OperatorCall) -> Value:
    x, axes = call[0], [call.axis(-1)]
    norm = l1_norm if call.get("p", 2) == 1 else l2_norm
    return divide(x, maximum(keep_dims(norm, x, axes), TINY))


REWRITES: dict[str, Rewrite] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
}
