"""rsl_rl's actors and distilled students, in the layouts of its releases 1 to 6, read without it."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.contents import Contents
from bridge.checkpoints.settings import RunSettings
from bridge.errors import ObservationMismatchError
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.policy import Continuous, Input, Network, Policy
from bridge.policy.layers import Conv, Halves, Log, activation
from bridge.policy.network import split
from bridge.policy.steps import Affine, Clip, Normalize, Step
from bridge.policy.weights import Weights
from bridge.profile import Profile, Source
from bridge.sources import isaac_lab

_NUMBERED = re.compile(r"model_(\d{1,18})")
_EPSILON = 0.01
_ACTIVATION_NAMES = {"crelu": "CELU", "lrelu": "LeakyReLU"}
_STOCK_MODELS = (
    *("ActorCritic", "ActorCriticRecurrent", "StudentTeacher", "StudentTeacherRecurrent"),
    *("MLPModel", "RNNModel", "CNNModel"),
)
_NOT_THE_ACTOR = ("critic", "memory_c.", "teacher", "memory_t.")
_EDGE_PADDINGS = {"reflect": nn.ReflectionPad2d, "replicate": nn.ReplicationPad2d, "circular": nn.CircularPad2d}


@dataclass(frozen=True)
class _SavedActor:
    """Where the actor's parts lie in a checkpoint. `role` is `actor` or `student`."""

    role: str
    whole: Weights
    mlp: Weights
    rnn: Weights
    statistics: Weights


def survey(path: Path, kind: str | None = None) -> Contents:
    """The run's name, and the iteration of its checkpoint of that `kind`."""
    return _contents(_choose_file(Source.model_construct(checkpoint=path, checkpoint_kind=kind)))


def load(profile: Profile) -> Policy:
    """Rebuild the actor, with its normalizer and Isaac Lab's clip of its actions."""
    file = _choose_file(profile.source)
    actor = _find_actor(isaac_lab.read_checkpoint(file, "rsl_rl"), file)
    found = isaac_lab.find_settings(file, profile.source)
    settings = found or RunSettings({}, "The profile")
    # Up to release 3, one section has the settings of actor and critic.
    model = settings.section(actor.role if settings.get(actor.role) else "policy")
    questions = isaac_lab.RunQuestions(file)
    if found:
        _check_settings(settings, model, actor, file)
    elif actor.whole.under("cnns") or not _std_name(actor.whole):
        subject = "its activation, nor what its layers and outputs are"
        questions.add(subject, {"source.config": f"{BLANK}  # the run's settings in YAML, as in params/agent.yaml"})
        raise questions.error()
    elif profile.source.activation is None:
        hint = "such as elu, rsl_rl's default; or name the run's agent.yaml as source.config"
        questions.add("its activation", {"source.activation": f"{BLANK}  # {hint}"})

    name = profile.source.activation or model.text("activation", "elu")
    layers = actor.mlp.mlp(lambda _: _activation(name), activate_last=False)
    cells = actor.rnn.cells()
    vectors, images = _inputs(actor, settings, profile, questions)
    questions.ask()
    encoders: list[nn.Module] = [nn.Identity() for _ in vectors]
    encoders += [_cnn(actor.whole.under(f"cnns.{image.key}"), model, image, file) for image in images]
    head, findings = _head(actor, model, layers, file)
    steps = _normalizer_steps(actor.statistics, vectors)
    actor.whole.refuse_unused("rsl_rl", isaac_lab.FACTORY_ADVICE, ignore=_NOT_THE_ACTOR)

    facts = [f"the settings are those in {settings.label}"] if found else []
    if actor.statistics:
        facts.append("the observation normalizer is baked in")
    limit = settings.number("clip_actions", math.inf)
    if math.isfinite(limit):
        head = head.followed_by([Clip(-limit, limit)])
        facts.append(f"actions are clipped to {limit:g}, as Isaac Lab did")
    elif head.bounds is None and profile.actions.low is None and profile.actions.high is None:
        facts.append("actions are not clipped, as in rsl_rl; actions.low and actions.high add a clip")
    network = Network(encoders, cells=cells, head=layers)
    policy = Policy(
        inputs=(*vectors, *images),
        network=network,
        heads=(head,),
        initial_state=network.initial_state,
        description=f"rsl_rl {actor.role}, {file.name}",
        facts=tuple(facts),
        findings=tuple(findings),
        contents=_contents(file),
    )
    isaac_lab.try_network(network, policy.inputs, file, policy.initial_state)
    return policy.with_steps([*steps, *([] for _ in images)])


