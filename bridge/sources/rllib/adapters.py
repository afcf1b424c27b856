"""Calling the user's RLModule or TorchModelV2 as a `Policy` calls its network."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, DiscreteSpace, Space, flat_size, from_leaves, leaves
from bridge.errors import UnsupportedError
from bridge.policy.network import join, split
from bridge.sources.rllib.observations import ObservationLeaf, Preprocessing
from bridge.sources.rllib.saved import RllibPolicy, flatten_nested
from bridge.sources.user_code import call_user_code


class _StatefulAdapter(nn.Module):
    """Packs a model's nested state into one row for each agent."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.structure = call_user_code(model.get_initial_state)
        starts = [torch.as_tensor(leaf, dtype=torch.float32).detach() for leaf in flatten_nested(self.structure)]
        self.state_shapes = [start.shape for start in starts]
        self.initial_state = torch.cat([start.flatten() for start in starts]) if starts else None

    def unpack(self, state: Tensor) -> Any:
        """Turn [batch, size] into the model's nested state."""
        pieces = split(state, [shape.numel() for shape in self.state_shapes])
        shaped = [piece.reshape(-1, *shape) for piece, shape in zip(pieces, self.state_shapes, strict=True)]
        return _unflatten_state(self.structure, iter(shaped))

    def pack(self, state: Any) -> Tensor | None:
        """Turn the model's nested state into [batch, size], or None if it has none."""
        if not self.state_shapes:
            return None
        pairs = zip(flatten_nested(state), self.state_shapes, strict=True)
        return join([leaf.reshape(-1, shape.numel()) for leaf, shape in pairs])


class RLModuleAdapter(_StatefulAdapter):
    """An RLModule, which takes a batch with the observation nested as its space is, unless that was flattened.

    It runs `forward_inference`, or `forward_exploration` once `exploration_timestep` is set. A DQN module gives its
    Q-values, and with `appends_action` the action of `forward_inference` after them.
    """

    def __init__(self, saved: RllibPolicy, preprocessing: Preprocessing, module: Any) -> None:
        super().__init__(module)
        self.leaves = preprocessing.leaves
        self.space = saved.declared_observation_space
        self.gives_q_values = saved.family == "dqn"
        self.exploration_timestep: int | None = None
        self.appends_action = False

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: None) -> tuple[Tensor, Tensor | None]:
        batch = {"obs": module_observation(self.space, self.leaves, inputs, time_axis=state is not None)}
        if state is not None:
            batch["state_in"] = self.unpack(state)
        if self.gives_q_values:
            outputs = call_user_code(self.model.compute_q_values, batch)
            values = outputs["qf_preds"].flatten(1)
            if self.appends_action:
                action = call_user_code(self.model.forward_inference, batch)["actions"]
                values = join([values, action.reshape(-1, 1).float()])
            return values, self.pack(outputs.get("state_out"))
        if self.exploration_timestep is None:
            outputs = call_user_code(self.model.forward_inference, batch)
        else:
            outputs = call_user_code(self.model.forward_exploration, batch, t=self.exploration_timestep)
        if "actions" in outputs or "action_dist_inputs" not in outputs:
            raise UnsupportedError(
                f"{type(self.model).__name__} chooses its own actions, so their distribution is not known. Return "
                "only `action_dist_inputs`, or wrap it in a torch module and convert that.",
                code="custom-policy",
            )
        return outputs["action_dist_inputs"].flatten(1), self.pack(outputs.get("state_out"))


class ModelV2Adapter(_StatefulAdapter):
    """A TorchModelV2, which takes the preprocessed observation, of `shape`, and restores its structure by itself."""

    def __init__(self, model: Any, shape: Sequence[int]) -> None:
        super().__init__(model)
        self.shape = shape

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: None) -> tuple[Tensor, Tensor | None]:
        x = join([x.flatten(1) for x in inputs]).reshape(-1, *self.shape)
        if state is None:
            parameters, _ = call_user_code(self.model, {"obs": x}, [], None)
            return parameters, None
        sequence_lengths = torch.ones(len(x), dtype=torch.int32)
        parameters, next_state = call_user_code(self.model, {"obs": x}, self.unpack(state), sequence_lengths)
        return parameters, self.pack(next_state)


class ModelV2Trunk(ModelV2Adapter):
    """A TorchModelV2 inside RLlib's LSTM or Q-value heads."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        features, _ = super().forward([x], None, None)
        return features


def module_observation(
    space: Space, observed: Sequence[ObservationLeaf], inputs: Sequence[Tensor], *, time_axis: bool
) -> Any:
    """The `obs` of an RLModule's batch, from one [batch, *shape] tensor for each leaf.

    A module with state takes a `time_axis` after the batch.
    """
    if observed[0].flat:
        vector = join(inputs)
        return vector[:, None] if time_axis else vector
    tensors = {}
    for leaf, x in zip(observed, inputs, strict=True):
        if isinstance(leaf.space, DiscreteSpace):
            x = x.long() if leaf.space.multi else x.reshape(-1).long()
        tensors[leaf.key] = x[:, None] if time_axis else x

    # An empty Box has no sensor, but the module still looks it up.
    leading_axes = (len(inputs[0]), 1) if time_axis else (len(inputs[0]),)
    for key, part in leaves(space).items():
        if isinstance(part, Box) and not flat_size(part):
            tensors[key] = torch.zeros(leading_axes + part.shape)
    return from_leaves(space, tensors)


def _unflatten_state(structure: Any, tensors: Iterator[Tensor]) -> Any:
    """The reverse of `flatten_nested`."""
    if isinstance(structure, Mapping):
        return {key: _unflatten_state(structure[key], tensors) for key in sorted(structure)}
    if isinstance(structure, list | tuple):
        return type(structure)(_unflatten_state(part, tensors) for part in structure)
    return next(tensors)
