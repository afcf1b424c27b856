"""Bind the inputs of the result to those of the source graph, whatever batch axis that has."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from bridge import contract
from bridge.errors import InputError
from bridge.lowering.graph import PortableGraph, PortableTensor, Shape
from bridge.lowering.guards import guard
from bridge.lowering.refusals import check_size
from bridge.lowering.values import View, with_agent

MAX_AGENTS = 1 << 14


def declared_sizes(value: onnx.ValueInfoProto) -> list[int | None]:
    """The size that the file declares for each axis, or None for a dynamic one."""
    return [dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim]


def count_agents(source: onnx.GraphProto, inputs: Mapping[str, Shape]) -> int:
    """The batch size that the source is fixed at; 1 if it is dynamic, or if there is no batch axis."""
    agents = 1
    for value in source.input:
        if value.name in inputs:
            declared_count = math.prod(size or 1 for size in declared_sizes(value))
            agents = max(agents, declared_count // math.prod(inputs[value.name]))
    return min(agents, MAX_AGENTS)


def declare(graph: PortableGraph, name: str, shape: Shape) -> PortableTensor:
    """Add an input to the result, and return its values in the sensor's own order."""
    tensor = graph.make("Input", (), shape, name=name)
    if len(shape) == 2 and name != contract.RECURRENT_IN:
        if _swaps_axes(graph, name, shape):
            tensor = tensor.swap_axes(1, 2).flat()
        # Whether a file begins with that Transpose tells which family it is for, so no other node may look like it.
        tensor = guard(tensor)
    elif len(shape) == 2:
        tensor = tensor.flat()
    graph.inputs.append(tensor)
    return tensor


def _swaps_axes(graph: PortableGraph, name: str, shape: Shape) -> bool:
    swaps = {runtime.swaps_buffer_axes for runtime in graph.targets}
    if len(swaps) > 1:
        raise InputError(
            f"{name} is a buffer sensor {list(shape)}. Barracuda and Sentis lay buffers out differently, so one file "
            "cannot serve both. Say which you use with --target, or `target` in the profile: your ML-Agents package "
            "version (such as 3.0.0), a runtime (such as barracuda-3.0.0) or your Unity project's folder.",
            code="target-needed",
        )
    return any(swaps)


def batch_of(tensor: PortableTensor) -> View:
    """An input as [agents, values], with every agent reading the same cells."""
    agents = tensor.graph.agents
    check_size([agents, tensor.size])
    ids = with_agent(tensor.cells, np.arange(agents)[:, None])
    return View(tensor.graph, ids, np.dtype(np.float32))


def bind(tensor: PortableTensor, shape: Shape, declared: onnx.ValueInfoProto) -> View:
    """`tensor` as the source's input `declared`, with every agent of its batch reading the same cells."""
    agents = tensor.graph.agents
    ids = batch_of(tensor).ids
    sizes = declared_sizes(declared)
    dynamic = sizes.index(None) if None in sizes else None
    says_too_little = sizes.count(None) > 1 and len(sizes) == len(shape) + 1
    if says_too_little or not declared.type.tensor_type.HasField("shape"):
        sizes = [agents, *shape]
    elif dynamic is not None:
        # The first dynamic axis takes what the others leave, unless it is the batch axis and that is no batch size.
        missing = ids.size // math.prod(size or 1 for size in sizes)
        if missing == agents or dynamic > 0:
            sizes[dynamic] = missing
    full = [size or 1 for size in sizes]
    if math.prod(full) != ids.size or agents not in [1, *full]:
        found = [size or "?" for size in declared_sizes(declared)]
        message = f"The graph's input {declared.name!r} has shape {found}, but one agent gives {list(shape)}."
        raise InputError(message, code="invalid-graph")
    if agents > 1:
        # Recurrent state is [layers, batch, size], so the batch axis need not come first.
        axis = dynamic if dynamic is not None and full[dynamic] == agents else full.index(agents)
        ids = np.moveaxis(ids.reshape(agents, *full[:axis], *full[axis + 1 :]), 0, axis)
    dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)
    return View(tensor.graph, ids.reshape(full), np.dtype(dtype))
