"""The original file, played greedily in onnxruntime, for every conversion to be compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper

from bridge.arrays import Array
from bridge.runner.session import Engine
from bridge.sources.bare.heads import Description
from bridge.sources.onnx.inputs import ForeignInput, with_role
from bridge.sources.onnx.outputs import OutputPart


@dataclass(frozen=True)
class OriginalModel:
    """A policy's reference. `description` holds the profile's steps after the graph."""

    engine: Engine
    batch_size: int
    inputs: Sequence[ForeignInput]
    states: Mapping[str, str]
    parts: Sequence[OutputPart]
    description: Description

    def __call__(self, episode: Sequence[Array], mask: Array | None = None) -> tuple[Array | None, Array | None]:
        feed = self._first_feed(mask)
        steps = []
        for observations in zip(*episode, strict=True):
            feed |= self._observation_feed(observations)
            results = self.engine(feed)
            part_values = [self._part_values(part, results) for part in self.parts]
            steps.append(part_values)
            for name, output in self.states.items():
                feed[name] = results[output].reshape(feed[name].shape)
            for one in with_role(self.inputs, "previous_action"):
                feed[one.name] = self._batch(one, self._previous_action(part_values))
        return self.description.greedy([np.stack(values) for values in zip(*steps, strict=True)])

    def first_step(self, observations: Sequence[Array], held: Mapping[str, float]) -> Array:
        """All that one step from a zero state gives, actions and next state, as one vector.

        `held` has other numbers for some of the inputs that are otherwise constant.
        """
        feed = self._first_feed(None) | self._observation_feed(observations)
        for one in self.inputs:
            if one.name in held:
                feed[one.name] = self._batch(one, held[one.name])
        results = self.engine(feed)
        values = [self._part_values(part, results) for part in self.parts]
        values += [results[output].ravel() for output in self.states.values()]
        return np.concatenate(values)

    def _observation_feed(self, observations: Sequence[Array]) -> dict[str, Array]:
        inputs = with_role(self.inputs, "observation")
        return {one.name: self._batch(one, values) for one, values in zip(inputs, observations, strict=True)}

    def _first_feed(self, mask: Array | None) -> dict[str, Array]:
        feed = {}
        for one in self.inputs:
            if one.is_action_mask and mask is not None:
                feed[one.name] = self._batch(one, mask[: one.shape[0]])
                mask = mask[one.shape[0] :]
            elif isinstance(one.role, str):
                feed[one.name] = self._batch(one, 0.0)
            else:
                feed[one.name] = self._batch(one, one.role)
        return feed

    def _batch(self, one: ForeignInput, values: Array | float) -> Array:
        """One agent's values, repeated for every agent of the graph's batch."""
        dtype = helper.tensor_dtype_to_np_dtype(one.declared.type.tensor_type.elem_type)
        row = one.in_graph_order(np.resize(values, one.shape))
        batch = np.resize(row, one.full_shape(self.batch_size))
        if dtype.kind in "iu":
            batch = np.floor(batch + 0.5)
        return np.asarray(batch, dtype)

    def _part_values(self, part: OutputPart, results: Mapping[str, Array]) -> Array:
        width = part.output.width
        if part.output.meaning in ("log_std", "std"):
            return np.zeros(width)  # The greedy action does not need it.
        row = results[part.name].reshape(self.batch_size, -1)[0, part.start :]
        if part.shows_index:
            return np.asarray(np.arange(width) == row[0])
        return np.asarray(row[:width])

    def _previous_action(self, part_values: Sequence[Array]) -> Array:
        """The action as the network reads it next: indices, or continuous values before they meet their bounds."""
        _, indices = self.description.greedy(part_values)
        if indices is not None:
            return indices
        actions = np.concatenate([part_values[members[0]] for members in self.description.members])
        if self.description.profile.source.squash == "tanh":
            return np.asarray(np.tanh(actions))
        return actions
