"""What a model declares, under the names that Unity looks for. Reading it never fails, however broken the model."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import onnx
from onnx import numpy_helper

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Behavior, Sensor
from bridge.errors import InputError
from bridge.runner.session import open_engine
from bridge.runtimes.operators import RANDOM

Layout = Literal["plain", "channel_last", "swapped"]

# One agent's share of an input, in floats, beyond which we allocate nothing for it.
MAX_ROW = 1 << 23
_NUMBERED = re.compile(f"({contract.OBSERVATION_PREFIX}|{contract.VISUAL_OBSERVATION_PREFIX})(0|[1-9][0-9]{{0,2}})")
_KEEPS_AXES = frozenset(("Identity", "Cast", "Add", "Sub", "Mul", "Div"))


@dataclass(frozen=True)
class Input:
    """`name` is as the file spells it. `dims` holds a size, the name of a dynamic axis, or "" for an unnamed one.

    `layout` is what the graph expects: an image as [H, W, C] (`channel_last`), or a buffer as Barracuda fills it
    (`swapped`).
    """

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...]
    used: bool
    layout: Layout

    @cached_property
    def row(self) -> tuple[int, ...]:
        """The shape for one agent. Sentis takes any dynamic axis but the first as 1."""
        return tuple(size if isinstance(size, int) else 1 for size in self.dims[1:])

    @cached_property
    def sensed(self) -> tuple[int, ...]:
        """The shape of the sensor that feeds this input."""
        return (self.row[2], *self.row[:2]) if self.layout == "channel_last" else self.row

    def full(self, agents: int, value: float) -> Array:
        return np.full((agents, *self.row) if self.dims else (), value, self.dtype)


@dataclass(frozen=True)
class Constant:
    """`listed` says that it is a graph output; `computed_by` names its operator where it is not simply stored."""

    values: tuple[int, ...]
    dtype: np.dtype[Any]
    listed: bool
    computed_by: str | None = None


@dataclass(frozen=True)
class Signature:
    """Keys are names without TensorFlow's `:0`. `outputs` gives the file's spelling of each one that has a producer.

    `tensors` and `metadata` are the file's other names. `random` says that the graph has random operators.
    """

    inputs: dict[str, Input]
    outputs: dict[str, str]
    output_dtypes: dict[str, np.dtype[Any]]
    constants: dict[str, Constant]
    unproduced: tuple[str, ...]
    tensors: tuple[str, ...]
    metadata: tuple[str, ...]
    tensorflow: bool
    random: bool

    def number(self, name: str) -> int:
        """The value of a constant, or 0 if there is none."""
        return self.constants[name].values[0] if name in self.constants else 0

    @property
    def foreign(self) -> bool:
        """Whether nothing shows that the file was made for ML-Agents."""
        return not self.constants and not any(name in self.outputs for name in contract.ACTION_OUTPUTS)

    @property
    def legacy(self) -> bool:
        """Whether this is format 2."""
        return self.number(contract.VERSION_NUMBER) == contract.LEGACY_FORMAT

    @property
    def single_output(self) -> bool:
        """Whether the actions are in the oldest output, `action`, for want of the named ones."""
        return contract.LEGACY_ACTION in self.outputs and not any(n in self.outputs for n in contract.ACTION_OUTPUTS)

    @property
    def unsized(self) -> bool:
        """Whether there are actions whose size constant is missing."""
        sized = contract.SIZED_OUTPUTS.items()
        return any(size not in self.constants and name in self.outputs for size, names in sized for name in names)

    @property
    def memory_size(self) -> int:
        return max(self.number(contract.MEMORY_SIZE), 0)

    @cached_property
    def sensor_inputs(self) -> dict[str, int | None]:
        """The inputs that sensors fill, each with the number in its name."""
        found: dict[str, int | None] = {}
        for name, value in self.inputs.items():
            match = _NUMBERED.fullmatch(name)
            if match and match[1] == contract.OBSERVATION_PREFIX:
                if not self.legacy or len(value.row) == 2:
                    found[name] = int(match[2])
            elif self.legacy and (match or name == contract.VECTOR_OBSERVATION):
                found[name] = int(match[2]) if match else None
        return found

    @cached_property
    def sensor_order(self) -> tuple[str | None, ...]:
        """The input for each sensor, or None for a sensor that the model does not read.

        Format 2 records only the places of buffers, so images are put before its one joined vector.
        """
        numbers = self.sensor_inputs
        placed = {n or 0: name for name, n in numbers.items() if name.startswith(contract.OBSERVATION_PREFIX)}
        loose = sorted(set(numbers) - set(placed.values()), key=lambda name: (numbers[name] is None, numbers[name]))
        order: list[str | None] = []
        while placed or loose:
            order.append(placed.pop(len(order), None) or (loose.pop(0) if loose else None))
        return tuple(order)

    @cached_property
    def behavior(self) -> Behavior:
        """The agent that the model expects. Format 2 shows all its branches as one, since it records only their sum."""
        sensors = tuple(
            Sensor(self.inputs[name].sensed, name) if name else Sensor((0,), "not read") for name in self.sensor_order
        )
        if self.single_output:
            size = self.number(contract.LEGACY_ACTION_SHAPE)
            continuous, sizes = (size, ()) if self.number(contract.LEGACY_IS_CONTINUOUS) > 0 else (0, (size,))
        else:
            continuous, discrete = self.number(contract.CONTINUOUS_SHAPE), self.constants.get(contract.DISCRETE_SHAPE)
            sizes = discrete.values if discrete else ()  # type: ignore[assignment]
        branches: tuple[int, ...] = () if sum(sizes) <= 0 else (sum(sizes),) if self.legacy else sizes
        return Behavior(sensors, max(continuous, 0), branches)

    def action_outputs(self, deterministic: bool) -> tuple[str, str]:
        """The names under which Unity looks for continuous and for discrete actions."""
        if self.single_output:
            return contract.LEGACY_ACTION, contract.LEGACY_ACTION
        if deterministic:
            return contract.DETERMINISTIC_CONTINUOUS, contract.DETERMINISTIC_DISCRETE
        return contract.CONTINUOUS, contract.DISCRETE


def read_signature(model: onnx.ModelProto) -> Signature:
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    producers: dict[str, onnx.NodeProto] = {}
    readers: dict[str, list[onnx.NodeProto]] = {}
    random = False
    for node in graph.node:
        random = random or node.op_type in RANDOM
        for name in node.output:
            producers[name] = node
        for name in node.input:
            readers.setdefault(name, []).append(node)
    inputs = {
        contract.unity_name(value.name): _input(value, readers) for value in graph.input if value.name not in weights
    }
    known = {*weights, *producers, *(value.name for value in inputs.values())}
    produced = [value for value in graph.output if value.name in known]
    outputs = {contract.unity_name(value.name): value.name for value in produced}

    constants = {}
    for name in contract.CONSTANTS:
        spelling = outputs.get(name, name)
        value, computed_by = _stored(spelling, weights, producers), None
        if value is None and name in outputs and spelling in producers:
            value, computed_by = _computed(model, spelling, list(inputs.values())), producers[spelling].op_type
        if value is not None and 0 < value.size <= MAX_ROW and value.dtype.kind in "biuf":
            numbers = tuple(int(number) if math.isfinite(number) else 0 for number in value.ravel().tolist())
            constants[name] = Constant(numbers, value.dtype, name in outputs, computed_by)

    return Signature(
        inputs=inputs,
        outputs=outputs,
        output_dtypes={contract.unity_name(value.name): _dtype(value) for value in produced},
        constants=constants,
        unproduced=tuple(value.name for value in graph.output if value.name not in known),
        tensors=(*weights, *producers),
        metadata=tuple(entry.key for entry in model.metadata_props if isinstance(entry.key, str)),
        tensorflow=model.producer_name == "tf2onnx",
        random=random,
    )


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    except KeyError:
        return np.dtype(np.float32)


def _input(value: onnx.ValueInfoProto, readers: dict[str, list[onnx.NodeProto]]) -> Input:
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param)
        for dim in value.type.tensor_type.shape.dim
    )
    layout: Layout = "plain"
    first = _first_readers(value.name, readers) if len(dims) > 2 else []
    if len(dims) == 4:
        tensorflow = value.name.startswith(contract.VISUAL_OBSERVATION_PREFIX) and value.name != contract.unity_name(
            value.name
        )
        if tensorflow or (first and all(_transposes(node, [0, 3, 1, 2]) for node in first)):
            layout = "channel_last"
    elif len(dims) == 3 and first and all(_transposes(node, [0, 2, 1]) for node in first):
        then = [after for node in first for name in node.output for after in _first_readers(name, readers)]
        if then and all(node.op_type in ("Reshape", "Flatten") for node in then):
            layout = "swapped"
    return Input(value.name, _dtype(value), dims, value.name in readers, layout)


def _first_readers(name: str, readers: dict[str, list[onnx.NodeProto]]) -> list[onnx.NodeProto]:
    """The nodes that read the values of `name`, looking past a short run of casts and scalings."""
    nodes: list[onnx.NodeProto] = []
    for _ in range(8):
        nodes = [node for node in readers.get(name, ()) if node.op_type != "Shape"]
        if len(nodes) != 1 or nodes[0].op_type not in _KEEPS_AXES or not nodes[0].output:
            break
        name = nodes[0].output[0]
    return nodes


def _transposes(node: onnx.NodeProto, order: list[int]) -> bool:
    return node.op_type == "Transpose" and any(list(attribute.ints) == order for attribute in node.attribute)


def _stored(name: str, weights: dict[str, onnx.TensorProto], producers: dict[str, onnx.NodeProto]) -> Array | None:
    """The value of an initializer or a Constant node, through any Identity nodes."""
    for _ in range(len(producers)):
        if name in weights or name not in producers or producers[name].op_type != "Identity":
            break
        name = next(iter(producers[name].input), "")
    with contextlib.suppress(ValueError, TypeError, KeyError, IndexError, OverflowError):
        value: Any = weights.get(name)
        if value is None and producers[name].op_type == "Constant":
            value = onnx.helper.get_attribute_value(producers[name].attribute[0])
        if isinstance(value, onnx.TensorProto):
            return None if value.data_location == value.EXTERNAL else numpy_helper.to_array(value)
        return None if value is None else np.asarray(value)
    return None


def _computed(model: onnx.ModelProto, name: str, inputs: Sequence[Input]) -> Array | None:
    """The value that ML-Agents 3.0 would find: it runs the model on zeros."""
    if can_probe(model, inputs):
        with contextlib.suppress(InputError):
            return np.asarray(open_engine(model)({value.name: value.full(1, 0) for value in inputs})[name])
    return None


def can_probe(model: onnx.ModelProto, inputs: Sequence[Input]) -> bool:
    """Whether running the model on made-up inputs is sure to end, and those inputs to fit in memory."""
    loops = any(node.op_type in ("Loop", "Scan", "If") for node in model.graph.node)
    sized = all(len(value.dims) <= 8 and math.prod(max(n, 1) for n in value.row) <= MAX_ROW for value in inputs)
    return sized and not loops and all(value.dtype.kind in "biuf" for value in inputs)
