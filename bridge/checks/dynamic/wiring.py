"""What the graph's wiring proves without running it: which inputs can reach which outputs."""

from collections.abc import Iterator

from bridge import contract
from bridge.checks.dynamic.trial import action_names
from bridge.checks.faults import CONVERT, Fault
from bridge.onnx_graph import GraphIndex, Node
from bridge.runner import Signature
from bridge.runner.missing_tanh import lacks_tanh

_READS_ONLY_SHAPE = frozenset(("Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"))
_REARRANGES = frozenset(("Identity", "Cast", "Slice", "Split", "Reshape", "Flatten", "Squeeze", "Unsqueeze"))
_KEEPS_SIGN = _REARRANGES | {"Add", "Div", "Concat"}
_NEVER_NEGATIVE = frozenset(("Softmax", "Exp", "Sigmoid", "Softplus"))


def _passes_values(node: Node) -> bool:
    return node.op not in _READS_ONLY_SHAPE


class InputReach:
    """Which tensors the observations can affect (`from_observations`), and which the memory can (`from_memory`)."""

    def __init__(self, graph: GraphIndex, signature: Signature) -> None:
        self.graph = graph
        self.signature = signature
        sensors = [value.name for name, value in signature.inputs.items() if name not in contract.OTHER_INPUTS]
        self.from_observations = graph.downstream(sensors, through=_passes_values)
        self.from_memory: set[str] = set()
        if contract.RECURRENT_IN in signature.inputs:
            self.from_memory = graph.downstream([signature.inputs[contract.RECURRENT_IN].name], through=_passes_values)
        # An observation that reaches the next memory reaches, one step later, all that the memory does.
        if signature.outputs.get(contract.RECURRENT_OUT) in self.from_observations:
            self.from_observations |= self.from_memory


def check_actions(reach: InputReach) -> Iterator[Fault]:
    """Each action output must depend on an observation."""
    signature = reach.signature
    if not signature.inputs:
        return
    continuous, discrete = action_names(signature)
    if max(signature.behavior.branches, default=0) <= 1:
        discrete = []
    for names in (continuous, discrete):
        driven = [name for name in names if signature.outputs[name] in reach.from_observations]
        for name in names:
            if name in driven:
                continue
            message = (
                f"`{name}` is a constant, or at least does not depend on any observation, so the policy never drives "
                "the agent, though the Inspector finds nothing wrong."
            )
            if driven:
                state = "unticked" if name.startswith("deterministic") else "ticked (ML-Agents 2.0.1 has no such box)"
                message += (
                    f" The real action is only in `{driven[0]}`, which Unity reads only when Deterministic Inference "
                    f"is {state}. Connect it to both outputs."
                )
            yield Fault("constant-action", "error", message, output=name, advice=CONVERT)


def check_squashing(graph: GraphIndex, signature: Signature) -> Iterator[Fault]:
    """The deterministic action must go through the tanh that the sampled one does."""
    if lacks_tanh(graph, signature):
        message = (
            f"`{contract.CONTINUOUS}` goes through tanh, and `{contract.DETERMINISTIC_CONTINUOUS}` does not, as in "
            "every SAC model from Unity's trainer. The agent takes actions that it never took in training, even far "
            "outside -1..1."
        )
        yield Fault("tanh-missing", "warning", message, output=contract.DETERMINISTIC_CONTINUOUS, advice=CONVERT)


def check_memory(reach: InputReach) -> Iterator[Fault]:
    """An action must depend on the memory, and the next memory on an observation."""
    signature = reach.signature
    next_memory = signature.outputs.get(contract.RECURRENT_OUT)
    if not (signature.memory_size and next_memory and contract.RECURRENT_IN in signature.inputs):
        return
    continuous, discrete = action_names(signature)
    actions = [signature.outputs[name] for name in continuous + discrete]
    if actions and reach.from_memory.isdisjoint(actions):
        message = (
            f"No action depends on `{contract.RECURRENT_IN}`, so the agent's memory has no effect. Feed it to the "
            "recurrent cell as its state."
        )
        yield Fault("memory-unused", "warning", message, advice=CONVERT)
    elif next_memory not in reach.from_observations:
        message = (
            f"`{contract.RECURRENT_OUT}` does not depend on any observation, so the agent remembers nothing. It must "
            "hold the cell's new state."
        )
        yield Fault("memory-unused", "warning", message, advice=CONVERT)


def check_mask_product(reach: InputReach) -> Iterator[Fault]:
    """Logits times the mask, and nothing more: a forbidden action then scores 0, and beats any negative logit."""
    graph = reach.graph
    mask = reach.signature.inputs.get(contract.ACTION_MASKS)
    if mask is None:
        return
    mask_parts = graph.downstream([mask.name], through=lambda node: node.op in _REARRANGES)
    factors = []
    for part in mask_parts:
        for node in graph.consumers(part):
            if node.op in _REARRANGES or node.op in _READS_ONLY_SHAPE:
                continue
            others = [name for name in node.inputs if name not in mask_parts]
            if node.op != "Mul" or not others or others[0] not in reach.from_observations:
                return
            factors += others
    if not all(_is_probability(graph, name) for name in factors):
        message = (
            f"The graph only multiplies its logits by `{contract.ACTION_MASKS}`. A forbidden action then scores 0, and "
            "wins whenever the allowed ones are negative. Use `logits * mask - (1 - mask) * 1e8`."
        )
        yield Fault("mask-multiplied", "warning", message, advice=CONVERT)


def _is_probability(graph: GraphIndex, name: str) -> bool:
    """Whether a tensor comes from a Softmax or the like. Multiplying that by the mask is sound."""
    node = graph.producer(name)
    for _ in graph.nodes:  # A damaged graph may hold a circle.
        if node.op not in _KEEPS_SIGN:
            break
        node = graph.producer(node.input(0))
    return node.op in _NEVER_NEGATIVE
