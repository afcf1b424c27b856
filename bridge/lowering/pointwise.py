"""Line up the operands of an operator that works value by value, so that the file broadcasts as the source does."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.lowering.gather import gather
from bridge.lowering.graph import PortableGraph, PortableTensor, Shape, compact
from bridge.lowering.refusals import check_size
from bridge.lowering.values import AgentRows, Value, View, agent_axis, as_value, broadcast, move_axis, reshape

Recipe = Callable[..., PortableTensor]

# A portable tensor has at most this many axes after axis 0.
_MOST_AXES = 3


@dataclass
class _Operand:
    """One agent's share of an operand: cells if it is computed, else numbers. Repeats are left to broadcasting."""

    array: Array
    is_computed: bool


def pointwise(recipe: Recipe, *operands: Value | float, dtype: Any = None) -> Value:
    """Apply an elementwise operator to operands of which at least one is computed.

    `recipe` makes its nodes. It gets a portable tensor or an array for each operand, in shapes that broadcast.
    """
    values = [as_value(value) for value in operands]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    check_size(shape)
    views = [value for value in values if isinstance(value, View)]
    largest = max(views, key=lambda view: view.size)
    dtype = dtype or largest.dtype
    if 0 in shape:
        return np.zeros(shape, dtype)

    # The agents' axis goes first. Without one, each element is a row of its own.
    values = [_with_rank(value, len(shape)) for value in values]
    padded_largest = _with_rank(largest, len(shape))
    assert isinstance(padded_largest, View)
    axis = agent_axis(padded_largest)
    if axis is None:
        values = [reshape(broadcast(value, shape), (-1,)) for value in values]
    else:
        values = [move_axis(value, axis, 0) for value in values]
    rows_shape = np.broadcast_shapes(*(value.shape for value in values))

    # A constant with a single row is the same for every agent, so it is not split among them.
    by_row = {}
    for index, value in enumerate(values):
        if isinstance(value, View) or len(value) > 1:
            by_row[index] = broadcast(value, (rows_shape[0], *value.shape[1:]))
    agent = AgentRows(*by_row.values())
    shares = dict(zip(by_row, agent.rows, strict=True))
    lined_up = []
    for index, value in enumerate(values):
        array = shares[index] if index in shares else np.asarray(value)
        lined_up.append(_Operand(compact(array), isinstance(value, View)))
    cells = _for_one_agent(agent.graph, recipe, lined_up)
    cells = np.broadcast_to(cells, (len(agent.rows[0]), *rows_shape[1:]))
    result = agent.for_all_agents(cells, rows_shape, dtype)
    return reshape(result, shape) if axis is None else move_axis(result, 0, axis)


def _with_rank(value: Value, rank: int) -> Value:
    """`value` with leading axes of size 1, as broadcasting adds them."""
    return reshape(value, (1,) * (rank - value.ndim) + value.shape)


def _for_one_agent(graph: PortableGraph, recipe: Recipe, operands: list[_Operand]) -> Array:
    """The cells of the result.

    Order means nothing to such an operator, so it works in the order in which its largest operand is stored. That is
    how an image stays channel-first while the source scales it channel-last.
    """
    shape = np.broadcast_shapes(*(operand.array.shape for operand in operands))
    computed = [operand for operand in operands if operand.is_computed]
    largest = max(computed, key=lambda operand: operand.array.size)
    flat = largest.array.ravel()
    is_in_order = bool((flat[1:] > flat[:-1]).all())
    if not is_in_order and all(operand.array.size in (1, math.prod(shape)) for operand in operands):
        order = np.argsort(flat, kind="stable")
        if flat.size > 1 and np.diff(flat[order]).all():  # A repeated cell has no place of its own.
            reordered = []
            for operand in operands:
                array = operand.array.ravel()
                reordered.append(_Operand(array[order] if array.size > 1 else array, operand.is_computed))
            cells = np.empty(flat.size, np.int64)
            cells[order] = _run(graph, recipe, reordered)
            return cells.reshape(shape)
    axis_order = list(range(len(shape)))
    if not is_in_order and largest.array.shape == shape:
        axis_order.sort(key=lambda axis: -_stride(largest.array, axis))
    transposed = [_Operand(operand.array.transpose(axis_order), operand.is_computed) for operand in operands]
    return _run(graph, recipe, transposed).transpose(np.argsort(axis_order))


