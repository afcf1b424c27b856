"""SB3's features extractors, and the place of the user's own."""

from collections.abc import Sequence

from torch import Tensor, nn

from bridge.checkpoints.records import class_name
from bridge.checkpoints.spaces import CompositeSpace, Space, leaves
from bridge.policy.weights import Weights
from bridge.sources.sb3.saved import SavedModel

_NATURE_CNN_STRIDES = {"cnn.0": 4, "cnn.2": 2, "cnn.4": 1}


class WithExtractor(nn.Module):
    """Runs `network` on the features that the user's extractor makes of an observation from `space`."""

    def __init__(self, extractor: nn.Module, space: Space, network: nn.Module) -> None:
        super().__init__()
        self.extractor = extractor
        self.keys = list(leaves(space)) if isinstance(space, CompositeSpace) else None
        self.network = network

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None) -> object:
        observation = inputs[0] if self.keys is None else dict(zip(self.keys, inputs, strict=True))
        return self.network([self.extractor(observation)], state, previous)


def custom_extractor_class(saved: SavedModel) -> str | None:
    """The dotted name of the features extractor's class, unless it is one of SB3's."""
    extractor_class = saved.policy_kwargs.get("features_extractor_class")
    if extractor_class is None or class_name(extractor_class).startswith("stable_baselines3.common."):
        return None
    return class_name(extractor_class)


def stock_encoders(saved: SavedModel, extractor: Weights) -> list[nn.Module]:
    """NatureCNN for each input that has weights; the others are only flattened."""
    encoders = []
    for key in leaves(saved.observation_space):
        weights = cnn_weights(saved, extractor, key)
        encoders.append(_nature_cnn(weights) if weights else nn.Identity())
    return encoders


def cnn_weights(saved: SavedModel, extractor: Weights, key: str) -> Weights | None:
    """The weights of an input's NatureCNN, if it has one."""
    if isinstance(saved.observation_space, CompositeSpace):
        extractor = extractor.under(f"extractors.{key}")
    return extractor if extractor.under("cnn") else None


def _nature_cnn(weights: Weights) -> nn.Module:
    layers: list[nn.Module] = []
    for name, stride in _NATURE_CNN_STRIDES.items():
        layers += [weights.under(name).conv(stride), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), weights.under("linear.0").linear(), nn.ReLU())
