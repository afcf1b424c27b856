"""A foreign graph as a policy's network."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import UnsupportedError
from bridge.lowering.gather import gather
from bridge.lowering.outputs import output_cells, warn_if_costly
from bridge.lowering.refusals import NoFormError
from bridge.policy import Continuous, Head
from bridge.policy.constants import Constants
from bridge.policy.heads import all_branches
from bridge.policy.layers import Linear
from bridge.policy.steps import OneHot
from bridge.sources.bare.heads import Description
from bridge.sources.onnx.inputs import ForeignInput, with_role
from bridge.sources.onnx.lowered import LoweredGraph
from bridge.sources.onnx.outputs import OutputPart
from bridge.sources.onnx.program import TorchProgram
from bridge.sources.onnx.sampling import is_random, unknown_sampling


class GraphNetwork(nn.Module):
    """Computes the `parts` of the outputs and the next state. `states` names the output for each state input.

    A part that is constant, as a log-std often is, is kept as a buffer.
    """

    def __init__(
        self,
        lowered: LoweredGraph,
        inputs: Sequence[ForeignInput],
        states: Mapping[str, str],
        parts: Sequence[OutputPart],
        description: Description,
    ) -> None:
        super().__init__()
        self.description = description
        self.constants = nn.ModuleList()
        computed = []
        for part in parts:
            is_constant, values = lowered.graph.constants_at(part.cells)
            if is_constant.all():
                self.constants.append(Constants(row=values))
            else:
                self.constants.append(Constants(row=None))
                computed.append(part.cells)
        self.widths = [len(cells) for cells in computed]  # The program gives these parts, and then the states.

        self.state_sizes = []
        for state in with_role(inputs, "state"):
            self.state_sizes.append(state.shape[0])
            computed.append(_next_state_cells(lowered, state, states[state.name]))
        result = gather(lowered.graph, np.concatenate(computed))
        if is_random(lowered, result):
            raise unknown_sampling()
        warn_if_costly(lowered.graph, [result])

        fed = []
        for role in ("observation", "state", "previous_action"):
            fed += [lowered.inputs[one.name] for one in with_role(inputs, role)]
        self.program = TorchProgram(fed, result)
        self.initial_state = torch.zeros(sum(self.state_sizes)) if self.state_sizes else None
        self.encode_action, self.initial_action = _previous_action(inputs, description.heads)

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        fed = list(inputs)
        if state is not None:
            fed += torch.split(state, self.state_sizes, 1)
        if previous is not None:
            fed.append(self.encode_action(previous))
        result = self.program(*fed)

        state_start = sum(self.widths)
        computed = list(torch.split(result[:, :state_start], self.widths, 1))
        values = []
        for constant in self.constants:
            if constant.row is None:
                values.append(computed.pop(0))
            else:
                values.append(constant.get_buffer("row"))
        parameters = self.description.parameters(values)
        if state is None:
            return parameters, None
        return parameters, result[:, state_start:]


def _next_state_cells(lowered: LoweredGraph, state: ForeignInput, output: str) -> Array:
    cells = output_cells(lowered.outputs[output])
    if len(cells) != state.shape[0]:
        raise NoFormError(
            f"gives {len(cells)} values in {output} for a state of {state.shape[0]} in {state.name}. Mark each state's "
            "output, in order, under source.outputs. A memory of several steps, as in RLlib's attention network, is "
            "kept outside the graph and cannot be rebuilt",
            "bad-profile",
        )
    return cells


def _previous_action(inputs: Sequence[ForeignInput], heads: Sequence[Head]) -> tuple[nn.Module, Tensor | None]:
    """The step from the policy's last action to the graph's input for it, and that action at an episode's start."""
    sizes = [one.shape[0] for one in with_role(inputs, "previous_action")]
    if not sizes:
        return nn.Identity(), None
    branches = all_branches(heads)
    continuous = sum(head.size for head in heads if isinstance(head, Continuous))
    if sizes == [continuous] and not branches:
        return nn.Identity(), torch.zeros(continuous)
    if sizes == [len(branches)] and not continuous:
        # The policy keeps each branch one-hot, and the graph takes its index.
        one_hot = OneHot(branches)
        to_indices = Linear(one_hot.spread.T * one_hot.values)
        return to_indices, one_hot(torch.zeros(1, len(branches)))[0]
    raise UnsupportedError(
        f"The graph reads a previous action of {sizes} values, which is neither its continuous actions nor an index "
        "for each branch. Convert the checkpoint instead of the exported file."
    )
