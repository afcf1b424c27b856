"""rl_games' `actor_critic` and `soft_actor_critic` networks, read without it."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.contents import Contents
from bridge.checkpoints.settings import RunSettings
from bridge.errors import ActionMismatchError
from bridge.messages import BLANK
from bridge.policy import Continuous, Discrete, Head, Input, Network, Policy
from bridge.policy.layers import Branches, Halves, Log, activation
from bridge.policy.steps import Affine, Clip, Normalize, Permute, Step, action_mapping
from bridge.policy.weights import Weights
from bridge.profile import Profile, Source
from bridge.sources import isaac_lab

_PATTERNS = ("nn/*.pth", "*.pth")
_NUMBERED = re.compile(r".*_(ep|frame)_(\d{1,18})_rew_.*")
_MODELS = ("discrete_a2c", "multi_discrete_a2c", "continuous_a2c", "continuous_a2c_logstd", "soft_actor_critic")
_NOT_THE_ACTOR = (
    "value_mean_std.",
    "running_mean_std.count",
    *(f"a2c_network.{name}" for name in ("value.", "critic_", "c_rnn.", "c_layer_norm.")),
)
_EPSILON = 1e-5
_CLIP = 5.0


def survey(path: Path, kind: str | None = None) -> Contents:
    """The run's name, and the epoch of its checkpoint of that `kind`."""
    file = _choose_file(Source.model_construct(checkpoint=path, checkpoint_kind=kind))
    return _contents(file, isaac_lab.read_checkpoint(file, "rl_games"))


def load(profile: Profile) -> Policy:
    """Rebuild the actor, with its normalizer and what brought its actions to their bounds in training."""
    file = _choose_file(profile.source)
    content = isaac_lab.read_checkpoint(file, "rl_games")
    is_sac = "model" not in content
    weights = isaac_lab.weights_of(content.get("actor" if is_sac else "model"), file)
    if not weights:
        raise isaac_lab.not_a_checkpoint(file, "rl_games")
    # SAC and old versions keep the statistics beside the model.
    statistics = weights.under("running_mean_std") or isaac_lab.weights_of(content.get("running_mean_std"), file)
    questions = isaac_lab.RunQuestions(file)
    params = _find_params(file, weights, statistics, profile, questions)
    _check_params(params, file, is_sac=is_sac, normalized=bool(statistics))

    network: nn.Module
    if is_sac:
        network, head = _soft_actor(weights, params, content, profile, questions)
        initial_state = None
    else:
        layers, head = _a2c_head(weights.under("a2c_network"), params, profile, questions)
        network = _ActorCritic(weights.under("a2c_network"), params.section("network"), layers, file)
        initial_state = network.recurrent.initial_state
    observation = _observation(weights, statistics, params, profile, questions)
    steps, facts = _observation_steps(observation, statistics, params, profile)
    weights.refuse_unused("rl_games", isaac_lab.FACTORY_ADVICE, ignore=_NOT_THE_ACTOR)
    questions.ask()

    policy = Policy(
        inputs=(observation,),
        network=network,
        heads=(head,),
        initial_state=initial_state,
        description=f"rl_games {'SAC' if is_sac else 'PPO'}, {file.name}",
        facts=(f"the settings are those in {params.label}",),
        contents=_contents(file, content),
    )
    isaac_lab.try_network(network, policy.inputs, file, policy.initial_state)
    return policy.with_steps([steps], facts=facts)


def _choose_file(source: Source) -> Path:
    def epoch_of(file: Path) -> float | None:
        numbered = _NUMBERED.fullmatch(file.stem)
        if numbered is None:
            return None
        return math.inf if numbered[1] == "frame" else int(numbered[2])  # Only the final one is named by its frames.

    return isaac_lab.choose_checkpoint(source, _PATTERNS, epoch_of)


def _contents(file: Path, content: dict[str, Any]) -> Contents:
    epoch = content.get("epoch")
    return Contents(step=epoch if isinstance(epoch, int) else None, run=isaac_lab.run_folder(file).name)


