"""Which output of a foreign graph carries each state to the next step."""

import math
import re
from collections.abc import Sequence

import onnx

from bridge import contract
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.lowering.inputs import declared_sizes
from bridge.profile import Profile
from bridge.sources.onnx.meanings import Form, stated_meanings
from bridge.sources.onnx.ports import Port, successors


def pair_states(
    ports: Sequence[Port], outputs: Sequence[str], form: Form, profile: Profile
) -> tuple[dict[str, str], list[Finding]]:
    """The output for each state input: by name, and otherwise in order, among those marked or else the last ones."""
    marked = [name for name, word in stated_meanings(profile, outputs, outputs) if word == "state"]
    states = [port.name for port in ports if port.role == "state"]
    pairs = {name: found[0] for name in states if (found := successors(name, marked or outputs))}
    unpaired = [name for name in states if name not in pairs]
    others = [name for name in outputs[1:] if name not in (*contract.ACTION_OUTPUTS, contract.LEGACY_ACTION)]
    free = [name for name in marked or others if name not in pairs.values()]
    if len(free) < len(unpaired) or (marked and len(free) > len(unpaired)):
        raise MissingKeyError(
            f"The graph's state inputs ({', '.join(states) or 'none'}) do not pair up with its outputs "
            f"({', '.join(outputs)}). Each state needs one output that carries it to the next step. If the graph has "
            "no such output, export it again with one, or convert the checkpoint.",
            {"source.input_roles": "{NAME: state}  # or observation", "source.outputs": "{NAME: state}"},
        )
    ordered = dict(zip(unpaired, free[len(free) - len(unpaired) :], strict=True))
    # RLlib's exporter names only the first of its states.
    if not ordered or marked or form == "RLlib":
        return pairs | ordered, []
    guesses = ", ".join(f"{output} is fed back as {name}" for name, output in ordered.items())
    message = f"It is assumed from their order that {guesses}. Mark them as `state` under source.outputs."
    return pairs | ordered, [Finding("state-assumed", "warning", message)]


def refuse_unmarked_states(
    graph: onnx.GraphProto, ports: Sequence[Port], unread: Sequence[str], profile: Profile
) -> None:
    """An input as large as an output that nothing reads is probably a state, which must not become a sensor."""
    sizes = {value.name: _size(value) for value in graph.output if value.name in unread}
    for port in [port for port in ports if port.role == "observation"][1:]:
        alike = [name for name, size in sizes.items() if size == _size(port.declared) > 1]
        if alike and port.name not in profile.source.input_roles and not re.search("obs", port.name.lower()):
            raise MissingKeyError(
                f"The input {port.name} is as large as the output {alike[0]}, so it may be a recurrent state.",
                {"source.input_roles": f"{{'{port.name}': state}}  # or observation"},
            )


def _size(value: onnx.ValueInfoProto) -> int:
    return math.prod(size or 1 for size in declared_sizes(value))
