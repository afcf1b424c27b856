"""Gemm, MatMul, Einsum and Attention, with the products of two computed tensors that attention is made of."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.gather import gather
from bridge.lowering.graph import InvalidGraphError, NoFormError, PortableGraph, check_size
from bridge.lowering.rewrites.elementwise import add, multiply
from bridge.lowering.rewrites.logic import where
from bridge.lowering.rewrites.reductions import softmax_rows, total
from bridge.lowering.values import (
    AGENT_SHIFT,
    AgentRows,
    Value,
    View,
    broadcast,
    move_axis,
    pick,
    reshape,
    stack,
    transpose,
)

# With more matrices of weights than this, one product of all of them has fewer nodes than a dense layer for each.
_MOST_SEPARATE_MATRICES = 32


def _swapped(matrix: Value) -> Value:
    return move_axis(matrix, -1, -2)


def linear(x: Value, weight: Array, bias: Array | None = None) -> Value:
    """A dense layer of the source network: `x @ weight.T + bias`."""
    if isinstance(x, View):
        x.graph.count_source_work(multiplications=x.size * len(weight))
    return dense(x, weight, bias)


def matmul(a: Value, b: Value) -> Value:
    """As numpy's. Either side may be computed."""
    if b.ndim == 1:
        return pick(matmul(a, pick(b, (..., None))), (..., 0))
    if a.ndim == 1:
        return pick(matmul(pick(a, None), b), (..., 0, slice(None)))
    if a.shape[-1] != b.shape[-2]:
        raise InvalidGraphError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    outer_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*outer_shape, a.shape[-2], b.shape[-1])
    check_size(shape)
    if not isinstance(a, View):
        if isinstance(b, View):
            return _swapped(matmul(_swapped(b), _swapped(a)))
        return np.asarray(a @ b)
    if not isinstance(b, View):
        # Shared weights often come expanded along the batch axis.
        first_matrix = b[(0,) * (b.ndim - 2)]
        if b.ndim == 2 or (b == first_matrix).all():
            return broadcast(linear(a, first_matrix.T), shape)

    a.graph.count_source_work(multiplications=math.prod(shape) * a.shape[-1])
    left = reshape(broadcast(a, (*outer_shape, *a.shape[-2:])), (-1, *a.shape[-2:]))
    right = reshape(broadcast(b, (*outer_shape, *b.shape[-2:])), (-1, *b.shape[-2:]))
    if not isinstance(right, View) and _agents_share_a_matrix(left):
        # As under vmap, where the batch runs down the rows of each matrix. Constant weights keep those rows apart.
        layers = [dense(pick(left, index), matrix.T) for index, matrix in enumerate(right)]
        return reshape(stack(layers), shape)
    agent = AgentRows(left, right)
    left_cells, right_rows = agent.rows
    is_trivial = a.shape[-1] == 1 or shape[-2:] == (1, 1)
    if isinstance(b, View) and not is_trivial:
        return agent.for_all_agents(_computed_product(a.graph, left_cells, right_rows), shape, a.dtype)
    if not isinstance(b, View) and len(left_cells) <= _MOST_SEPARATE_MATRICES:
        products = []
        for cells, matrix in zip(left_cells, right_rows, strict=True):
            products.append(gather(a.graph, cells).gemm(matrix.T, np.zeros(shape[-1])).cells)
        return agent.for_all_agents(np.stack(products), shape, a.dtype)
    return reshape(total(multiply(pick(left, (..., None)), pick(right, np.s_[:, None])), [2]), shape)


def _agents_share_a_matrix(matrices: Value) -> bool:
    """Whether any of [count, m, k] holds the values of more than one agent."""
    if not isinstance(matrices, View):
        return False
    owners = matrices.ids >> AGENT_SHIFT
    return bool((owners != owners[:, :1, :1]).any())


def _computed_product(graph: PortableGraph, left_cells: Array, right_cells: Array) -> Array:
    """The cells of [count, m, k] times [count, k, n]."""
    if len(left_cells) == 1:
        left_cells, right_cells = left_cells[0], right_cells[0]
    left = gather(graph, left_cells).reshape(left_cells.shape)
    right = gather(graph, right_cells).reshape(right_cells.shape)
    return graph.make("MatMul", [left, right], (*left.shape[:-1], right.shape[-1])).cells


