"""What a model declares, under the names that Unity looks for. Reading it never fails, however broken the model."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Behavior, Sensor
from bridge.errors import InputError
from bridge.onnx_graph import GraphIndex, Node, to_array
from bridge.runner.session import open_engine
from bridge.runtimes.operators import RANDOM

InputLayout = Literal["plain", "channel_last", "swapped"]

# One agent's share of an input, in floats, beyond which we allocate nothing for it.
MAX_ROW = 1 << 23
_NUMBERED = re.compile(f"({contract.OBSERVATION_PREFIX}|{contract.VISUAL_OBSERVATION_PREFIX})(0|[1-9][0-9]{{0,2}})")
_COPIES = frozenset(("Identity", "Cast"))
_COPIES_AND_SCALINGS = _COPIES | {"Add", "Sub", "Mul", "Div"}


@dataclass(frozen=True)
class ModelInput:
    """One input of a model file.

    `name` is as the file spells it. `dims` holds a size, the name of a dynamic axis, or "" for an unnamed one.
    `layout` is what the graph expects: an image as [H, W, C] (`channel_last`), or a buffer as Barracuda fills it
    (`swapped`).
    """

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...]
    used: bool
    layout: InputLayout

    @cached_property
    def row(self) -> tuple[int, ...]:
        """The shape for one agent. Sentis takes any dynamic axis but the first as 1."""
        return tuple(size if isinstance(size, int) else 1 for size in self.dims[1:])

    @cached_property
    def sensed(self) -> tuple[int, ...]:
        """The shape of the sensor that feeds this input."""
        if self.layout == "channel_last":
            height, width, channels = self.row
            return (channels, height, width)
        return self.row

    @property
    def fillable(self) -> bool:
        """Whether it holds numbers, and few enough of them to allocate."""
        size = math.prod(max(length, 1) for length in self.row)
        return self.dtype.kind in "biuf" and size <= MAX_ROW

    def full(self, agents: int, value: float) -> Array:
        """An array for this input that holds `value` everywhere."""
        shape = (agents, *self.row) if self.dims else ()
        return np.full(shape, value, self.dtype)


@dataclass(frozen=True)
class ContractConstant:
    """One of the contract's constants, such as `memory_size`.

    `listed` says that it is a graph output; `computed_by` names its operator where it is not simply stored.
    """

    values: tuple[int, ...]
    dtype: np.dtype[Any]
    listed: bool
    computed_by: str | None = None


@dataclass(frozen=True)
class Signature:
    """The inputs, outputs and constants of a model, by their names without TensorFlow's `:0`.

    `outputs` gives the file's spelling of each output that has a producer. `tensors` and `metadata` are the file's
    other names. `random` says that the graph has random operators, and `runnable` that running it on made-up inputs
    is sure to end and to fit in memory.
    """

    inputs: dict[str, ModelInput]
    outputs: dict[str, str]
    output_dtypes: dict[str, np.dtype[Any]]
    constants: dict[str, ContractConstant]
    unproduced: tuple[str, ...]
    tensors: tuple[str, ...]
    metadata: tuple[str, ...]
    tensorflow: bool
    random: bool
    runnable: bool

    def number(self, name: str) -> int:
        """The value of a constant, or 0 if there is none."""
        if name not in self.constants:
            return 0
        return self.constants[name].values[0]

    def has_output(self, names: Iterable[str]) -> bool:
        """Whether any of these names is an output."""
        return not self.outputs.keys().isdisjoint(names)

    @property
    def foreign(self) -> bool:
        """Whether nothing shows that the file was made for ML-Agents."""
        return not self.constants and not self.has_output(contract.ACTION_OUTPUTS)

    @property
    def legacy(self) -> bool:
        """Whether this is format 2."""
        return self.number(contract.VERSION_NUMBER) == contract.LEGACY_FORMAT

    @property
    def single_output(self) -> bool:
        """Whether the actions are in the oldest output, `action`, for want of the named ones."""
        return contract.LEGACY_ACTION in self.outputs and not self.has_output(contract.ACTION_OUTPUTS)

    @property
    def unsized(self) -> bool:
        """Whether there are actions whose size constant is missing."""
        for size, outputs in contract.SIZED_OUTPUTS.items():
            if size not in self.constants and self.has_output(outputs):
                return True
        return False

    @property
    def memory_size(self) -> int:
        """The number of floats that Unity keeps for each agent."""
        return max(self.number(contract.MEMORY_SIZE), 0)

    @cached_property
    def sensor_inputs(self) -> dict[str, int | None]:
        """The inputs that sensors fill, each with the number in its name."""
        found: dict[str, int | None] = {}
        for name, value in self.inputs.items():
            match = _NUMBERED.fullmatch(name)
            if match and match[1] == contract.OBSERVATION_PREFIX:
                # Format 2 uses these names for buffers only.
                if not self.legacy or len(value.row) == 2:
                    found[name] = int(match[2])
            elif match and self.legacy:
                found[name] = int(match[2])
            elif name == contract.VECTOR_OBSERVATION and self.legacy:
                found[name] = None
        return found

    @cached_property
    def other_inputs(self) -> dict[str, ModelInput]:
        """The inputs that no sensor fills."""
        return {name: value for name, value in self.inputs.items() if name not in self.sensor_inputs}

    @cached_property
    def sensor_order(self) -> tuple[str | None, ...]:
        """The input for each sensor, or None for a sensor that the model does not read.

        Format 2 records only the places of buffers, so images are put before its one joined vector.
        """
        by_place = {}
        images = {}
        for name, number in self.sensor_inputs.items():
            if number is None:
                continue
            if name.startswith(contract.OBSERVATION_PREFIX):
                by_place[number] = name
            else:
                images[number] = name
        unplaced = [images[number] for number in sorted(images)]
        if contract.VECTOR_OBSERVATION in self.sensor_inputs:
            unplaced.append(contract.VECTOR_OBSERVATION)

        order: list[str | None] = []
        while by_place or unplaced:
            if len(order) in by_place:
                order.append(by_place.pop(len(order)))
            elif unplaced:
                order.append(unplaced.pop(0))
            else:
                order.append(None)
        return tuple(order)

    @cached_property
    def behavior(self) -> Behavior:
        """The agent that the model expects. Format 2 shows all its branches as one, since it records only their sum."""
        sensors = []
        for name in self.sensor_order:
            if name:
                sensors.append(Sensor(self.inputs[name].sensed, name))
            else:
                sensors.append(Sensor((0,), "not read"))
        continuous, branches = self._declared_actions()
        if sum(branches) <= 0:
            branches = ()
        elif self.legacy:
            branches = (sum(branches),)
        return Behavior(tuple(sensors), max(continuous, 0), branches)

    def _declared_actions(self) -> tuple[int, tuple[int, ...]]:
        """The number of continuous actions and the branch sizes, as the constants give them."""
        if self.single_output:
            size = self.number(contract.LEGACY_ACTION_SHAPE)
            if self.number(contract.LEGACY_IS_CONTINUOUS) > 0:
                return size, ()
            return 0, (size,)
        discrete = self.constants.get(contract.DISCRETE_SHAPE)
        return self.number(contract.CONTINUOUS_SHAPE), discrete.values if discrete else ()

    def action_outputs(self, *, deterministic: bool) -> tuple[str, str]:
        """The names under which Unity looks for continuous and for discrete actions."""
        if self.single_output:
            return contract.LEGACY_ACTION, contract.LEGACY_ACTION
        if deterministic:
            return contract.DETERMINISTIC_CONTINUOUS, contract.DETERMINISTIC_DISCRETE
        return contract.CONTINUOUS, contract.DISCRETE


def read_signature(model: onnx.ModelProto, graph: GraphIndex | None = None) -> Signature:
    """Read what `model` declares. `graph` is its index, if one has been made already."""
    graph = graph or GraphIndex(model.graph)
    inputs = {}
    for value in model.graph.input:
        if value.name not in graph.initializers:
            inputs[contract.unity_name(value.name)] = _read_input(value, graph)

    known = {*graph.initializers, *graph.producers, *graph.inputs}
    outputs = {}
    output_dtypes = {}
    for value in model.graph.output:
        if value.name in known:
            outputs[contract.unity_name(value.name)] = value.name
            output_dtypes[contract.unity_name(value.name)] = _dtype(value)

    operators = {node.op for node in graph.nodes}
    inputs_fit = all(value.fillable and len(value.dims) <= 8 for value in inputs.values())
    runnable = inputs_fit and operators.isdisjoint(("Loop", "Scan", "If"))
    constants = {}
    for name in contract.CONSTANTS:
        spelling = outputs.get(name, name)
        values = _stored_value(graph, spelling)
        computed_by = None
        if values is None and name in outputs and spelling in graph.producers and runnable:
            values = _value_on_zeros(model, spelling, inputs.values())
            computed_by = graph.producer(spelling).op
        if values is not None and 0 < values.size <= MAX_ROW and values.dtype.kind in "biuf":
            numbers = _whole_numbers(values)
            constants[name] = ContractConstant(numbers, values.dtype, listed=name in outputs, computed_by=computed_by)

    return Signature(
        inputs=inputs,
        outputs=outputs,
        output_dtypes=output_dtypes,
        constants=constants,
        unproduced=tuple(name for name in graph.outputs if name not in known),
        tensors=(*graph.initializers, *graph.producers),
        metadata=tuple(entry.key for entry in model.metadata_props if isinstance(entry.key, str)),
        tensorflow=model.producer_name == "tf2onnx",
        random=not operators.isdisjoint(RANDOM),
        runnable=runnable,
    )


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    except KeyError:
        return np.dtype(np.float32)


def _read_input(value: onnx.ValueInfoProto, graph: GraphIndex) -> ModelInput:
    dims: list[int | str] = []
    for dim in value.type.tensor_type.shape.dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            dims.append(dim.dim_value)
        else:
            dims.append(str(dim.dim_param))
    layout: InputLayout = "plain"
    if len(dims) == 4 and _is_channel_last(graph, value.name):
        layout = "channel_last"
    elif len(dims) == 3 and _is_swapped(graph, value.name):
        layout = "swapped"
    return ModelInput(value.name, _dtype(value), tuple(dims), used=bool(graph.consumers(value.name)), layout=layout)


def _is_channel_last(graph: GraphIndex, image: str) -> bool:
    if image.startswith(contract.VISUAL_OBSERVATION_PREFIX) and image.endswith(contract.TENSORFLOW_SUFFIX):
        return True
    consumers = _first_consumers(graph, image, past=_COPIES_AND_SCALINGS)
    return bool(consumers) and all(_is_transpose(node, [0, 3, 1, 2]) for node in consumers)


def _is_swapped(graph: GraphIndex, buffer: str) -> bool:
    """Whether a model was written for Barracuda's order of this buffer.

    Only the first nodes of an ML-Agents model can mean that. Elsewhere, the same Transpose is part of the network.
    """
    if contract.VERSION_NUMBER not in graph.outputs:
        return False
    consumers = _first_consumers(graph, buffer, past=_COPIES)
    return bool(consumers) and all(is_buffer_swap(graph, node) for node in consumers)


def is_buffer_swap(graph: GraphIndex, node: Node) -> bool:
    """Whether a node is a Transpose(0, 2, 1) and then reshaped, which undoes Barracuda's order of a buffer."""
    if not _is_transpose(node, [0, 2, 1]):
        return False
    consumers = _first_consumers(graph, node.output, past=_COPIES)
    return bool(consumers) and all(consumer.op in ("Reshape", "Flatten") for consumer in consumers)


