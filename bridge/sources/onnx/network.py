"""A foreign graph as a policy's network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.errors import UnsupportedError
from bridge.lowering.gather import gather
from bridge.lowering.graph import NoFormError
from bridge.lowering.outputs import output_cells
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.layers import Constants, Linear, OneHot
from bridge.sources.described import Description
from bridge.sources.onnx.pieces import Piece
from bridge.sources.onnx.ports import Port
from bridge.sources.onnx.program import Program
from bridge.sources.onnx.reading import Reading
from bridge.sources.onnx.sampling import is_random, unknown_sampling

_ORDER = ("observation", "state", "previous_action")


class GraphNetwork(nn.Module):
    """`before` holds a step for each observation. A piece that is constant, as a log-std often is, is kept as one."""

    def __init__(
        self,
        reading: Reading,
        ports: Sequence[Port],
        states: dict[str, str],
        pieces: Sequence[Piece],
        description: Description,
        before: Sequence[nn.Module],
    ) -> None:
        super().__init__()
        graph, self.description, self.before = reading.graph, description, nn.ModuleList(before)
        constants = [graph.constants_at(piece.cells) for piece in pieces]
        self.fixed = nn.ModuleList(Constants(row=values if known.all() else None) for known, values in constants)
        wanted = [piece.cells for piece, (known, _) in zip(pieces, constants, strict=True) if not known.all()]
        self.widths = [len(cells) for cells in wanted]
        self.state_sizes = [port.shape[0] for port in ports if port.role == "state"]
        for port in (port for port in ports if port.role == "state"):
            wanted.append(output_cells(reading.outputs[states[port.name]]))
            if len(wanted[-1]) != port.shape[0]:
                raise NoFormError(
                    f"gives {len(wanted[-1])} values in {states[port.name]} for a state of {port.shape[0]} in "
                    f"{port.name}. Mark each state's output, in order, under source.outputs. A memory of "
                    "several steps, as in RLlib's attention network, is kept outside the graph and cannot be rebuilt",
                    "bad-profile",
                )
        result = gather(graph, np.concatenate(wanted))
        if is_random(reading, result):
            raise unknown_sampling()
        given = [reading.inputs[port.name] for role in _ORDER for port in ports if port.role == role]
        self.program = Program(given, result)
        self.initial_state = torch.zeros(sum(self.state_sizes)) if self.state_sizes else None
        self.last_action, self.initial_action = _previous_action(ports, description.heads)

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        given = [step(x) for step, x in zip(self.before, inputs, strict=True)]
        given += [] if state is None else torch.split(state, self.state_sizes, 1)
        given += [] if previous is None else [self.last_action(previous)]
        result, end = self.program(*given), sum(self.widths)
        computed = iter(torch.split(result[:, :end], self.widths, 1))
        values = [next(computed) if piece.row is None else piece.get_buffer("row") for piece in self.fixed]
        return self.description.parameters(values), None if state is None else result[:, end:]


def _previous_action(ports: Sequence[Port], heads: Sequence[Head]) -> tuple[nn.Module, Tensor | None]:
    """The step from the policy's last action to the graph's input for it, and that action at an episode's start."""
    sizes = [port.shape[0] for port in ports if port.role == "previous_action"]
    branches = [size for head in heads if isinstance(head, Discrete) for size in head.branches]
    continuous = sum(head.size for head in heads if isinstance(head, Continuous))
    if not sizes:
        return nn.Identity(), None
    if sizes == [continuous] and not branches:
        return nn.Identity(), torch.zeros(continuous)
    if sizes == [len(branches)] and not continuous:
        encoder = OneHot(branches)
        return Linear(encoder.spread.T * encoder.values), encoder(torch.zeros(1, len(branches)))[0]
    raise UnsupportedError(
        f"The graph reads a previous action of {sizes} values, which is neither its continuous actions nor an index "
        "for each branch. Convert the checkpoint instead of the exported file."
    )
