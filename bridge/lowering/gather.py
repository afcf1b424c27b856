"""Turn cells into a real tensor: each source's share is selected from it, and the shares are concatenated."""

import math
from itertools import pairwise

import numpy as np

from bridge.arrays import Array
from bridge.lowering.graph import POSITION_BITS, POSITION_MASK, PortableGraph, PortableTensor, split_by_tensor
from bridge.lowering.selection import concat, select

# Up to this many values, the file may as well hold a number for each.
_SMALL = 512
_MOST_PIECES = 8


def gather(graph: PortableGraph, cells: Array) -> PortableTensor:
    """A tensor whose flat order is that of `cells`, in whichever shape comes cheapest.

    A tensor that is taken whole is returned as it is. The shape of `cells` only helps to find where sources meet.
    """
    numbers = cells >> POSITION_BITS
    flat_numbers = numbers.ravel()
    run_starts = np.flatnonzero(np.diff(flat_numbers, prepend=-1))
    if len(run_starts) == 1:
        return _from_one_source(graph, cells)

    run_sources = flat_numbers[run_starts]
    shapes = [cells.shape]
    # Where the first source comes again, the pattern may repeat: a concatenation along an axis that was flattened.
    starts_of_first = run_starts[run_sources == run_sources[0]]
    if len(starts_of_first) > 1 and cells.size % starts_of_first[1] == 0:
        period = starts_of_first[1]
        shapes.append((cells.size // period, period))
    for shape in shapes:
        axis, edges = _best_split([numbers.reshape(shape)] * len(shape))
        if len(edges) <= 2 * len(np.unique(run_sources)) + 4:
            return _in_parts(graph, cells.reshape(shape), axis, edges)

    # Sources that interleave irregularly are first laid side by side, which leaves a selection from one tensor.
    distinct, positions = np.unique(cells.ravel(), return_inverse=True)
    shares = [gather(graph, share) for share in split_by_tensor(distinct)]
    return select(join(shares), positions)


def join(parts: list[PortableTensor], outer: int = 1) -> PortableTensor:
    """`parts`, each seen as [outer, the rest], concatenated along the second axis."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for axis in range(1, len(first.sizes)):
        if math.prod(first.sizes[:axis]) == outer and all(_agree_but_for(axis, first, part) for part in parts):
            return concat(parts, axis)
    return concat([part.reshape((part.size // outer,)) for part in parts], 1)


def _agree_but_for(axis: int, first: PortableTensor, second: PortableTensor) -> bool:
    """Whether two tensors can be concatenated along `axis` as they are."""
    if first.rows != second.rows or len(first.shape) != len(second.shape):
        return False
    return first.resized(axis, 0) == second.resized(axis, 0)


def storage_order(cells: Array) -> Array:
    """The order in which the flat `cells` are stored, if one tensor holds each of them once; otherwise their own."""
    order = np.argsort(cells)
    is_one_tensor = cells[order[0]] >> POSITION_BITS == cells[order[-1]] >> POSITION_BITS
    if is_one_tensor and np.diff(cells[order]).all():
        return order
    return np.arange(len(cells))


def _from_one_source(graph: PortableGraph, cells: Array) -> PortableTensor:
    """`gather` for cells that are all in one tensor.

    Pieces of it may have been moved differently and then concatenated, as a map and tiled numbers are. Each such
    piece is cheaper to select alone.
    """
    flat = cells.ravel()
    if cells.size > _SMALL and cells.ndim > 1 and (np.diff(flat) != 1).any():
        patterns = []
        for axis in range(cells.ndim):
            first_of_each = cells[tuple(slice(None if other == axis else 1) for other in range(cells.ndim))]
            patterns.append(cells - first_of_each)
        axis, edges = _best_split(patterns)
        if 2 < len(edges) <= _MOST_PIECES + 1:
            return _in_parts(graph, cells, axis, edges)
    return _select_from(graph.tensor_of(flat[0]), flat & POSITION_MASK)


def _best_split(labels: list[Array]) -> tuple[int, list[int]]:
    """Find the axis that splits the cells into the fewest parts, and where along it those parts begin and end.

    `labels` has an array for each axis. A new part begins wherever that array changes along that axis.
    """
    candidates = []
    for axis, array in enumerate(labels):
        others = tuple(other for other in range(array.ndim) if other != axis)
        changes = np.flatnonzero(np.diff(array, axis=axis).any(others)) + 1
        if changes.size:
            candidates.append((axis, [0, *changes.tolist(), array.shape[axis]]))
    return min(candidates, key=lambda candidate: len(candidate[1]), default=(0, []))


def _in_parts(graph: PortableGraph, cells: Array, axis: int, edges: list[int]) -> PortableTensor:
    parts = [gather(graph, cells.take(range(start, end), axis)) for start, end in pairwise(edges)]
    return join(parts, outer=math.prod(cells.shape[:axis]))


def _select_from(source: PortableTensor, positions: Array) -> PortableTensor:
    if source.op != "Constant":
        return select(source, positions)
    if len(positions) <= _SMALL:
        return source.graph.batched_constant(source.weights[0][positions])
    _, first_places, ranks = np.unique(positions, return_index=True, return_inverse=True)
    # In order of appearance, so that constants which do not repeat need no moving.
    order = np.argsort(first_places)
    distinct = source.graph.batched_constant(source.weights[0][positions[first_places[order]]])
    return select(distinct, np.argsort(order)[ranks])
