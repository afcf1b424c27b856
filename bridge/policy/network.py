"""The shape that stock networks share, and their recurrent cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge.policy.layers import Linear


class Cell(nn.Module):
    """One LSTM or GRU layer, with gates in torch's order. Its state is h, or h and then c."""

    def __init__(self, from_input: Linear, from_hidden: Linear) -> None:
        super().__init__()
        self.from_input, self.from_hidden = from_input, from_hidden
        gates, self.hidden = from_hidden.weight.shape
        self.is_lstm = gates == 4 * self.hidden
        self.state_size = self.hidden * (2 if self.is_lstm else 1)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        h = state[:, : self.hidden]
        from_input, from_hidden = self.from_input(x), self.from_hidden(h)
        if self.is_lstm:
            input_gate, forget_gate, candidate, output_gate = (from_input + from_hidden).split(self.hidden, 1)
            c = forget_gate.sigmoid() * state[:, self.hidden :] + input_gate.sigmoid() * candidate.tanh()
            h = output_gate.sigmoid() * c.tanh()
            return h, torch.cat([h, c], 1)
        gates = 2 * self.hidden
        reset, update = (from_input[:, :gates] + from_hidden[:, :gates]).sigmoid().split(self.hidden, 1)
        candidate = (from_input[:, gates:] + reset * from_hidden[:, gates:]).tanh()
        h = candidate + update * (h - candidate)
        return h, h


class Network(nn.Module):
    """The network of a stock policy.

    Each input goes through its encoder. The results are flattened and joined, and go through `trunk`. Any previous
    action is appended, and then come the recurrent `cells` and `head`. The state is that of each cell in turn.
    """

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        trunk: nn.Module | None = None,
        cells: Sequence[Cell] = (),
        head: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.encoders, self.cells = nn.ModuleList(encoders), nn.ModuleList(cells)
        self.trunk = nn.Identity() if trunk is None else trunk
        self.head = nn.Identity() if head is None else head
        self.state_sizes = [cell.state_size for cell in cells]

    @property
    def initial_state(self) -> Tensor | None:
        """The state at the start of an episode, or None without cells."""
        return torch.zeros(sum(self.state_sizes)) if self.state_sizes else None

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        encoded = [encoder(values).flatten(1) for encoder, values in zip(self.encoders, inputs, strict=True)]
        x = self.trunk(join(encoded))
        if previous is not None:
            x = torch.cat([x, previous], 1)
        if state is None:
            return self.head(x), None
        states = []
        for cell, cell_state in zip(self.cells, split(state, self.state_sizes), strict=True):
            x, next_state = cell(x, cell_state)
            states.append(next_state)
        return self.head(x), join(states)


def join(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate along axis 1."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


def split(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Cut along axis 1 into parts of these sizes: the reverse of `join`."""
    if len(sizes) == 1:
        return [x]
    parts = []
    start = 0
    for size in sizes:
        parts.append(x[:, start : start + size])
        start += size
    return parts