def restores_buffer_shape(graph: GraphIndex, buffer: ModelInput) -> bool:
    """Whether a swapped buffer is reshaped to [entities, features] again, as Unity's trainer does for Barracuda.

    As a step of a network, that would only scramble the entities.
    """
    for transpose in _first_consumers(graph, buffer.name, past=_COPIES):
        for node in _first_consumers(graph, transpose.output, past=_COPIES):
            shape = _stored_value(graph, node.inputs[-1]) if node.op == "Reshape" else None
            if shape is not None and tuple(shape.ravel()[1:]) == buffer.row:
                return True
    return False


def _first_consumers(graph: GraphIndex, name: str, *, past: frozenset[str]) -> list[Node]:
    """The nodes that read the values of `name`, looking past a short run of the operators in `past`."""
    nodes: list[Node] = []
    for _ in range(8):
        nodes = [node for node in graph.consumers(name) if node.op != "Shape"]
        if len(nodes) != 1 or nodes[0].op not in past or not nodes[0].output:
            break
        name = nodes[0].output
    return nodes


def _is_transpose(node: Node, order: list[int]) -> bool:
    return node.op == "Transpose" and node.attrs.get("perm") == order


def _stored_value(graph: GraphIndex, name: str) -> Array | None:
    """The value of an initializer or a Constant node, through any Identity nodes."""
    name = graph.before_identities(name)
    if name in graph.initializers:
        return to_array(graph.initializers[name])
    node = graph.producer(name)
    if node.op != "Constant" or not node.attrs:
        return None
    value = next(iter(node.attrs.values()))
    if isinstance(value, onnx.TensorProto):
        return to_array(value)
    return np.asarray(value)


def _value_on_zeros(model: onnx.ModelProto, name: str, inputs: Iterable[ModelInput]) -> Array | None:
    """The value that ML-Agents 3.0 would find: it runs the model on zeros."""
    zeros = {value.name: value.full(1, 0) for value in inputs}
    try:
        return np.asarray(open_engine(model)(zeros)[name])
    except InputError:
        return None


def _whole_numbers(values: Array) -> tuple[int, ...]:
    return tuple(int(number) if math.isfinite(number) else 0 for number in values.ravel().tolist())
