"""What the graph's wiring proves without running it: which inputs can reach which outputs."""

from collections.abc import Iterable

import onnx

from bridge import contract
from bridge.checks.dynamic.probe import action_names
from bridge.checks.faults import CONVERT, Fault, Faults
from bridge.runner import Signature

_READS_ONLY_SHAPE = frozenset(("Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"))
_REARRANGES = frozenset(("Identity", "Cast", "Slice", "Split", "Reshape", "Flatten", "Squeeze", "Unsqueeze"))
_NEVER_NEGATIVE = frozenset(("Softmax", "Exp", "Sigmoid", "Softplus"))


class Flow:
    def __init__(self, model: onnx.ModelProto, signature: Signature) -> None:
        self.signature = signature
        self.nodes = [
            (node.op_type, tuple(node.input), tuple(node.output))
            for node in model.graph.node
            if node.op_type not in _READS_ONLY_SHAPE
        ]
        self.makers = {name: (op, inputs) for op, inputs, outputs in self.nodes for name in outputs if name}

    def inputs_of(self, tensor: str) -> set[str]:
        """The graph inputs, by their contract names, whose values can affect `tensor`."""
        seen, pending = set(), [tensor]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                pending += self.makers.get(name, ("", ()))[1]
        return {name for name, value in self.signature.inputs.items() if value.name in seen}

    def senses(self, tensor: str) -> bool:
        """Whether an observation can affect `tensor`, at once or through the memory."""
        inputs = self.inputs_of(tensor)
        if contract.RECURRENT_IN in inputs:
            inputs |= self.inputs_of(self.signature.outputs.get(contract.RECURRENT_OUT, ""))
        return bool(inputs - set(contract.OTHER_INPUTS))


def blind_actions(flow: Flow) -> Faults:
    signature = flow.signature
    continuous, discrete = action_names(signature)
    for names in (continuous, discrete if max(signature.behavior.branches, default=0) > 1 else []):
        seeing = [name for name in names if flow.senses(signature.outputs[name])]
        for name in names:
            if name in seeing or not signature.inputs:
                continue
            message = (
                f"`{name}` is a constant, or at least does not depend on any observation, so the policy never drives "
                "the agent, though the Inspector finds nothing wrong."
            )
            if seeing:
                state = "unticked" if name.startswith("deterministic") else "ticked (ML-Agents 2.0.1 has no such box)"
                message += (
                    f" The real action is only in `{seeing[0]}`, which Unity reads only when Deterministic Inference "
                    f"is {state}. Connect it to both outputs."
                )
            yield Fault("constant-action", "error", f"{message} {CONVERT}", output=name)


def unused_memory(flow: Flow) -> Faults:
    signature = flow.signature
    state = signature.outputs.get(contract.RECURRENT_OUT)
    if not (signature.memory_size and state and contract.RECURRENT_IN in signature.inputs):
        return
    actions = [signature.outputs[name] for names in action_names(signature) for name in names]
    if actions and not any(contract.RECURRENT_IN in flow.inputs_of(name) for name in actions):
        message = f"No action depends on `{contract.RECURRENT_IN}`, so the agent's memory has no effect."
        yield Fault("memory-unused", "warning", f"{message} Feed it to the recurrent cell as its state. {CONVERT}")
    elif not flow.senses(state):
        message = f"`{contract.RECURRENT_OUT}` does not depend on any observation, so the agent remembers nothing."
        yield Fault("memory-unused", "warning", f"{message} It must hold the cell's new state. {CONVERT}")


def multiplied_mask(flow: Flow) -> Faults:
    """Logits times the mask, and nothing more: a forbidden action then scores 0, and beats any negative logit."""
    mask = flow.signature.inputs.get(contract.ACTION_MASKS)
    if mask is None:
        return
    copies, others = {mask.name}, []
    for op, inputs, outputs in flow.nodes:
        if copies.isdisjoint(inputs):
            continue
        if op in _REARRANGES:
            copies.update(outputs)
        elif op == "Mul" and (rest := [name for name in inputs if name not in copies]) and flow.senses(rest[0]):
            others += rest
        else:
            return
    if others and not _are_probabilities(flow, others):
        message = (
            f"The graph only multiplies its logits by `{contract.ACTION_MASKS}`. A forbidden action then scores 0, and "
            f"wins whenever the allowed ones are negative. Use `logits * mask - (1 - mask) * 1e8`. {CONVERT}"
        )
        yield Fault("mask-multiplied", "warning", message)


def _are_probabilities(flow: Flow, tensors: Iterable[str]) -> bool:
    for name in tensors:
        op = ""
        for _ in range(len(flow.nodes)):
            op, inputs = flow.makers.get(name, ("", ()))
            if not inputs or op not in _REARRANGES | {"Add", "Div", "Concat"}:
                break
            name = inputs[0]
        if op not in _NEVER_NEGATIVE:
            return False
    return True