def _find_params(
    file: Path, weights: Weights, statistics: Weights, profile: Profile, questions: isaac_lab.RunQuestions
) -> RunSettings:
    settings = isaac_lab.find_settings(file, profile.source)
    if settings is not None:
        return settings.section("params") if "params" in settings.values else settings
    questions.add("its activations and clips", {"source.config": f"{BLANK}  # the YAML file that it was trained with"})
    is_discrete = bool(weights.under("a2c_network.logits"))
    if not is_discrete and (profile.actions.low is None or profile.actions.high is None):
        questions.add_bounds("; leave both out for a run of Isaac Lab's")
    if weights.under("a2c_network.actor_cnn") and not statistics and not isaac_lab.first_image(profile.read_sensors):
        _ask_for_image(questions)
    raise questions.error()


def _check_params(params: RunSettings, file: Path, *, is_sac: bool, normalized: bool) -> None:
    network, model = params.text("network.name"), params.text("model.name")
    if network not in ("actor_critic", "soft_actor_critic"):
        raise isaac_lab.custom_network(file, f"the network {network}")
    if model not in _MODELS:
        raise isaac_lab.custom_network(file, f"the model {model}")
    if is_sac != (network == "soft_actor_critic"):
        raise isaac_lab.settings_mismatch(params, file, f"they are not those of the network {network}")
    if params.flag("config.normalize_input", default=normalized) != normalized:
        raise isaac_lab.settings_mismatch(params, file, "they disagree on config.normalize_input")


class _ActorCritic(nn.Module):
    """The actor's side of `actor_critic`: any CNN, then the MLP and any RNN in either order, then `head`."""

    def __init__(self, weights: Weights, settings: RunSettings, head: nn.Module, file: Path) -> None:
        super().__init__()
        self.cnn = _cnn(weights.under("actor_cnn"), settings, file)
        self.mlp = _mlp(weights.under("actor_mlp"), settings, file)
        self.head = head
        side = "a_" if settings.flag("separate") else ""
        cells = weights.under(f"{side}rnn.rnn").cells()
        if bool(cells) != (settings.text("rnn.name", "identity") != "identity"):
            raise isaac_lab.settings_mismatch(settings, file, "they disagree on network.rnn or network.separate")
        norm = weights.under(f"{side}layer_norm")
        self.recurrent = Network([nn.Identity()], cells=cells, head=norm.layer_norm(_EPSILON) if norm else None)
        self.before_mlp = settings.flag("rnn.before_mlp")
        self.concat_input = settings.flag("rnn.concat_input")
        self.concat_output = settings.flag("rnn.concat_output")

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        x = features = self.cnn(inputs[0]).flatten(1)
        if not self.before_mlp:
            x = self.mlp(x)
            if self.concat_input:
                x = torch.cat([x, features], 1)
        x, state = self.recurrent([x], state, None)
        if self.concat_output:
            x = torch.cat([x, features], 1)
        if self.before_mlp:
            x = self.mlp(x)
        return self.head(x), state


def _cnn(weights: Weights, settings: RunSettings, file: Path) -> nn.Sequential:
    layers = nn.Sequential()
    if not weights:
        return layers
    kind = settings.text("cnn.type")
    if kind not in ("conv2d", "conv2d_flatten"):
        raise isaac_lab.custom_network(file, f"a CNN of the type {kind}")
    if any(name.endswith(".gamma") for name in weights.names):
        raise isaac_lab.custom_network(file, "rl_games' LayerNorm2d, with statistics over all agents of a batch")
    if settings.flag("cnn.permute_input", default=True):
        layers.append(Permute(2, 0, 1))
    convolutions = settings.items("cnn.convs")
    for index in weights.indices:
        layer = weights.under(index)
        if "running_mean" in layer:
            layers.append(layer.batch_norm(_EPSILON, image=True))
            continue
        if not convolutions or convolutions[0]["filters"] != len(layer.array("weight")):
            raise isaac_lab.settings_mismatch(settings, file, "they disagree on network.cnn.convs")
        convolution = convolutions.pop(0)
        height, width = np.broadcast_to(convolution["padding"], 2).tolist()
        layers.append(layer.conv(convolution["strides"], (width, width, height, height)))
        layers.append(activation(settings.text("cnn.activation")))
    return layers


def _mlp(weights: Weights, settings: RunSettings, file: Path) -> nn.Module:
    """`network.normalization` is ignored by some versions, so the weights say where a normalization is."""
    linears = weights.under("linears") or weights
    widths = [len(linears.under(index).array("weight")) for index in linears.indices if _is_linear(linears, index)]
    if widths != settings.items("mlp.units"):
        raise isaac_lab.settings_mismatch(settings, file, f"their MLP has the units {widths}")
    name = settings.text("mlp.activation")
    if weights.under("linears"):
        return _DenseMlp(weights, name)
    layers = nn.Sequential()
    for index in weights.indices:
        if _is_linear(weights, index):
            layers.extend([weights.under(index).linear(), activation(name)])
        else:
            layers.append(_normalization(weights.under(index)))
    return layers


