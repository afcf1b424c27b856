"""What each input of a foreign graph is for."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.lowering.inputs import declared_sizes
from bridge.lowering.interpreter import needed_nodes
from bridge.runner import Signature
from bridge.sources.onnx.exporters import Exporter

InputRole = str | float
"""`observation`, `state`, `previous_action` or `noise`; or the number that the input is held at."""

_MASK_NAME = r"(.*action_?|valid_)?masks?(_?\d+)?"
_EPISODE_START_NAME = r"is_init|episode_starts?"
# Tried in order on the lower-case name. Nothing is masked, since the builder applies masks; no episode starts, since
# Unity zeroes the memory then; and every sequence is one step.
_ROLES_BY_NAME: dict[str, InputRole] = {
    _MASK_NAME: 1.0,
    _EPISODE_START_NAME: 0.0,
    r"is_training|is_exploring": 0.0,
    r"seq_lens|sequence_length|batch_size": 1.0,
    contract.EPSILON: "noise",
    r"prev(ious)?_actions?": "previous_action",
    r"(state_ins?|recurrent|rnn|lstm|gru|hidden|memory)(_.*|\d*)|[hc]x?(_?\d+|_in)?": "state",
}
_NEXT_STATE_NAMES = ("output_{}", "next_{}", "new_{}", "{}_out", "{}_next", "{}n", "{}_n")


@dataclass(frozen=True)
class ForeignInput:
    """One input of the graph, and what it is fed.

    `shape` is one agent's share of it. `swapped` marks a buffer that the graph expects in Barracuda's order. `is_mask`
    marks an input that is held at 1 because its name says that it is a mask.
    """

    declared: onnx.ValueInfoProto
    role: InputRole
    shape: tuple[int, ...]
    swapped: bool = False
    is_mask: bool = False

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def is_action_mask(self) -> bool:
        """A mask of one value only marks a running episode."""
        return self.is_mask and self.shape[0] > 1

    @property
    def at_episode_start(self) -> float | None:
        """What training fed it at an episode's first step, if that is not the number that it is held at."""
        if self.is_mask and not self.is_action_mask:
            return 0.0
        if self.role == 0 and re.fullmatch(_EPISODE_START_NAME, _short_name(self.name)):
            return 1.0
        return None

    @property
    def is_empty(self) -> bool:
        """Unity's trainer declares inputs of no values, such as the memory of a policy that has none."""
        return _is_empty(self.declared)

    def full_shape(self, agents: int) -> list[int]:
        """The shape for a batch of `agents`. The first dynamic axis is the batch, and any other has one entry."""
        sizes = declared_sizes(self.declared)
        shape = [size or 1 for size in sizes]
        if None in sizes:
            shape[sizes.index(None)] = agents
        if self.is_empty:
            shape[-1] = 0
        return shape

    def in_graph_order(self, values: Array) -> Array:
        """`values`, laid out as a sensor gives them, in the order that the graph expects."""
        if not self.swapped:
            return values
        return values.reshape(-1, *self.shape[::-1]).transpose(0, 2, 1).reshape(values.shape)


def with_role(inputs: Sequence[ForeignInput], role: str) -> list[ForeignInput]:
    """Those of `inputs` that have this role, in order."""
    return [one for one in inputs if one.role == role]


def read_inputs(
    graph: onnx.GraphProto, signature: Signature, exporter: Exporter, stated_roles: Mapping[str, InputRole]
) -> tuple[list[ForeignInput], int | None]:
    """The graph's inputs, with observations in sensor order, and the batch size if it declares a fixed one."""
    unity_names = {value.name: name for name, value in signature.inputs.items()}
    unknown = sorted(set(stated_roles) - set(unity_names))
    if unknown:
        raise InputError(f"source.input_roles names {unknown[0]}, but the graph's inputs are {', '.join(unity_names)}.")
    places = {name: place for place, name in enumerate(signature.sensor_order)}
    values = [value for value in graph.input if value.name in unity_names]
    values.sort(key=lambda value: places.get(unity_names[value.name], len(places)))

    combined = _combined_inputs(graph, set(unity_names))
    roles: dict[str, InputRole] = {}
    for value in values:
        if _is_empty(value):
            roles[value.name] = 0.0
        elif value.name in stated_roles:
            roles[value.name] = stated_roles[value.name]
        else:
            roles[value.name] = _role(value, signature, exporter, is_read=value.name in combined)
    observations = [value for value in values if roles[value.name] == "observation"]
    if not observations:
        raise InputError(
            f"The graph reads no observation (its inputs: {', '.join(unity_names) or 'none'}). If it has no inputs, "
            "the forward pass went through numpy or .item() when it was exported; export the torch submodule instead. "
            "Otherwise name the observation under source.input_roles.",
            code="constant-action",
        )

    batched = _has_batch_axis(observations, graph)
    batch_size = declared_sizes(observations[0])[0] if batched else 1
    inputs = []
    for value in values:
        role = roles[value.name]
        if role == "observation":
            swapped = signature.inputs[unity_names[value.name]].layout == "swapped"
            inputs.append(ForeignInput(value, role, _observation_shape(value, batched=batched), swapped=swapped))
        else:
            named_as_mask = bool(re.fullmatch(_MASK_NAME, _short_name(value.name)))
            is_mask = named_as_mask and value.name in combined and value.name not in stated_roles
            inputs.append(ForeignInput(value, role, (_size_for_one_agent(value, batch_size or 1),), is_mask=is_mask))
    return inputs, batch_size


