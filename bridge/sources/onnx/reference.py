"""The original file, played greedily in onnxruntime, for every conversion to be compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper

from bridge.arrays import Array
from bridge.runner.session import Engine
from bridge.sources.described import Description
from bridge.sources.onnx.pieces import Piece
from bridge.sources.onnx.ports import Port
from bridge.sources.statistics import Statistics


@dataclass(frozen=True)
class Original:
    """`engine` runs a batch of `agents`. `statistics` and `description` are the profile's steps before and after it."""

    engine: Engine
    agents: int
    ports: Sequence[Port]
    states: Mapping[str, str]
    pieces: Sequence[Piece]
    statistics: Statistics
    description: Description

    def __call__(self, episode: Sequence[Array], mask: Array | None = None) -> tuple[Array | None, Array | None]:
        observed = [port for port in self.ports if port.role == "observation"]
        feed = {port.name: self._fed(port, 0.0 if isinstance(port.role, str) else port.role) for port in self.ports}
        for port in (port for port in self.ports if port.is_mask and port.shape[0] > 1):
            if mask is not None:
                feed[port.name], mask = self._fed(port, mask[: port.shape[0]]), mask[port.shape[0] :]
        steps = []
        for observations in zip(*self.statistics.apply(episode), strict=True):
            feed |= {port.name: self._fed(port, values) for port, values in zip(observed, observations, strict=True)}
            results = self.engine(feed)
            steps.append([self._shown(piece, results) for piece in self.pieces])
            feed |= {name: results[output].reshape(feed[name].shape) for name, output in self.states.items()}
            feed |= {p.name: self._fed(p, self._action(steps[-1])) for p in self.ports if p.role == "previous_action"}
        return self.description.greedy([np.stack(values) for values in zip(*steps, strict=True)])

    def _fed(self, port: Port, values: Array | float) -> Array:
        """One agent's values, for every agent of the graph's batch."""
        dtype = helper.tensor_dtype_to_np_dtype(port.declared.type.tensor_type.elem_type)
        whole = np.resize(port.arranged(np.resize(values, port.shape)), port.full_shape(self.agents))
        return np.asarray(np.floor(whole + 0.5) if dtype.kind in "iu" else whole, dtype)

    def _shown(self, piece: Piece, results: Mapping[str, Array]) -> Array:
        width = piece.output.width
        if piece.output.meaning in ("log_std", "std"):
            return np.zeros(width)
        row = results[piece.name].reshape(self.agents, -1)[0, piece.start :]
        return np.asarray(np.arange(width) == row[0] if piece.chosen else row[:width])

    def _action(self, shown: Sequence[Array]) -> Array:
        """The action as the network reads it next: indices, or continuous values before they meet their bounds."""
        if (indices := self.description.greedy(shown)[1]) is not None:
            return indices
        values = np.concatenate([shown[first] for first, *_ in self.description.members])
        return np.tanh(values) if self.description.profile.source.squash == "tanh" else values
