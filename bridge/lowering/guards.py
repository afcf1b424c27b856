"""Guards: `Max(t, floor)` with a floor below every value. It changes nothing, and no optimizer merges across it."""

from collections import defaultdict
from collections.abc import Container, Iterable

import numpy as np

from bridge.lowering.graph import PortableTensor

_INNER_FLOOR = -3.2e38


def guard(tensor: PortableTensor, floor: float = _INNER_FLOOR) -> PortableTensor:
    return tensor.graph.make("Max", [tensor], tensor.shape, [np.array([floor])])


def output_floor(index: int) -> float:
    """Sentis 2.1.0 fails to import two outputs that it can prove equal, so each has another floor."""
    return -3e38 + index * 1e35


def upstream(results: Iterable[PortableTensor], given: Container[PortableTensor] = ()) -> list[PortableTensor]:
    """`results` and all that they are computed from, as far back as `given`, in the order in which they were made."""
    found, pending = set(), list(results)
    while pending:
        if (tensor := pending.pop()) not in found:
            found.add(tensor)
            pending.extend(() if tensor in given else tensor.inputs)
    return sorted(found, key=lambda tensor: tensor.number)


def add_guards(results: list[PortableTensor]) -> list[PortableTensor]:
    """The same results, from a graph without the patterns that a Unity runtime gets wrong."""
    tensors = upstream(results)
    users = defaultdict(list)
    for tensor in tensors:
        for source in tensor.inputs:
            users[source].append(tensor)
    safe: dict[PortableTensor, PortableTensor] = {}
    for tensor in tensors:
        inputs = [safe[source] for source in tensor.inputs]
        if tensor.op == "Softplus" and any(user.op != "Tanh" for user in users[tensor]):
            # Barracuda's Softplus is infinite above 88.
            safe[tensor] = inputs[0].apply("Relu") + inputs[0].apply("Abs").apply("Neg").apply("Softplus")
            continue
        if tensor.op == "Mul" and len(inputs) == 2:
            inputs = _factors(inputs[0], inputs[1], any(s.op == "Sigmoid" and len(users[s]) > 1 for s in tensor.inputs))
        elif tensor.op == "Conv" and _merges_wrongly(inputs[0], padded=any(tensor.attributes["pads"])):
            inputs = [guard(inputs[0])]
        unchanged = inputs == list(tensor.inputs)
        safe[tensor] = (
            tensor
            if unchanged
            else tensor.graph.make(tensor.op, inputs, tensor.shape, tensor.weights, **tensor.attributes)
        )
    return [safe[result] for result in results]


def _factors(first: PortableTensor, second: PortableTensor, shared: bool) -> list[PortableTensor]:
    """Up to Inference Engine 2.2, any product with a Sigmoid second is taken for SiLU, and SiLU deletes its Sigmoid."""
    if second.op == "Sigmoid":
        first, second = second, guard(first) if first.op == "Sigmoid" else first
    if first.op == "Sigmoid" and first.inputs[0] is second and shared:
        first = guard(first)
    return [first, second]


def _merges_wrongly(source: PortableTensor, padded: bool) -> bool:
    """Barracuda merges the linear steps before a Conv into it, though the padding must not see their bias."""
    while source.has_constant("Mul") or (source.has_constant("Add") and not padded):
        source = source.inputs[0]
    return source.op == "Conv" or source.has_constant("Add")
