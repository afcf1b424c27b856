"""What each input of a foreign graph is for, and which output carries each state forward."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from bridge import contract
from bridge.checkpoints.records import Array
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.lowering.inputs import declared_sizes
from bridge.runner import Signature

# Tried in order on the lower-case name. A number is the value that the input is held at: nothing is masked, since the
# builder applies masks; no episode starts, since Unity zeroes the memory then; and every sequence is one step.
_ROLES: dict[str, str | float] = {
    r"(action_?)?masks?": 1.0,
    r"is_init|episode_starts?|is_training|is_exploring": 0.0,
    r"seq_lens|sequence_length": 1.0,
    contract.EPSILON: "noise",
    r"prev(ious)?_actions?": "previous_action",
    r"(state_ins?|recurrent|rnn|lstm|gru|hidden|memory)(_.*|\d*)|[hc]x?(_?\d+|_in)?": "state",
}
_STATE_OUTPUTS = ("output_{}", "next_{}", "new_{}", "{}_out")


@dataclass(frozen=True)
class Port:
    """One input. `shape` is one agent's share of it. `swapped` marks a buffer that it expects in Barracuda's order."""

    declared: onnx.ValueInfoProto
    role: str | float
    shape: tuple[int, ...]
    swapped: bool = False

    @property
    def name(self) -> str:
        return self.declared.name

    def full_shape(self, agents: int) -> list[int]:
        """The first dynamic axis is the batch, and any other has one entry."""
        sizes = declared_sizes(self.declared)
        return [size or (agents if axis == sizes.index(None) else 1) for axis, size in enumerate(sizes)]

    def arranged(self, values: Array) -> Array:
        """`values`, laid out as a sensor gives them, in the order that the graph expects."""
        if not self.swapped:
            return values
        return values.reshape(-1, *self.shape[::-1]).transpose(0, 2, 1).reshape(values.shape)


def read_ports(
    graph: onnx.GraphProto, signature: Signature, stated: Mapping[str, str | float], needed: set[str]
) -> tuple[list[Port], int | None]:
    """The inputs, observations in sensor order, and the batch size if the graph declares a fixed one."""
    plain = {value.name: name for name, value in signature.inputs.items()}
    if unknown := sorted(set(stated) - set(plain)):
        raise InputError(f"source.input_roles names {unknown[0]}, but the graph's inputs are {', '.join(plain)}.")
    places = {name: place for place, name in enumerate(signature.sensor_order)}
    values = [value for value in graph.input if value.name in plain]
    values.sort(key=lambda value: places.get(plain[value.name], len(places)))
    roles = {value.name: stated.get(value.name, _role(plain[value.name], value)) for value in values}
    observed = [value for value in values if roles[value.name] == "observation"]
    if not observed:
        raise InputError(
            f"The graph reads no observation (its inputs: {', '.join(plain) or 'none'}). If it has no inputs, the "
            "forward pass went through numpy or .item() when it was exported; export the torch submodule instead. "
            "Otherwise name the observation under source.input_roles.",
            code="constant-output",
        )
    batched = _has_batch_axis(observed, graph.output[0])
    agents = declared_sizes(observed[0])[0] if batched else 1
    ports = []
    for value in values:
        name, role = plain[value.name], roles[value.name]
        if re.fullmatch("prev(ious)?_rewards?", name) and value.name in needed and value.name not in stated:
            raise UnsupportedError(
                f"The graph reads {name}, and Unity gives a model no reward. Retrain without it, or send the reward as "
                f"a sensor and add `input_roles: {{{value.name}: observation}}` under `source`."
            )
        shape = _agent_shape(value, role, batched, agents or 1)
        ports.append(Port(value, role, shape, role == "observation" and signature.inputs[name].layout == "swapped"))
    return ports, agents


def _role(name: str, value: onnx.ValueInfoProto) -> str | float:
    sizes = declared_sizes(value)
    if name == "seq_lens" and len(sizes) > 1:
        return "state"  # RLlib's exporter shifts its names by one when there are two states.
    if name == "state_ins" and sizes in ([None], [1]):
        return 0.0  # Its stand-in where there are none.
    return next((role for pattern, role in _ROLES.items() if re.fullmatch(pattern, name.lower())), "observation")


def _has_batch_axis(observed: Sequence[onnx.ValueInfoProto], output: onnx.ValueInfoProto) -> bool:
    shapes, result = [declared_sizes(value) for value in observed], declared_sizes(output)
    if not all(shapes):
        return False
    if any(shape[0] is None for shape in shapes):
        return True
    if len({shape[0] for shape in shapes}) > 1 or all(len(shape) == 1 for shape in shapes):
        return False
    # A vector of floats out of one image or buffer is one agent's actions, not one action for each agent.
    flat_actions = len(result) == 1 and output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    return shapes[0][0] == 1 or (result[:1] in ([None], shapes[0][:1]) and not (flat_actions and len(shapes[0]) > 2))


def _agent_shape(value: onnx.ValueInfoProto, role: str | float, batched: bool, agents: int) -> tuple[int, ...]:
    sizes = declared_sizes(value)
    if role != "observation":
        return (max(math.prod(size or 1 for size in sizes) // (1 if None in sizes else agents), 1),)
    own = sizes[batched:]
    if own[-1:] == [None] or not value.type.tensor_type.HasField("shape"):
        raise InputError(
            f"The graph does not give the size of its input {value.name}. Export it with only the batch axis dynamic.",
            code="dynamic-input",
        )
    shape = tuple(size or 1 for size in own) or (1,)
    # A time axis of one step.
    return shape[1:] if len(shape) in (2, 4) and shape[0] == 1 and not value.name.startswith("obs_") else shape


def pair_states(ports: Sequence[Port], outputs: Sequence[str], marked: Sequence[str]) -> dict[str, str]:
    """The output for each state input: by name, and otherwise in order, among those `marked` or else the last ones."""
    states = [port.name for port in ports if port.role == "state"]
    pairs = {}
    for name in states:
        guesses = [re.sub("_in(?![a-rt-z])", "_out", name), *(pattern.format(name) for pattern in _STATE_OUTPUTS)]
        if found := [guess for guess in guesses if guess != name and guess in (marked or outputs)]:
            pairs[name] = found[0]
    unpaired = [name for name in states if name not in pairs]
    free = [name for name in marked or outputs[1:] if name not in pairs.values()]
    if len(free) < len(unpaired) or (marked and len(free) > len(unpaired)):
        raise MissingKeyError(
            f"The graph's state inputs ({', '.join(states) or 'none'}) do not pair up with its outputs "
            f"({', '.join(outputs)}). Each state needs one output that carries it to the next step.",
            {"source.input_roles": "{NAME: state}  # or observation", "source.outputs": "{NAME: state}"},
        )
    return pairs | dict(zip(unpaired, free[len(free) - len(unpaired) :], strict=True))
