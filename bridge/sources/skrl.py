"""skrl's torch models that are declared in YAML, of its releases 1 and 2, read without it."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bridge.checkpoints.contents import Contents, choose_policy
from bridge.checkpoints.settings import RunSettings
from bridge.errors import ActionMismatchError, InputError, ObservationMismatchError
from bridge.files import link_chain
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.policy import Continuous, Discrete, Head, Input, Policy
from bridge.policy.containers import (
    ACTIVATIONS,
    OBSERVATION_NAMES,
    Container,
    ContainerNetwork,
    container_activation,
    observation_keys,
    parse_expression,
)
from bridge.policy.layers import Conv, Log
from bridge.policy.steps import Clip, Normalize, Step
from bridge.policy.weights import Weights
from bridge.profile import Observation, Profile, Source
from bridge.sources import isaac_lab

_ROLES = ("policy", "q_network")
_SCALERS = ("observation_preprocessor", "state_preprocessor")
# With `store_separately` each role has a file, whose name starts with the agent's if there are several.
_ROLE_FILE = re.compile(r"(best_)?(?:(.+)_)?(policy|q_network)(?:_(\d{1,18}))?")
_OTHER_ROLE_FILE = re.compile(r"(.*_)?(value|critic|discriminator)(_\d+)*")
_FILE_PATTERNS = ("agent_*.pt", "best_agent.pt", "policy_*.pt", "best_policy.pt", "q_network_*.pt", "best_q_network.pt")


def survey(path: Path, kind: str | None = None) -> Contents:
    """The run's name, the timestep of its checkpoint of that `kind`, and the agents of a multi-agent run."""
    file = _choose_file(Source.model_construct(checkpoint=path, checkpoint_kind=kind))
    return _contents(file, isaac_lab.read_checkpoint(file, "skrl"))


def load(profile: Profile) -> Policy:
    """Rebuild the policy or Q-network from its settings, with its observation scaler."""
    file = _choose_file(profile.source)
    content = isaac_lab.read_checkpoint(file, "skrl")
    role, modules = _read_modules(file, content, profile.source.policy)
    weights = isaac_lab.weights_of(modules[role], file)
    if not any(name.partition(".")[0].endswith("_container") for name in weights.names):
        raise isaac_lab.custom_network(file, "a model that was written in Python")
    questions = isaac_lab.RunQuestions(file)
    settings = isaac_lab.find_settings(file, profile.source)
    if settings is None:
        raise _ask_for_settings(weights, role, profile, questions)

    model = settings.section(f"models.{role}")
    scaler, scaler_settings, release = _find_scaler(modules, settings, file)
    network, network_facts = _declared_network(weights, settings, role)
    if network.reads("STATES") and release == 2:
        what = "a policy that reads STATES, which in skrl 2 is the privileged state and not the observation"
        raise isaac_lab.custom_network(file, what)
    is_release_1 = release == 1 or network.reads("STATES")

    inputs = _inputs(network, scaler, profile, questions)
    if inputs is None:
        raise _ask_for_actions(model, profile, questions, is_release_1=is_release_1)
    network.inputs = inputs
    width = isaac_lab.try_network(network, inputs, file)
    if _needs_actions(model, profile, is_release_1=is_release_1):
        raise _ask_for_actions(model, profile, questions, is_release_1=is_release_1)
    head, findings = _head(network, weights, model, role, width, profile, is_release_1=is_release_1)
    other_heads = [f"{name}_layer." for name in settings.section("models").values if name != role]
    weights.refuse_unused("skrl", isaac_lab.FACTORY_ADVICE, ignore=other_heads)

    facts = [f"the settings are those in {settings.label}", *network_facts]
    if scaler:
        facts.append("the observation scaler is baked in")
    policy = Policy(
        inputs=inputs,
        network=network,
        heads=(head,),
        description=f"skrl {settings.text('agent.class', role)}, {file.name}",
        facts=tuple(facts),
        findings=tuple(findings),
        contents=_contents(file, content),
    )
    return policy.with_steps(_scaler_steps(scaler, scaler_settings, inputs, profile))


def _timestep(file: Path) -> int | None:
    numbered = re.fullmatch(r"(?!best_).*_(\d{1,18})", file.stem)
    return int(numbered[1]) if numbered else None


