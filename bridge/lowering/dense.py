"""A constant matrix applied along the last axis. The order of the features is folded into the weights."""

import operator

import numpy as np

from bridge.arrays import Array
from bridge.lowering.gather import gather, storage_order
from bridge.lowering.graph import PortableGraph, PortableTensor, split_by_tensor
from bridge.lowering.pointwise import pointwise
from bridge.lowering.refusals import InvalidGraphError, check_size
from bridge.lowering.selection import run_starts
from bridge.lowering.values import AgentRows, Value, View, move_axis, pick, reshape

_FEW_RUNS = 4
# So many weights cost less than one more node.
_FEW_WEIGHTS = 1 << 10


def dense(x: Value, weight: Array, bias: Array | None = None) -> Value:
    """`x @ weight.T + bias`, for `weight` [out, in] and `bias` [out]."""
    if weight.ndim != 2 or weight.shape[1] != x.shape[-1]:
        raise InvalidGraphError(f"weights of shape {list(weight.shape)} do not fit an input of shape {list(x.shape)}")
    bias = np.zeros(len(weight), weight.dtype) if bias is None else bias.reshape(len(weight))
    check_size([*x.shape[:-1], len(weight)])
    if not isinstance(x, View):
        return np.asarray(x @ weight.T + bias, x.dtype)
    if weight.size > _FEW_WEIGHTS and only_selects(weight):
        selected = pick(x, (..., weight.argmax(1)))
        if not isinstance(selected, View):
            return np.asarray(selected + bias, x.dtype)
        return pointwise(operator.add, selected, bias) if bias.any() else selected
    agent = AgentRows(reshape(x, (-1, x.shape[-1])))
    (cells,) = agent.rows
    if len(cells) == 1:
        result = _on_one_row(x.graph, cells[0], weight, bias).cells
    else:
        result = _on_rows(x.graph, cells, weight, bias)
    return agent.for_all_agents(result, (*x.shape[:-1], len(weight)), x.dtype)


def dense_along(x: Value, axis: int, weight: Array) -> Value:
    """`dense` along another axis, with no bias."""
    return move_axis(dense(move_axis(x, axis, -1), weight), -1, axis)


def only_selects(matrix: Array) -> bool:
    """Whether each row holds a single one, and zeros."""
    if np.count_nonzero(matrix[0]) != 1:
        return False
    return bool(np.count_nonzero(matrix) == len(matrix) and (matrix.max(1) == 1).all())


def _on_one_row(graph: PortableGraph, cells: Array, weight: Array, bias: Array) -> PortableTensor:
    """One Gemm. Constant features go into its bias, and the order of scattered ones into its weights."""
    is_constant, values = graph.constants_at(cells)
    if is_constant.any():
        bias = bias + weight[:, is_constant] @ values[is_constant]
        if is_constant.all():
            return graph.batched_constant(bias)
        cells, weight = cells[~is_constant], weight[:, ~is_constant]
    if len(run_starts(cells)) <= _FEW_RUNS:
        return gather(graph, cells).gemm(weight, bias)
    stored = np.unique(cells)
    shares = split_by_tensor(stored)
    skipped = sum(share[-1] - share[0] + 1 for share in shares) - len(stored)
    if skipped * len(weight) <= _FEW_WEIGHTS:
        # Zero weights for the features in between cost less than picking the others out.
        stored = np.concatenate([np.arange(share[0], share[-1] + 1) for share in shares])
    positions = np.searchsorted(stored, cells)
    folded = np.zeros((len(weight), len(stored)), np.float32)
    if np.bincount(positions).max() == 1:
        folded[:, positions] = weight
    else:
        np.add.at(folded.T, positions, weight.T)
    return gather(graph, stored).gemm(folded, bias)


def _on_rows(graph: PortableGraph, cells: Array, weight: Array, bias: Array) -> Array:
    """Many rows, such as the entities of a buffer, go through one Gemm as if each were an agent."""
    row_order, feature_order = storage_order(cells[:, 0]), storage_order(cells[0])
    product = gather(graph, cells[row_order][:, feature_order]).gemm(weight[:, feature_order], bias)
    return product.cells.reshape(product.sizes)[np.argsort(row_order)]
