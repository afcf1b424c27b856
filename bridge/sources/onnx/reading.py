"""Run a foreign graph through lowering's interpreter, with its random numbers as inputs of their own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bridge.checkpoints.spaces import MAX_SIZE, space_too_large
from bridge.errors import InputError
from bridge.lowering.call import OperatorCall
from bridge.lowering.graph import NoFormError, PortableGraph, PortableTensor, check_size
from bridge.lowering.inputs import MAX_AGENTS, bind
from bridge.lowering.interpreter import interpret
from bridge.lowering.rewrites.elementwise import add, log, multiply, pointwise, subtract
from bridge.lowering.rewrites.logic import cast
from bridge.lowering.rewrites.reductions import arg_max
from bridge.lowering.values import AGENT_SHIFT, AgentRows, Value, View, move, reshape, retype
from bridge.runtimes import Runtime
from bridge.sources.onnx.ports import Port

_BATCH_SIZES_TRIED = 8


@dataclass
class Reading:
    """A graph as portable tensors. `noise` says how each random input is drawn.

    `rounded` names the tensors that were rounded to whole numbers last of all.
    """

    graph: PortableGraph
    inputs: dict[str, PortableTensor] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    noise: dict[PortableTensor, str] = field(default_factory=dict)
    rounded: set[str] = field(default_factory=set)

    def new_noise(self, kind: str, size: int) -> PortableTensor:
        tensor = self.graph.make("Input", (), (size,), noise=len(self.noise))
        self.noise[tensor] = kind
        return tensor

    def random(self, call: OperatorCall) -> Value:
        kind = "normal" if "Normal" in call.op else "uniform"
        like = call.optional(0)
        if like is None:
            check_size(call.attributes["shape"])
            like = np.zeros(call.attributes["shape"])
        values = self._noise_like(kind, like)
        offset = call.get("mean", call.get("low", 0.0))
        return add(
            multiply(values, call.get("scale", 1.0) if kind == "normal" else call.get("high", 1) - offset), offset
        )

    def multinomial(self, call: OperatorCall) -> Value:
        if call.get("sample_size", 1) != 1 or not isinstance(call[0], View):
            raise NoFormError("must draw one action from computed scores", "random-operator")
        return reshape(arg_max(subtract(call[0], log(self._noise_like("exponential", call[0]))), 1), (-1, 1))

    def _noise_like(self, kind: str, like: Value) -> Value:
        if isinstance(like, View):
            lanes = AgentRows(reshape(like, (-1,)))
        else:
            owners = np.arange(self.graph.agents).repeat(like.size // self.graph.agents)
            lanes = AgentRows(View(self.graph, owners << AGENT_SHIFT, np.dtype(np.float32)))
        return lanes.for_all_agents(self.new_noise(kind, len(lanes.rows[0])).cells, like.shape, np.float32)


def read_graph(
    model: onnx.ModelProto, ports: Sequence[Port], wanted: Sequence[str], agents: int | None, targets: Sequence[Runtime]
) -> Reading:
    """`agents` is None for a dynamic batch axis. Exporters often bake the traced size in all the same."""
    if sum(math.prod(port.shape) for port in ports) > MAX_SIZE:
        raise space_too_large("The graph")
    first: InputError | None = None
    for count in [agents] if agents else _likely_batch_sizes(model.graph):
        try:
            reading = _read(model, ports, wanted, PortableGraph(min(count, MAX_AGENTS), targets))
        except InputError as error:
            if error.code not in ("invalid-graph", "mixes-agents"):
                raise
            first = first or error
            continue
        if count == 1 and not agents:
            _warn_if_mixing(model, ports, wanted, reading.graph)
        return reading
    raise first or InputError("The graph runs at no batch size.")


def _warn_if_mixing(model: onnx.ModelProto, ports: Sequence[Port], wanted: Sequence[str], graph: PortableGraph) -> None:
    try:
        _read(model, ports, wanted, PortableGraph(2, graph.targets))
    except InputError as error:
        if error.code == "mixes-agents":
            graph.warn(error.code, f"{error} The model does for each agent what the graph does for a batch of one.")


def _likely_batch_sizes(graph: onnx.GraphProto) -> Iterator[int]:
    yield 1
    stored = [*graph.initializer, *(entry.t for node in graph.node for entry in node.attribute)]
    shapes = [tensor for tensor in stored if tensor.data_type == tensor.INT64 and math.prod(tensor.dims) in range(1, 9)]
    sizes = [dim.dim_value for value in graph.output for dim in value.type.tensor_type.shape.dim[:1]]
    sizes += [int(numpy_helper.to_array(tensor).flat[0]) for tensor in shapes]
    yield from [size for size in dict.fromkeys(sizes) if 1 < size <= 1024][:_BATCH_SIZES_TRIED]


def _read(model: onnx.ModelProto, ports: Sequence[Port], wanted: Sequence[str], graph: PortableGraph) -> Reading:
    reading, agents = Reading(graph), graph.agents
    scope: dict[str, Any] = {}
    for port in ports:
        dtype = helper.tensor_dtype_to_np_dtype(port.declared.type.tensor_type.elem_type)
        if not isinstance(port.role, str):
            check_size(port.full_shape(agents))
            scope[port.name] = np.full(port.full_shape(agents), port.role, dtype)
            continue
        if port.role == "noise":
            tensor = reading.new_noise("normal", port.shape[0])
        else:
            shape = (math.prod(port.shape),) if len(port.shape) == 2 else port.shape
            tensor = reading.inputs[port.name] = graph.make("Input", (), shape, name=port.name)
            graph.inputs.append(tensor)
        value = move(bind(tensor, port.shape, port.declared), port.arranged)
        # Unity sends floats, and 255 times a pixel can fall just short of a whole number.
        value = pointwise(lambda x: (x + 0.5).apply("Floor"), value) if dtype.kind in "iu" else value
        scope[port.name] = cast(retype(value, np.float32), dtype) if dtype.kind == "b" else value
    draws = dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), reading.random)
    values = interpret(model, scope, wanted, draws | {"Multinomial": reading.multinomial})
    reading.outputs = dict(zip(wanted, values, strict=True))
    for node in model.graph.node:
        keeps_values = node.op_type in ("Cast", "Expand", "Identity", "Reshape", "Squeeze", "Unsqueeze")
        if node.op_type == "Round" or (keeps_values and reading.rounded.intersection(node.input[:1])):
            reading.rounded.update(node.output)
    return reading