def _is_linear(weights: Weights, index: int) -> bool:
    return bool(weights.under(index).array("weight").ndim == 2)


def _normalization(weights: Weights) -> nn.Module:
    if "running_mean" in weights:
        return weights.batch_norm(_EPSILON)
    return weights.layer_norm(_EPSILON) if weights else nn.Identity()


class _DenseMlp(nn.Module):
    """D2RL: later layers read the MLP's input too. The first is normalized after its activation, the rest before."""

    def __init__(self, weights: Weights, activation_name: str) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for index in weights.under("linears").indices:
            after = [_normalization(weights.under(f"norm_layers.{index}")), activation(activation_name)]
            if index == 0:
                after.reverse()
            self.blocks.append(nn.Sequential(weights.under(f"linears.{index}").linear(), *after))

    def forward(self, given: Tensor) -> Tensor:
        first, *later = self.blocks
        x: Tensor = first(given)
        for block in later:
            x = block(torch.cat([x, given], 1))
        return x


def _a2c_head(
    weights: Weights, params: RunSettings, profile: Profile, questions: isaac_lab.RunQuestions
) -> tuple[nn.Module, Head]:
    logits = weights.under("logits")
    if logits:
        branches = [logits.under(index).linear() for index in logits.indices] or [logits.linear()]
        return Branches(branches), Discrete(tuple(len(branch.weight) for branch in branches))

    space = params.section("network.space.continuous")
    size = len(weights.array("mu.weight"))
    layers: nn.Module = nn.Sequential(weights.under("mu").linear(), activation(space.text("mu_activation")))
    to_log_std = nn.Sequential(activation(space.text("sigma_activation")))
    if params.text("model.name") == "continuous_a2c":  # There, sigma is the std itself.
        to_log_std.append(Log())
    if "sigma" in weights:
        head = Continuous(size, to_log_std(weights.take("sigma", 1)))
    else:
        layers = Branches([layers, nn.Sequential(weights.under("sigma").linear(), to_log_std)])
        head = Continuous(size, "head")

    rescales = params.flag("config.clip_actions", default=True)
    if not rescales and not math.isfinite(params.number("env.clip_actions", math.inf)):
        return layers, head
    # Isaac Lab's wrapper clips to the bounds that it declares, whether or not rl_games has rescaled to them.
    bounds = _bounds(size, params, profile, questions, finite=True)
    return layers, dataclasses.replace(
        head, mapping=action_mapping(*bounds, rescale=rescales, clip=True), bounds=bounds
    )


