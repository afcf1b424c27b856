"""What each input of a foreign graph is for."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.lowering.inputs import declared_sizes
from bridge.lowering.interpreter import needed_nodes
from bridge.runner import Signature
from bridge.sources.onnx.meanings import Form

_MASK = r"(.*action_?|valid_)?masks?(_?\d+)?"
# Tried in order on the lower-case name. A number is the value that the input is held at: nothing is masked, since the
# builder applies masks; no episode starts, since Unity zeroes the memory then; and every sequence is one step.
_ROLES: dict[str, str | float] = {
    _MASK: 1.0,
    r"is_init|episode_starts?|is_training|is_exploring": 0.0,
    r"seq_lens|sequence_length|batch_size": 1.0,
    contract.EPSILON: "noise",
    r"prev(ious)?_actions?": "previous_action",
    r"(state_ins?|recurrent|rnn|lstm|gru|hidden|memory)(_.*|\d*)|[hc]x?(_?\d+|_in)?": "state",
}
_STATE_OUTPUTS = ("output_{}", "next_{}", "new_{}", "{}_out", "{}_next", "{}n", "{}_n")


@dataclass(frozen=True)
class Port:
    """One input. `shape` is one agent's share of it. `swapped` marks a buffer that it expects in Barracuda's order.

    `is_mask` marks an input that is held at 1 because its name says that it is a mask.
    """

    declared: onnx.ValueInfoProto
    role: str | float
    shape: tuple[int, ...]
    swapped: bool = False
    is_mask: bool = False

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
    graph: onnx.GraphProto, signature: Signature, form: Form, stated: Mapping[str, str | float]
) -> tuple[list[Port], int | None]:
    """The inputs, observations in sensor order, and the batch size if the graph declares a fixed one."""
    plain = {value.name: name for name, value in signature.inputs.items()}
    if unknown := sorted(set(stated) - set(plain)):
        raise InputError(f"source.input_roles names {unknown[0]}, but the graph's inputs are {', '.join(plain)}.")
    places = {name: place for place, name in enumerate(signature.sensor_order)}
    values = [value for value in graph.input if value.name in plain]
    values.sort(key=lambda value: places.get(plain[value.name], len(places)))
    read = _inputs_read(graph, set(plain))
    roles = {
        value.name: stated[value.name] if value.name in stated else _role(value, signature, form, value.name in read)
        for value in values
    }
    observed = [value for value in values if roles[value.name] == "observation"]
    if not observed:
        raise InputError(
            f"The graph reads no observation (its inputs: {', '.join(plain) or 'none'}). If it has no inputs, the "
            "forward pass went through numpy or .item() when it was exported; export the torch submodule instead. "
            "Otherwise name the observation under source.input_roles.",
            code="constant-action",
        )
    batched = _has_batch_axis(observed, graph)
    agents = declared_sizes(observed[0])[0] if batched else 1
    ports = []
    for value in values:
        name, role = plain[value.name], roles[value.name]
        shape = _agent_shape(value, role, batched, agents or 1)
        swapped = role == "observation" and signature.inputs[name].layout == "swapped"
        is_mask = value.name in read - set(stated) and bool(re.fullmatch(_MASK, _bare(name)))
        ports.append(Port(value, role, shape, swapped, is_mask))
    return ports, agents


def successors(name: str, outputs: Sequence[str]) -> list[str]:
    """The outputs whose names say that they are the next value of the input `name`."""
    stem = re.sub("_?0$", "", name)
    guesses = [re.sub("_in(?![a-rt-z])", "_out", name), *(p.format(n) for n in (name, stem) for p in _STATE_OUTPUTS)]
    return [guess for guess in guesses if guess != name and guess in outputs]


def _inputs_read(graph: onnx.GraphProto, inputs: set[str]) -> set[str]:
    """The inputs that meet another on the way to an output. RLlib's stand-in for a state is only passed through."""
    sources = [inputs & needed_nodes(graph, [output.name])[1] for output in graph.output]
    return set().union(*(names for names in sources if len(names) > 1))


def _bare(name: str) -> str:
    """Without TensorFlow's scope and suffix."""
    return contract.unity_name(name).rpartition("/")[2].lower()


def _role(value: onnx.ValueInfoProto, signature: Signature, form: Form, read: bool) -> str | float:
    name = _bare(value.name)
    sensors = signature.sensor_inputs if form == "ML-Agents" else {"obs"} if form == "RLlib" else ()
    if name in sensors or re.fullmatch(r"obs(ervations?)?|obs_\d+", name):
        return "observation"
    role = next((role for pattern, role in _ROLES.items() if re.fullmatch(pattern, name)), "observation")
    if name == "seq_lens" and len(declared_sizes(value)) > 1:
        role = "state"  # RLlib's exporter shifts its names by one when there are two states.
    elif role == "observation" and read and successors(value.name, list(signature.outputs.values())):
        role = "state"
    unknown = role == "observation" and any(sensor in signature.inputs for sensor in sensors)
    if not read:
        return 0.0 if unknown or (role in ("state", "previous_action") and len(signature.inputs) > 1) else role
    if re.fullmatch("prev(ious)?_rewards?", name):
        raise UnsupportedError(
            f"The graph reads {name}, and Unity gives a model no reward. Retrain without it, or send the reward as "
            f"a sensor and add `input_roles: {{{value.name}: observation}}` under `source`."
        )
    if unknown:
        raise MissingKeyError(
            f"The graph reads {value.name}, which is not an input of the {form} form.",
            {"source.input_roles": f"{{'{value.name}': observation}}  # or state, or a number to hold it at"},
        )
    return role


def _has_batch_axis(observed: Sequence[onnx.ValueInfoProto], graph: onnx.GraphProto) -> bool:
    output = graph.output[0]
    shapes, result = [declared_sizes(value) for value in observed], declared_sizes(output)
    if not all(shapes):
        return False
    if any(shape[0] is None for shape in shapes):
        return True
    if len({shape[0] for shape in shapes}) > 1 or all(len(shape) == 1 for shape in shapes):
        return False
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv" and len(node.input) > 1}
    channels = {tensor.dims[1] for tensor in graph.initializer if tensor.name in kernels and len(tensor.dims) == 4}
    if max(map(len, shapes)) == 3 and any(len(shape) == 3 and channels & {shape[0], shape[2]} for shape in shapes):
        return False  # One image, whose first axis is no batch even where it has a single channel.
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
            code="dynamic-axis",
        )
    shape = tuple(size or 1 for size in own) or (1,)
    # A time axis of one step.
    return shape[1:] if len(shape) in (2, 4) and shape[0] == 1 and not value.name.startswith("obs_") else shape
