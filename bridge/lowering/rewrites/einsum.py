"""Einsum, as one matrix product for each operand after the first."""

import itertools
import math
import string
from collections.abc import Sequence

from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.refusals import NoFormError
from bridge.lowering.rewrites.products import matmul
from bridge.lowering.rewrites.reductions import reduce_sum
from bridge.lowering.values import Value, broadcast, reshape, transpose


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits for the axes that "..." stands for."""
    left_side, arrow, right_side = equation.replace(" ", "").partition("->")
    terms = []
    longest_ellipsis = ""
    for term, operand in zip(left_side.split(","), operands, strict=True):
        if "..." in term:
            count = operand.ndim - len(term.replace("...", ""))
            # The last digits, since broadcasting lines axes up from the end.
            digits = string.digits[len(string.digits) - count :]
            longest_ellipsis = max(longest_ellipsis, digits, key=len)
            term = term.replace("...", digits)
        if len(set(term)) != len(term):
            raise NoFormError(f"takes a diagonal ({equation}), which has no portable form")
        terms.append(term)
    if arrow:
        return terms, right_side.replace("...", longest_ellipsis)
    used_once = sorted(letter for letter in left_side if letter.isalpha() and left_side.count(letter) == 1)
    return terms, longest_ellipsis + "".join(used_once)


def _grouped(value: Value, term: str, sizes: dict[str, int], groups: Sequence[Sequence[str]]) -> Value:
    """An operand with one axis for each group of letters, summed over the letters in no group."""
    wanted = list(itertools.chain.from_iterable(groups))
    value = broadcast(value, tuple(sizes[letter] for letter in term))
    value = reduce_sum(value, [axis for axis, letter in enumerate(term) if letter not in wanted])
    kept = [letter for letter in term if letter in wanted]
    value = transpose(value, [kept.index(letter) for letter in wanted])
    shape = []
    for group in groups:
        shape.append(math.prod(sizes[letter] for letter in group))
    return reshape(value, shape)


def _einsum(call: OperatorCall) -> Value:
    terms, result_term = _parse(call.attributes["equation"], call.inputs)
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, call.inputs, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 1))

    left, left_term = call[0], terms[0]
    for index in range(1, len(terms)):
        right, right_term = call[index], terms[index]
        still_needed = result_term + "".join(terms[index + 1 :])
        # Each letter's part in the product of [stacked, rows, summed] and [stacked, summed, columns].
        in_both = [letter for letter in left_term if letter in right_term]
        stacked = [letter for letter in in_both if letter in still_needed]
        summed = [letter for letter in in_both if letter not in still_needed]
        rows = [letter for letter in left_term if letter not in in_both and letter in still_needed]
        columns = [letter for letter in right_term if letter not in in_both and letter in still_needed]
        product = matmul(
            _grouped(left, left_term, sizes, [stacked, rows, summed]),
            _grouped(right, right_term, sizes, [stacked, summed, columns]),
        )
        left_term = "".join(stacked + rows + columns)
        left = reshape(product, [sizes[letter] for letter in left_term])
    return _grouped(left, left_term, sizes, list(result_term))


REWRITES: dict[str, Rewrite] = {"Einsum": _einsum}
