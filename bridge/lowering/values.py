"""What a tensor of the source graph is while it is lowered: a numpy constant, or a view of portable tensors.

A view has the source tensor's shape and says, for each element, which cell of which portable tensor holds it and which
agent it belongs to. Moving data is then numpy on that map, and costs the result nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bridge.arrays import Array
from bridge.lowering.graph import PortableGraph, Shape, compact
from bridge.lowering.refusals import NoFormError, check_size

AGENT_SHIFT = 48
CELL_MASK = (1 << AGENT_SHIFT) - 1


@dataclass(frozen=True)
class View:
    """A computed tensor of the source graph. Each of `ids` names a cell, and the agent whose value it is.

    `dtype` is the source's. Portable tensors hold integers and booleans as floats.
    """

    graph: PortableGraph
    ids: Array
    dtype: np.dtype[Any]

    @property
    def shape(self) -> Shape:
        return tuple(self.ids.shape)

    @property
    def ndim(self) -> int:
        return int(self.ids.ndim)

    @property
    def size(self) -> int:
        return int(self.ids.size)


Value: TypeAlias = View | Array


def as_value(value: Value | float) -> Value:
    """`value`, with a plain number made an array."""
    return value if isinstance(value, View) else np.asarray(value)


def with_agent(cells: Array, agents: Array) -> Array:
    """The ids of `cells` as the values of `agents`. The two arrays broadcast."""
    # On Windows, numpy 1 makes 32-bit integers by default, and the shift would leave nothing of them.
    ids: Array = cells | (agents.astype(np.int64) << AGENT_SHIFT)
    return ids


def move(value: Value, how: Callable[[Array], Any]) -> Value:
    """Rearrange a value with a numpy function that does no arithmetic."""
    if isinstance(value, View):
        return fold_if_constant(View(value.graph, np.asarray(how(value.ids)), value.dtype))
    return np.asarray(how(value))


def reshape(value: Value, shape: Sequence[int]) -> Value:
    return move(value, lambda array: array.reshape(shape))


def expand_dims(value: Value, axes: int | Sequence[int]) -> Value:
    return move(value, lambda array: np.expand_dims(array, axes))


def squeeze(value: Value, axes: int | tuple[int, ...] | None) -> Value:
    return move(value, lambda array: array.squeeze(axes))


def transpose(value: Value, order: Sequence[int]) -> Value:
    return move(value, lambda array: array.transpose(order))


def move_axis(value: Value, source: int, destination: int) -> Value:
    if source == destination:  # The usual case, for which numpy's is slow.
        return move(value, np.asarray)
    return move(value, lambda array: np.moveaxis(array, source, destination))


def pick(value: Value, index: Any) -> Value:
    """`value[index]`."""
    return move(value, lambda array: array[index])


def pick_along(value: Value, axis: int, index: Any) -> Value:
    """`value[:, :, index]`, with `index` at `axis`."""
    earlier_axes = (slice(None),) * (axis % value.ndim)
    return pick(value, (*earlier_axes, index))


def crop(value: Value, shape: Sequence[int]) -> Value:
    """The first `shape[axis]` entries along each axis."""
    return pick(value, tuple(slice(size) for size in shape))


def broadcast(value: Value, shape: Shape) -> Value:
    check_size(shape)
    if value.shape == shape:
        return value
    return move(value, lambda array: np.broadcast_to(array, shape))


def retype(value: Value, dtype: Any) -> Value:
    """Change the type of values that the new type already holds exactly."""
    return View(value.graph, value.ids, np.dtype(dtype)) if isinstance(value, View) else value.astype(dtype)


def combine(values: Sequence[Value], how: Callable[[list[Array]], Any]) -> Value:
    """Rearrange several values into one. A constant placed among computed values joins its neighbors' agent."""
    views = [value for value in values if isinstance(value, View)]
    if not views:
        return np.asarray(how([np.asarray(value) for value in values]))
    graph = views[0].graph
    # Until they have an agent, the constants' cells are marked by having every bit flipped.
    parts = [value.ids if isinstance(value, View) else ~_constant_cells(graph, value) for value in values]
    ids = np.asarray(how(parts))
    is_constant = ids < 0
    if is_constant.any():
        agents = ids >> AGENT_SHIFT
        for axis in reversed(range(ids.ndim)):
            highest = agents.max(axis, keepdims=True)
            if ((agents == highest) | (agents < 0)).all():
                agents = np.broadcast_to(highest, ids.shape)
        ids = np.where(is_constant, with_agent(~ids, np.maximum(agents, 0)), ids)
    return fold_if_constant(View(graph, ids, views[0].dtype))