def _choose_file(source: Source) -> Path:
    patterns = [*_FILE_PATTERNS, *(f"checkpoints/{pattern}" for pattern in _FILE_PATTERNS)]
    return isaac_lab.choose_checkpoint(source, patterns, _timestep)


def _agents(content: Mapping[str, Any]) -> list[str]:
    """The names in a multi-agent file, which has one more level."""
    return [name for name, modules in content.items() if isinstance(modules, dict) and "policy" in modules]


def _contents(file: Path, content: Mapping[str, Any]) -> Contents:
    return Contents(tuple(_agents(content)), _timestep(file), isaac_lab.run_folder(file).name)


def _read_modules(file: Path, content: dict[str, Any], agent: str | None) -> tuple[str, dict[str, Any]]:
    """The role that acts, and one agent's state dicts by role."""
    if _agents(content):
        content = content[choose_policy(_agents(content), agent, file)]
    for role in _ROLES:
        if isinstance(content.get(role), dict):
            return role, content
    if not all(isinstance(value, np.ndarray) for value in content.values()):
        raise isaac_lab.not_a_checkpoint(file, "skrl")

    real_file = next((place for place in reversed(link_chain(file)) if _ROLE_FILE.fullmatch(place.stem)), file)
    named = _ROLE_FILE.fullmatch(real_file.stem)
    if named is None and _OTHER_ROLE_FILE.fullmatch(file.stem):
        raise InputError(f"{file} holds a critic. Point at the file of the policy.", code="unknown-checkpoint")
    if named is None:
        return "policy", {"policy": content}
    modules = {named[3]: content}
    for scaler in _SCALERS:
        name = f"{real_file.stem[: named.start(3)]}{scaler}{real_file.stem[named.end(3) :]}.pt"
        if find(real_file.parent, re.compile(f"{re.escape(name)}$")):
            modules[scaler] = isaac_lab.read_checkpoint(real_file.parent / name, "skrl")
    return named[3], modules


def _find_scaler(
    modules: Mapping[str, Any], settings: RunSettings, file: Path
) -> tuple[Weights, RunSettings, int | None]:
    """The observation scaler's statistics and arguments, and the release of skrl if they show it.

    Release 1 calls it `state_preprocessor`, a name that release 2 keeps for the privileged state. Release 2 also
    renames the key when it reads older settings, so the checkpoint and the settings may call it differently.
    """
    agent = settings.section("agent")
    new, old = _SCALERS
    stated = new if new in agent.values else old
    if new in modules:
        saved, release = new, 2
    elif old not in modules:
        saved, release = None, None
    elif not agent.get(stated) and (stated == new or agent.get("shared_state_preprocessor")):
        saved, release = None, 2
    else:
        saved, release = old, 1
        stated = old if agent.get(old) else stated
    if saved is None and agent.get(stated):
        difference = f"it has agent.{stated}, and no such statistics are in the file or, under its name, beside it"
        raise isaac_lab.settings_mismatch(settings, file, difference)
    kind = agent.text(stated, "RunningStandardScaler")
    if kind.rpartition(".")[2] != "RunningStandardScaler":
        raise isaac_lab.custom_network(file, f"the preprocessor {kind}")
    return isaac_lab.weights_of(modules.get(str(saved)), file), agent.section(f"{stated}_kwargs"), release


def _scaler_steps(
    scaler: Weights, settings: RunSettings, inputs: Sequence[Input], profile: Profile
) -> list[list[Step]]:
    """The scaler sees a Dict flattened in sorted order, with the keys that only the critic reads."""
    if not scaler:
        return [[] for _ in inputs]
    mean = scaler.array("running_mean", 1)
    std = np.sqrt(scaler.array("running_variance", 1).astype(np.float64)) + settings.number("epsilon", 1e-8)
    sizes = {one.key: one.size for one in inputs}
    for sensor in profile.observations or ():
        if sensor.ignore and sensor.key and "" not in sizes:
            sizes.setdefault(sensor.key, isaac_lab.observation_size([sensor], profile))
    if sum(sizes.values()) != len(mean):
        raise ObservationMismatchError(
            f"The scaler in {scaler.label} is for {len(mean)} values, and `observations` has {sum(sizes.values())}. "
            "List every key of the observation space, also those that only the critic reads."
        )
    starts = {}
    start = 0
    for key in _in_flat_order(sizes):
        starts[key] = start
        start += sizes[key]
    steps: list[list[Step]] = []
    for one in inputs:
        own = slice(starts[one.key], starts[one.key] + one.size)
        clip = settings.number("clip_threshold", 5.0)
        steps.append([Normalize(mean[own].reshape(one.shape), std[own].reshape(one.shape), clip, origin=scaler.label)])
    return steps


