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


@dataclass(frozen=True)
class CleanRLAgent:
    """One script's agent. `layers` has `activation` wherever that script has its activation.

    `widths` are those of its first layers as published. `others` are the further entries of its state dict, and
    `source` the other keys of its profile. Those in `beyond_module` hold for a factory of its class too.
    """

    script: str
    layers: list[Any]
    activation: str
    widths: tuple[int, ...]
    source: dict[str, Any]
    others: tuple[str, ...] = ()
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
        "ppo_continuous_action.py",
        _mlp("actor_mean.0", "actor_mean.2", "actor_mean.4"),
        "Tanh",
        (64, 64),
        {"ignore_weights": "critic", "outputs": "mean", "log_std": "actor_logstd", "squash": "none", "bounds": "clip"},
        ("critic", "actor_logstd"),
        ("bounds",),
        {"source.normalizer": _NORMALIZER},
    ),
    CleanRLAgent(
        "ppo.py",
        _mlp("actor.0", "actor.2", "actor.4"),
        "Tanh",
        (64, 64),
        {"ignore_weights": "critic", "outputs": "logits"},
        ("critic",),
    ),
    CleanRLAgent(
        "ppo_atari.py",
        _nature_cnn("network", "network.7", "actor"),
        "ReLU",
        _NATURE,
        {"ignore_weights": "critic", "outputs": "logits"},
        ("critic",),
    ),
    CleanRLAgent("dqn.py", _mlp("network.0", "network.2", "network.4"), "ReLU", (120, 84), {"outputs": "q_values"}),
    CleanRLAgent(
        "dqn_atari.py", _nature_cnn("network", "network.7", "network.9"), "ReLU", _NATURE, {"outputs": "q_values"}
    ),
    CleanRLAgent("pqn.py", _PQN, "ReLU", (120, 120, 84), {"outputs": "q_values"}),
    CleanRLAgent(
        "sac_continuous_action.py",
        [*_mlp("fc1", "fc2"), _ACTIVATION, _SAC_HEADS],
        "ReLU",
        (256, 256),
        {"ignore_weights": list(_SCALE), "outputs": ["mean", "log_std"], "squash": "tanh", "bounds": "rescale"},
        _SCALE,
        ("outputs", "squash", "bounds"),
    ),
    CleanRLAgent("sac_atari.py", _nature_cnn("conv", "fc1", "fc_logits"), "ReLU", _NATURE, {"outputs": "logits"}),
    CleanRLAgent(
        "td3_continuous_action.py or ddpg_continuous_action.py",
        [*_mlp("fc1", "fc2", "fc_mu"), "Tanh"],
        "ReLU",
        (256, 256),
        {"ignore_weights": list(_SCALE), "outputs": "actions", "bounds": "rescale"},
        _SCALE,
    ),
)


def recognize_cleanrl(shapes: Mapping[str, tuple[int, ...]]) -> CleanRLAgent | None:
    """The agent whose state dict has exactly these entries."""
    for agent in AGENTS:
        present = set()
        for name in shapes:
            top = name.partition(".")[0]
            present.add(top if top in agent.others else name.rpartition(".")[0])
        has_weights = all(f"{name}.weight" in shapes for name in agent.layer_names)
        if not has_weights or present != {*agent.layer_names, *agent.others}:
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
