"""From an ONNX file to a policy."""

from collections.abc import Sequence
from dataclasses import replace

import onnx
from torch import nn

from bridge import contract
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.lowering.interpreter import explained, inlined
from bridge.policy import Continuous, Head, Policy
from bridge.profile import Profile
from bridge.runner import read_model, read_signature
from bridge.runner.session import open_engine
from bridge.runtimes import resolve_target
from bridge.sources.described import described_heads
from bridge.sources.onnx import caveats
from bridge.sources.onnx.comparing import compare
from bridge.sources.onnx.meanings import Form, likely_meanings, recognize_form, stated_meanings
from bridge.sources.onnx.network import GraphNetwork
from bridge.sources.onnx.observations import policy_inputs
from bridge.sources.onnx.pieces import Cutter, Piece
from bridge.sources.onnx.ports import read_ports
from bridge.sources.onnx.reading import read_graph
from bridge.sources.onnx.reference import Original
from bridge.sources.onnx.states import pair_states, refuse_unmarked_states
from bridge.sources.onnx.weights import refuse_nan, widen
from bridge.sources.statistics import normalizers


def load(profile: Profile) -> Policy:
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
    widen(model.graph)
    signature = read_signature(model)
    form = recognize_form(model.graph, signature)
    outputs = [name for plain, name in signature.outputs.items() if plain not in contract.CONSTANTS]
    ports, agents = read_ports(model.graph, signature, form, profile.source.input_roles)
    states, findings = pair_states(ports, outputs, form, profile)
    free = [name for name in outputs if name not in states.values() and (form, name) != ("RLlib", "state_outs")]
    stated = stated_meanings(profile, outputs, free)
    acting = [(name, word) for name, word in stated if word not in ("state", "ignore")]
    free = [name for name in free if name not in dict(stated)]
    meanings = acting or likely_meanings(form, signature, free)
    unread = [name for name in free if name not in dict(meanings) and not acting and form != "ML-Agents"]
    refuse_unmarked_states(model.graph, ports, unread, profile)
    _refuse_identity(model.graph, form, meanings)
    refuse_nan(model.graph, [*dict(meanings), *states.values()])
    targets = resolve_target(profile.target).runtimes
    reading = read_graph(model, ports, [*dict(meanings), *states.values()], agents, targets)

    cutter = Cutter(reading, profile.actions, form)
    pieces = (
        cutter.cut_contract(signature) if form == "ML-Agents" and not acting else cutter.cut(meanings, bool(acting))
    )
    profile, assumed = caveats.with_known_bounds(profile, form, reading, pieces)
    description = described_heads([piece.output for piece in pieces], profile, "The graph")
    inputs, guessed = policy_inputs(ports, signature, reading, form, profile)
    statistics = normalizers(profile, inputs)
    network = GraphNetwork(reading, ports, states, pieces, description, statistics.steps)

    # The last lowering reports a kept operator again.
    findings += [finding for finding in reading.graph.findings if finding.code != "operator-kept"]
    findings += [*cutter.findings, *assumed, *guessed, *description.findings]
    findings += caveats.outside_the_file(form, signature, profile, meanings, unread)
    facts = [f"{output} is kept in memory and fed back as {name}" for name, output in states.items()]
    facts += [f"{port.name} is held at {port.role:g}" for port in ports if not isinstance(port.role, str)]
    facts += [f"{piece.name} is read as {piece.output.meaning}" for piece in pieces if not acting]
    policy = Policy(
        inputs=inputs,
        network=network,
        heads=tuple(
            _with_greedy(h, pieces[at[0]]) for h, at in zip(description.heads, description.members, strict=True)
        ),
        initial_state=network.initial_state,
        initial_action=network.initial_action,
        description="ONNX graph" + f" in the {form} form" * (form != "unknown"),
        facts=(*dict.fromkeys(facts), *statistics.facts, *description.facts),
        findings=tuple(findings),
    )

    def original() -> Original:
        engine = open_engine(model, quiet=True)
        return Original(engine, reading.graph.agents, ports, states, pieces, statistics, description)

    return compare(policy, ports, original)


def _refuse_identity(graph: onnx.GraphProto, form: Form, meanings: Sequence[tuple[str, str]]) -> None:
    if form == "RLlib" and not any(node.op_type in ("Gemm", "MatMul", "Conv") for node in graph.node):
        raise UnsupportedError(
            f"The output {meanings[0][0]} passes through no layer, as in RLlib's export of SAC. Convert the checkpoint."
        )


def _with_greedy(head: Head, piece: Piece) -> Head:
    if piece.greedy is None or not isinstance(head, Continuous):
        return head
    return replace(head, greedy_squash=nn.Sequential(piece.greedy, *list(head.squash.children())[1:]))
