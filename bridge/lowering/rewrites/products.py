"""Gemm, MatMul, Einsum and Attention, with the products of two computed tensors that attention is made of."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.gather import gather
from bridge.lowering.graph import InvalidGraphError, NoFormError, check_size
from bridge.lowering.rewrites.elementwise import add, multiply
from bridge.lowering.rewrites.logic import where
from bridge.lowering.rewrites.reductions import softmax_rows, total
from bridge.lowering.values import AgentRows, Value, View, broadcast, move_axis, pick, reshape, transpose
from bridge.runtimes import RUNTIMES

# For one agent. Spelled out, every multiplication of a matrix product is an element of a tensor.
MAX_SPELLED_OUT = 1 << 18


def _swapped(matrix: Value) -> Value:
    return move_axis(matrix, -1, -2)


def matmul(a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return pick(matmul(a, pick(b, (..., None))), (..., 0))
    if a.ndim == 1:
        return pick(matmul(pick(a, None), b), (..., 0, slice(None)))
    if a.shape[-1] != b.shape[-2]:
        raise InvalidGraphError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    outer = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*outer, a.shape[-2], b.shape[-1])
    if not isinstance(b, View):
        # The exporter expands shared weights along the batch axis.
        first = b[(0,) * (b.ndim - 2)]
        if b.ndim == 2 or (b == first).all():
            return broadcast(dense(a, first.T), shape)
        if not isinstance(a, View):
            check_size(shape)
            return np.asarray(a @ b)
    elif not isinstance(a, View):
        return _swapped(matmul(_swapped(b), _swapped(a)))
    assert isinstance(a, View)
    if isinstance(b, View):
        if math.prod(shape) * a.shape[-1] > MAX_SPELLED_OUT * a.graph.agents:
            return _kept(broadcast(a, (*outer, *a.shape[-2:])), broadcast(b, (*outer, *b.shape[-2:])))
        if min(shape[-2:]) > 1:
            a.graph.warn(
                "attention-spelled-out",
                f"{a.graph.place} multiplies two computed matrices, as attention does. It was spelled out in "
                "portable operators, which gives the same values but costs more time for each decision.",
            )
    return total(multiply(pick(a, (..., None)), pick(b, (..., None, slice(None), slice(None)))), [len(shape) - 1])


def _kept(a: Value, b: Value) -> Value:
    """A native MatMul. Every Sentis and Inference Engine version ran torch's attention correctly; Barracuda did not."""
    lanes = AgentRows(reshape(a, (-1, *a.shape[-2:])), reshape(b, (-1, *b.shape[-2:])))
    graph, able = lanes.graph, [runtime.name for runtime in RUNTIMES if runtime.family == "sentis"]
    if unable := [runtime.name for runtime in graph.targets if runtime.name not in able]:
        raise NoFormError(
            "multiplies two computed matrices, as attention does, and is too large to spell out in portable operators. "
            f"It is not known to run on {', '.join(unable)}. Choose a --target that can take it: {', '.join(able)}",
            "target-needed",
        )
    graph.warn(
        "operator-kept",
        f"{graph.place} (attention) has no portable form at this size. It was kept because every chosen target is "
        "known to run it; do not use this file with Barracuda.",
        tuple(runtime.name for runtime in graph.targets),
    )
    left, right = (gather(graph, cells.ravel()).reshape(cells.shape) for cells in lanes.rows)
    product = graph.make("MatMul", [left, right], (*left.shape[:2], right.shape[2]))
    return lanes.for_all_agents(product.flat().cells, (*a.shape[:-1], b.shape[-1]), a.dtype)


def _gemm(call: OperatorCall) -> Value:
    a = _swapped(call[0]) if call.get("transA") else call[0]
    b = _swapped(call[1]) if call.get("transB") else call[1]
    alpha, beta, c = call.get("alpha", 1.0), call.get("beta", 1.0), call.optional(2)
    if c is not None and beta != 1:
        c = multiply(c, beta)
    if not isinstance(b, View) and not isinstance(c, View) and (c is None or c.shape in (b.shape[1:], (1, b.shape[1]))):
        return dense(a, b.T if alpha == 1 else b.T * alpha, c)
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
