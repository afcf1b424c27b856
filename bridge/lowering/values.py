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
from bridge.lowering.graph import POSITION_BITS, NoFormError, PortableGraph, Shape, check_size, compact

AGENT_SHIFT = 48
CELL_MASK = (1 << AGENT_SHIFT) - 1


@dataclass(frozen=True)
class View:
    """`dtype` is the source's. Portable tensors hold integers and booleans as floats."""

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


def with_agent(cells: Array, agents: Array) -> Array:
    """The ids of `cells` as the values of `agents`. The two arrays broadcast."""
    # On Windows, numpy 1 makes 32-bit integers by default, and the shift would leave nothing of them.
    return cells | (agents.astype(np.int64) << AGENT_SHIFT)


def move(value: Value, how: Callable[[Array], Any]) -> Value:
    """Rearrange a value with a numpy function that does no arithmetic."""
    if isinstance(value, View):
        return settled(View(value.graph, np.asarray(how(value.ids)), value.dtype))
    return np.asarray(how(value))


def reshape(value: Value, shape: Sequence[int]) -> Value:
    return move(value, lambda array: array.reshape(shape))


def transpose(value: Value, order: Sequence[int]) -> Value:
    return move(value, lambda array: array.transpose(order))


def move_axis(value: Value, source: int, destination: int) -> Value:
    return move(value, lambda array: np.moveaxis(array, source, destination))


def pick(value: Value, index: Any) -> Value:
    """`value[index]`."""
    return move(value, lambda array: array[index])


def pick_along(value: Value, axis: int, index: Any) -> Value:
    """`value[:, :, index]`, with `index` at `axis`."""
    return pick(value, (*[slice(None)] * (axis % value.ndim), index))


def broadcast(value: Value, shape: Shape) -> Value:
    check_size(shape)
    return value if value.shape == shape else move(value, lambda array: np.broadcast_to(array, shape))


def retype(value: Value, dtype: Any) -> Value:
    """Change the type of values that the new type already holds exactly."""
    return View(value.graph, value.ids, np.dtype(dtype)) if isinstance(value, View) else value.astype(dtype)


def combine(values: Sequence[Value], how: Callable[[list[Array]], Any]) -> Value:
    """Rearrange several values into one. A constant placed among computed values joins its neighbors' agent."""
    views = [value for value in values if isinstance(value, View)]
    if not views:
        return np.asarray(how([np.asarray(value) for value in values]))
    view, graph = views[0], views[0].graph
    # Until they have an agent, the constants' cells are marked by having every bit flipped.
    ids = np.asarray(how([value.ids if isinstance(value, View) else ~_cells(graph, value) for value in values]))
    is_constant = ids < 0
    if is_constant.any():
        agents = ids >> AGENT_SHIFT
        for axis in reversed(range(ids.ndim)):
            highest = agents.max(axis, keepdims=True)
            if ((agents == highest) | (agents < 0)).all():
                agents = np.broadcast_to(highest, ids.shape)
        ids = np.where(is_constant, with_agent(~ids, np.maximum(agents, 0)), ids)
    return settled(View(graph, ids, view.dtype))


def concatenate(values: Sequence[Value], axis: int) -> Value:
    values = [value for value in values if value.size] or values[:1]
    check_size([sum(value.size for value in values)])
    return values[0] if len(values) == 1 else combine(values, lambda arrays: np.concatenate(arrays, axis))


def stack(values: Sequence[Value]) -> Value:
    """Along a new first axis."""
    return concatenate([pick(value, None) for value in values], 0)


def _cells(graph: PortableGraph, constant: Array) -> Array:
    """Equal constants share a cell, so that every agent's copy reads the same and zero is always cell zero."""
    if not constant.any():
        return np.zeros(constant.shape, np.int64)
    distinct, positions = np.unique(constant, return_inverse=True)
    return np.where(constant == 0, 0, graph.constant(distinct).cells[positions.reshape(constant.shape)])


def settled(view: View) -> Value:
    """A view that has nothing computed left in it is a constant again."""
    if view.size and view.graph.tensors[(view.ids.item(0) & CELL_MASK) >> POSITION_BITS].op != "Constant":
        return view
    known, values = view.graph.constants_at(view.ids.ravel() & CELL_MASK)
    return values.reshape(view.shape).astype(view.dtype) if known.all() else view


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
            if (view.ids.reshape(len(owners), -1) >> AGENT_SHIFT != owners[:, None]).any():
                raise mixed_agents()
        counts = np.bincount(owners)
        self._agents = np.flatnonzero(counts)
        if counts.max() * len(self._agents) != len(owners):
            raise mixed_agents()
        self._rows_of_agent = np.argsort(owners, kind="stable").reshape(len(self._agents), -1)
        for index, value in enumerate(operands):
            by_agent = (value.ids & CELL_MASK if isinstance(value, View) else value)[self._rows_of_agent]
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
    """`value` as [rows, elements along `axes`], and the shape that the rows had."""
    others = [axis for axis in range(value.ndim) if axis not in axes]
    outer_shape = tuple(value.shape[axis] for axis in others)
    return reshape(transpose(value, [*others, *axes]), (math.prod(outer_shape), -1)), outer_shape
