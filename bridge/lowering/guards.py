"""Rewrite the patterns that a Unity runtime gets wrong, mostly with guards.

A guard is `Max(t, floor)` with a floor below every value. It changes nothing, and no optimizer merges across it.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable

import numpy as np

from bridge.lowering.graph import GUARD_FLOOR, PortableTensor

_Users = dict[PortableTensor, list[PortableTensor]]
# Gives a tensor's replacement from the tensor, its replaced inputs, and the users of every tensor.
_Replacer = Callable[[PortableTensor, list[PortableTensor], _Users], PortableTensor]


def guard(tensor: PortableTensor, floor: float = GUARD_FLOOR) -> PortableTensor:
    """`tensor` behind a guard."""
    return tensor.graph.make("Max", [tensor], tensor.shape, [np.array([floor])])


def output_floor(index: int) -> float:
    """Sentis 2.1.0 fails to import two outputs that it can prove equal, so each has another floor."""
    return -3e38 + index * 1e35


def upstream(results: Iterable[PortableTensor], given: Container[PortableTensor] = ()) -> list[PortableTensor]:
    """`results` and all that they are computed from, as far back as `given`, in the order in which they were made."""
    found = set()
    pending = list(results)
    while pending:
        tensor = pending.pop()
        if tensor not in found:
            found.add(tensor)
            if tensor not in given:
                pending.extend(tensor.inputs)
    return sorted(found, key=lambda tensor: tensor.number)


def add_guards(results: list[PortableTensor]) -> list[PortableTensor]:
    """The same results, from a graph that every runtime computes correctly."""
    if any(tensor.op == "Conv" for tensor in upstream(results)):
        results = _replace_each(results, _without_rotation)
    return _replace_each(results, _guarded)


def _replace_each(results: list[PortableTensor], replacer: _Replacer) -> list[PortableTensor]:
    tensors = upstream(results)
    users: _Users = defaultdict(list)
    for tensor in tensors:
        for source in tensor.inputs:
            users[source].append(tensor)
    replaced: dict[PortableTensor, PortableTensor] = {}
    for tensor in tensors:
        replaced[tensor] = replacer(tensor, [replaced[source] for source in tensor.inputs], users)
    return [replaced[result] for result in results]


def _without_rotation(tensor: PortableTensor, inputs: list[PortableTensor], _users: object) -> PortableTensor:
    """Beside a Conv, Barracuda takes a Reshape from (a, b, c) to (b, c, a) or (c, a, b) for a change of layout."""
    if tensor.op != "Reshape" or not _rotates(inputs[0].shape, tensor.shape):
        return tensor.with_inputs(inputs)
    (source,) = inputs
    count = tensor.size // tensor.rows
    flat = source.reshape_unmerged((count,))
    if count == 1:
        # Every shape of ones is its own rotation, so the value is doubled on the way.
        doubled = source.graph.make("Gather", [flat], (2,), [np.zeros(2, np.int64)], axis=1)
        return doubled.reshape_unmerged((2, 1, 1)).slice(1, 0, 1)
    if not _rotates(flat.shape, tensor.shape):
        return flat.reshape_unmerged(tensor.shape)
    return flat.reshape_unmerged((count, 1, 1)).swap_axes(1, 1 + tensor.shape.index(count))


def _rotates(old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> bool:
    a, b, c = (*old_shape, 1, 1)[:3]
    return new_shape in ((b, c, a), (c, a, b))


def _guarded(tensor: PortableTensor, inputs: list[PortableTensor], users: _Users) -> PortableTensor:
    """`tensor` on its new `inputs`, with whatever guard it needs before it."""
    if tensor.op == "Softplus" and any(user.op != "Tanh" for user in users[tensor]):
        # Barracuda's Softplus is infinite above 88.
        return inputs[0].apply("Relu") + inputs[0].apply("Abs").apply("Neg").apply("Softplus")
    if tensor.op == "Mul" and len(inputs) == 2:
        shares_sigmoid = any(source.op == "Sigmoid" and len(users[source]) > 1 for source in tensor.inputs)
        return tensor.with_inputs(_factors(*inputs, shares_sigmoid=shares_sigmoid))
    if len(inputs) == 1 and _needs_guard(tensor, inputs[0], is_shared=len(users[tensor.inputs[0]]) > 1):
        return tensor.with_inputs([guard(inputs[0])])
    return tensor.with_inputs(inputs)


def _factors(first: PortableTensor, second: PortableTensor, *, shares_sigmoid: bool) -> list[PortableTensor]:
    """Up to Inference Engine 2.2, any product with a Sigmoid second is taken for SiLU, and SiLU deletes its Sigmoid."""
    if first.op == second.op == "Sigmoid":
        second = guard(second)
    elif second.op == "Sigmoid":
        first, second = second, first
    if first.op == "Sigmoid" and first.inputs[0] is second and shares_sigmoid:
        first = guard(first)
    return [first, second]


def _needs_guard(tensor: PortableTensor, source: PortableTensor, *, is_shared: bool) -> bool:
    """Whether an optimizer would merge `tensor` wrongly, or at a cost, with what comes before it."""
    if _reorders(tensor):
        # Barracuda 2 merges two reorderings, and the first one's other users then read the merged result.
        return is_shared and _reorders(source)
    steps = []  # The constant Add and Mul nodes just before `tensor`, which an optimizer looks through.
    while source.has_constant("Add") or source.has_constant("Mul"):
        steps.append(source)
        source = source.inputs[0]
    if tensor.op == "Conv":
        # Barracuda merges the linear steps before a Conv into it, though the padding must not see their bias.
        pads_a_bias = any(tensor.attributes["pads"]) and any(step.op == "Add" for step in steps)
        return source.op == "Conv" or pads_a_bias or any(map(_varies_only_along_width, steps))
    if tensor.op == "Gemm" and source.op == "Gemm":
        # Sentis multiplies the two matrices, however narrow the step between them.
        middle, inputs = source.weights[0].shape
        outputs = len(tensor.weights[0])
        return bool(inputs * outputs > middle * (inputs + outputs))
    if tensor.has_constant("Add") or tensor.has_constant("Mul"):
        if tensor.shape != tensor.inputs[0].shape:
            # The constant is wider than the tensor, and would be merged into a layer that is not.
            return bool(steps) or source.op in ("Conv", "Gemm")
        return source.op == "Conv" and _varies_only_along_width(tensor)
    return False


def _reorders(tensor: PortableTensor) -> bool:
    return tensor.op in ("Reshape", "Transpose") or (tensor.op == "Softmax" and len(tensor.shape) > 1)


def _varies_only_along_width(step: PortableTensor) -> bool:
    """Barracuda takes the values of such a constant for one for each filter."""
    constant = step.weights[0]
    return bool(constant.size == constant.shape[-1] > 1)