def _iteration(file: Path) -> int | None:
    numbered = _NUMBERED.fullmatch(file.stem)
    return int(numbered[1]) if numbered else None


def _choose_file(source: Source) -> Path:
    return isaac_lab.choose_checkpoint(source, ["model_*.pt"], _iteration)


def _contents(file: Path) -> Contents:
    return Contents(step=_iteration(file), run=isaac_lab.run_folder(file).name)


def _find_actor(content: dict[str, Any], file: Path) -> _SavedActor:
    together = isaac_lab.weights_of(content.get("model_state_dict"), file)
    for role, memory in (("student", "memory_s"), ("actor", "memory_a")):
        alone = isaac_lab.weights_of(content.get(f"{role}_state_dict"), file)
        if alone.under("mlp"):  # From release 4.
            return _SavedActor(role, alone, alone.under("mlp"), alone.under("rnn.rnn"), alone.under("obs_normalizer"))
        if together.under(role).indices:
            # Release 2 keeps the statistics beside the model.
            beside = isaac_lab.weights_of(content.get("obs_norm_state_dict"), file)
            statistics = together.under(f"{role}_obs_normalizer") or beside
            return _SavedActor(role, together, together.under(role), together.under(f"{memory}.rnn"), statistics)
    raise isaac_lab.custom_network(file, "an actor that is not laid out as rsl_rl's own are")


def _class_name(settings: RunSettings, default: str) -> str:
    """The class in `class_name`, without its module if that is rsl_rl's own."""
    name = settings.text("class_name", default)
    return re.split("[.:]", name)[-1] if name.startswith("rsl_rl.") else name


def _check_settings(settings: RunSettings, model: RunSettings, actor: _SavedActor, file: Path) -> None:
    if not model.values:
        raise settings.invalid(f"{actor.role} or policy", "the network's settings")
    name = _class_name(model, settings.text("runner.policy_class_name", "ActorCritic"))
    if name not in _STOCK_MODELS:
        raise isaac_lab.custom_network(file, f"the model {name}")
    if model.get("network_cfg"):
        raise isaac_lab.custom_network(file, f"the network {model.text('network_cfg.class_name', 'in network_cfg')}")
    *widths, _ = [len(actor.mlp.under(index).array("weight")) for index in actor.mlp.indices]
    stated = model.items("hidden_dims", model.items(f"{actor.role}_hidden_dims", widths))
    # -1 stands for the width of the input.
    if len(stated) != len(widths) or any(one not in (-1, width) for one, width in zip(stated, widths, strict=True)):
        raise isaac_lab.settings_mismatch(settings, file, f"their hidden layers are {widths}")
    normalized = settings.flag("empirical_normalization")
    for key in (f"{actor.role}_obs_normalization", "obs_normalization"):
        normalized = model.flag(key, default=normalized)
    if normalized and not actor.statistics:
        raise isaac_lab.settings_mismatch(settings, file, "it normalizes observations, and they have no statistics")


def _activation(name: str) -> nn.Module:
    return activation(_ACTIVATION_NAMES.get(name.lower(), name))