def _in_flat_order(keys: Iterable[str]) -> list[str]:
    """The keys of a Dict are sorted as text, and the places in a Tuple as numbers."""
    return sorted(keys, key=lambda key: [part.zfill(9) if part.isdigit() else part for part in key.split(".")])


def _declared_network(weights: Weights, settings: RunSettings, role: str) -> tuple[ContainerNetwork, list[str]]:
    """Build a model's `network`, its head and its `output`. Also returns facts about them."""
    models = settings.section("models")
    shared = not models.flag("separate", default=True)
    entries, output_text = _network_and_output(models.section(role))
    if shared:  # All roles run the network of the first.
        first_role = next(name for name in models.values if name != "separate")
        entries, _ = _network_and_output(models.section(first_role))

    names = [*OBSERVATION_NAMES, "OBSERVATION_SPACE"]
    containers = []
    facts: list[str] = []
    next_index = 0
    for entry in entries:
        name = entry.text("name")
        expression = parse_expression(entry.text("input"), names, f"{entry.prefix}input in {entry.label}")
        layers = _layers(weights.under(f"{name}_container"), entry, facts)
        containers.append(Container(name, expression, layers))
        names.append(name)
        next_index = len(layers)
    last = containers[-1]
    output = parse_expression(output_text or last.name, [*names, "ACTIONS", "ONE"], f"the output in {settings.label}")
    last_layer: nn.Module = nn.Identity()
    if output.variables & {"ACTIONS", "ONE"}:
        head = weights.under(f"{role}_layer" if shared else f"{last.name}_container.{next_index}")
        if not head:
            raise isaac_lab.settings_mismatch(settings, Path(weights.label), f"they have no {head.prefix}weight")
        if shared:
            last_layer = head.linear()
        else:
            last.layers.append(head.linear())
    return ContainerNetwork(containers, last_layer, output), facts


def _layers(weights: Weights, entry: RunSettings, facts: list[str]) -> nn.Sequential:
    """Each layer and each activation that skrl knows takes one place in the container. Adds to `facts`."""
    definitions = entry.items("layers")
    names = entry.get("activations", [])
    names = [names] if isinstance(names, str) else list(names)
    if len(names) < 2:
        names = (names or [""]) * len(definitions)
    layers = nn.Sequential()
    for definition, name in zip(definitions, names, strict=True):
        layer = _layer(definition, weights.under(len(layers)), entry)
        layers.append(layer)
        if isinstance(layer, nn.Flatten) or not name:
            continue
        if str(name).lower() in ACTIVATIONS:
            layers.append(container_activation(name.lower()))
        elif (fact := f"skrl does not know the activation {name}, and trained without one") not in facts:
            facts.append(fact)
    return layers


def _network_and_output(model: RunSettings) -> tuple[list[RunSettings], str]:
    if model.get("network") or model.get("hiddens") is None:
        entries = model.items("network")
        if not entries or not all(isinstance(entry, dict) for entry in entries):
            raise model.invalid("network", "a list of containers")
        return [RunSettings(entry, model.label, f"{model.prefix}network.") for entry in entries], model.text(
            "output", ""
        )
    # The form of the settings before release 1.3.
    entry = {
        "name": "net",
        "input": model.text("input_shape", "STATES"),
        "layers": model.items("hiddens"),
        "activations": model.get("hidden_activation", []),
    }
    output = f"{model.text('output_activation', '')}({model.text('output_shape', 'ACTIONS')})"
    return [RunSettings(entry, model.label, model.prefix)], f"{model.number('output_scale', 1.0)} * {output}"


