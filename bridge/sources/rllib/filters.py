"""Reading the statistics of a MeanStdFilter, whose entries have had several names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import MAX_SIZE, space_too_large
from bridge.errors import InputError
from bridge.sources.rllib.saved import MeanStdFilter, as_dict
from bridge.sources.rllib.spaces import decode_array

FILTER_EPSILON = 1e-6


def read_filter(state: Mapping[str, Any], label: str, epsilon: float = FILTER_EPSILON) -> MeanStdFilter:
    """A filter from the state of a new-stack or old-stack connector, or from the attributes of a pickled one."""
    centers = _first_of(state, "de_mean_to_zero", "demean")
    scales = _first_of(state, "de_std_to_one", "destd")
    moments = []
    seen = 0
    remaining_size = 2 * MAX_SIZE
    for statistics in _running_stats(_first_of(state, "running_stats", "rs")):
        count = int(_first_of(statistics, "num_pushes", "_n"))
        mean = decode_array(_first_of(statistics, "mean_array", "_M"))
        # Whatever its name, this is the sum of squared deviations.
        squares = decode_array(_first_of(statistics, "sum_sq_diff_array", "std_array", "_S"))
        remaining_size -= mean.size + squares.size
        if remaining_size < 0:
            raise space_too_large(label)
        std = np.sqrt(np.maximum(squares, 0) / max(count - 1, 1)) + epsilon
        if not centers:
            mean = np.zeros_like(mean)
        if not scales:
            std = np.ones_like(std)
        moments.append((np.asarray(mean), np.asarray(std)))
        seen = max(seen, count)
    if seen < 2:
        raise InputError(
            f"The MeanStdFilter in {label} has seen no observations, so it is not the one that training used. Its "
            "statistics were not synchronized from the workers, or the checkpoint was saved before training.",
            code="empty-filter",
        )
    clip = _first_of(state, "clip_by_value", "clip")
    return MeanStdFilter(tuple(moments), float(clip) if clip else None, seen)


def _running_stats(value: Any) -> list[Mapping[str, Any]]:
    """A filter's RunningStat for each leaf of the observation, however they are nested."""
    if isinstance(value, Record) or (isinstance(value, dict) and "num_pushes" in value):
        return [as_dict(value)]
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if not isinstance(value, list | tuple):
        raise TypeError("a filter has no statistics")
    found = []
    for part in value:
        found += _running_stats(part)
    return found


def _first_of(state: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        if name in state:
            return state[name]
    raise KeyError(names[0])