def next_state_output(name: str, outputs: Sequence[str]) -> str | None:
    """The output whose name says that it is the next value of the input `name`."""
    guesses = [re.sub("_in(?![a-rt-z])", "_out", name)]  # As in `h_in` and `state_ins`, but not `h_init`.
    for stem in (name, re.sub("_?0$", "", name)):
        guesses += [pattern.format(stem) for pattern in _NEXT_STATE_NAMES]
    for guess in guesses:
        if guess != name and guess in outputs:
            return guess
    return None


def _combined_inputs(graph: onnx.GraphProto, inputs: set[str]) -> set[str]:
    """The inputs that meet another on the way to an output. RLlib's stand-in for a state is only passed through."""
    combined: set[str] = set()
    for output in graph.output:
        _, tensors = needed_nodes(graph, [output.name])
        sources = inputs & tensors
        if len(sources) > 1:
            combined |= sources
    return combined


def _is_empty(value: onnx.ValueInfoProto) -> bool:
    dims = value.type.tensor_type.shape.dim
    return len(dims) > 1 and dims[-1].HasField("dim_value") and dims[-1].dim_value == 0


def _short_name(name: str) -> str:
    """In lower case, without TensorFlow's scope and suffix."""
    return contract.unity_name(name).rpartition("/")[2].lower()


def _sensor_names(signature: Signature, exporter: Exporter) -> Collection[str]:
    if exporter == "ML-Agents":
        return signature.sensor_inputs
    if exporter == "RLlib":
        return ("obs",)
    return ()


def _role_by_name(name: str) -> InputRole:
    for pattern, role in _ROLES_BY_NAME.items():
        if re.fullmatch(pattern, name):
            return role
    return "observation"


def _role(value: onnx.ValueInfoProto, signature: Signature, exporter: Exporter, *, is_read: bool) -> InputRole:
    """The role of an input that the profile does not name. `is_read` says that it is combined with another."""
    name = _short_name(value.name)
    sensors = _sensor_names(signature, exporter)
    if name in sensors or re.fullmatch(r"obs(ervations?)?|obs_\d+", name):
        return "observation"
    role = _role_by_name(name)
    if name == "seq_lens" and len(declared_sizes(value)) > 1:
        role = "state"  # RLlib's exporter shifts its names by one when there are two states.
    elif role == "observation" and is_read and next_state_output(value.name, list(signature.outputs.values())):
        role = "state"
    # The exporter's own observations are there, so this is something else.
    unexpected = role == "observation" and any(sensor in signature.inputs for sensor in sensors)
    if not is_read:
        leftover = role in ("state", "previous_action") and len(signature.inputs) > 1
        if unexpected or leftover:
            return 0.0
        return role
    if re.fullmatch("prev(ious)?_rewards?", name):
        raise UnsupportedError(
            f"The graph reads {name}, and Unity gives a model no reward. Retrain without it, or send the reward as "
            f"a sensor and add `input_roles: {{{value.name}: observation}}` under `source`."
        )
    if unexpected:
        raise MissingKeyError(
            f"The graph reads {value.name}, which is not an input of the {exporter} form.",
            {"source.input_roles": f"{{'{value.name}': observation}}  # or state, or a number to hold it at"},
        )
    return role


def _has_batch_axis(observations: Sequence[onnx.ValueInfoProto], graph: onnx.GraphProto) -> bool:
    """Whether the first axis of the observations counts agents. A graph may be exported for one agent without it."""
    shapes = [declared_sizes(value) for value in observations]
    if not all(shapes):
        return False
    first_axes = {shape[0] for shape in shapes}
    highest_rank = max(len(shape) for shape in shapes)
    if None in first_axes:
        return True
    if len(first_axes) > 1 or highest_rank == 1:
        return False
    if highest_rank == 3:
        channels = _convolved_channels(graph)
        for shape in shapes:
            if len(shape) == 3 and (shape[0] in channels or shape[2] in channels):
                return False  # One image, whose first axis is no batch even where it has a single channel.
    batch_size = shapes[0][0]
    if batch_size == 1:
        return True
    output = graph.output[0]
    output_shape = declared_sizes(output)
    is_float_vector = len(output_shape) == 1 and output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    if is_float_vector and len(shapes[0]) > 2:
        return False  # Out of one image or buffer, that is one agent's actions, not one action for each agent.
    return bool(output_shape) and output_shape[0] in (None, batch_size)


def _convolved_channels(graph: onnx.GraphProto) -> set[int]:
    """The number of input channels of each convolution."""
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv" and len(node.input) > 1}
    return {tensor.dims[1] for tensor in graph.initializer if tensor.name in kernels and len(tensor.dims) == 4}


def _size_for_one_agent(value: onnx.ValueInfoProto, batch_size: int) -> int:
    sizes = declared_sizes(value)
    size = math.prod(size or 1 for size in sizes)
    if None not in sizes:
        size //= batch_size
    return max(size, 1)


def _observation_shape(value: onnx.ValueInfoProto, *, batched: bool) -> tuple[int, ...]:
    sizes = declared_sizes(value)
    if batched:
        sizes = sizes[1:]
    if (sizes and sizes[-1] is None) or not value.type.tensor_type.HasField("shape"):
        raise InputError(
            f"The graph does not give the size of its input {value.name}. Export it with only the batch axis dynamic.",
            code="dynamic-axis",
        )
    shape = tuple(size or 1 for size in sizes) or (1,)
    if len(shape) in (2, 4) and shape[0] == 1 and not value.name.startswith("obs_"):
        return shape[1:]  # A time axis of one step.
    return shape
