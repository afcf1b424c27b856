"""Nodes that an importer does not know, or knows only in another form."""

from bridge.checks.graph.flow import FLOATS, Flow
from bridge.checks.graph.rule import OR_CONVERT, Places, rule, runtime_rule
from bridge.runtimes import Runtime

MAX_RANK = 8
# What Sentis assumes when no opset entry has the empty domain.
ASSUMED_OPSET = 15
REDUCTIONS = (
    *("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum", "ReduceProd"),
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"),
)
# The opset at which an operator's attributes became inputs, and those attributes.
MOVED_TO_INPUTS = {
    **dict.fromkeys(REDUCTIONS, (18, ("axes",))),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, ("axes",))),
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads",)),
    "Slice": (10, ("starts",)),
    "TopK": (10, ("k",)),
}


@rule(
    "broken-graph",
    "A node reads a tensor that nothing produces, or nodes depend on each other in a loop, so the import fails",
    "Export the model again; if it was edited by hand, check the names of these nodes' inputs",
    universal=True,
)
def broken_graph(graph: Flow) -> Places:
    computable = set(graph.ordered)
    return (node for node in graph.nodes if node not in computable)


@runtime_rule(
    "unknown-operator",
    "Unity's importer does not know this operator, so the model fails to import or loses outputs",
    "Build the step from simpler operators" + OR_CONVERT,
    universal=True,
)
def unknown_operator(graph: Flow, runtime: Runtime) -> Places:
    unknown = [node for node in graph.nodes if node.op not in runtime.operators]
    # One node of each operator goes first, so that a message which names only a few still names every kind it can.
    return [*{node.op: node for node in reversed(unknown)}.values(), *unknown]


@rule(
    "opset-form",
    "The node is written for another opset than the one Unity reads from the file, so it fails to import or loses "
    'its arguments. (An opset entry whose domain is spelled "ai.onnx" is not seen.)',
    "Give the file one opset entry with an empty domain, and write every node for that opset",
)
def opset_form(graph: Flow) -> Places:
    opset = next((entry.version for entry in graph.model.opset_import if not entry.domain), ASSUMED_OPSET)
    for node in graph.each(*MOVED_TO_INPUTS):
        since, names = MOVED_TO_INPUTS[node.op]
        if any(node.inputs[1:]) if opset < since else any(name in node.attrs for name in names):
            yield node


@rule(
    "constant-attribute",
    "The importer reads a Constant only from its tensor attribute `value`, so the import fails",
    "Store the value as an initializer" + OR_CONVERT,
)
def constant_attribute(graph: Flow) -> Places:
    return (node for node in graph.nodes if node.op == "Constant" and "value" not in node.attrs)


@rule(
    "split-sizes",
    "The importer needs the sizes of a Split in its `split` attribute, so the import fails",
    "Use one Slice for each part" + OR_CONVERT,
)
def split_sizes(graph: Flow) -> Places:
    return (node for node in graph.nodes if node.op == "Split" and "split" not in node.attrs)


@rule(
    "axes-input",
    "Axes given as an input are not read: Squeeze and Unsqueeze fail to import, and a reduction silently runs across "
    "agents",
    "Export at opset 9" + OR_CONVERT,
)
def axes_input(graph: Flow) -> Places:
    yield from (node for node in graph.each("Squeeze", "Unsqueeze") if "axes" not in node.attrs)
    yield from (node for node in graph.each(*REDUCTIONS) if node.input(1) and graph.integers(node, "axes", 1) != [0])


@rule("gemm-without-bias", "A Gemm that has no bias fails to import", "Give the layer a bias of zeros" + OR_CONVERT)
def gemm_without_bias(graph: Flow) -> Places:
    return (node for node in graph.each("Gemm") if not node.input(2) and graph.is_constant(node.input(1)))


@rule(
    "layer-norm-bias",
    "A LayerNormalization that has no bias fails to import",
    "Give the layer a bias of zeros" + OR_CONVERT,
)
def layer_norm_bias(graph: Flow) -> Places:
    return (node for node in graph.each("LayerNormalization") if not node.input(2))


@rule(
    "lstm-outputs",
    "An LSTM that leaves out its state outputs fails to import",
    "Name all three outputs (Y, Y_h and Y_c), even if they are not used" + OR_CONVERT,
)
def lstm_outputs(graph: Flow) -> Places:
    return (node for node in graph.each("LSTM") if len(node.outputs) < 3 or not all(node.outputs[1:]))


@rule(
    "single-sum",
    "A Sum of one input fails, or silently doubles its value",
    "Use Identity in its place" + OR_CONVERT,
)
def single_sum(graph: Flow) -> Places:
    return (node for node in graph.each("Sum") if len(node.inputs) == 1)


@rule(
    "clip-upper-bound",
    "A Clip with no lower bound silently loses its upper bound too",
    "Give it a very low lower bound" + OR_CONVERT,
)
def clip_upper_bound(graph: Flow) -> Places:
    return (node for node in graph.each("Clip") if node.input(2) and not node.input(1))


@rule(
    "one-hot-indices",
    "A OneHot whose indices are floats throws when it runs",
    "Cast the indices to an integer type" + OR_CONVERT,
)
def one_hot_indices(graph: Flow) -> Places:
    return (node for node in graph.each("OneHot") if graph.dtype(node.input(0)) in FLOATS)


@rule(
    "gather-elements",
    "GatherElements is silently wrong for every agent after the first",
    "Multiply by a one-hot row and sum instead, or use a newer Sentis",
)
def gather_elements(graph: Flow) -> Places:
    return (node for node in graph.each("GatherElements") if node.output in graph.observed)


@rule(
    "einsum-same-operand",
    "An Einsum whose two operands are one tensor throws when it runs",
    "Write it as Transpose and MatMul, or use a newer Sentis",
)
def einsum_same_operand(graph: Flow) -> Places:
    return (node for node in graph.each("Einsum") if graph.source(node.input(0)) == graph.source(node.input(1)))


@rule("rank-limit", f"Unity's tensors have at most {MAX_RANK} axes, so the import fails", "Reshape to fewer axes")
def rank_limit(graph: Flow) -> Places:
    names = [*graph.inputs, *(name for node in graph.live for name in node.outputs)]
    return (f"tensor {name!r}" for name in names if len(graph.dims(name)) > MAX_RANK)


@rule(
    "name-collision",
    'The importer names the constant of an Add or Mul "c" plus the name of its result. Another tensor has that name, '
    "so the import fails",
    "Rename that tensor",
)
def name_collision(graph: Flow) -> Places:
    for node in graph.nodes:
        name = f"c{node.output}"
        if node.op in ("Add", "Mul") and (graph.maker(name).op or name in graph.inputs) and graph.operands(node):
            yield f"tensor {name!r}"
