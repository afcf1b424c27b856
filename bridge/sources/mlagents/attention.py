"""Self-attention over a list of entities, of which some are only padding."""

import math

import torch
from torch import Tensor, nn

from bridge.policy.constants import limit_tensor
from bridge.policy.layers import LayerNorm, Linear

_PADDING_SCORE = -1e6


class EntityEmbedding(nn.Module):
    """A Swish layer over [own features, entity], in two parts, so that the first is computed only once."""

    def __init__(self, layer: Linear, own_width: int) -> None:
        super().__init__()
        self.from_own = Linear(layer.weight[:, :own_width].clone()) if own_width else None
        self.from_entity = Linear(layer.weight[:, own_width:].clone(), layer.bias)

    def forward(self, entities: Tensor, own: Tensor | None) -> Tensor:
        x = self.from_entity(entities)
        if self.from_own is not None:
            x = x + self.from_own(own).unsqueeze(1)
        return nn.functional.silu(x)


class EntityAttention(nn.Module):
    """Residual self-attention between two LayerNorms, and then the mean over the real entities.

    As in the ML-Agents trainer, scores are divided by the root of the whole width, and not of one head's.
    """

    def __init__(self, query: Linear, key: Linear, value: Linear, output: Linear, heads: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = query, key, value, output
        self.heads = heads
        self.width = len(output.weight)
        self.norm = LayerNorm(torch.ones(self.width), None, 1e-5)

    def forward(self, entities: Tensor, real: Tensor) -> Tensor:
        """[batch, entities, width] becomes [batch, width]. `real` is [batch, entities]: 1, or 0 for padding."""
        count = int(entities.shape[1])
        limit_tensor(self.heads * count * count, f"Attention over {count:,} entities")
        by_head = (-1, count, self.heads, self.width // self.heads)
        x = self.norm(entities)
        query = self.query(x).reshape(by_head).permute(0, 2, 1, 3)
        key = self.key(x).reshape(by_head).permute(0, 2, 3, 1)
        value = self.value(x).reshape(by_head).permute(0, 2, 1, 3)

        visible = real.reshape(-1, 1, 1, count)
        scores = (query @ key) * (visible / math.sqrt(self.width)) + (1 - visible) * _PADDING_SCORE
        attended = (scores.softmax(3) @ value).permute(0, 2, 1, 3).reshape(-1, count, self.width)
        x = self.norm(self.output(attended) + x)
        mean: Tensor = (x * real.reshape(-1, count, 1)).sum(1) / (real.sum(1, keepdim=True) + 1e-7)
        return mean
