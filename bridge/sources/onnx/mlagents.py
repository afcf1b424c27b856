"""The actions of a graph that has ML-Agents' output names: an old or broken model, or a patched export."""

from collections.abc import Sequence
from dataclasses import replace

from bridge import contract
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.lowering.gather import gather
from bridge.lowering.outputs import no_input, output_cells
from bridge.lowering.values import View
from bridge.messages import BLANK
from bridge.profile import AgentActions
from bridge.runner import Signature
from bridge.sources.onnx.lowered import LoweredGraph
from bridge.sources.onnx.meanings import unknown_meaning
from bridge.sources.onnx.outputs import OutputPart, OutputSplitter
from bridge.sources.onnx.program import TorchProgram, depends_only_on
from bridge.sources.onnx.sampling import is_random


def split_mlagents_outputs(splitter: OutputSplitter, signature: Signature) -> list[OutputPart]:
    """The parts of the actions. Each kind of action comes from the first output that really holds it."""
    outputs = splitter.lowered.outputs
    behavior = signature.behavior
    computed = {}
    for unity_name, name in signature.outputs.items():
        if isinstance(outputs.get(name), View):
            computed[unity_name] = name

    def computed_among(*unity_names: str) -> list[str]:
        return [computed[unity_name] for unity_name in unity_names if unity_name in computed]

    continuous = computed_among(contract.CONTINUOUS, contract.DETERMINISTIC_CONTINUOUS)
    discrete = computed_among(contract.DISCRETE, contract.DETERMINISTIC_DISCRETE)
    branches = behavior.branches or splitter.actions.branches or ()

    legacy_output = computed.get(contract.LEGACY_ACTION)
    if legacy_output and signature.single_output:
        if behavior.continuous:
            continuous.append(legacy_output)
        else:
            discrete.append(legacy_output)
    elif legacy_output and branches and not continuous:
        # Some of Unity's own format 2 files have only their last branch in `discrete_actions`.
        discrete.append(legacy_output)
        discrete.sort(key=lambda name: _width(splitter.lowered, name) != sum(branches))
    if not continuous and not discrete:
        raise no_input()

    for sampled, greedy in contract.SIZED_OUTPUTS.values():
        if sampled in signature.outputs and sampled not in computed and greedy in computed:
            message = (
                f"{sampled} is a constant in the original, so both outputs now give the greedy action. To sample, "
                "convert the checkpoint or its untouched export."
            )
            splitter.findings.append(Finding("greedy-only", "warning", message))
    parts = []
    if continuous:
        parts += _continuous_parts(splitter, continuous, behavior.continuous)
    if discrete:
        parts += _discrete_parts(splitter, discrete[0], branches, legacy=signature.legacy)
    return parts


def _width(lowered: LoweredGraph, name: str) -> int:
    return lowered.outputs[name].size // lowered.graph.agents


def _continuous_parts(splitter: OutputSplitter, names: Sequence[str], declared_size: int) -> list[OutputPart]:
    """`names` holds the sampled output, the deterministic one, or both in that order."""
    size = splitter.actions.continuous or declared_size
    width = _width(splitter.lowered, names[0])
    if size and size != width:
        raise unknown_meaning(names[0], width, AgentActions.model_construct(continuous=size))
    parts = splitter.split([(names[0], "actions")], stated=True)
    if len(names) == 2 and [part.output.meaning for part in parts] == ["mean", "log_std"]:
        parts[0] = _with_deterministic_output(splitter.lowered, parts[0], names[1])
    return parts


def _with_deterministic_output(lowered: LoweredGraph, part: OutputPart, name: str) -> OutputPart:
    """Unity's trainer leaves its tanh out of the deterministic output, so that output keeps its own last steps."""
    mean = gather(lowered.graph, part.cells)
    greedy = gather(lowered.graph, output_cells(lowered.outputs[name]))
    if greedy.size != mean.size or is_random(lowered, greedy):
        return part
    if not depends_only_on(greedy, [mean]):
        return replace(part, name=name)
    return replace(part, name=name, greedy_transform=TorchProgram([mean], greedy))


def _discrete_parts(
    splitter: OutputSplitter, name: str, branches: tuple[int, ...], *, legacy: bool
) -> list[OutputPart]:
    width = _width(splitter.lowered, name)
    is_float = splitter.lowered.outputs[name].dtype.kind == "f"
    holds_logits = is_float and width == sum(branches) and (legacy or width > len(branches))
    parts = splitter.split([(name, "logits" if holds_logits else "indices")], stated=True)
    if splitter.actions.branches or all(part.output.branches for part in parts):
        return parts
    # Format 2 records only the sum of the branches, and four scores can already be two branches.
    may_be_several = legacy and width > 3
    fits_branches = holds_logits or width == len(branches)
    if may_be_several or len(parts) > 1 or not fits_branches:
        reason = f"{name} holds {width} numbers, and the file does not record the size of each branch."
        raise MissingKeyError(reason, {"actions.branches": f"{BLANK}  # the size of each, as a list"})
    return [replace(parts[0], output=replace(parts[0].output, branches=branches))]
