"""What is not proven on Barracuda.

It stores every tensor as [batch, height, width, channels] and tracks ranks and layouts on the side. That is sound for
vectors, and above rank 2 only in the ways that pass here.
"""

from collections.abc import Iterator

from bridge.checks.graph import hazards
from bridge.checks.graph.analysis import GraphAnalysis, NodeCheck
from bridge.checks.graph.proven.operators import ARITHMETIC, COMPARISONS, POOLING, REDUCTIONS, UNARY
from bridge.onnx_graph import Node
from bridge.runtimes import Runtime

# The steps that the importer computes rightly when all their inputs are constant.
_FOLDED = UNARY | ARITHMETIC | {"Cast", "Constant", "Identity"}
# The importer knows the rank of only the first part of a Split, and these do not ask for it.
_AFTER_SPLIT = UNARY | ARITHMETIC | {"Gemm"}
_MAY_SHARE_MEMORY = frozenset({"Cast", "Concat", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
_AROUND_LSTM = frozenset({"Concat", "LSTM", "Slice", "Squeeze", "Transpose", "Unsqueeze"})


def graph_doubts(graph: GraphAnalysis, runtime: Runtime) -> Iterator[str]:
    """The doubts about the graph as a whole."""
    for name in graph.inputs:
        if graph.dims(name)[0]:
            yield f"input {name!r} does not begin with a dynamic batch axis"
    for name in graph.outputs:
        node = graph.producer(name)
        if name not in graph.varying or node.op not in _MAY_SHARE_MEMORY:
            continue
        copies_a_shared_tensor = node.op in ("Cast", "Identity") and len(graph.consumers(node.input(0))) > 1
        if copies_a_shared_tensor or graph.consumers(name):
            yield f"output {name!r} may share its memory or layout with a tensor that another node reads"


def node_doubts(graph: GraphAnalysis, node: Node, runtime: Runtime) -> Iterator[str]:
    """The doubts about one node, each as the rest of a sentence."""
    if graph.is_constant(node.output):
        if node.op not in _FOLDED:
            yield "rearranges a constant"
        return
    tensors = [name for name in (*node.inputs, *node.outputs) if name in graph.varying]
    if node.op in _AROUND_LSTM and any(_is_time_major(graph, name) for name in tensors) and graph.find("LSTM"):
        yield from _time_major_step(graph, node, runtime)
        return
    if node.op not in OPERATORS:
        yield "is not proven on Barracuda"
        return
    if not all(_is_batch_first(graph, name) for name in tensors):
        yield "works on a tensor that has more than four axes, or does not begin with the batch"
        return
    if "shared-reordering" in runtime.faults and _shares_a_reordering(graph, node):
        yield "reorders a result that was just reordered, and that another node reads too"
    if node.op not in _AFTER_SPLIT and any(name in graph.producer(name).outputs[1:] for name in node.inputs):
        yield "reads a later part of a Split"
    lazy_flatten = node.op == "Flatten" and "flatten-order" in runtime.faults
    if lazy_flatten and any(consumer.op != "Gemm" for consumer, _ in graph.final_uses(node.output)):
        yield "is not followed by a Gemm"
    for check in OPERATORS[node.op]:
        yield from check(graph, node)


def _shares_a_reordering(graph: GraphAnalysis, node: Node) -> bool:
    """As in the portable form, but with the operators outside it that reorder too."""
    shared = graph.original(node.input(0))
    both_reorder = _reorders(graph, node) and _reorders(graph, graph.producer(shared))
    return both_reorder and (len(graph.real_consumers(shared)) > 1 or shared in graph.outputs)


def _reorders(graph: GraphAnalysis, node: Node) -> bool:
    return hazards.reorders(graph, node) or node.op in ("Flatten", "Squeeze", "Unsqueeze")


def _is_batch_first(graph: GraphAnalysis, name: str) -> bool:
    """Whether a tensor is the batch axis and then up to three fixed ones."""
    dims = graph.dims(name)
    return 1 <= len(dims) <= 4 and dims[0] == 0 and 0 not in dims[1:]


def _is_time_major(graph: GraphAnalysis, name: str) -> bool:
    """Whether a tensor is [1, batch, n] or [1, 1, batch, n], as an LSTM takes and gives for one time step."""
    return graph.dims(name)[:-1] in ((1, 0), (1, 1, 0))


def _time_major_step(graph: GraphAnalysis, node: Node, runtime: Runtime) -> Iterator[str]:
    if node.op == "Transpose":
        proven = node.attrs.get("perm") == [1, 0, 2]
    elif node.op == "LSTM":
        has_weights = all(graph.tensor(node.input(index)) is not None for index in (1, 2, 3))
        has_states = all(node.input(index) in graph.observed for index in (5, 6)) and node.input(5) != node.input(6)
        proven = has_weights and has_states
    elif node.op in ("Slice", "Concat"):
        along_features = graph.dims(node.input(0))[:-1] == graph.dims(node.output)[:-1] == (1, 0)
        proven = along_features and (node.op == "Concat" or _has_stored_arguments(graph, node))
    elif "shared-reordering" in runtime.faults:
        # As Unity's trainer writes it.
        proven = node.op == "Squeeze" and {user.op for user in graph.consumers(node.output)} == {"Transpose"}
    else:
        proven = True
    if not proven:
        yield "is not one of the proven steps around an LSTM"


def _has_stored_arguments(graph: GraphAnalysis, node: Node) -> bool:
    """Whether each input after the first is an initializer or a Constant, with not even a copy in between."""
    return all(name in graph.initializers or graph.producer(name).op == "Constant" for name in node.inputs[1:] if name)


def _stored_arguments(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if not _has_stored_arguments(graph, node) or graph.is_constant(node.input(0)):
        yield "has weights or arguments that are not stored in the file"


def _ranks(*ranks: int) -> NodeCheck:
    def check(graph: GraphAnalysis, node: Node) -> Iterator[str]:
        if graph.rank(node.input(0)) not in ranks:
            yield f"works on a tensor of rank {graph.rank(node.input(0))}"

    return check


def _broadcast(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    rank = len(graph.dims(node.output))
    for name in node.inputs:
        dims = graph.dims(name)
        per_channel = rank == 4 and dims[1:] == (1, 1)
        proven_constant = graph.is_constant(name) and (graph.size(name) == 1 or len(dims) == 1 or per_channel)
        if len(dims) != rank and not proven_constant:
            yield "broadcasts an operand of a lower rank"


def _beside_conv(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if hazards.is_width_constant_after_conv(graph, node):
        yield "has a constant that varies only along the width, and follows a Conv"


def _conv(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if graph.rank(node.input(0)) != 4:
        return
    if not hazards.has_proven_groups(graph, node):
        yield "is grouped, and does not have one filter for each channel and four equal pads"
    if hazards.has_column_in_padding(graph, node):
        yield "has a kernel column that meets only padding"
    steps, before = hazards.linear_steps_before(graph, node.input(0))
    if before.op == "Conv" and hazards.is_padded(before):
        yield "follows a padded Conv, with which it may be merged"
    if any(hazards.has_width_constant(graph, step) for step in steps):
        yield "follows a constant that varies only along the width"


def _reshape(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if graph.has_conv and hazards.layout_change(graph, node):
        yield "rotates the sizes of its input in a graph that has a Conv"


def _transpose(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if not hazards.swaps_two_axes(node):
        yield "does more than swap two axes"


def _positive_axes(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    axes = graph.integers(node, "axes", 1)
    if not axes or min(axes) < 0:
        yield "counts its axes from the end"
    if graph.has_conv and (graph.rank(node.input(0)), graph.rank(node.output)) == (4, 2):
        yield "drops two axes in a graph that has a Conv"


def _where(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if graph.shape(node.input(0)) != graph.shape(node.output):
        yield "has a condition of another shape than its result"


def _pad(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    pads = graph.integers(node, "pads", 1)
    if not pads or min(pads) < 0 or any(pads[0:2] + pads[4:6]):
        yield "does more than pad height and width"


def _last_axis(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    rank = len(graph.dims(node.input(0)))
    if rank > 2 and node.attrs.get("axis") not in (-1, rank - 1):
        yield "works along another axis than the last"


def _no_constant_part(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    if any(map(graph.is_constant, node.inputs)):
        yield "has a constant part"


def _gather(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    data, indices = node.inputs
    if data in graph.initializers:
        proven = graph.rank(data) == 2 and graph.rank(indices) == 1 and node.attrs.get("axis", 0) == 0
    else:
        proven = _has_stored_arguments(graph, node) and graph.rank(indices) in (0, 1)
    if not proven:
        yield "takes neither stored indices of rank 0 or 1, nor one row of a table for each agent"


def _matmul(graph: GraphAnalysis, node: Node) -> Iterator[str]:
    first, second = graph.dims(node.input(0)), graph.dims(node.input(1))
    if graph.is_constant(node.input(1)):
        proven = len(first) in (2, 3) and len(second) == 2 and graph.tensor(node.input(1)) is not None
    else:
        proven = len(first) == len(second) > 2 and first[:-2] == second[:-2]
    if not proven:
        yield "multiplies tensors of ranks that are not proven"


# The operators that are proven on Barracuda, each with the checks of how it may be used.
OPERATORS: dict[str, tuple[NodeCheck, ...]] = {
    # The families come first. A later entry for one of their operators replaces theirs.
    **dict.fromkeys(UNARY, ()),
    **dict.fromkeys(ARITHMETIC | COMPARISONS, (_broadcast,)),
    **dict.fromkeys(REDUCTIONS, (_stored_arguments,)),
    **dict.fromkeys(POOLING, (_ranks(4),)),
    "Add": (_broadcast, _beside_conv),
    "ArgMax": (_ranks(2),),
    "BatchNormalization": (_ranks(2, 4),),
    "Cast": (),
    "Clip": (_stored_arguments,),
    "Concat": (_no_constant_part,),
    "Conv": (_ranks(4), _conv),
    "Flatten": (),
    "Gather": (_gather,),
    "Gemm": (),
    "Identity": (),
    "LogSoftmax": (_ranks(2),),
    "MatMul": (_matmul,),
    "Mul": (_broadcast, _beside_conv),
    "Multinomial": (_ranks(2),),
    "Not": (),
    "OneHot": (_ranks(1), _stored_arguments),
    "Pad": (_ranks(4), _stored_arguments, _pad),
    "RandomNormalLike": (),
    "Reshape": (_stored_arguments, _reshape),
    "Resize": (_ranks(4), _stored_arguments),
    "Slice": (_stored_arguments,),
    "Softmax": (_last_axis,),
    "Split": (_stored_arguments,),
    "Squeeze": (_stored_arguments, _positive_axes),
    "Transpose": (_transpose,),
    "Unsqueeze": (_stored_arguments, _positive_axes),
    "Upsample": (_ranks(4), _stored_arguments),
    "Where": (_broadcast, _where),
}
