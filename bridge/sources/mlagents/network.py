"""The actor of Unity's trainer: its body, its memory and its action layers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.policy import Continuous, Discrete, Head, Network
from bridge.policy.constants import Constants
from bridge.policy.layers import LayerNorm, Linear
from bridge.policy.network import join
from bridge.policy.steps import Affine, Clip
from bridge.policy.weights import Weights
from bridge.sources.mlagents.attention import EntityAttention
from bridge.sources.mlagents.processors import Processor, observation_encoder

_ATTENTION_HEADS = 4
_PADDING_BELOW = 0.01  # An entity whose squares sum to less is padding.


class TrainerBody(nn.Module):
    """From the sensors to the features that the LSTM or the action layers read."""

    def __init__(self, body: Weights, processors: Sequence[Processor], *, vectors_first: bool) -> None:
        super().__init__()
        self.processors = processors
        self.vectors_first = vectors_first
        self.encoders = nn.ModuleList(processor.encoder for processor in processors)
        self.buffers_at = [index for index, one in enumerate(processors) if one.kind == "buffer"]
        self.others_at = [index for index, one in enumerate(processors) if one.kind != "buffer"]
        if vectors_first:
            self.others_at.sort(key=lambda index: processors[index].kind != "vector")

        encoder = observation_encoder(body)
        self.own_encoder = _swish_layers(encoder.under("x_self_encoder.seq_layers"))
        self.attention = None
        if self.buffers_at:
            query, key, value, output = (encoder.under(f"rsa.fc_{name}").linear() for name in ("q", "k", "v", "out"))
            self.attention = EntityAttention(query, key, value, output, _ATTENTION_HEADS)

        # The misspelling is the trainer's.
        layers = body.under("_body_endoder.seq_layers") or body.under("linear_encoder.seq_layers")
        self.layers = _swish_layers(layers)
        self.conditioned = None
        if with_goals := body.under("_body_endoder.layers").children:
            for layer in with_goals[:-1]:
                self.layers.extend([layer.linear(), nn.SiLU()])
            self.conditioned = HyperLinear(with_goals[-1])

    @property
    def vector_total(self) -> int:
        """How many values the vector sensors hold together."""
        first = self.layers[0] if self.layers else self.conditioned
        if isinstance(first, Linear):
            width = first.weight.shape[1]
        elif isinstance(first, HyperLinear):
            width = first.in_features
        else:
            raise ValueError("the policy has no hidden layer")
        if self.attention is not None:
            width -= self.attention.width
        return width - sum(one.width for one in self.processors if one.kind == "image")

    @property
    def goal_width(self) -> int:
        """How many features the goal sensors give together."""
        return 0 if self.conditioned is None else self.conditioned.goal_width

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        encoded = {index: self.encoders[index](inputs[index]) for index in self.others_at}
        features = list(encoded.values())
        if self.attention is not None:
            own = self.own_encoder(join(features)) if features else None
            features.append(self.attention(*self._entities(inputs, own)))
        x: Tensor = self.layers(join(features))
        if self.conditioned is None:
            return x
        goals = [values for index, values in encoded.items() if self.processors[index].goal]
        return nn.functional.silu(self.conditioned(x, join(goals)))

    def _entities(self, inputs: Sequence[Tensor], own: Tensor | None) -> tuple[Tensor, Tensor]:
        """Embed the entities of all buffers, each with the agent's `own` features, and tell which are real."""
        embedded, real = [], []
        for index in self.buffers_at:
            entities = inputs[index]
            real.append(1 - ((entities * entities).sum(2) < _PADDING_BELOW).float())
            embedded.append(self.encoders[index](entities, own))
        return join(embedded), join(real)


class TrainerActor(nn.Module):
    """The body, and then `rest`: the LSTM, if any, and the action layers."""

    def __init__(self, body: TrainerBody, rest: Network) -> None:
        super().__init__()
        self.body, self.rest = body, rest

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        parameters, next_state = self.rest([self.body(inputs)], state, previous)
        return parameters, next_state


class HyperLinear(Constants):
    """A linear layer whose matrix, [in, out], is computed from each agent's goals by a hypernetwork."""

    bias: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__(bias=weights.take("bias", 1))
        first = weights.under("hypernet.0").linear()
        second = weights.under("hypernet.2").linear()
        norm = LayerNorm(torch.ones(len(second.weight)), None, 1e-5)
        self.hidden = nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), norm)
        self.to_matrix = weights.under("hypernet.5").linear()
        self.in_features = len(self.to_matrix.weight) // len(self.bias)
        self.goal_width = first.weight.shape[1]

    def forward(self, x: Tensor, goals: Tensor) -> Tensor:
        matrix: Tensor = self.to_matrix(self.hidden(goals)).reshape(-1, self.in_features, len(self.bias))
        return (x.unsqueeze(1) @ matrix).squeeze(1) + self.bias


def action_heads(weights: Weights) -> tuple[list[Head], list[Linear]]:
    """The heads, and the layers that give their parameters. Until 0.22 there was one kind of action, `distribution`."""
    gaussian = weights.under("action_model._continuous_distribution") or weights.under("distribution")
    categorical = weights.under("action_model._discrete_distribution") or weights.under("distribution")
    heads: list[Head] = []
    layers = []
    if gaussian.under("mu"):
        layers.append(gaussian.under("mu").linear())
        size = len(layers[0].weight)
        bounds = (np.full(size, -1.0), np.full(size, 1.0))
        if gaussian.under("log_sigma"):  # Only SAC computes its spread.
            layers.append(gaussian.under("log_sigma").linear())
            heads.append(Continuous(size, "head", log_std_range=(-20, 2), squash=nn.Tanh(), bounds=bounds))
        else:
            mapping = nn.Sequential(Clip(-3, 3), Affine(1 / 3))
            heads.append(Continuous(size, gaussian.take("log_sigma").reshape(size), mapping=mapping, bounds=bounds))
    branches = [branch.linear() for branch in categorical.under("branches").children]
    if branches:
        heads.append(Discrete(tuple(len(branch.weight) for branch in branches)))
    return heads, layers + branches


def _swish_layers(weights: Weights) -> nn.Sequential:
    return weights.mlp("swish", activate_last=True)
