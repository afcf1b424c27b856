"""Faults that come from Barracuda storing everything channel-last while ONNX is channel-first."""

import math
from collections import deque
from collections.abc import Iterator

from bridge import contract
from bridge.checks.graph import hazards
from bridge.checks.graph.analysis import ACTIVATIONS, GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule, runtime_rule
from bridge.onnx_graph import Node
from bridge.runner.signature import is_buffer_swap
from bridge.runtimes import Runtime

CHANNELS_LAST = [0, 2, 3, 1]
CHANNELS_FIRST = [0, 3, 1, 2]


def _misread_buffers(graph: GraphAnalysis, runtime: Runtime) -> Iterator[str]:
    """The inputs that the graph would read in the wrong order on this runtime if a buffer sensor filled them."""
    for name in graph.inputs:
        dims = graph.dims(name)
        if len(dims) != 3 or 1 in dims[1:] or name == contract.RECURRENT_IN:
            continue
        for node, _ in graph.final_uses(name):
            if node.op != "Shape" and is_buffer_swap(graph, node) != runtime.swaps_buffer_axes:
                yield name
                break


@runtime_rule(
    "buffer-order",
    "The agent silently sees its buffer sensor scrambled. On Barracuda a model must begin with Transpose(0, 2, 1) and "
    "a Reshape, and on Sentis it must not; this one is written for the other",
    "One file cannot serve both. Write one for yours with `mlagents-bridge convert {model} -o Fixed.onnx --target T`, "
    "where T is your ML-Agents version or project folder",
    universal=True,
)
def buffer_order(graph: GraphAnalysis, runtime: Runtime) -> Places:
    if contract.VERSION_NUMBER in graph.outputs:
        for name in _misread_buffers(graph, runtime):
            if name.startswith(contract.OBSERVATION_PREFIX):
                yield f"input {name!r}"


def _after_convolution(graph: GraphAnalysis) -> set[str]:
    """The tensors that the importer takes to be channel-first because a convolution came before."""
    seeds = {node.output for node in graph.find("Conv", "ConvTranspose")}
    return graph.downstream(seeds, through=lambda node: node.attrs.get("perm") != CHANNELS_LAST)


def _next_steps(graph: GraphAnalysis, node: Node) -> set[str]:
    """The operators that read a node's result after any activations; "" stands for an output."""
    return {end.op for end, _ in graph.final_uses(node.output, through=lambda user, _: user.op in ACTIVATIONS)}


@rule(
    "flatten-order",
    "Flatten is not really carried out: after a Conv the features silently arrive in height, width, channel order, "
    "and anything but a dense layer gets the tensor unflattened",
    "Use reshape(-1, n) in place of nn.Flatten" + OR_CONVERT,
)
def flatten_order(graph: GraphAnalysis) -> Places:
    channel_first = _after_convolution(graph)
    for node in graph.find("Flatten"):
        dims = graph.dims(node.input(0))
        steps = _next_steps(graph, node)
        if len(dims) < 3:
            if "Concat" in steps and graph.dims(node.output)[1:] != (1,):
                yield node
            continue
        spatial = math.prod(dims[2:]) != 1
        scrambled = len(dims) == 4 and node.input(0) in channel_first and spatial and dims[1] != 1
        if scrambled or "Concat" in steps or (spatial and steps - {"Gemm", "MatMul", "Reshape"}):
            yield node


def _connected(graph: GraphAnalysis, start: Node) -> set[str]:
    """The varying tensors joined to a node's result by any path, up or down, that does not cross it."""
    reached = {start.output}
    pending = [start.output]
    while pending:
        name = pending.pop()
        for node in (graph.producer(name), *graph.consumers(name)):
            if node is not start and node.op != "Conv":
                found = graph.varying.intersection((*node.inputs, *node.outputs)) - reached
                reached |= found
                pending += found
    return reached


