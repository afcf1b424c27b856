"""From a checkpoint of rsl_rl to a policy: its observation groups, its normalizer and Isaac Lab's clip."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from bridge.checkpoints.settings import RunSettings
from bridge.errors import ObservationMismatchError
from bridge.messages import BLANK
from bridge.policy import Input, Network, Policy
from bridge.policy.steps import Clip, Normalize, Step
from bridge.policy.weights import Weights
from bridge.profile import Observation, Profile
from bridge.sources.isaac_lab.messages import (
    FACTORY_ADVICE,
    RunQuestions,
    custom_network,
    settings_mismatch,
)
from bridge.sources.isaac_lab.networks import (
    first_image,
    observation_size,
    try_network,
)
from bridge.sources.isaac_lab.runs import find_settings, read_checkpoint
from bridge.sources.rsl_rl.find import choose_file, contents_of
from bridge.sources.rsl_rl.heads import action_head, fixed_std_name
from bridge.sources.rsl_rl.network import SavedActor, find_actor, image_encoder, named_activation, stated_class

_NORMALIZER_EPSILON = 0.01
_STOCK_MODELS = (
    "ActorCritic",
    "ActorCriticRecurrent",
    "StudentTeacher",
    "StudentTeacherRecurrent",
    "MLPModel",
    "RNNModel",
    "CNNModel",
)
_NOT_THE_ACTOR = ("critic", "memory_c.", "teacher", "memory_t.")


def load(profile: Profile) -> Policy:
    """Rebuild the actor, with its normalizer and Isaac Lab's clip of its actions."""
    file = choose_file(profile.source.checkpoint, profile.source.checkpoint_kind)
    actor = find_actor(read_checkpoint(file, "rsl_rl"), file)
    found = find_settings(file, profile.source)
    settings = found or RunSettings({}, "The profile")
    # Up to release 3, one section has the settings of actor and critic.
    model = settings.section(actor.role if settings.get(actor.role) else "policy")
    questions = RunQuestions(file)
    if found:
        _check_settings(settings, model, actor, file)
    else:
        _ask_without_settings(actor, profile, questions)

    name = profile.source.activation or model.text("activation", "elu")
    layers = actor.mlp.mlp(lambda _: named_activation(name), activate_last=False)
    cells = actor.rnn.cells()
    vectors, images = _inputs(actor, settings, profile, questions)
    questions.ask()
    encoders: list[nn.Module] = [nn.Identity() for _ in vectors]
    encoders += [image_encoder(actor, model, image) for image in images]
    head, findings = action_head(actor, model, layers)
    steps = _normalizer_steps(actor.statistics, vectors) + [[] for _ in images]
    actor.whole.refuse_unused("rsl_rl", FACTORY_ADVICE, ignore=_NOT_THE_ACTOR)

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
        contents=contents_of(file),
    )
    try_network(network, policy.inputs, file, policy.initial_state)
    return policy.with_steps(steps)


def _ask_without_settings(actor: SavedActor, profile: Profile, questions: RunQuestions) -> None:
    """An MLP with a fixed std needs only its activation. Any other actor needs the run's settings."""
    if actor.whole.under("cnns") or not fixed_std_name(actor.whole):
        questions.add_settings("its activation, nor what its layers and outputs are")
        raise questions.error()
    if profile.source.activation is None:
        hint = "such as elu, rsl_rl's default; or name the run's agent.yaml as source.config"
        questions.add("its activation", {"source.activation": f"{BLANK}  # {hint}"})


def _check_settings(settings: RunSettings, model: RunSettings, actor: SavedActor, file: Path) -> None:
    if not model.values:
        raise settings.invalid(f"{actor.role} or policy", "the network's settings")
    name = stated_class(model, settings.text("runner.policy_class_name", "ActorCritic"))
    if name not in _STOCK_MODELS:
        raise custom_network(file, f"the model {name}")
    if model.get("network_cfg"):
        raise custom_network(file, f"the network {model.text('network_cfg.class_name', 'in network_cfg')}")
    widths = [layer.output_size for layer in actor.mlp.children[:-1]]
    stated = model.items("hidden_dims", model.items(f"{actor.role}_hidden_dims", widths))
    # -1 stands for the width of the input.
    if len(stated) != len(widths) or any(one not in (-1, width) for one, width in zip(stated, widths, strict=True)):
        raise settings_mismatch(settings, file, f"their hidden layers are {widths}")
    normalized = settings.flag("empirical_normalization")
    for key in (f"{actor.role}_obs_normalization", "obs_normalization"):
        normalized = model.flag(key, default=normalized)
    if normalized and not actor.statistics:
        raise settings_mismatch(settings, file, "it normalizes observations, and they have no statistics")


