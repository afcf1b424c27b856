"""Operators written in simpler torch operators, where torch has no such definition or one that does not suit.

Each function takes the arguments of the ATen operator that it is listed under.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bridge.lowering.graph import HUGE


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    if scale is None:
        scale = query.shape[-1] ** -0.5
    scores = (query * scale) @ key.transpose(-1, -2)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is None:
        return functional.dropout(scores.softmax(-1), dropout_p) @ value
    if attn_mask.dtype == torch.bool:
        attn_mask = (attn_mask.to(scores.dtype) - 1) * HUGE
    # torch gives zeros for a query whose keys are all masked by -inf, as when a buffer sensor is empty. In the graph
    # each -inf is -HUGE, and a few masks may have been added up.
    best = attn_mask.amax(-1, keepdim=True)
    sees_nothing = (best == -math.inf) | ((best < -0.9 * HUGE) & (best > -7 * HUGE))
    weights = functional.dropout((scores + attn_mask).softmax(-1), dropout_p)
    return (weights @ value).masked_fill(sees_nothing, 0.0)


def _fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inference path of nn.MultiheadAttention, which TorchScript takes whatever torch's settings say."""
    projected = []
    for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True):
        projected.append(torch.unflatten(functional.linear(x, weight, bias), -1, (heads, -1)).transpose(1, 2))
    query, key, value = projected  # Each is [batch, heads, entities, width // heads].
    scores = (query * (width // heads) ** -0.5) @ key.transpose(-1, -2)
    if mask is not None:
        is_padding_mask = mask_type == 1
        if is_padding_mask:
            mask = mask[:, None, None]
        scores = scores.masked_fill(mask.bool(), -math.inf)
    weights = scores.softmax(-1)
    mixed = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if average_weights:
        weights = weights.mean(1)
    return mixed, weights


def _fused_encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    norm1_weight: Tensor,
    norm1_bias: Tensor,
    norm2_weight: Tensor,
    norm2_bias: Tensor,
    linear1_weight: Tensor,
    linear1_bias: Tensor,
    linear2_weight: Tensor,
    linear2_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """The inference path of nn.TransformerEncoderLayer, which TorchScript takes too."""

    def attend(x: Tensor) -> Tensor:
        mixed, _ = _fused_attention(
            x, x, x, width, heads, in_weight, in_bias, out_weight, out_bias, mask, mask_type=mask_type
        )
        return mixed

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, linear1_weight, linear1_bias)
        hidden = functional.gelu(hidden) if use_gelu else hidden.relu()
        return functional.linear(hidden, linear2_weight, linear2_bias)

    def norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, [width], weight, bias, epsilon)

    if norm_first:
        x = x + attend(norm(x, norm1_weight, norm1_bias))
        return x + feed_forward(norm(x, norm2_weight, norm2_bias))
    x = norm(x + attend(x), norm1_weight, norm1_bias)
    return norm(x + feed_forward(x), norm2_weight, norm2_bias)


def _rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, *_: Any) -> Tensor:
    if training:
        return torch.where(x > 0, x, x * torch.empty_like(x).uniform_(lower, upper))
    return functional.leaky_relu(x, (lower + upper) / 2)


def _bilinear(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    pairs = (first[..., None] * second[..., None, :]).flatten(-2)
    return functional.linear(pairs, weight.flatten(1), bias)


def _distances(first: Tensor, second: Tensor, p: float = 2.0, *_: Any) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(first[..., None, :] - second[..., None, :, :], p, -1)
    return distances


def _embedding_renorm(table: Tensor, _index: Tensor, max_norm: float, p: float) -> Tensor:
    """torch shortens the rows that are looked up. Any row may be, so all are."""
    return table.renorm_(p, 0, max_norm)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = torch.atan(y.abs() / x.abs().clamp(min=1e-30))
    return torch.where(x < 0, math.pi - angle, angle) * torch.where(y < 0, -1.0, 1.0)


def _is_finite(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        return torch.ones_like(x, dtype=torch.bool)
    return ~(x.isinf() | x.isnan())


# torch defines the next two by isfinite, which would warn of a NaN test that the user never wrote.
def _is_close(a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    error = (a * 1.0 - b * 1.0).abs()  # As floats, since they may be booleans.
    close = (a == b) | ((error <= atol + rtol * (b * 1.0).abs()) & ~error.isinf())
    if equal_nan:
        return close | (a.isnan() & b.isnan())
    return close


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a, b) + functional.softplus(-(a - b).abs())


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "__lshift__": lambda x, bits: x * 2**bits,
    "__rshift__": lambda x, bits: x // 2**bits,
    "_native_multi_head_attention": _fused_attention,
    "_transformer_encoder_layer_fwd": _fused_encoder_layer,
    "atan2": _atan2,
    "bilinear": _bilinear,
    "cdist": _distances,
    "embedding_renorm": _embedding_renorm,
    "fmax": torch.maximum,
    "fmin": torch.minimum,
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
    "isclose": _is_close,
    "isfinite": _is_finite,
    "isneginf": lambda x: x.isinf() & (x < 0),
    "isposinf": lambda x: x.isinf() & (x > 0),
    "logaddexp": _log_add_exp,
    "logaddexp2": lambda a, b: _log_add_exp(a * math.log(2), b * math.log(2)) / math.log(2),
    "rrelu": _rrelu,
    "signbit": lambda x: x < 0,
    "scaled_dot_product_attention": _attention,
}
