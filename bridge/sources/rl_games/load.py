"""From a checkpoint of rl_games to a policy: its observation, its normalizer and its actions."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bridge.arrays import Array
from bridge.checkpoints.settings import RunSettings
from bridge.errors import ActionMismatchError
from bridge.messages import BLANK
from bridge.policy import Continuous, Discrete, Head, Input, Network, Policy
from bridge.policy.layers import Branches, Log, activation
from bridge.policy.steps import Affine, Clip, Normalize, Step, action_mapping
from bridge.policy.weights import Weights
from bridge.profile import Profile
from bridge.sources.isaac_lab.messages import (
    FACTORY_ADVICE,
    RunQuestions,
    custom_network,
    not_a_checkpoint,
    settings_mismatch,
)
from bridge.sources.isaac_lab.networks import (
    first_image,
    squash_log_std,
    stated_bounds,
    try_network,
    weights_of,
)
from bridge.sources.isaac_lab.runs import find_settings, read_checkpoint
from bridge.sources.rl_games.find import choose_file, contents_of
from bridge.sources.rl_games.network import ActorCritic, check_units, vector_size

_MODELS = ("discrete_a2c", "multi_discrete_a2c", "continuous_a2c", "continuous_a2c_logstd", "soft_actor_critic")
_NOT_THE_ACTOR = (
    "value_mean_std.",
    "running_mean_std.count",
    "a2c_network.value.",
    "a2c_network.critic_",
    "a2c_network.c_rnn.",
    "a2c_network.c_layer_norm.",
)
_NORMALIZER_EPSILON = 1e-5
_NORMALIZER_CLIP = 5.0


def load(profile: Profile) -> Policy:
    """Rebuild the actor, with its normalizer and what brought its actions to their bounds in training."""
    file = choose_file(profile.source.checkpoint, profile.source.checkpoint_kind)
    content = read_checkpoint(file, "rl_games")
    is_sac = "model" not in content
    weights = weights_of(content.get("actor" if is_sac else "model"), file)
    if not weights:
        raise not_a_checkpoint(file, "rl_games")
    # SAC and old versions keep the statistics beside the model.
    statistics = weights.under("running_mean_std") or weights_of(content.get("running_mean_std"), file)
    questions = RunQuestions(file)
    params = _find_params(file, weights, statistics, profile, questions)
    _check_params(params, file, is_sac=is_sac, normalized=bool(statistics))

    network: nn.Module
    if is_sac:
        network, head = _soft_actor(weights, params, content, profile, questions)
        initial_state = None
    else:
        layers, head = _a2c_head(weights.under("a2c_network"), params, profile, questions)
        network = ActorCritic(weights.under("a2c_network"), params.section("network"), layers)
        initial_state = network.recurrent.initial_state
    observation = _observation(weights, statistics, params, profile, questions)
    steps, facts = _observation_steps(observation, statistics, params, profile)
    weights.refuse_unused("rl_games", FACTORY_ADVICE, ignore=_NOT_THE_ACTOR)
    questions.ask()

    policy = Policy(
        inputs=(observation,),
        network=network,
        heads=(head,),
        initial_state=initial_state,
        description=f"rl_games {'SAC' if is_sac else 'PPO'}, {file.name}",
        facts=(f"the settings are those in {params.label}",),
        contents=contents_of(file, content),
    )
    try_network(network, policy.inputs, file, policy.initial_state)
    return policy.with_steps([steps], facts=facts)


def _find_params(
    file: Path, weights: Weights, statistics: Weights, profile: Profile, questions: RunQuestions
) -> RunSettings:
    settings = find_settings(file, profile.source)
    if settings is not None:
        return settings.section("params") if "params" in settings.values else settings
    questions.add_settings("its activations and clips")
    is_discrete = bool(weights.under("a2c_network.logits"))
    if not is_discrete and (profile.actions.low is None or profile.actions.high is None):
        questions.add_bounds("; leave both out for a run of Isaac Lab's")
    if weights.under("a2c_network.actor_cnn") and not statistics and not first_image(profile.read_sensors):
        _ask_for_image(questions)
    raise questions.error()


def _check_params(params: RunSettings, file: Path, *, is_sac: bool, normalized: bool) -> None:
    network, model = params.text("network.name"), params.text("model.name")
    if network not in ("actor_critic", "soft_actor_critic"):
        raise custom_network(file, f"the network {network}")
    if model not in _MODELS:
        raise custom_network(file, f"the model {model}")
    if is_sac != (network == "soft_actor_critic"):
        raise settings_mismatch(params, file, f"they are not those of the network {network}")
    if params.flag("config.normalize_input", default=normalized) != normalized:
        raise settings_mismatch(params, file, "they disagree on config.normalize_input")


def _a2c_head(
    weights: Weights, params: RunSettings, profile: Profile, questions: RunQuestions
) -> tuple[nn.Module, Head]:
    """The action layers of `actor_critic`, and the distribution whose parameters they give."""
    logits = weights.under("logits")
    if logits:
        branches = [branch.linear() for branch in logits.children or [logits]]
        return Branches(branches), Discrete(tuple(len(branch.weight) for branch in branches))

    space = params.section("network.space.continuous")
    size = weights.under("mu").output_size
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
    mapping = action_mapping(*bounds, rescale=rescales, clip=True)
    return layers, dataclasses.replace(head, mapping=mapping, bounds=bounds)


def _soft_actor(
    weights: Weights, params: RunSettings, content: dict[str, Any], profile: Profile, questions: RunQuestions
) -> tuple[nn.Module, Head]:
    """The whole actor of `soft_actor_critic`, whose last layer gives means and then log-stds, and its distribution."""
    trunk = weights.under("trunk")
    settings = params.section("network")
    check_units(trunk.children[:-1], settings, weights)
    layers = trunk.mlp(settings.text("mlp.activation"), activate_last=False)
    size = trunk.children[-1].output_size // 2
    log_std_range = settings.number_range("log_std_bounds")
    rescales = _is_recent_sac(content)
    low, high = _bounds(size, params, profile, questions, finite=rescales)
    mapping: nn.Module
    if rescales:
        layers.append(squash_log_std(*log_std_range))
        mapping = action_mapping(low, high, rescale=True, clip=True)
    else:
        mapping = Clip(low.min(), high.max())
    head = Continuous(size, "head", log_std_range, squash=nn.Tanh(), mapping=mapping, bounds=(low, high))
    return Network([layers]), head


def _is_recent_sac(content: dict[str, Any]) -> bool:
    """Up to 1.6.1, SAC clamped its log-std and did not rescale its actions. 1.6.5 changed both, and fused its Adam.

    The optimizer is the only trace of that in a checkpoint. One that has lost it is taken as recent.
    """
    optimizer = content.get("actor_optimizer")
    return not isinstance(optimizer, dict) or bool(optimizer["param_groups"][0].get("fused"))


def _bounds(
    size: int, params: RunSettings, profile: Profile, questions: RunQuestions, *, finite: bool
) -> tuple[Array, Array]:
    """Isaac Lab declares the action space as plus and minus `env.clip_actions`."""
    limit = params.number("env.clip_actions", math.inf)
    if math.isfinite(limit):
        return np.full(size, -limit), np.full(size, limit)
    bounds = stated_bounds(profile, size)
    if bounds is None:
        questions.add_bounds()
        return np.full(size, -1.0), np.full(size, 1.0)  # Never used: the question is asked first.
    if finite and not np.isfinite(bounds).all():
        raise ActionMismatchError("rl_games rescales to actions.low and actions.high, so both must be finite.")
    return bounds


def _observation(
    weights: Weights, statistics: Weights, params: RunSettings, profile: Profile, questions: RunQuestions
) -> Input:
    """The policy's one input. The statistics have its shape; without them, the first layer shows what it can."""
    network = weights.under("a2c_network")
    shape = statistics.array("running_mean").shape if statistics else ()
    if network.under("actor_cnn"):
        channel_last = params.flag("network.cnn.permute_input", default=True)
        if not shape:
            camera = first_image(profile.read_sensors)
            if camera is None:
                _ask_for_image(questions)
                raise questions.error()
            channels = network.array("actor_cnn.0.weight", 4).shape[1]
            _, height, width = camera.shape
            shape = (height, width, channels) if channel_last else (channels, height, width)
        return Input(shape, layout="hwc" if channel_last else "chw")
    if shape:
        return Input(shape)
    if "trunk.0.weight" in weights:
        return Input((int(weights.array("trunk.0.weight", 2).shape[1]),))
    return Input((vector_size(network, params.section("network")),))


def _ask_for_image(questions: RunQuestions) -> None:
    questions.add("the size of its image", {"observations": f"[{{shape: {BLANK}}}]  # [channels, height, width]"})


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
        std = np.sqrt(statistics.array("running_var").astype(np.float64) + _NORMALIZER_EPSILON)
        steps.append(Normalize(statistics.array("running_mean"), std, _NORMALIZER_CLIP, origin=statistics.label))
        facts.append(f"the observation normalizer is baked in, with clipping at {_NORMALIZER_CLIP:g}")
    return steps, facts


def _pixels_were_bytes(statistics: Weights, params: RunSettings, profile: Profile) -> bool:
    """Floats of 0..255 are not divided. Their statistics show them, and Isaac Lab's clip makes floats of any image."""
    camera = first_image(profile.read_sensors)
    if camera is None or camera.range != (0, 255):
        return False
    if statistics:
        return bool(statistics.array("running_mean").max() <= 1)
    return params.get("env.clip_actions") is None and params.get("env.clip_observations") is None