def _inputs(
    actor: SavedActor, settings: RunSettings, profile: Profile, questions: RunQuestions
) -> tuple[list[Input], list[Input]]:
    """The vectors and the images that the actor reads, each in the order of its observation groups."""
    stated = settings.items(f"obs_groups.{actor.role}", settings.items("obs_groups.policy", []))
    groups = [str(group) for group in stated]
    cnns = actor.whole.under("cnns")
    image_groups = list(dict.fromkeys(name.partition(".")[0] for name in cnns.names))
    sensors = profile.read_sensors
    by_group = _sensors_by_group(sensors, groups, image_groups)
    if not image_groups and not any(by_group.values()) and (sensors or len(groups) < 2):
        return [Input((_vector_size(actor),))], []  # The game sends the groups in order, in sensors of any sizes.

    images = []
    for group in image_groups:
        if camera := first_image(by_group.get(group, ())):
            channels = cnns.array(f"{group}.0.weight", 4).shape[1]
            images.append(Input((channels, *camera.shape[1:]), group, layout="chw"))
    if not all(by_group.values()) or len(images) < len(image_groups):
        entries = ", ".join(f"{{shape: {BLANK}, key: {group}}}" for group in by_group)
        questions.add("the size of each observation group", {"observations": f"[{entries}]  # in Unity's order"})
        return [], []

    vectors = []
    for group in groups:
        if group not in image_groups:
            vectors.append(Input((observation_size(by_group[group], profile),), group))
    if not images and sum(one.size for one in vectors) != _vector_size(actor):
        raise ObservationMismatchError(
            f"The groups under `observations` are {', '.join(map(str, vectors))}, but the policy reads "
            f"{_vector_size(actor)} values in all. Correct their shapes."
        )
    return vectors, images


def _sensors_by_group(
    sensors: Sequence[Observation], groups: Sequence[str], image_groups: Sequence[str]
) -> dict[str, Sequence[Observation]]:
    """The sensors of each observation group: by their keys, or else in order if there is one for each."""
    if len(sensors) == len(groups) > 1 and not any(sensor.key for sensor in sensors):
        return {group: [sensor] for group, sensor in zip(groups, sensors, strict=True)}  # The builder warns.
    vector_groups = [group for group in groups if group not in image_groups]
    if len(image_groups) == 1 and not vector_groups:
        return {image_groups[0]: sensors}
    by_group: dict[str, Sequence[Observation]] = {}
    for group in (*vector_groups, *image_groups):
        by_group[group] = [sensor for sensor in sensors if sensor.key == group]
    return by_group


def _vector_size(actor: SavedActor) -> int:
    """How many values an actor without a CNN reads."""
    first_layer = actor.rnn.array("weight_ih_l0", 2) if actor.rnn else actor.mlp.array("0.weight", 2)
    return int(first_layer.shape[1])


def _normalizer_steps(statistics: Weights, vectors: Sequence[Input]) -> list[list[Step]]:
    """One normalizer covers the joined vectors. It adds its epsilon to the std, and does not clip."""
    if not statistics:
        return [[] for _ in vectors]
    statistics.optional("_var")
    statistics.optional("count")
    mean = statistics.array("_mean").ravel()
    std = statistics.array("_std").ravel().astype(np.float64) + _NORMALIZER_EPSILON
    if len(mean) != sum(one.size for one in vectors):
        raise ObservationMismatchError(
            f"The normalizer in {statistics.label} is for {len(mean)} values, and the vectors under `observations` "
            f"are {', '.join(map(str, vectors)) or 'none'}. Correct their shapes."
        )
    ends = np.cumsum([one.size for one in vectors])[:-1]
    parts = zip(np.split(mean, ends), np.split(std, ends), strict=True)
    return [[Normalize(own_mean, own_std, origin=statistics.label)] for own_mean, own_std in parts]