def concatenate(values: Sequence[Value], axis: int) -> Value:
    """As numpy's, except that an empty value may have any shape, as in torch."""
    parts = [value for value in values if value.size]
    if not parts:
        return values[0]
    check_size([sum(part.size for part in parts)])
    if len(parts) == 1:
        return parts[0]
    return combine(parts, lambda arrays: np.concatenate(arrays, axis))


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    """`values` joined along a new axis."""
    stacked = concatenate([expand_dims(value, 0) for value in values], 0)
    return move_axis(stacked, 0, axis)


def _constant_cells(graph: PortableGraph, constant: Array) -> Array:
    """Give `constant` cells. Equal values share one, so that every agent reads the same and zero is cell zero."""
    if not constant.any():
        return np.zeros(constant.shape, np.int64)
    distinct, positions = np.unique(constant, return_inverse=True)
    return np.where(constant == 0, 0, graph.constant(distinct).cells[positions.reshape(constant.shape)])


def fold_if_constant(view: View) -> Value:
    """`view` as an array if all of its cells are constants, and else as it is."""
    if view.size and view.graph.tensor_of(view.ids.item(0) & CELL_MASK).op != "Constant":
        return view  # The usual case, decided without reading every id.
    is_constant, values = view.graph.constants_at(view.ids.ravel() & CELL_MASK)
    if not is_constant.all():
        return view
    return values.reshape(view.shape).astype(view.dtype)


class AgentRows:
    """Operands cut down to one agent's share, for an operator that treats each row (entry of axis 0) alone.

    The source runs here with several agents. Each row must belong to one of them, and all must have the same rows;
    otherwise the network really mixes agents, and no file can serve another batch size. `rows` holds one agent's rows
    of each operand: cells for a view, and numbers for a constant.
    """

    def __init__(self, *operands: Value) -> None:
        views = [value for value in operands if isinstance(value, View)]
        self.graph = views[0].graph
        self.rows = [value.ids if isinstance(value, View) else value for value in operands]
        # For each agent, the numbers of its rows.
        self._rows_of_agent: Array | None = None
        if self.graph.agents == 1:
            return
        owners = views[0].ids.reshape(len(views[0].ids), -1)[:, 0] >> AGENT_SHIFT
        for view in views:
            agent_of_element = view.ids.reshape(len(owners), -1) >> AGENT_SHIFT
            if (agent_of_element != owners[:, None]).any():
                raise mixed_agents()
        counts = np.bincount(owners)
        self._agents = np.flatnonzero(counts)
        if counts.max() * len(self._agents) != len(owners):
            raise mixed_agents()
        self._rows_of_agent = np.argsort(owners, kind="stable").reshape(len(self._agents), -1)
        for index, value in enumerate(operands):
            contents = value.ids & CELL_MASK if isinstance(value, View) else value
            by_agent = contents[self._rows_of_agent]
            is_number = by_agent[0] == by_agent[0]  # False for NaN.
            if ((by_agent[1:] != by_agent[0]) & is_number).any():
                raise mixed_agents()
            self.rows[index] = by_agent[0]

    def for_all_agents(self, cells: Array, shape: Sequence[int], dtype: Any) -> View:
        """The operator's result, from the cells that hold one agent's, row by row."""
        if self._rows_of_agent is not None:
            cells = cells.reshape(self._rows_of_agent.shape[1], -1)
            ids = np.empty((self._rows_of_agent.size, cells.shape[1]), np.int64)
            ids[self._rows_of_agent] = with_agent(cells, self._agents[:, None, None])
            cells = ids
        return View(self.graph, cells.reshape(shape), np.dtype(dtype))


def agent_axis(view: View) -> int | None:
    """The one axis along which the agents follow each other, or None if there is no such axis."""
    if view.ndim == 0:
        return None
    if view.graph.agents == 1:
        return 0
    changing = [axis for axis, size in enumerate(compact(view.ids >> AGENT_SHIFT).shape) if size > 1]
    if len(changing) > 1:
        return None
    return changing[0] if changing else 0


def mixed_agents() -> NoFormError:
    """The refusal of an operator that works across agents."""
    return NoFormError(
        "mixes the rows of a batch, or treats them differently. In Unity each row is another agent, so no operator may "
        "work along the batch axis; a layer left in training mode is the usual cause",
        "mixes-agents",
    )


def as_rows(value: Value, axes: Sequence[int]) -> tuple[Value, Shape]:
    """`value` as [rows, elements along `axes`], and the shape of the other axes, which the rows run over."""
    others = [axis for axis in range(value.ndim) if axis not in axes]
    outer_shape = tuple(value.shape[axis] for axis in others)
    return reshape(transpose(value, [*others, *axes]), (math.prod(outer_shape), -1)), outer_shape
