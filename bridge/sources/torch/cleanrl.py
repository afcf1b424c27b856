"""CleanRL's agents, known by the names of their weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bridge.messages import BLANK

_ACTIVATION = "activation"
_NORMALIZER = f"{BLANK}  # none, or {{file: NAME, epsilon: 1.0e-8, clip: 10}} for its wrappers; it does not save them"


def _mlp(*names: str) -> list[Any]:
    layers: list[Any] = []
    for name in names:
        layers += [{"linear": name}, _ACTIVATION]
    return layers[:-1]


def _nature_cnn(prefix: str, *linear: str) -> list[Any]:
    layers: list[Any] = [{"scale": 1 / 255}]
    for index, stride in ((0, 4), (2, 2), (4, 1)):
        layers += [{"conv": f"{prefix}.{index}", "stride": stride}, _ACTIVATION]
    return layers + _mlp(*linear)


@dataclass(frozen=True, kw_only=True)
class CleanRLAgent:
    """One script's agent. `layers` has `activation` wherever that script has its activation.

    `widths` are those of its first layers as published. `other_weights` are the further entries of its state dict.
    `source` has the other keys of its profile, of which those in `beyond_module` hold for a factory of its class too.
    `lines` are offered as they are.
    """

    script: str
    layers: list[Any]
    activation: str
    widths: tuple[int, ...]
    source: dict[str, Any]
    other_weights: tuple[str, ...] = ()
    beyond_module: tuple[str, ...] = ()
    lines: dict[str, str] = field(default_factory=dict)

    @property
    def layer_names(self) -> list[str]:
        """The names of the layers with weights, in running order."""
        return _names_in(self.layers)

    def layers_for(self, shapes: Mapping[str, tuple[int, ...]]) -> list[Any]:
        """The layers. Whoever changed the widths may have changed the activation too, so then it is left blank."""
        widths = tuple(shapes[f"{name}.weight"][0] for name in self.layer_names[: len(self.widths)])
        activation = self.activation if widths == self.widths else BLANK
        return [activation if layer == _ACTIVATION else layer for layer in self.layers]


def _names_in(layers: list[Any]) -> list[str]:
    names = []
    for layer in layers:
        if isinstance(layer, list):
            names += _names_in(layer)
        elif isinstance(layer, dict):
            names += [layer[kind] for kind in ("linear", "conv", "layer_norm") if kind in layer]
            names += _names_in(layer.get("heads", []))
    return names


_SCALE = ("action_scale", "action_bias")
# The log-std is squashed into -5..2.
_SAC_HEADS = {"heads": [[{"linear": "fc_mean"}], [{"linear": "fc_logstd"}, "Tanh", {"scale": 3.5, "offset": -1.5}]]}
_PQN = [
    {"linear": "network.0"},
    {"layer_norm": "network.1"},
    _ACTIVATION,
    {"linear": "network.3"},
    {"layer_norm": "network.4"},
    _ACTIVATION,
    {"linear": "network.6"},
]
_NATURE = (32, 64, 64, 512)

AGENTS = (
    CleanRLAgent(
        script="ppo_continuous_action.py",
        layers=_mlp("actor_mean.0", "actor_mean.2", "actor_mean.4"),
        activation="Tanh",
        widths=(64, 64),
        source={
            "ignore_weights": "critic",
            "outputs": "mean",
            "log_std": "actor_logstd",
            "squash": "none",
            "bounds": "clip",
        },
        other_weights=("critic", "actor_logstd"),
        beyond_module=("bounds",),
        lines={"source.normalizer": _NORMALIZER},
    ),
    CleanRLAgent(
        script="ppo.py",
        layers=_mlp("actor.0", "actor.2", "actor.4"),
        activation="Tanh",
        widths=(64, 64),
        source={"ignore_weights": "critic", "outputs": "logits"},
        other_weights=("critic",),
    ),
    CleanRLAgent(
        script="ppo_atari.py",
        layers=_nature_cnn("network", "network.7", "actor"),
        activation="ReLU",
        widths=_NATURE,
        source={"ignore_weights": "critic", "outputs": "logits"},
        other_weights=("critic",),
    ),
    CleanRLAgent(
        script="dqn.py",
        layers=_mlp("network.0", "network.2", "network.4"),
        activation="ReLU",
        widths=(120, 84),
        source={"outputs": "q_values"},
    ),
    CleanRLAgent(
        script="dqn_atari.py",
        layers=_nature_cnn("network", "network.7", "network.9"),
        activation="ReLU",
        widths=_NATURE,
        source={"outputs": "q_values"},
    ),
    CleanRLAgent(
        script="pqn.py",
        layers=_PQN,
        activation="ReLU",
        widths=(120, 120, 84),
        source={"outputs": "q_values"},
    ),
    CleanRLAgent(
        script="sac_continuous_action.py",
        layers=[*_mlp("fc1", "fc2"), _ACTIVATION, _SAC_HEADS],
        activation="ReLU",
        widths=(256, 256),
        source={"ignore_weights": list(_SCALE), "outputs": ["mean", "log_std"], "squash": "tanh", "bounds": "rescale"},
        other_weights=_SCALE,
        beyond_module=("outputs", "squash", "bounds"),
    ),
    CleanRLAgent(
        script="sac_atari.py",
        layers=_nature_cnn("conv", "fc1", "fc_logits"),
        activation="ReLU",
        widths=_NATURE,
        source={"outputs": "logits"},
    ),
    CleanRLAgent(
        script="td3_continuous_action.py or ddpg_continuous_action.py",
        layers=[*_mlp("fc1", "fc2", "fc_mu"), "Tanh"],
        activation="ReLU",
        widths=(256, 256),
        source={"ignore_weights": list(_SCALE), "outputs": "actions", "bounds": "rescale"},
        other_weights=_SCALE,
    ),
)


def recognize_cleanrl(shapes: Mapping[str, tuple[int, ...]]) -> CleanRLAgent | None:
    """The agent whose state dict has exactly these entries."""
    for agent in AGENTS:
        present = set()
        for name in shapes:
            top = name.partition(".")[0]
            present.add(top if top in agent.other_weights else name.rpartition(".")[0])
        has_weights = all(f"{name}.weight" in shapes for name in agent.layer_names)
        if not has_weights or present != {*agent.layer_names, *agent.other_weights}:
            continue
        # Many tutorials use the names of ppo.py and dqn.py, for other heads. CleanRL declares its critic first.
        if agent.script == "ppo.py" and not next(iter(shapes)).startswith("critic."):
            continue
        if agent.script in ("ppo.py", "dqn.py") and BLANK in agent.layers_for(shapes):
            continue
        # ppo_pettingzoo_ma_atari.py has the same names, and scales only four of its six channels.
        if agent.script == "ppo_atari.py" and shapes["network.0.weight"][1] == 6:
            continue
        return agent
    return None
