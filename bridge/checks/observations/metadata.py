"""What is known of training's observations, kept in a model's `metadata_props`, which Unity never reads.

The value is JSON: {"format": 1, "sensors": {"0": {"source": ..., "mean": ..., "std": ..., "low": ..., "high": ...}}}.
Sensors are numbered as their `obs_i` inputs. Each array is a list over the sensor's flattened values, or one number
that stands for all. A null, a missing array and the rest of a list that stops short are unknown.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from bridge.arrays import Array
from bridge.behavior import Sensor

METADATA_KEY = "mlagents_bridge.observations"
FORMAT = 1
# Metadata of this size did no harm on any runtime. More has not been tried.
MAX_BYTES = 25_000
MAX_VALUES = 4096

_ARRAYS = ("mean", "std", "low", "high")


@dataclass(frozen=True, eq=False)
class TrainingSensor:
    """One sensor as training saw it, in the units that Unity must send. Arrays are flat, with NaN where unknown.

    `source` says where `mean` and `std` come from: "normalizer", "recording", or "" if there are none. `low` and
    `high` are the bounds of the observation space.
    """

    source: str
    mean: Array
    std: Array
    low: Array
    high: Array


def write_training(model: onnx.ModelProto, sensors: Mapping[int, TrainingSensor]) -> None:
    """Put `sensors` into the model's metadata. If they do not fit in `MAX_BYTES`, each keeps its first values."""
    count = MAX_VALUES
    while sensors and count:
        entries = {str(index): _entry(sensor, count) for index, sensor in sensors.items()}
        text = json.dumps({"format": FORMAT, "sensors": entries}, separators=(",", ":"))
        if len(text) <= MAX_BYTES:
            model.metadata_props.add(key=METADATA_KEY, value=text)
            return
        count = count * 3 // 4


def read_training(model: onnx.ModelProto, sensors: Sequence[Sensor]) -> dict[int, TrainingSensor]:
    """What a model with these sensors records of training, by sensor. A record that we cannot read counts as none."""
    texts = [entry.value for entry in model.metadata_props if entry.key == METADATA_KEY]
    if not texts or len(texts[0]) > MAX_BYTES:
        return {}
    found = {}
    try:
        record = json.loads(texts[0])
        if record["format"] != FORMAT:
            return {}
        for index, sensor in enumerate(sensors):
            entry = record["sensors"].get(str(index))
            if entry:
                size = min(sensor.size, MAX_VALUES)
                arrays = {name: _array(entry.get(name), size) for name in _ARRAYS}
                found[index] = TrainingSensor(source=str(entry.get("source", "")), **arrays)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return {}
    return found


def _entry(sensor: TrainingSensor, count: int) -> dict[str, Any]:
    entry: dict[str, Any] = {"source": sensor.source}
    for name in _ARRAYS:
        values = getattr(sensor, name)[:count]
        if not np.isfinite(values).any():
            continue
        numbers = [float(f"{value:.7g}") if np.isfinite(value) else None for value in values]
        is_uniform = len(set(numbers)) == 1 and len(values) == len(getattr(sensor, name))
        entry[name] = numbers[0] if is_uniform else numbers
    return entry


def _array(stored: object, size: int) -> Array:
    values = np.full(size, np.nan)
    if isinstance(stored, list):
        values[: len(stored)] = np.array(stored, np.float64)
    elif stored is not None:
        values[:] = np.array(stored, np.float64)
    return np.where(np.isfinite(values), values, np.nan)
