"""End each output in the way that every runtime imports: a guard of its own, then only Reshape or ArgMax."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.errors import InputError
from bridge.lowering.bounds import upper_bound
from bridge.lowering.cost import DecisionCost, node_cost
from bridge.lowering.gather import gather, join
from bridge.lowering.graph import PortableGraph, PortableTensor, Shape
from bridge.lowering.guards import add_guards, guard, output_floor, upstream
from bridge.lowering.refusals import NoFormError, lowering_of
from bridge.lowering.values import AGENT_SHIFT, AgentRows, Value, View, mixed_agents, reshape
from bridge.lowering.writer import write

MAX_INDEX = 4096
_COSTLY_RATIO = 4
_UNNOTICED_NANOSECONDS = 500_000


def finish(
    graph: PortableGraph, inputs: Mapping[str, Shape], outputs: Mapping[str, Shape | None], values: Sequence[Value]
) -> onnx.ModelProto:
    """The model whose outputs have these `values`. A shape is for one agent, and None marks a constant output."""
    results: list[PortableTensor] = []
    for (name, shape), value in zip(outputs.items(), values, strict=True):
        graph.place = f"the output {name!r}"
        with lowering_of(f"The output {name!r}"):
            if shape is None:
                results.append(_constant_output(graph, name, value))
            else:
                results.append(_computed_output(graph, name, value, tuple(shape), len(results)))
    warn_if_costly(graph, results)
    with lowering_of("The graph"):
        return write(inputs, dict(zip(outputs, add_guards(results), strict=True)))


def warn_if_costly(graph: PortableGraph, results: Sequence[PortableTensor]) -> None:
    """Warn, naming the worst layer, if computing `results` costs several times what the source network does."""
    costs: dict[str, DecisionCost] = defaultdict(DecisionCost)
    for tensor in upstream(results):
        if tensor.inputs:
            operand_shapes = [source.shape for source in tensor.inputs] + [array.shape for array in tensor.weights]
            costs[tensor.place] += node_cost(tensor.op, tensor.size, operand_shapes)
    ours = sum(cost.nanoseconds for cost in costs.values())
    network = sum(cost.nanoseconds for cost in graph.source_costs.values())
    if ours > _COSTLY_RATIO * network + _UNNOTICED_NANOSECONDS and network:
        worst = max(costs, key=lambda place: costs[place].nanoseconds - graph.source_costs[place].nanoseconds)
        graph.warn(
            "costly-layer",
            f"A decision costs about {ours / network:.0f} times what the network itself does. The largest part of that "
            f"is {worst}, which in the portable form takes {costs[worst]}. If the game slows down, make that layer "
            "smaller or replace it.",
        )


def _constant_output(graph: PortableGraph, name: str, value: Value) -> PortableTensor:
    if isinstance(value, View):
        raise InputError(f"The output {name!r} must be a constant, but it depends on the inputs.")
    return graph.make("Identity", (), value.shape, [value.astype(np.float32)], output=name)


def _computed_output(graph: PortableGraph, name: str, value: Value, shape: Shape, index: int) -> PortableTensor:
    cells = output_cells(value)
    if cells.size != math.prod(shape):
        raise InputError(
            f"The output {name!r} has shape {list(value.shape)} for {graph.agents} agent(s), "
            f"but {list(shape)} for each was expected."
        )
    floor = output_floor(index)
    if value.dtype.kind in "iu":
        return join([_index(graph, cell, floor) for cell in cells.reshape(-1, 1)]).reshape(shape)
    result = gather(graph, cells)
    if len(shape) == 3:
        # Such a Reshape may need a Transpose, which cannot follow the guard.
        return guard(result.reshape(shape), floor)
    return guard(result.flat(), floor).reshape(shape)


def output_cells(value: Value) -> Array:
    """One agent's share of a computed output, flat."""
    if isinstance(value, View):
        first_seen = np.unique(value.ids >> AGENT_SHIFT, return_index=True)[1]
        if len(first_seen) != value.graph.agents or (np.diff(first_seen) < 0).any():
            raise mixed_agents()
        return AgentRows(reshape(value, (-1,))).rows[0]
    raise no_input()


def no_input() -> NoFormError:
    """The refusal of an output that is constant."""
    return NoFormError(
        "does not depend on any input, so the agent would always do the same. The forward pass probably went through "
        "numpy or .item(), which tracing cannot follow. Keep it in torch, or export the submodule that is",
        "constant-action",
    )


def _index(graph: PortableGraph, cell: Array, floor: float) -> PortableTensor:
    """The whole number in one `cell` as an int64 output. ArgMax is the only portable source of an integer."""
    scores = graph.argmax_scores.get(graph.tensor_of(cell[0]))
    if scores is None:
        number = gather(graph, cell).flat()
        highest = upper_bound(number)
        if not highest < MAX_INDEX:
            raise NoFormError(
                f"is an integer with no known limit below {MAX_INDEX}. Clamp it to the size of its branch"
            )
        choices = np.arange(max(int(highest), 0) + 1)
        # Minus the distance to each choice is highest at the number itself.
        scores = number.gemm(np.ones((len(choices), 1)), -choices).apply("Abs") * -1.0
    if scores.op == "Slice":
        # The branches then share one guard.
        (start,), (end,) = scores.attributes["starts"], scores.attributes["ends"]
        scores = guard(scores.inputs[0], floor).slice(1, start, end)
    else:
        scores = guard(scores, floor)
    return graph.make("ArgMax", [scores], (1,), axis=1, keepdims=1)
