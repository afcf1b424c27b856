"""Turn a list of cells into a real tensor, by the cheapest portable means."""

from itertools import pairwise

import numpy as np

from bridge.arrays import Array
from bridge.lowering.graph import POSITION_BITS, POSITION_MASK, NoFormError, PortableGraph, PortableTensor
from bridge.lowering.shuffle import shuffle

FEW_RUNS = 4
SOME_RUNS = 32
MANY_RUNS = 2048
SMALL_MATRIX = 1 << 14
LARGE_MATRIX = 1 << 22


def run_starts(cells: Array) -> list[int]:
    """Where each run of consecutive cells begins."""
    return [0, *(np.flatnonzero(cells[1:] - cells[:-1] != 1) + 1).tolist()]


def gather(graph: PortableGraph, cells: Array) -> PortableTensor:
    """A tensor whose flat order is that of the flat `cells`. An image that is taken whole stays an image."""
    numbers = cells >> POSITION_BITS
    changes = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
    if not changes:
        return _select(graph.tensors[numbers[0]], cells & POSITION_MASK)
    if len(changes) < SOME_RUNS:
        return join([gather(graph, cells[start:end]) for start, end in pairwise([0, *changes, len(cells)])])
    # Interleaved sources are first laid side by side, which leaves a permutation of one tensor.
    distinct, positions = np.unique(cells, return_inverse=True)
    parts = np.split(distinct, np.flatnonzero(np.diff(distinct >> POSITION_BITS)) + 1)
    return _select(join([gather(graph, part) for part in parts]), positions)


def join(parts: list[PortableTensor]) -> PortableTensor:
    if len(parts) == 1:
        return parts[0]
    if any(len(part.shape) != 3 or part.shape[1:] != parts[0].shape[1:] for part in parts):
        parts = [part.flat() for part in parts]
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return parts[0].graph.make("Concat", parts, shape, axis=1)


def _select(source: PortableTensor, positions: Array) -> PortableTensor:
    if source.op == "Constant":
        return source.graph.batched_constant(source.weights[0][positions])
    starts = run_starts(positions)
    if len(starts) > FEW_RUNS:
        low, high = int(positions.min()), int(positions.max()) + 1
        matrix_size = (high - low) * len(positions)
        if matrix_size > SMALL_MATRIX and len(starts) > SOME_RUNS and (moved := shuffle(source, positions)):
            return moved
        if matrix_size <= (SMALL_MATRIX if len(starts) <= MANY_RUNS else LARGE_MATRIX):
            matrix = positions[:, None] == np.arange(low, high)
            return source.slice(low, high).gemm(matrix, np.zeros(len(positions)))
        if len(starts) > MANY_RUNS:
            raise NoFormError(f"needs {len(positions):,} values in an order too irregular for portable operators")
    runs = pairwise([*starts, len(positions)])
    return join([source.slice(int(positions[start]), int(positions[end - 1]) + 1) for start, end in runs])