def _gemm(call: OperatorCall) -> Value:
    a = _swapped(call[0]) if call.get("transA") else call[0]
    b = _swapped(call[1]) if call.get("transB") else call[1]
    alpha, beta, c = call.get("alpha", 1.0), call.get("beta", 1.0), call.optional(2)
    if c is not None and beta != 1:
        c = multiply(c, beta)
    if not isinstance(b, View) and not isinstance(c, View) and (c is None or c.shape in (b.shape[1:], (1, b.shape[1]))):
        return linear(a, b.T if alpha == 1 else b.T * alpha, c)
    product = multiply(matmul(a, b), alpha)
    return product if c is None else add(product, c)


def _parse_einsum(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits for the axes that "..." stands for."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms, longest_ellipsis = [], ""
    for term, operand in zip(given.split(","), operands, strict=True):
        count = operand.ndim - len(term.replace("...", "")) if "..." in term else 0
        digits = "0123456789"[10 - count :]
        longest_ellipsis = max(longest_ellipsis, digits, key=len)
        terms.append(term.replace("...", digits))
    if any(len(set(term)) != len(term) for term in terms):
        raise NoFormError(f"takes a diagonal ({equation}), which has no portable form")
    if arrow:
        return terms, result.replace("...", longest_ellipsis)
    used_once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    return terms, longest_ellipsis + "".join(used_once)


def _grouped(value: Value, term: str, sizes: dict[str, int], groups: Sequence[Sequence[str]]) -> Value:
    """An einsum operand with one axis for each group of letters, summed over the letters in no group."""
    letters = list(itertools.chain.from_iterable(groups))
    value = broadcast(value, tuple(sizes[letter] for letter in term))
    value = total(value, [axis for axis, letter in enumerate(term) if letter not in letters])
    kept = [letter for letter in term if letter in letters]
    value = transpose(value, [kept.index(letter) for letter in letters])
    return reshape(value, [math.prod(map(sizes.__getitem__, group)) for group in groups])


def _einsum(call: OperatorCall) -> Value:
    """One matrix product for each operand after the first."""
    terms, result_term = _parse_einsum(call.attributes["equation"], call.inputs)
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, call.inputs, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 1))
    left, left_term = call[0], terms[0]
    for index in range(1, len(terms)):
        right_term = terms[index]
        still_needed = result_term + "".join(terms[index + 1 :])
        shared = [letter for letter in left_term if letter in right_term and letter in still_needed]
        summed = [letter for letter in left_term if letter in right_term and letter not in still_needed]
        rows = [letter for letter in left_term if letter not in right_term and letter in still_needed]
        columns = [letter for letter in right_term if letter not in left_term and letter in still_needed]
        product = matmul(
            _grouped(left, left_term, sizes, [shared, rows, summed]),
            _grouped(call[index], right_term, sizes, [shared, summed, columns]),
        )
        left_term = "".join(shared + rows + columns)
        left = reshape(product, [sizes[letter] for letter in left_term])
    return _grouped(left, left_term, sizes, list(result_term))


def _attention(call: OperatorCall) -> Value:
    query, key, value, mask = call[0], call[1], call[2], call.optional(3)
    cached = any(call.optional(index) is not None for index in (4, 5, 6))
    if cached or call.outputs > 1 or call.get("softcap") or query.ndim != 4 or query.shape[1] != key.shape[1]:
        raise NoFormError("has a cache, a cap, packed or grouped heads. Export the model at opset 20 or below")
    scores = multiply(matmul(query, _swapped(key)), call.get("scale", query.shape[-1] ** -0.5))
    forbidden = np.full(1, -np.inf, np.float32)
    if mask is not None:
        scores = where(mask, scores, forbidden) if mask.dtype.kind == "b" else add(scores, mask)
    if call.get("is_causal"):
        scores = where(np.tri(scores.shape[-2], scores.shape[-1], dtype=bool), scores, forbidden)
    weights = softmax_rows("Softmax", reshape(scores, (-1, scores.shape[-1])))
    return matmul(reshape(weights, scores.shape), value)


REWRITES: dict[str, Rewrite] = {
    "Attention": _attention,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda call: matmul(call[0], call[1]),
}