@rule(
    "layout-guess",
    "After a Conv, this node makes the importer guess that the model came from TensorFlow. It then silently loses the "
    "memory, or a later Concat throws",
    "Flatten the image with reshape(-1, n) alone" + OR_CONVERT,
)
def layout_guess(graph: GraphAnalysis) -> Places:
    channel_first = _after_convolution(graph)
    for node in graph.find("Transpose", "Squeeze"):
        squeezes = (graph.rank(node.input(0)), graph.rank(node.output)) == (4, 2)
        if node.input(0) in channel_first and (squeezes or node.attrs.get("perm") == CHANNELS_LAST):
            loses_memory = contract.RECURRENT_IN in _connected(graph, node)
            if loses_memory or (squeezes and "Concat" in _next_steps(graph, node)):
                yield node


@rule(
    "legacy-lstm",
    "A Slice of recurrent_in that feeds an LSTM directly switches Barracuda to its legacy importer, which removes "
    "that input, so the memory is never carried",
    "Pass the states through Transpose(1, 0, 2)" + OR_CONVERT,
)
def legacy_lstm(graph: GraphAnalysis) -> Places:
    if graph.model.producer_name != "pytorch" or contract.RECURRENT_OUT not in graph.outputs:
        return
    # Barracuda's legacy importer was written for the memory of that format.
    if graph.is_all(contract.VERSION_NUMBER, contract.LEGACY_FORMAT):
        return
    for node in graph.find("LSTM")[:1]:
        for name in node.inputs:
            state = graph.producer(name)
            if state.op == "Slice" and contract.RECURRENT_IN in state.inputs:
                yield node


def _taken_for_a_change_of_layout(graph: GraphAnalysis, node: Node, *, after_conv: bool) -> bool:
    if node.op == "Transpose":
        return node.attrs.get("perm") == (CHANNELS_LAST if after_conv else CHANNELS_FIRST)
    if node.op != "Reshape" or graph.tensor(node.input(1)) is None:
        return False
    return hazards.layout_change(graph, node) == ("channels_last" if after_conv else "channels_first")


def _really_changes_layout(graph: GraphAnalysis, node: Node) -> bool:
    """Whether the importer may be right. TensorFlow's exporters write a Reshape where an image has one channel."""
    before = graph.dims(node.input(0))
    from_tensorflow = graph.model.producer_name in ("tf2onnx", "keras2onnx")
    return node.op == "Transpose" or from_tensorflow or before == graph.dims(node.output)


def _neighbors(graph: GraphAnalysis, node: Node) -> Iterator[tuple[Node, bool]]:
    """The nodes next to a node, each with whether it counts as lying after it. Readers of the same graph input do."""
    for name in node.inputs:
        if name in graph.varying:
            yield graph.producer(name), False
    graph_inputs = [name for name in node.inputs if name in graph.inputs]
    for name in (*node.outputs, *graph_inputs):
        for consumer in graph.consumers(name):
            yield consumer, True


@rule(
    "reshape-dropped",
    "Beside a Conv, the importer takes this Reshape for TensorFlow's change between channels last and channels first, "
    "and deletes it. The model then throws or silently reads the wrong values",
    "Declare images as [batch, C, H, W], and reshape to rank 4 only from [batch, n]" + OR_CONVERT,
)
def reshape_dropped(graph: GraphAnalysis) -> Places:
    # As the importer does: walk outward from each Conv, and judge each node by the side from which it is first reached.
    pending = deque(graph.find("Conv", "ConvTranspose"))
    reached = set(pending)
    while pending:
        for neighbor, after_conv in _neighbors(graph, pending.popleft()):
            if neighbor in reached:
                continue
            reached.add(neighbor)
            if not _taken_for_a_change_of_layout(graph, neighbor, after_conv=after_conv):
                pending.append(neighbor)
            elif not _really_changes_layout(graph, neighbor):
                yield neighbor


@rule(
    "shared-reordering",
    "This Reshape is merged with the one before it although another node reads that result too. "
    "The other node then throws or silently reads the wrong values",
    "Reshape the source once for each use" + OR_CONVERT,
)
def shared_reordering(graph: GraphAnalysis) -> Places:
    for node in graph.find("Reshape"):
        after_reshape = graph.producer(node.input(0)).op == "Reshape" and graph.rank(node.input(0)) == 4
        if after_reshape and hazards.shares_a_reordering(graph, node):
            yield node
