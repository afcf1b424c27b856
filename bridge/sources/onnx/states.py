"""Which output of a foreign graph carries each recurrent state to the next step."""

import math
from collections.abc import Sequence

import onnx

from bridge import contract
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.lowering.inputs import declared_sizes
from bridge.profile import Profile
from bridge.sources.onnx.exporters import Exporter
from bridge.sources.onnx.inputs import ForeignInput, next_state_output, with_role
from bridge.sources.onnx.meanings import stated_meanings


def pair_states(
    inputs: Sequence[ForeignInput], outputs: Sequence[str], exporter: Exporter, profile: Profile
) -> tuple[dict[str, str], list[Finding]]:
    """The name of the output for each state input.

    They are paired by name, and otherwise in order: with the outputs that the profile marks as `state`, or else with
    the graph's last ones.
    """
    marked = [name for name, meaning in stated_meanings(profile, outputs, outputs) if meaning == "state"]
    states = [one.name for one in with_role(inputs, "state")]
    by_name = {}
    unpaired = []
    for name in states:
        output = next_state_output(name, marked or outputs)
        if output:
            by_name[name] = output
        else:
            unpaired.append(name)

    not_actions = [name for name in outputs[1:] if name not in (*contract.ACTION_OUTPUTS, contract.LEGACY_ACTION)]
    candidates = [name for name in marked or not_actions if name not in by_name.values()]
    spare = len(candidates) - len(unpaired)
    if spare < 0 or (marked and spare > 0):
        raise MissingKeyError(
            f"The graph's state inputs ({', '.join(states) or 'none'}) do not pair up with its outputs "
            f"({', '.join(outputs)}). Each state needs one output that carries it to the next step. If the graph has "
            "no such output, export it again with one, or convert the checkpoint.",
            {"source.input_roles": "{NAME: state}  # or observation", "source.outputs": "{NAME: state}"},
        )
    by_order = dict(zip(unpaired, candidates[spare:], strict=True))
    findings = []
    if by_order and not marked and exporter != "RLlib":  # RLlib's exporter names only the first of its states.
        guesses = ", ".join(f"{output} is fed back as {name}" for name, output in by_order.items())
        message = f"It is assumed from their order that {guesses}. Mark them as `state` under source.outputs."
        findings.append(Finding("state-assumed", "warning", message))
    return by_name | by_order, findings


def possible_states(
    graph: onnx.GraphProto, inputs: Sequence[ForeignInput], unread: Sequence[str], profile: Profile
) -> dict[str, str]:
    """The inputs that are as large as one of the `unread` outputs, each with that output. A state is no sensor."""
    outputs = [output for output in graph.output if output.name in unread]
    pairs: dict[str, str] = {}
    for one in with_role(inputs, "observation")[1:]:
        if one.name in profile.source.input_roles or "obs" in one.name.lower():
            continue
        alike = [output.name for output in outputs if _size(output) == _size(one.declared) > 1]
        unpaired = [name for name in alike if name not in pairs.values()]
        if alike:
            pairs[one.name] = (unpaired or alike)[0]
    return pairs


def _size(value: onnx.ValueInfoProto) -> int:
    return math.prod(size or 1 for size in declared_sizes(value))