def _inputs(
    actor: _SavedActor, settings: RunSettings, profile: Profile, questions: isaac_lab.RunQuestions
) -> tuple[list[Input], list[Input]]:
    """The vectors and the images that the actor reads, each in the order of its observation groups."""
    groups = settings.items(f"obs_groups.{actor.role}", settings.items("obs_groups.policy", []))
    cnns = actor.whole.under("cnns")
    image_groups = list(dict.fromkeys(name.partition(".")[0] for name in cnns.names))
    vector_groups = [str(group) for group in groups if group not in image_groups]
    sensors = profile.read_sensors
    by_group = {group: [one for one in sensors if one.key == group] for group in (*vector_groups, *image_groups)}
    if len(sensors) == len(groups) > 1 and not any(sensor.key for sensor in sensors):
        by_group = {str(group): [sensor] for group, sensor in zip(groups, sensors, strict=True)}  # The builder warns.
    elif len(by_group) == 1 and image_groups:
        by_group = {image_groups[0]: sensors}

    if not image_groups:
        first_layer = actor.rnn.array("weight_ih_l0", 2) if actor.rnn else actor.mlp.array("0.weight", 2)
        size = int(first_layer.shape[1])
        if not any(by_group.values()) and (sensors or len(groups) < 2):
            return [Input((size,))], []  # The game sends the groups in order, in sensors of any sizes.
    cameras = [isaac_lab.first_image(by_group.get(group, ())) for group in image_groups]
    if not all(by_group.values()) or None in cameras:
        entries = ", ".join(f"{{shape: {BLANK}, key: {group}}}" for group in by_group)
        questions.add("the size of each observation group", {"observations": f"[{entries}]  # in Unity's order"})
        return [], []

    vectors = [Input((isaac_lab.observation_size(by_group[group], profile),), group) for group in vector_groups]
    if not image_groups and sum(one.size for one in vectors) != size:
        raise ObservationMismatchError(
            f"The groups under `observations` are {', '.join(map(str, vectors))}, but the policy reads {size} values "
            "in all. Correct their shapes."
        )
    images = []
    for group, camera in zip(image_groups, filter(None, cameras), strict=True):
        channels = cnns.array(f"{group}.0.weight", 4).shape[1]
        images.append(Input((channels, *camera.shape[1:]), group, layout="chw"))
    return vectors, images


def _normalizer_steps(statistics: Weights, vectors: Sequence[Input]) -> list[list[Step]]:
    """One normalizer covers the joined vectors. It adds its epsilon to the std, and does not clip."""
    if not statistics:
        return [[] for _ in vectors]
    statistics.optional("_var")
    statistics.optional("count")
    mean = statistics.array("_mean").ravel()
    std = statistics.array("_std").ravel().astype(np.float64) + _EPSILON
    if len(mean) != sum(one.size for one in vectors):
        raise ObservationMismatchError(
            f"The normalizer in {statistics.label} is for {len(mean)} values, and the vectors under `observations` "
            f"are {', '.join(map(str, vectors)) or 'none'}. Correct their shapes."
        )
    ends = np.cumsum([one.size for one in vectors])[:-1]
    parts = zip(np.split(mean, ends), np.split(std, ends), strict=True)
    return [[Normalize(own_mean, own_std, origin=statistics.label)] for own_mean, own_std in parts]


def _cnn(weights: Weights, model: RunSettings, image: Input, file: Path) -> nn.Sequential:
    settings = model.section("cnn_cfg")
    if settings.get(image.key):  # Each image has settings of its own.
        settings = settings.section(image.key)

    def setting(key: str, default: Any, layer: int) -> Any:
        value = settings.get(key, default)
        return value[layer] if isinstance(value, list) else value

    convolutions = [index for index in weights.indices if weights.under(index).array("weight").ndim == 4]
    if [len(weights.under(index).array("weight")) for index in convolutions] != settings.items("output_channels"):
        raise isaac_lab.settings_mismatch(settings, file, f"they disagree on {settings.prefix}output_channels")
    layers = nn.Sequential()
    sides = np.array(image.shape[1:])
    mode = settings.text("padding", "none")
    for layer, index in enumerate(convolutions):
        stride = int(setting("stride", 1, layer))
        kernel = _dilated(weights.under(index).take("weight"), int(setting("dilation", 1, layer)))
        padding = np.zeros(2, int)
        if mode == "zeros" or mode in _EDGE_PADDINGS:
            padding = np.ceil((kernel.shape[-1] - stride - sides % stride) / 2).astype(int)
        height, width = padding.tolist()
        edges = (width, width, height, height)
        if mode in _EDGE_PADDINGS:
            layers.append(_EDGE_PADDINGS[mode](edges))
            edges = (0, 0, 0, 0)
        layers.append(Conv(kernel, weights.under(index).optional("bias"), stride, edges))
        sides = (sides + 2 * padding - kernel.shape[-1]) // stride + 1
        norm = weights.under(index + 1)
        if norm:
            layers.append(norm.batch_norm(1e-5, image=True) if "running_mean" in norm else norm.layer_norm(1e-5))
        layers.append(_activation(settings.text("activation", "elu")))
        if setting("max_pool", False, layer):
            layers.append(nn.MaxPool2d(3, 2, 1))
            sides = (sides + 1) // 2
    pool = settings.text("global_pool", "none")
    if pool != "none":
        layers.append(nn.AdaptiveMaxPool2d(1) if pool == "max" else nn.AdaptiveAvgPool2d(1))
    return layers