def _stride(cells: Array, axis: int) -> int:
    """How far apart neighbors along `axis` are stored."""
    line = np.moveaxis(cells, axis, -1)[(0,) * (cells.ndim - 1)]
    steps = np.abs(np.diff(line))
    return int(steps[steps > 0].min()) if steps.any() else 0


def _run(graph: PortableGraph, recipe: Recipe, operands: list[_Operand]) -> Array:
    """Add the recipe's nodes to the graph, with axes merged until they fit a portable tensor. Returns its cells."""
    shape = np.broadcast_shapes(*(operand.array.shape for operand in operands))
    blocks = _blocks(operands, shape)
    while len(blocks) > _MOST_AXES:
        # Two blocks become one if each operand that varies along either is repeated along both.
        neighbors = [first + second for first, second in itertools.pairwise(blocks)]
        axes = min(neighbors, key=lambda pair: _size(shape, pair))
        for operand in operands:
            if _size(operand.array.shape, axes) > 1:
                wider = [shape[axis] if axis in axes else size for axis, size in enumerate(operand.array.shape)]
                operand.array = np.broadcast_to(operand.array, wider)
        blocks = _blocks(operands, shape)

    tensors = {index: gather(graph, operand.array) for index, operand in enumerate(operands) if operand.is_computed}
    largest = max(tensors.values(), key=lambda tensor: tensor.size)
    sizes, block_of_axis = _common_sizes(largest, operands, shape, blocks)
    arguments: list[Any] = []
    for index, operand in enumerate(operands):
        own_shape = []
        for size, block in zip(sizes[1:], block_of_axis[1:], strict=True):
            own_shape.append(size if _size(operand.array.shape, block) > 1 else 1)
        if operand.is_computed:
            arguments.append(tensors[index].reshape(own_shape))
        else:
            arguments.append(operand.array.reshape(own_shape if operand.array.size > 1 else ()))
    result = recipe(*arguments)
    return np.broadcast_to(result.cells.reshape(result.sizes), sizes).reshape(shape)


def _size(shape: Shape, axes: list[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _blocks(operands: list[_Operand], shape: Shape) -> list[list[int]]:
    """The axes, in runs along which the same operands vary. Each run can be one axis of the file."""

    def who_varies(axis: int) -> list[bool]:
        return [operand.array.shape[axis] > 1 for operand in operands]

    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    return [list(run) for _, run in itertools.groupby(long_axes, who_varies)] or [[]]


def _common_sizes(
    largest: PortableTensor, operands: list[_Operand], shape: Shape, blocks: list[list[int]]
) -> tuple[Shape, list[list[int]]]:
    """Choose the `sizes` of the result, and give the block that each of them lies in.

    The largest operand's own sizes are taken if none of them spans two blocks, which saves a Reshape.
    """
    block_sizes = [_size(shape, block) for block in blocks]
    block_ends = list(itertools.accumulate(block_sizes, operator.mul))
    axis_ends = list(itertools.accumulate(largest.sizes, operator.mul))
    fits = set(block_ends) <= set(axis_ends)
    if largest.rows > 1:
        # Along axis 0 no tensor can be broadcast, and no constant can vary.
        fits = fits and all(operand.is_computed == (_size(operand.array.shape, blocks[0]) > 1) for operand in operands)
    if fits:
        return largest.sizes, [blocks[int(np.searchsorted(block_ends, end))] for end in axis_ends]
    return (1, *block_sizes), [[], *blocks]
