"""Nodes that an importer does not know, or knows only in another form."""

from bridge.checks.graph.analysis import FLOATS, GraphAnalysis
from bridge.checks.graph.rule import OR_CONVERT, Places, rule, runtime_rule
from bridge.runtimes import Runtime

MAX_RANK = 8
# What Sentis assumes when no opset entry has the empty domain.
ASSUMED_OPSET = 15
_REDUCTIONS = """
    ReduceMax ReduceMin ReduceMean ReduceSum ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare
"""
REDUCTIONS = tuple(_REDUCTIONS.split())
# The opset at which an operator's attributes became inputs, and those attributes.
MOVED_TO_INPUTS = {
    **dict.fromkeys(REDUCTIONS, (18, ("axes",))),
    "ReduceSum": (13, ("axes",)),  # Earlier than the other reductions.
    "Squeeze": (13, ("axes",)),
    "Unsqueeze": (13, ("axes",)),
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
def broken_graph(graph: GraphAnalysis) -> Places:
    computable = set(graph.sorted_nodes)
    for node in graph.nodes:
        if node not in computable:
            yield node


@runtime_rule(
    "unknown-operator",
    "Unity's importer does not know this operator, so the model fails to import or loses outputs",
    "Build the step from simpler operators" + OR_CONVERT,
    universal=True,
)
def unknown_operator(graph: GraphAnalysis, runtime: Runtime) -> Places:
    unknown = [node for node in graph.nodes if node.op not in runtime.operators]
    # One node of each operator goes first, so that a message which names only a few still names every kind it can.
    first_of_each = {node.op: node for node in reversed(unknown)}
    return [*first_of_each.values(), *unknown]


@rule(
    "opset-form",
    "The node is written for another opset than the one Unity reads from the file, so it fails to import or loses "
    'its arguments. (An opset entry whose domain is spelled "ai.onnx" is not seen.)',
    "Give the file one opset entry with an empty domain, and write every node for that opset",
)
def opset_form(graph: GraphAnalysis) -> Places:
    opsets = [entry.version for entry in graph.model.opset_import if not entry.domain]
    opset = opsets[0] if opsets else ASSUMED_OPSET
    for node in graph.find(*MOVED_TO_INPUTS):
        since, names = MOVED_TO_INPUTS[node.op]
        has_inputs = any(node.inputs[1:])
        has_attributes = not node.attrs.keys().isdisjoint(names)
        if (opset < since and has_inputs) or (opset >= since and has_attributes):
            yield node


@rule(
    "constant-attribute",
    "The importer reads a Constant only from its tensor attribute `value`, so the import fails",
    "Store the value as an initializer" + OR_CONVERT,
)
def constant_attribute(graph: GraphAnalysis) -> Places:
    for node in graph.nodes:
        if node.op == "Constant" and "value" not in node.attrs:
            yield node


@rule(
    "split-sizes",
    "The importer needs the sizes of a Split in its `split` attribute, so the import fails",
    "Use one Slice for each part" + OR_CONVERT,
)
def split_sizes(graph: GraphAnalysis) -> Places:
    for node in graph.nodes:
        if node.op == "Split" and "split" not in node.attrs:
            yield node


@rule(
    "axes-input",
    "Axes given as an input are not read: Squeeze and Unsqueeze fail to import, and a reduction silently runs across "
    "agents",
    "Export at opset 9" + OR_CONVERT,
)
def axes_input(graph: GraphAnalysis) -> Places:
    for node in graph.find("Squeeze", "Unsqueeze"):
        if "axes" not in node.attrs:
            yield node
    for node in graph.find(*REDUCTIONS):
        if node.input(1) and graph.integers(node, "axes", 1) != [0]:
            yield node


@rule("gemm-without-bias", "A Gemm that has no bias fails to import", "Give the layer a bias of zeros" + OR_CONVERT)
def gemm_without_bias(graph: GraphAnalysis) -> Places:
    for node in graph.find("Gemm"):
        if not node.input(2) and graph.is_constant(node.input(1)):
            yield node


@rule(
    "layer-norm-bias",
    "A LayerNormalization that has no bias fails to import",
    "Give the layer a bias of zeros" + OR_CONVERT,
)
def layer_norm_bias(graph: GraphAnalysis) -> Places:
    for node in graph.find("LayerNormalization"):
        if not node.input(2):
            yield node


@rule(
    "lstm-outputs",
    "An LSTM that leaves out its state outputs fails to import",
    "Name all three outputs (Y, Y_h and Y_c), even if they are not used" + OR_CONVERT,
)
def lstm_outputs(graph: GraphAnalysis) -> Places:
    for node in graph.find("LSTM"):
        if len(node.outputs) < 3 or not all(node.outputs[1:]):
            yield node


@rule(
    "single-sum",
    "A Sum of one input fails, or silently doubles its value",
    "Use Identity in its place" + OR_CONVERT,
)
def single_sum(graph: GraphAnalysis) -> Places:
    for node in graph.find("Sum"):
        if len(node.inputs) == 1:
            yield node


@rule(
    "clip-upper-bound",
    "A Clip with no lower bound silently loses its upper bound too",
    "Give it a very low lower bound" + OR_CONVERT,
)
def clip_upper_bound(graph: GraphAnalysis) -> Places:
    for node in graph.find("Clip"):
        if node.input(2) and not node.input(1):
            yield node


@rule(
    "one-hot-indices",
    "A OneHot whose indices are floats throws when it runs",
    "Cast the indices to an integer type" + OR_CONVERT,
)
def one_hot_indices(graph: GraphAnalysis) -> Places:
    for node in graph.find("OneHot"):
        if graph.dtype(node.input(0)) in FLOATS:
            yield node


@rule(
    "gather-elements",
    "GatherElements is silently wrong for every agent after the first",
    "Multiply by a one-hot row and sum instead, or use a newer Sentis",
)
def gather_elements(graph: GraphAnalysis) -> Places:
    for node in graph.find("GatherElements"):
        if node.output in graph.observed:
            yield node


@rule(
    "einsum-same-operand",
    "An Einsum whose two operands are one tensor throws when it runs",
    "Write it as Transpose and MatMul, or use a newer Sentis",
)
def einsum_same_operand(graph: GraphAnalysis) -> Places:
    for node in graph.find("Einsum"):
        if graph.original(node.input(0)) == graph.original(node.input(1)):
            yield node


@rule("rank-limit", f"Unity's tensors have at most {MAX_RANK} axes, so the import fails", "Reshape to fewer axes")
def rank_limit(graph: GraphAnalysis) -> Places:
    names = list(graph.inputs)
    for node in graph.live_nodes:
        names += node.outputs
    for name in names:
        if len(graph.dims(name)) > MAX_RANK:
            yield f"tensor {name!r}"


@rule(
    "name-collision",
    'The importer names the constant of an Add or Mul "c" plus the name of its result. Another tensor has that name, '
    "so the import fails",
    "Rename that tensor",
)
def name_collision(graph: GraphAnalysis) -> Places:
    for node in graph.nodes:
        name = f"c{node.output}"
        is_taken = name in graph.producers or name in graph.inputs
        if node.op in ("Add", "Mul") and is_taken and graph.operands(node):
            yield f"tensor {name!r}"


@rule(
    "split-rank",
    "The importer knows the rank of only the first part of a Split. This node needs that of a later part, so the "
    "import fails",
    "Use one Slice for each part" + OR_CONVERT,
)
def split_rank(graph: GraphAnalysis) -> Places:
    for node in graph.find("ArgMax", "Gather", "MatMul"):
        split = graph.producer(node.input(0))
        if split.op == "Split" and node.input(0) != split.output:
            yield node