def _dilated(kernel: Tensor, dilation: int) -> Tensor:
    """The kernel of the same convolution without dilation: it has zeros between its values."""
    if not 1 <= dilation <= 64:
        raise ValueError(f"a dilation of {dilation}")
    side = dilation * (kernel.shape[-1] - 1) + 1
    spread = torch.zeros(*kernel.shape[:2], side, side)
    spread[..., ::dilation, ::dilation] = kernel
    return spread


def _std_name(weights: Weights) -> str | None:
    names = ("std", "log_std", "distribution.std_param", "distribution.log_std_param")
    return next((name for name in names if name in weights), None)


def _head(
    actor: _SavedActor, model: RunSettings, layers: nn.Sequential, file: Path
) -> tuple[Continuous, list[Finding]]:
    """The distribution of the actions. What turns the MLP's outputs into its parameters is appended to `layers`."""
    width = len(actor.mlp.under(actor.mlp.indices[-1]).array("weight"))
    settings = model.section("distribution_cfg")  # From release 5.
    kind = _class_name(settings, "GaussianDistribution")
    std_name = _std_name(actor.whole)
    if kind == "BetaDistribution":
        low, high = settings.number_range("action_range", [-1, 1])
        layers.append(_BetaMean())
        message = "This policy samples from a Beta distribution, and a model cannot. Both outputs give its mean."
        head = Continuous(width // 2, mapping=Affine(high - low, low), bounds=(np.array(low), np.array(high)))
        return head, [Finding("greedy-only", "warning", message)]
    if kind == "SquashedGaussianDistribution":
        return _squashed_head(actor.whole.under("distribution"), settings, width // 2, layers), []
    if kind not in ("GaussianDistribution", "HeteroscedasticGaussianDistribution"):
        raise isaac_lab.custom_network(file, f"the distribution {kind}")

    limits = _log_std_range(settings, [1e-6, 1e6]) if settings.values else None
    state_dependent = kind.startswith("Heteroscedastic") or model.flag("state_dependent_std")
    if std_name and state_dependent:
        raise isaac_lab.settings_mismatch(model, file, "their std does not depend on the state")
    if std_name:
        std = actor.whole.take(std_name, 1)
        return Continuous(width, std if "log" in std_name else Log()(std.abs()), limits), []
    if state_dependent:
        if settings.text("std_type", model.text("noise_std_type", "scalar")) != "log":
            layers.append(Halves(nn.Identity(), Log()))
        return Continuous(width // 2, "head", limits), []
    if settings.values or model.flag("stochastic", default=model.prefix == "policy."):
        raise isaac_lab.settings_mismatch(model, file, "they have no std, so the last layer may not hold only means")
    return Continuous(width), []  # A student may be trained without noise.


def _log_std_range(settings: RunSettings, default: list[float]) -> tuple[float, float]:
    low, high = settings.number_range("std_range", default)
    return math.log(max(low, 1e-6)), math.log(high)


def _squashed_head(weights: Weights, settings: RunSettings, size: int, layers: nn.Sequential) -> Continuous:
    """SAC's actor. A tanh takes its log-std into the range, and another its action into the bounds."""
    lowest, highest = _log_std_range(settings, [math.exp(-5), math.exp(2)])
    layers.append(
        Halves(nn.Identity(), nn.Sequential(nn.Tanh(), Affine((highest - lowest) / 2, (highest + lowest) / 2)))
    )
    scale, offset = weights.array("range_scale"), weights.array("range_offset")
    head = Continuous(size, "head", squash=nn.Tanh(), mapping=Affine(scale, offset))
    return dataclasses.replace(head, bounds=(offset - scale, offset + scale))


class _BetaMean(nn.Module):
    """From [batch, 2 * actions] raw concentrations to the distribution's mean, in 0..1."""

    def forward(self, x: Tensor) -> Tensor:
        alpha, beta = split(nn.functional.softplus(x) + 1, [x.shape[1] // 2] * 2)
        return alpha / (alpha + beta)
