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
from bridge.lowering.graph import PortableGraph, PortableTensor
from bridge.lowering.inputs import MAX_AGENTS, bind
from bridge.lowering.interpreter import interpret
from bridge.lowering.pointwise import pointwise
from bridge.lowering.refusals import NoFormError, check_size
from bridge.lowering.rewrites.elementwise import add, log, multiply, subtract
from bridge.lowering.rewrites.logic import cast
from bridge.lowering.rewrites.reductions import arg_max
from bridge.lowering.values import AgentRows, Value, View, move, reshape, retype, with_agent
from bridge.runtimes import Runtime
from bridge.sources.onnx.inputs import ForeignInput

_BATCH_SIZES_TRIED = 8
_RANDOM_OPERATORS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_KEEP_VALUES = ("Cast", "Expand", "Identity", "Reshape", "Squeeze", "Unsqueeze")


@dataclass
class LoweredGraph:
    """A foreign graph as portable tensors, with its inputs and outputs by name.

    `noise` gives the distribution of each input that stands for random numbers. `rounded` names the ONNX tensors that
    were rounded to whole numbers last of all.
    """

    graph: PortableGraph
    inputs: dict[str, PortableTensor] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    noise: dict[PortableTensor, str] = field(default_factory=dict)
    rounded: set[str] = field(default_factory=set)

    def new_noise(self, distribution: str, size: int) -> PortableTensor:
        """An input for `size` numbers that are `normal`, `uniform` or `exponential`."""
        tensor = self.graph.make("Input", (), (size,), noise=len(self.noise))
        self.noise[tensor] = distribution
        return tensor

    def lower_random(self, call: OperatorCall) -> Value:
        """RandomNormal, RandomUniform and their Like forms, as standard noise that is scaled and shifted."""
        like = call.optional(0)
        if like is None:
            check_size(call.attributes["shape"])
            like = np.zeros(call.attributes["shape"])
        if "Normal" in call.op:
            noise = self._noise_like("normal", like)
            offset = call.get("mean", 0.0)
            scale = call.get("scale", 1.0)
        else:
            noise = self._noise_like("uniform", like)
            offset = call.get("low", 0.0)
            scale = call.get("high", 1.0) - offset
        return add(multiply(noise, scale), offset)

    def lower_multinomial(self, call: OperatorCall) -> Value:
        """Multinomial, as the ArgMax of the scores plus Gumbel noise."""
        scores = call[0]
        if call.get("sample_size", 1) != 1 or not isinstance(scores, View):
            raise NoFormError("must draw one action from computed scores", "random-operator")
        noisy = subtract(scores, log(self._noise_like("exponential", scores)))
        return reshape(arg_max(noisy, 1), (-1, 1))

    def _noise_like(self, distribution: str, like: Value) -> Value:
        if isinstance(like, View):
            rows = AgentRows(reshape(like, (-1,)))
        else:
            owners = np.arange(self.graph.agents).repeat(like.size // self.graph.agents)
            rows = AgentRows(View(self.graph, with_agent(np.zeros_like(owners), owners), np.dtype(np.float32)))
        noise = self.new_noise(distribution, len(rows.rows[0]))
        return rows.for_all_agents(noise.cells, like.shape, np.float32)


def lower_graph(
    model: onnx.ModelProto,
    inputs: Sequence[ForeignInput],
    outputs: Sequence[str],
    batch_size: int | None,
    targets: Sequence[Runtime],
) -> LoweredGraph:
    """Lower what `outputs` need.

    `batch_size` is None for a dynamic batch axis. Exporters often bake the traced size in all the same, so several
    sizes are then tried.
    """
    if sum(math.prod(one.shape) for one in inputs) > MAX_SIZE:
        raise space_too_large("The graph")
    sizes = [batch_size] if batch_size else _likely_batch_sizes(model.graph)
    errors = []
    for size in sizes:
        try:
            lowered = _lower(model, inputs, outputs, PortableGraph(min(size, MAX_AGENTS), targets))
        except InputError as error:
            if error.code not in ("invalid-graph", "mixes-agents"):
                raise
            errors.append(error)
            continue
        if size == 1 and not batch_size:
            _warn_if_agents_mix(model, inputs, outputs, lowered.graph)
        return lowered
    raise errors[0]


def _warn_if_agents_mix(
    model: onnx.ModelProto, inputs: Sequence[ForeignInput], outputs: Sequence[str], graph: PortableGraph
) -> None:
    try:
        _lower(model, inputs, outputs, PortableGraph(2, graph.targets))
    except InputError as error:
        if error.code == "mixes-agents":
            graph.warn(error.code, f"{error} The model does for each agent what the graph does for a batch of one.")


def _likely_batch_sizes(graph: onnx.GraphProto) -> Iterator[int]:
    """One, and then the first axis of each output and of each constant that could be a shape."""
    yield 1
    sizes = []
    for output in graph.output:
        dims = output.type.tensor_type.shape.dim
        if dims:
            sizes.append(dims[0].dim_value)
    constants = list(graph.initializer)
    for node in graph.node:
        constants += [attribute.t for attribute in node.attribute]
    for tensor in constants:
        if tensor.data_type == tensor.INT64 and 1 <= math.prod(tensor.dims) <= 8:
            sizes.append(int(numpy_helper.to_array(tensor).flat[0]))
    plausible = [size for size in dict.fromkeys(sizes) if 1 < size <= 1024]
    yield from plausible[:_BATCH_SIZES_TRIED]


def _lower(
    model: onnx.ModelProto, inputs: Sequence[ForeignInput], outputs: Sequence[str], graph: PortableGraph
) -> LoweredGraph:
    lowered = LoweredGraph(graph, rounded=_rounded_tensors(model.graph))
    scope: dict[str, Any] = {one.name: _input_value(lowered, one) for one in inputs}
    rewrites = dict.fromkeys(_RANDOM_OPERATORS, lowered.lower_random)
    rewrites["Multinomial"] = lowered.lower_multinomial
    lowered.outputs = dict(zip(outputs, interpret(model, scope, outputs, rewrites), strict=True))
    return lowered


def _input_value(lowered: LoweredGraph, one: ForeignInput) -> Value:
    graph = lowered.graph
    dtype = helper.tensor_dtype_to_np_dtype(one.declared.type.tensor_type.elem_type)
    if not isinstance(one.role, str):
        check_size(one.full_shape(graph.agents))
        return np.full(one.full_shape(graph.agents), one.role, dtype)
    if one.role == "noise":
        tensor = lowered.new_noise("normal", one.shape[0])
    else:
        shape = (math.prod(one.shape),) if len(one.shape) == 2 else one.shape
        tensor = graph.make("Input", (), shape, name=one.name)
        lowered.inputs[one.name] = tensor
        graph.inputs.append(tensor)
    value = move(bind(tensor, one.shape, one.declared), one.in_graph_order)
    if dtype.kind in "iu":
        # Unity sends floats, and 255 times a pixel can fall just short of a whole number.
        return pointwise(lambda x: (x + 0.5).apply("Floor"), value)
    if dtype.kind == "b":
        return cast(retype(value, np.float32), dtype)
    return value


def _rounded_tensors(graph: onnx.GraphProto) -> set[str]:
    rounded: set[str] = set()
    for node in graph.node:
        if node.op_type == "Round" or (node.op_type in _KEEP_VALUES and rounded.intersection(node.input[:1])):
            rounded.update(node.output)
    return rounded