def _layer(definition: Any, weights: Weights, entry: RunSettings) -> nn.Module:
    """A layer is a width, the word `flatten`, or its kind with its arguments in a list or by name."""
    if isinstance(definition, str):
        return nn.Flatten()
    kind, arguments = "linear", definition
    if isinstance(definition, dict) and definition:
        kind, arguments = next(iter(definition.items()))
    positional = {
        "linear": ("out_features", "bias"),
        "conv2d": ("out_channels", "kernel_size", "stride", "padding", "bias"),
        "flatten": ("start_dim", "end_dim"),
    }
    if kind not in positional:
        raise isaac_lab.custom_network(Path(weights.label), f"a layer of the kind {kind}")
    if not isinstance(arguments, dict):
        arguments = dict(zip(positional[kind], arguments if isinstance(arguments, list) else [arguments], strict=False))
    if kind == "flatten":
        return nn.Flatten(**arguments)

    width = arguments.get(positional[kind][0], arguments.get("features"))
    if "weight" not in weights or (not isinstance(width, str) and width != len(weights.array("weight"))):
        difference = f"they have no {weights.prefix}weight of {width} outputs"
        raise isaac_lab.settings_mismatch(entry, Path(weights.label), difference)
    if kind == "linear":
        return weights.linear()
    known = {*positional[kind], "in_channels", "features", "strides", "use_bias"}
    if unknown := sorted(set(arguments) - known):
        raise isaac_lab.custom_network(Path(weights.label), f"a convolution with {unknown[0]}")
    return weights.conv(arguments.get("stride") or arguments.get("strides", 1), _padding(arguments, weights))


def _padding(arguments: Mapping[str, Any], weights: Weights) -> tuple[int, int, int, int]:
    padding = arguments.get("padding", 0)
    if str(padding).lower() == "same":
        height, width = weights.array("weight", 4).shape[2:]
        return (width - 1) // 2, width // 2, (height - 1) // 2, height // 2
    height, width = np.broadcast_to(0 if str(padding).lower() == "valid" else padding, 2).tolist()
    return width, width, height, height


def _inputs(
    network: ContainerNetwork, scaler: Weights, profile: Profile, questions: isaac_lab.RunQuestions
) -> tuple[Input, ...] | None:
    """One input for each key of the observation, in the scaler's order. None if their shapes must be asked for."""
    read: list[str] = []
    for expression in network.expressions:
        read += observation_keys(expression)
    sensors = profile.read_sensors
    if set(read) == {""}:
        sensors_by_key = {"": sensors}
    else:
        keys = _in_flat_order({*read, *(sensor.key for sensor in sensors if sensor.key)})
        sensors_by_key = {key: [sensor for sensor in sensors if sensor.key == key] for key in keys}

    inputs = [_input(key, own, network, scaler, profile) for key, own in sensors_by_key.items()]
    if all(inputs):
        return tuple(filter(None, inputs))
    details = f", categories: {BLANK}" if network.reads("OBSERVATION_SPACE") else ""
    entries = [f"{{shape: {BLANK}{details}" + (f", key: {key}}}" if key else "}") for key in sensors_by_key]
    hint = "in Unity's order, with any key that only the critic reads; an image is [channels, height, width]"
    questions.add("the shapes of its observations", {"observations": f"[{', '.join(entries)}]  # {hint}"})
    return None


def _input(
    key: str, sensors: Sequence[Observation], network: ContainerNetwork, scaler: Weights, profile: Profile
) -> Input | None:
    readers = [container for container in network.containers if key in observation_keys(container.input)]
    for reader in readers:
        first_layer = reader.layers[0] if reader.layers else None
        if isinstance(first_layer, Conv):
            return _image(key, sensors, reader, first_layer, profile)
        if re.search(rf"OBSERVATION_SPACE\W*{re.escape(key.partition('.')[0])}", reader.input.text):
            categories = tuple(size for sensor in sensors for size in sensor.categories)
            return Input((len(categories),), key, categories) if categories else None
    if not key and scaler:
        return Input(scaler.array("running_mean", 1).shape)
    for reader in readers:
        weights = [layer.weight for layer in reader.layers if hasattr(layer, "weight")]
        if not key and weights and reader.input.text.replace("Shape.", "").strip() in OBSERVATION_NAMES:
            return Input((int(weights[0].shape[1]),))  # type: ignore[index]
    return Input((isaac_lab.observation_size(sensors, profile),), key) if sensors else None


def _image(key: str, sensors: Sequence[Observation], reader: Container, conv: Conv, profile: Profile) -> Input | None:
    """A convolution takes its channels first, so an image that is permuted for one had them last."""
    camera = isaac_lab.first_image(sensors)
    if camera is None:
        return None
    channels = sum(sensor.shape[0] for sensor in sensors) * profile.source.frame_stack
    if "permute" in reader.input.text:
        return Input((*camera.shape[1:], channels), key, layout="hwc")
    return Input((channels, *camera.shape[1:]), key, layout="chw")


