"""From an ONNX file to a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx
from torch import nn

from bridge import contract
from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.lowering.interpreter import explained, inlined
from bridge.messages import BLANK
from bridge.onnx_graph import GraphIndex
from bridge.policy import Continuous, Head, Policy
from bridge.profile import Profile
from bridge.runner import Signature, read_model, read_signature
from bridge.runner.missing_tanh import TANH_APPLIED, add_tanh, lacks_tanh
from bridge.runner.session import open_engine
from bridge.runtimes import resolve_target
from bridge.sources.bare.heads import Description, described_heads
from bridge.sources.onnx import caveats
from bridge.sources.onnx.buffers import read_buffers
from bridge.sources.onnx.comparing import with_reference
from bridge.sources.onnx.exporters import Exporter, recognize_exporter
from bridge.sources.onnx.frozen_state import handle_frozen_state
from bridge.sources.onnx.inputs import ForeignInput, read_inputs
from bridge.sources.onnx.lowered import lower_graph
from bridge.sources.onnx.meanings import Meanings, meaning_keys, meanings_from_names, stated_meanings
from bridge.sources.onnx.mlagents import split_mlagents_outputs
from bridge.sources.onnx.network import GraphNetwork
from bridge.sources.onnx.observations import policy_inputs
from bridge.sources.onnx.outputs import OutputPart, OutputSplitter
from bridge.sources.onnx.reference import OriginalModel
from bridge.sources.onnx.rllib import check_last_layer, refuse_missing_layers
from bridge.sources.onnx.states import pair_states, possible_states
from bridge.sources.onnx.weights import refuse_nan, widen_to_float32


@dataclass(frozen=True)
class _ActionOutputs:
    """The outputs that hold actions, whether the profile `stated` them, and the outputs that nothing accounts for."""

    meanings: Meanings
    stated: bool
    unread: Sequence[str] = ()


def load(profile: Profile) -> Policy:
    """The policy in the profile's ONNX file."""
    path = profile.source.checkpoint
    model = read_model(path)
    try:
        with explained("The graph"):
            return _policy(inlined(model), profile)
    except MissingKeyError as error:
        raise MissingKeyError(f"{path}: {error.reason}", error.keys) from error
    except InputError as error:
        raise type(error)(f"{path}: {error}", code=error.code) from error


def _policy(model: onnx.ModelProto, profile: Profile) -> Policy:
    widen_to_float32(model.graph)
    frozen_findings = handle_frozen_state(model, profile.source.carry_state)
    buffers = read_buffers(model, read_signature(model), profile.source.buffer_order)
    signature = buffers.signature
    tanh_findings = _mend_missing_tanh(model.graph, signature)
    exporter = recognize_exporter(model.graph, signature)
    outputs = [name for unity_name, name in signature.outputs.items() if unity_name not in contract.CONSTANTS]
    inputs, batch_size = read_inputs(model.graph, signature, exporter, profile.source.input_roles)
    states, findings = pair_states(inputs, outputs, exporter, profile)
    actions = _action_outputs(outputs, states, signature, exporter, profile)
    needed = [*dict(actions.meanings), *states.values()]
    _ask_about_states(model.graph, inputs, actions, exporter, profile)
    refuse_missing_layers(model.graph, exporter, needed[0])
    refuse_nan(model.graph, needed)
    lowered = lower_graph(model, inputs, needed, batch_size, resolve_target(profile.target).runtimes)

    splitter = OutputSplitter(lowered, profile.actions, exporter)
    if exporter == "ML-Agents" and not actions.stated:
        parts = split_mlagents_outputs(splitter, signature)
    else:
        parts = splitter.split(actions.meanings, stated=actions.stated)
    # Where the output may be a hidden layer's, the advice to call it Q-values would be wrong.
    findings += check_last_layer(model.graph, exporter, parts, stated=actions.stated) or splitter.findings
    profile, bounds_findings = caveats.with_assumed_bounds(profile, exporter, lowered, parts)
    description = described_heads([part.output for part in parts], profile, "The graph")
    observations, layout_findings = policy_inputs(inputs, signature, lowered, exporter, profile)
    network = GraphNetwork(lowered, inputs, states, parts, description)

    findings += [*lowered.graph.findings, *bounds_findings, *layout_findings, *description.findings]
    findings += caveats.normalizer_findings(exporter, signature, profile)
    findings += caveats.output_findings(exporter, profile, actions.meanings, actions.unread)
    findings += caveats.sensor_order_findings(exporter, signature, profile, inputs)
    findings += [*tanh_findings, *frozen_findings, *buffers.findings]
    facts = []
    if exporter != "ML-Agents":  # There, every name means what the contract says.
        facts = _facts(inputs, states, [] if actions.stated else parts)
    policy = Policy(
        inputs=observations,
        network=network,
        heads=_heads(description, parts),
        initial_state=network.initial_state,
        initial_action=network.initial_action,
        description="ONNX graph" if exporter == "unknown" else f"ONNX graph in the {exporter} form",
        facts=(*facts, *buffers.facts, *description.facts),
        findings=tuple(findings),
        checkpoint_values={},
    )

    def open_original() -> OriginalModel:
        engine = open_engine(model, quiet=True)
        return OriginalModel(engine, lowered.graph.agents, inputs, states, parts, description)

    return with_reference(policy, inputs, open_original)


