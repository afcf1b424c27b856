"""The shape that stock networks share, and their recurrent cells."""

import itertools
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
        given, kept = self.from_input(x), self.from_hidden(h)
        if self.is_lstm:
            write, forget, candidate, read = (given + kept).split(self.hidden, 1)
            c = forget.sigmoid() * state[:, self.hidden :] + write.sigmoid() * candidate.tanh()
            h = read.sigmoid() * c.tanh()
            return h, torch.cat([h, c], 1)
        edge = 2 * self.hidden
        reset, update = (given[:, :edge] + kept[:, :edge]).sigmoid().split(self.hidden, 1)
        candidate = (given[:, edge:] + reset * kept[:, edge:]).tanh()
        h = candidate + update * (h - candidate)
        return h, h


class Network(nn.Module):
    """One encoder for each input; their flat results joined; `trunk`; any previous action appended; `cells`; `head`.

    The state is that of each cell in turn.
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
        self.trunk, self.head = (nn.Identity() if part is None else part for part in (trunk, head))
        self.state_sizes = [cell.state_size for cell in cells]

    @property
    def initial_state(self) -> Tensor | None:
        return torch.zeros(sum(self.state_sizes)) if self.state_sizes else None

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        x = self.trunk(join([encode(x).flatten(1) for encode, x in zip(self.encoders, inputs, strict=True)]))
        if previous is not None:
            x = torch.cat([x, previous], 1)
        if state is None:
            return self.head(x), None
        states = []
        for cell, own in zip(self.cells, split(state, self.state_sizes), strict=True):
            x, own = cell(x, own)
            states.append(own)
        return self.head(x), join(states)


def join(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


def split(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """The reverse of `join`."""
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x] if len(sizes) == 1 else [x[:, start:end] for start, end in ends]


class Preceded(nn.Module):
    """`network`, with a step of its own for each input first."""

    def __init__(self, steps: Sequence[nn.Module], network: nn.Module) -> None:
        super().__init__()
        self.steps, self.network = nn.ModuleList(steps), network

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None) -> object:
        return self.network([step(x) for step, x in zip(self.steps, inputs, strict=True)], state, previous)