def _mixin(model: RunSettings) -> str:
    return model.text("class").lower().removesuffix("mixin")


def _clips_greedy_action(model: RunSettings, *, is_release_1: bool) -> bool:
    """A Gaussian's `clip_actions` clips only its samples."""
    if _mixin(model) == "deterministic":
        return model.flag("clip_actions")
    return model.flag("clip_mean_actions") and not is_release_1


def _needs_actions(model: RunSettings, profile: Profile, *, is_release_1: bool) -> bool:
    if _mixin(model) == "multicategorical":
        return not profile.actions.branches
    has_bounds = profile.actions.low is not None and profile.actions.high is not None
    return _clips_greedy_action(model, is_release_1=is_release_1) and not has_bounds


def _ask_for_actions(
    model: RunSettings, profile: Profile, questions: isaac_lab.RunQuestions, *, is_release_1: bool
) -> InputError:
    if _needs_actions(model, profile, is_release_1=is_release_1):
        if _mixin(model) == "multicategorical":
            questions.add("the sizes of its branches", {"actions.branches": f"{BLANK}  # its MultiDiscrete's sizes"})
        else:
            questions.add_bounds()
    return questions.error()


def _ask_for_settings(weights: Weights, role: str, profile: Profile, questions: isaac_lab.RunQuestions) -> InputError:
    """The settings would show what else is needed, so whatever may be is asked for with them."""
    questions.add("its activations and inputs", {"source.config": f"{BLANK}  # the YAML file that it was trained with"})
    if "log_std_parameter" in weights and profile.actions.low is None:
        questions.add_bounds("; leave both out unless the policy clips its actions")
    elif "log_std_parameter" not in weights and role == "policy" and not profile.actions.branches:
        hint = "for a MultiDiscrete space; otherwise leave it out"
        questions.add("the sizes of any branches", {"actions.branches": f"{BLANK}  # {hint}"})
    return questions.error()


def _head(
    network: ContainerNetwork,
    weights: Weights,
    model: RunSettings,
    role: str,
    width: int,
    profile: Profile,
    *,
    is_release_1: bool,
) -> tuple[Head, list[Finding]]:
    """The distribution of the actions. What its mixin does to the network's output is appended to the network."""
    mixin = _mixin(model)
    if role == "q_network":
        return Discrete((width,), samples=False), []
    if mixin in ("categorical", "multicategorical"):
        if not model.flag("unnormalized_log_prob", default=True):
            network.ending.append(Log())
        branches = (width,) if mixin == "categorical" else tuple(profile.actions.branches or ())
        if sum(branches) != width:
            raise ActionMismatchError(
                f"actions.branches is {list(branches)}, but the policy gives {width} scores, one for each action of "
                "each branch. Correct it."
            )
        return Discrete(branches), []
    if mixin not in ("gaussian", "multivariategaussian", "deterministic"):
        raise isaac_lab.custom_network(Path(weights.label), f"a model of the class {model.text('class')}")

    head = Continuous(width)
    bounds = isaac_lab.stated_bounds(profile, width)
    if bounds and _clips_greedy_action(model, is_release_1=is_release_1):
        network.ending.append(Clip(*bounds))
        head = dataclasses.replace(head, bounds=bounds)
    if mixin == "deterministic":
        return head, []

    log_std = weights.take("log_std_parameter", 1).expand(width)
    if model.flag("clip_log_std", default=True):
        log_std = log_std.clamp(model.number("min_log_std", -20), model.number("max_log_std", 2))
    if mixin == "multivariategaussian" and is_release_1:
        log_std = 2 * log_std  # Release 1 passes the variances where torch takes the stds.
    head = dataclasses.replace(head, log_std=log_std)
    if not model.flag("clip_actions"):
        return head, []
    if bounds:
        return dataclasses.replace(head, squash=Clip(*bounds), greedy_squash=nn.Identity(), bounds=bounds), []
    message = (
        "Training clipped sampled actions to their bounds, which the files do not record, so the model's samples are "
        "not clipped. Its deterministic action is exact. Set actions.low and actions.high."
    )
    return head, [Finding("bounds-unrecorded", "warning", message)]