def _mend_missing_tanh(graph: onnx.GraphProto, signature: Signature) -> list[Finding]:
    if not lacks_tanh(GraphIndex(graph), signature):
        return []
    add_tanh(graph, signature.outputs[contract.DETERMINISTIC_CONTINUOUS])
    return [TANH_APPLIED]


def _action_outputs(
    outputs: Sequence[str], states: Mapping[str, str], signature: Signature, exporter: Exporter, profile: Profile
) -> _ActionOutputs:
    stateless = [name for name in outputs if name not in states.values()]
    if exporter == "RLlib" and "state_outs" in stateless:
        stateless.remove("state_outs")  # A stand-in, where the policy has no state.
    stated = stated_meanings(profile, outputs, stateless)
    stated_actions = [(name, meaning) for name, meaning in stated if meaning not in ("state", "ignore")]
    if stated_actions:
        return _ActionOutputs(stated_actions, stated=True)
    unstated = [name for name in stateless if name not in dict(stated)]
    meanings = meanings_from_names(exporter, signature, unstated)
    if exporter == "ML-Agents":
        return _ActionOutputs(meanings, stated=False)
    return _ActionOutputs(meanings, stated=False, unread=[name for name in unstated if name not in dict(meanings)])


def _ask_about_states(
    graph: onnx.GraphProto,
    inputs: Sequence[ForeignInput],
    actions: _ActionOutputs,
    exporter: Exporter,
    profile: Profile,
) -> None:
    """Ask which inputs are states, and in the same round what an unnamed action output means."""
    pairs = possible_states(graph, inputs, actions.unread, profile)
    if not pairs:
        return
    reasons = []
    for name, output in pairs.items():
        reasons.append(f"The input {name!r} is as large as the graph's {output!r}, so it may be a recurrent state.")
    roles = ", ".join(f"'{name}': {BLANK}" for name in pairs)
    keys = {"source.input_roles": f"{{{roles}}}  # state or observation"}
    name, meaning = actions.meanings[0]
    if not meaning and exporter != "ML-Agents":
        reasons.append(f"Nor does the name {name!r} say what that output holds.")
        keys |= meaning_keys(name)
    raise MissingKeyError(" ".join(reasons), keys)


def _facts(inputs: Sequence[ForeignInput], states: Mapping[str, str], inferred: Sequence[OutputPart]) -> list[str]:
    """How the inputs are fed, and how the outputs whose meaning was `inferred` are read."""
    facts = [f"{output} is kept in memory and fed back as {name}" for name, output in states.items()]
    for one in inputs:
        if one.is_action_mask:
            facts.append(f"Unity's action masks take the place of {one.name}")
        elif not isinstance(one.role, str) and not one.is_empty:
            facts.append(f"{one.name} is held at {one.role:g}")
    meanings: dict[str, list[str]] = {}
    for part in inferred:
        meanings.setdefault(part.name, []).append(part.output.meaning)
    for name, own in meanings.items():
        facts.append(f"{name} is read as {' and '.join(dict.fromkeys(own))}")
    return facts


def _heads(description: Description, parts: Sequence[OutputPart]) -> tuple[Head, ...]:
    heads = []
    for head, members in zip(description.heads, description.members, strict=True):
        greedy_transform = parts[members[0]].greedy_transform
        if greedy_transform is not None and isinstance(head, Continuous):
            _sampled_transform, *later_steps = head.squash.children()
            head = replace(head, greedy_squash=nn.Sequential(greedy_transform, *later_steps))
        heads.append(head)
    return tuple(heads)
