"""A constant matrix applied along the last axis. The order of the features is folded into the weights."""

import numpy as np

from bridge.arrays import Array
from bridge.lowering.gather import FEW_RUNS, SMALL_MATRIX, gather, run_starts
from bridge.lowering.graph import POSITION_BITS, InvalidGraphError, PortableGraph, PortableTensor, check_size
from bridge.lowering.values import AgentRows, Value, View, move_axis, reshape

FEW_LANES = 4


def dense(x: Value, weight: Array, bias: Array | None = None) -> Value:
    """`x @ weight.T + bias`, for `weight` [out, in] and `bias` [out]."""
    if weight.ndim != 2 or weight.shape[1] != x.shape[-1]:
        raise InvalidGraphError(f"weights of shape {list(weight.shape)} do not fit an input of shape {list(x.shape)}")
    bias = np.zeros(len(weight), weight.dtype) if bias is None else bias.reshape(len(weight))
    check_size([*x.shape[:-1], len(weight)])
    if not isinstance(x, View):
        return np.asarray(x @ weight.T + bias, x.dtype)
    lanes = AgentRows(reshape(x, (-1, x.shape[-1])))
    (cells,) = lanes.rows
    count = len(cells)
    if count > 1 and count * count * weight.size <= SMALL_MATRIX:
        result = _gemm(x.graph, cells.ravel(), np.kron(np.eye(count), weight), np.tile(bias, count)).cells
    elif count <= FEW_LANES:
        result = np.stack([_gemm(x.graph, lane, weight, bias).cells for lane in cells])
    else:
        result = _shared(x.graph, cells, weight, bias)
    return lanes.for_all_agents(result, (*x.shape[:-1], len(weight)), x.dtype)


def dense_along(x: Value, axis: int, weight: Array) -> Value:
    return move_axis(dense(move_axis(x, axis, -1), weight), -1, axis)


def _gemm(graph: PortableGraph, cells: Array, weight: Array, bias: Array) -> PortableTensor:
    known, values = graph.constants_at(cells)
    if known.any():
        bias = bias + weight[:, known] @ values[known]
        if known.all():
            return graph.batched_constant(bias)
        cells, weight = cells[~known], weight[:, ~known]
    if len(run_starts(cells)) <= FEW_RUNS:
        return gather(graph, cells).gemm(weight, bias)
    stored = np.unique(cells)
    parts = np.split(stored, np.flatnonzero(np.diff(stored >> POSITION_BITS)) + 1)
    if sum(part[-1] - part[0] for part in parts) <= 2 * len(stored) + SMALL_MATRIX // len(weight):
        # Zero weights for the features in between cost less than picking the others out.
        stored = np.concatenate([np.arange(part[0], part[-1] + 1) for part in parts])
    positions = np.searchsorted(stored, cells)
    folded = np.zeros((len(weight), len(stored)), np.float32)
    if np.bincount(positions).max() == 1:
        folded[:, positions] = weight
    else:
        np.add.at(folded.T, positions, weight.T)
    return gather(graph, stored).gemm(folded, bias)


def _shared(graph: PortableGraph, cells: Array, weight: Array, bias: Array) -> Array:
    """Many lanes, such as the entities of a buffer, share one copy of the weights as the kernel of a convolution."""
    lanes, features = np.argsort(cells[:, 0], kind="stable"), np.argsort(cells[0], kind="stable")
    cells, weight = cells[lanes][:, features], weight[:, features]
    count, width = cells.shape
    if len(run_starts(cells.T.ravel())) <= len(run_starts(cells.ravel())):
        source = gather(graph, cells.T.ravel())
        image = source if len(source.shape) == 3 and source.shape[0] == width else source.reshape((width, count, 1))
        product = image.conv(weight[:, :, None, None], bias)
    else:
        product = gather(graph, cells.ravel()).reshape((1, count, width)).conv(weight[:, None, None], bias)
    result = np.empty((count, len(weight)), np.int64)
    result[lanes] = product.cells.reshape(len(weight), count).T
    return result
