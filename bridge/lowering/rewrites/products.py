"""Gemm, MatMul and Attention, with the products of two computed tensors that attention is made of."""

import math

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.gather import gather
from bridge.lowering.graph import PortableGraph, Shape
from bridge.lowering.refusals import InvalidGraphError, NoFormError, check_size
from bridge.lowering.rewrites.elementwise import add, multiply
from bridge.lowering.rewrites.logic import is_masked_out, where
from bridge.lowering.rewrites.reductions import keep_dims, reduce_max, reduce_sum, softmax
from bridge.lowering.values import (
    AGENT_SHIFT,
    AgentRows,
    Value,
    View,
    broadcast,
    expand_dims,
    move_axis,
    pick,
    reshape,
    squeeze,
    stack,
)

# With more matrices of weights than this, one product of all of them has fewer nodes than a dense layer for each.
_MOST_SEPARATE_MATRICES = 32


def _transposed(matrix: Value) -> Value:
    return move_axis(matrix, -1, -2)


def linear(x: Value, weight: Array, bias: Array | None = None) -> Value:
    """A dense layer of the source network: `x @ weight.T + bias`."""
    if isinstance(x, View):
        x.graph.count_source_work(multiplications=x.size * len(weight))
    return dense(x, weight, bias)


def matmul(a: Value, b: Value) -> Value:
    """As numpy's. Either side may be computed."""
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, -1)), -1)
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    if a.shape[-1] != b.shape[-2]:
        raise InvalidGraphError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    outer_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*outer_shape, a.shape[-2], b.shape[-1])
    check_size(shape)
    if not isinstance(a, View):
        if isinstance(b, View):
            return _transposed(matmul(_transposed(b), _transposed(a)))
        return np.asarray(a @ b)
    if not isinstance(b, View):
        # Shared weights often come expanded along the batch axis.
        first_matrix = b[(0,) * (b.ndim - 2)]
        if b.ndim == 2 or (b == first_matrix).all():
            return broadcast(linear(a, first_matrix.T), shape)
    a.graph.count_source_work(multiplications=math.prod(shape) * a.shape[-1])
    products = _stacked_products(_as_stack(a, outer_shape), _as_stack(b, outer_shape))
    return reshape(products, shape)


def _as_stack(matrices: Value, outer_shape: Shape) -> Value:
    """`matrices`, broadcast to `outer_shape`, as [count, rows, columns]."""
    matrix_shape = matrices.shape[-2:]
    return reshape(broadcast(matrices, outer_shape + matrix_shape), (-1, *matrix_shape))


def _stacked_products(left: Value, right: Value) -> Value:
    """Computed [count, m, k] times [count, k, n], in whichever form is cheapest."""
    count, m, k = left.shape
    n = right.shape[-1]
    is_constant = not isinstance(right, View)
    if not isinstance(right, View) and _agents_share_a_matrix(left):
        # As under vmap, where the batch runs down the rows of each matrix. Constant weights keep those rows apart.
        return stack([dense(pick(left, index), matrix.T) for index, matrix in enumerate(right)])
    agent = AgentRows(left, right)
    left_cells, right_rows = agent.rows
    is_outer_or_dot = k == 1 or m == n == 1
    if not is_constant and not is_outer_or_dot:
        return agent.for_all_agents(_matmul_node(agent.graph, left_cells, right_rows), (count, m, n), left.dtype)
    if is_constant and len(left_cells) <= _MOST_SEPARATE_MATRICES:
        products = []
        for cells, matrix in zip(left_cells, right_rows, strict=True):
            products.append(gather(agent.graph, cells).gemm(matrix.T, np.zeros(n)).cells)
        return agent.for_all_agents(np.stack(products), (count, m, n), left.dtype)
    terms = multiply(expand_dims(left, 3), expand_dims(right, 1))  # [count, m, k, n]
    return reduce_sum(terms, [2])


def _agents_share_a_matrix(matrices: Value) -> bool:
    """Whether any of [count, m, k] holds the values of more than one agent."""
    if not isinstance(matrices, View):
        return False
    owners = matrices.ids >> AGENT_SHIFT
    return bool((owners != owners[:, :1, :1]).any())


def _matmul_node(graph: PortableGraph, left_cells: Array, right_cells: Array) -> Array:
    """The cells of [count, m, k] times [count, k, n]."""
    if len(left_cells) == 1:
        left_cells, right_cells = left_cells[0], right_cells[0]
    left = gather(graph, left_cells).reshape(left_cells.shape)
    right = gather(graph, right_cells).reshape(right_cells.shape)
    return graph.make("MatMul", [left, right], (*left.shape[:-1], right.shape[-1])).cells


def _gemm(call: OperatorCall) -> Value:
    a = _transposed(call[0]) if call.get("transA") else call[0]
    b = _transposed(call[1]) if call.get("transB") else call[1]
    alpha, beta, c = call.get("alpha", 1.0), call.get("beta", 1.0), call.optional(2)
    if c is not None and beta != 1:
        c = multiply(c, beta)
    is_bias = c is None or c.shape in (b.shape[1:], (1, b.shape[1]))
    if is_bias and not isinstance(b, View) and not isinstance(c, View):
        weight = b.T if alpha == 1 else b.T * alpha
        return linear(a, weight, c)
    product = multiply(matmul(a, b), alpha)
    return product if c is None else add(product, c)


def _attention(call: OperatorCall) -> Value:
    query, key, value, mask = call[0], call[1], call[2], call.optional(3)
    cached = any(call.optional(index) is not None for index in (4, 5, 6))
    if cached or call.outputs > 1 or call.get("softcap") or query.ndim != 4 or query.shape[1] != key.shape[1]:
        raise NoFormError("has a cache, a cap, packed or grouped heads. Export the model at opset 20 or below")
    if call.get("left_window_size", -1) >= 0 or call.get("right_window_size", -1) >= 0:
        raise NoFormError("has a sliding window. Give it as a mask, or export the model at opset 20 or below")
    scores = multiply(matmul(query, _transposed(key)), call.get("scale", query.shape[-1] ** -0.5))
    forbidden = np.full(1, -np.inf, np.float32)
    if mask is not None and mask.dtype.kind == "b":
        scores = where(mask, scores, forbidden)
    elif mask is not None:
        scores = add(scores, mask)
    if call.get("is_causal"):
        scores = where(np.tri(scores.shape[-2], scores.shape[-1], dtype=bool), scores, forbidden)
    mixed = matmul(softmax(scores), value)
    if mask is None:
        return mixed
    sees_nothing = _sees_nothing(mask, scores.shape[-2:], is_causal=bool(call.get("is_causal")))
    return where(sees_nothing, np.zeros(1, mixed.dtype), mixed)


def _sees_nothing(mask: Value, shape: Shape, *, is_causal: bool) -> Value:
    """Whether all of a query's keys are masked, as when a buffer sensor is empty. `shape` is (queries, keys)."""
    forbidden = np.full(1, -np.inf, np.float32)
    if mask.dtype.kind == "b":
        mask = where(mask, np.zeros(1, np.float32), forbidden)
    if is_causal:
        mask = where(np.tri(shape[0], shape[1], dtype=bool), mask, forbidden)
    return is_masked_out(keep_dims(reduce_max, mask, [mask.ndim - 1]))


REWRITES: dict[str, Rewrite] = {
    "Attention": _attention,
    "Gemm": _gemm,
    "MatMul": lambda call: matmul(call[0], call[1]),
}
