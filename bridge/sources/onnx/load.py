"""From an ONNX file to a policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from torch import nn

from bridge import contract
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.findings import Finding
from bridge.lowering.graph import Tensor
from bridge.lowering.interpreter import explained, inlined, needed_nodes
from bridge.policy import Continuous, Head, Input, Policy
from bridge.profile import Profile
from bridge.runner import Signature, read_model, read_signature
from bridge.runner.session import open_engine
from bridge.sources.described import described_heads
from bridge.sources.onnx.meanings import Form, likely_meanings, recognise_form, stated_meanings
from bridge.sources.onnx.network import GraphNetwork
from bridge.sources.onnx.pieces import Cutter, Piece
from bridge.sources.onnx.ports import Port, pair_states, read_ports
from bridge.sources.onnx.reading import Reading, read_graph
from bridge.sources.onnx.reference import Original
from bridge.sources.onnx.sampling import tensor_of
from bridge.sources.statistics import normalisers

# What each exporter leaves outside the file.
_LOST_NORMALISERS = {"RLlib": "observation filter", "Stable-Baselines3": "VecNormalize", "TorchRL": "env transform"}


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
    signature = read_signature(model)
    outputs = list(signature.outputs.values())
    form = recognise_form(signature, [len(value.type.tensor_type.shape.dim) for value in model.graph.output])
    stated = stated_meanings(profile, outputs)
    ports, agents = read_ports(
        model.graph, signature, profile.source.input_roles, needed_nodes(model.graph, outputs)[1]
    )
    states = pair_states(ports, outputs, [name for name, word in stated if word == "state"])
    acting = [(name, word) for name, word in stated if word not in ("state", "ignore")]
    unused = [name for name in outputs if name not in {*states.values(), *dict(stated)}]
    meanings = acting or likely_meanings(form, signature, unused)
    reading = read_graph(model, ports, [*dict(meanings), *states.values()], agents)

    cutter = Cutter(reading, profile.actions)
    pieces = (
        cutter.cut_contract(signature) if form == "ML-Agents" and not acting else cutter.cut(meanings, bool(acting))
    )
    if form == "RLlib" and tensor_of(reading.graph, pieces[0].cells) in reading.inputs.values():
        raise UnsupportedError("The graph returns its input, as RLlib's export of SAC does. Convert the checkpoint.")
    profile, assumed = _with_known_bounds(profile, form, reading, pieces)
    description = described_heads([piece.output for piece in pieces], profile, "The graph")
    inputs = _inputs(ports, signature, reading, form)
    statistics = normalisers(profile, inputs)
    network = GraphNetwork(reading, ports, states, pieces, description, statistics.steps)

    findings = [finding for finding in reading.graph.findings if finding.code != "operator-kept"]
    findings += [*cutter.findings, *assumed, *description.findings, *_caveats(form, signature, profile)]
    try:
        engine = open_engine(model, quiet=True)
        reference = Original(engine, reading.graph.agents, ports, states, pieces, statistics, description)
    except InputError as error:
        reference = None
        findings.append(Finding("not-compared", "warning", f"The result was not compared with the original. {error}"))
    facts = [f"{output} is kept in memory and fed back as {name}" for name, output in states.items()]
    facts += [f"{port.name} is held at {port.role:g}" for port in ports if not isinstance(port.role, str)]
    facts += [f"{piece.name} is read as {piece.output.meaning}" for piece in pieces if not acting]
    return Policy(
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
        reference=reference,
    )


def _with_greedy(head: Head, piece: Piece) -> Head:
    if piece.greedy is None or not isinstance(head, Continuous):
        return head
    return replace(head, greedy_squash=nn.Sequential(piece.greedy, *list(head.squash.children())[1:]))


def _inputs(ports: Sequence[Port], signature: Signature, reading: Reading, form: Form) -> tuple[Input, ...]:
    observed = [port for port in ports if port.role == "observation"]
    channel_last = {value.name for value in signature.inputs.values() if value.layout == "channel_last"}
    inputs = []
    for port in observed:
        one = Input(port.shape, port.name if len(observed) > 1 else "")
        if len(port.shape) == 3:
            last = port.name in channel_last or (form != "ML-Agents" and port.shape[2] < port.shape[0])
            in_bytes = port.declared.type.tensor_type.elem_type == onnx.TensorProto.UINT8
            in_bytes = in_bytes or _is_divided_by_255(reading.inputs[port.name])
            pixels = (0, 1) if form == "ML-Agents" else (0, 255) if in_bytes else None
            one = replace(one, layout="hwc" if last else "chw", pixel_range=pixels)
        inputs.append(one)
    return tuple(inputs)


def _is_divided_by_255(image: Tensor) -> bool:
    readers = [tensor for tensor in image.graph.tensors if image in tensor.inputs]
    return any(tensor.has_constant("Mul") and np.allclose(tensor.weights[0], 1 / 255) for tensor in readers)


def _with_known_bounds(
    profile: Profile, form: Form, reading: Reading, pieces: Sequence[Piece]
) -> tuple[Profile, list[Finding]]:
    """RLlib and SB3 take an action to its bounds outside the graph. RLlib rescales, and so does SB3 after a tanh."""
    continuous = [piece for piece in pieces if piece.output.meaning in ("actions", "mean", "mean_log_std")]
    if not continuous or profile.source.bounds or form in ("ML-Agents", "TorchRL", "Sample Factory"):
        return profile, []
    last = tensor_of(reading.graph, continuous[0].cells)
    squashed = last is not None and last.op == "Tanh"
    ends = profile.actions.low, profile.actions.high
    if ends == (None, None):
        message = (
            "The file does not record the bounds of the actions, so they leave the model as the graph gives them. "
            "RLlib and SB3 clip or rescale them afterwards: set actions.low and actions.high, or source.bounds to none."
        )
        return profile, [Finding("bounds-unknown", "warning", message)]
    if not (form == "RLlib" or squashed) or None in ends:
        return profile, []
    reason = "the graph ends in tanh" if squashed else "RLlib does so by default (normalize_actions)"
    message = (
        f"Actions are rescaled from -1..1 to their bounds, because {reason}. Set source.bounds to rescale or clip."
    )
    source = profile.source.model_copy(update={"bounds": "rescale"})
    matters = any((np.abs(end) != 1).any() for end in ends if end is not None)
    return profile.model_copy(update={"source": source}), [Finding("bounds-assumed", "warning", message)] * matters


def _caveats(form: Form, signature: Signature, profile: Profile) -> list[Finding]:
    findings = []
    if form in _LOST_NORMALISERS and profile.source.normalizer is None:
        message = (
            f"{form} leaves any {_LOST_NORMALISERS[form]} out of the exported file, so none was applied. If training "
            "normalised observations outside the network, set source.normalizer, or convert the checkpoint."
        )
        findings.append(Finding("normalizer-unknown", "warning", message))
    if form == "ML-Agents" and profile.observations is None:
        if None in signature.sensor_order:
            raise MissingKeyError(
                f"The graph has no {contract.observation(signature.sensor_order.index(None))}, so the shape of that "
                "sensor is not known. List all of the agent's sensors.",
                {"observations": "[{shape: [4], ignore: true}, {shape: [8]}]"},
            )
        if contract.VECTOR_OBSERVATION in signature.inputs:
            message = (
                "Format 2 joins all vector sensors in one input and does not record the order of the sensors. The result "
                "has any images first and then one vector. If the agent differs, set `behavior` or `observations`."
            )
            findings.append(Finding("sensor-order-assumed", "warning", message))
    return findings