def _soft_actor(
    weights: Weights, params: RunSettings, content: dict[str, Any], profile: Profile, questions: isaac_lab.RunQuestions
) -> tuple[nn.Module, Head]:
    trunk = weights.under("trunk")
    *widths, outputs = [len(trunk.under(index).array("weight")) for index in trunk.indices]
    if widths != params.items("network.mlp.units"):
        raise isaac_lab.settings_mismatch(params, Path(weights.label), f"their MLP has the units {widths}")
    layers = trunk.mlp(params.text("network.mlp.activation"), activate_last=False)
    lowest, highest = params.number_range("network.log_std_bounds")
    rescales = _is_recent_sac(content)
    low, high = bounds = _bounds(outputs // 2, params, profile, questions, finite=rescales)
    mapping: nn.Module
    if rescales:
        into_bounds = Affine((highest - lowest) / 2, (highest + lowest) / 2)
        layers.append(Halves(nn.Identity(), nn.Sequential(nn.Tanh(), into_bounds)))
        mapping = action_mapping(low, high, rescale=True, clip=True)
    else:
        mapping = Clip(low.min(), high.max())
    return Network([layers]), Continuous(outputs // 2, "head", (lowest, highest), nn.Tanh(), None, mapping, bounds)


def _is_recent_sac(content: dict[str, Any]) -> bool:
    """Up to 1.6.1, SAC clamped its log-std and did not rescale its actions. 1.6.5 changed both, and fused its Adam.

    The optimizer is the only trace of that in a checkpoint. One that has lost it is taken as recent.
    """
    optimizer = content.get("actor_optimizer")
    return not isinstance(optimizer, dict) or bool(optimizer["param_groups"][0].get("fused"))


def _bounds(
    size: int, params: RunSettings, profile: Profile, questions: isaac_lab.RunQuestions, *, finite: bool
) -> tuple[Array, Array]:
    """Isaac Lab declares the action space as plus and minus `env.clip_actions`."""
    limit = params.number("env.clip_actions", math.inf)
    if math.isfinite(limit):
        return np.full(size, -limit), np.full(size, limit)
    bounds = isaac_lab.stated_bounds(profile, size)
    if bounds is None:
        questions.add_bounds()
        return np.full(size, -1.0), np.full(size, 1.0)  # Never used: the question is asked first.
    if finite and not np.isfinite(bounds).all():
        raise ActionMismatchError("rl_games rescales to actions.low and actions.high, so both must be finite.")
    return bounds


def _observation(
    weights: Weights, statistics: Weights, params: RunSettings, profile: Profile, questions: isaac_lab.RunQuestions
) -> Input:
    shape = statistics.array("running_mean").shape if statistics else ()
    if not weights.under("a2c_network.actor_cnn"):
        return Input(shape or (_vector_size(weights, params.section("network")),))
    channel_last = params.flag("network.cnn.permute_input", default=True)
    if not shape:
        camera = isaac_lab.first_image(profile.read_sensors)
        if camera is None:
            _ask_for_image(questions)
            raise questions.error()
        channels = weights.array("a2c_network.actor_cnn.0.weight", 4).shape[1]
        shape = (*camera.shape[1:], channels) if channel_last else (channels, *camera.shape[1:])
    return Input(shape, layout="hwc" if channel_last else "chw")


def _ask_for_image(questions: isaac_lab.RunQuestions) -> None:
    questions.add("the size of its image", {"observations": f"[{{shape: {BLANK}}}]  # [channels, height, width]"})


def _vector_size(weights: Weights, settings: RunSettings) -> int:
    """The width of the first layer that reads the observation."""
    mlp = ["actor_mlp.0.weight", "actor_mlp.linears.0.weight"]
    rnn = ["rnn.rnn.weight_ih_l0", "a_rnn.rnn.weight_ih_l0"]
    before_mlp = settings.flag("rnn.before_mlp")
    if "trunk.0.weight" in weights:
        return int(weights.array("trunk.0.weight", 2).shape[1])
    network = weights.under("a2c_network")
    names = [*(rnn + mlp if before_mlp else mlp + rnn), "mu.weight", "logits.weight", "logits.0.weight"]
    first = next(name for name in names if name in network)
    size = int(network.array(first, 2).shape[1])
    if first in rnn and not before_mlp and settings.flag("rnn.concat_input"):
        return size // 2  # With no MLP, the RNN reads the observation twice.
    return size


def _observation_steps(
    observation: Input, statistics: Weights, params: RunSettings, profile: Profile
) -> tuple[list[Step], list[str]]:
    steps: list[Step] = []
    facts = []
    limit = params.number("env.clip_observations", math.inf)
    if math.isfinite(limit):
        steps.append(Clip(-limit, limit))
        facts.append(f"raw observations are clipped to {limit:g}, as Isaac Lab did")
    if observation.layout and _pixels_were_bytes(statistics, params, profile):
        steps.append(Affine(1 / 255))
        facts.append("pixels are taken to have been uint8, which rl_games divides by 255")
    if statistics:
        std = np.sqrt(statistics.array("running_var").astype(np.float64) + _EPSILON)
        steps.append(Normalize(statistics.array("running_mean"), std, _CLIP, origin=statistics.label))
        facts.append(f"the observation normalizer is baked in, with clipping at {_CLIP:g}")
    return steps, facts


def _pixels_were_bytes(statistics: Weights, params: RunSettings, profile: Profile) -> bool:
    """Floats of 0..255 are not divided. Their statistics show them, and Isaac Lab's clip makes floats of any image."""
    camera = isaac_lab.first_image(profile.read_sensors)
    if camera is None or camera.range != (0, 255):
        return False
    if statistics:
        return bool(statistics.array("running_mean").max() <= 1)
    return params.get("env.clip_actions") is None and params.get("env.clip_observations") is None
