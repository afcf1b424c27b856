"""A policy from a checkpoint of Unity's own trainer, `mlagents-learn`, as written by its releases 0.22 to 1.1."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.behavior import Sensor
from bridge.checkpoints.contents import Contents, choose_policy
from bridge.checkpoints.torch_files import peek_index, read_torch_file
from bridge.errors import InputError, MissingKeyError, ObservationMismatchError, UnsupportedError
from bridge.files import peek
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.onnx_graph import GraphIndex, to_array
from bridge.policy import Continuous, Discrete, Head, Input, Network, Policy
from bridge.policy.attention import EntityAttention
from bridge.policy.constants import limit_tensor
from bridge.policy.layers import Branches, HyperLinear, LayerNorm, Linear, Residual
from bridge.policy.network import join
from bridge.policy.steps import Affine, Clip, Normalize, Step
from bridge.policy.weights import Weights
from bridge.profile import Profile
from bridge.runner import Runner, read_model, read_signature
from bridge.runner.missing_tanh import TANH_APPLIED
from bridge.runner.session import open_engine
from bridge.version import PRODUCER

_LATEST = "checkpoint.pt"
_NUMBERED = re.compile(r"(.+)-(\d{1,18})\.pt$")
_NUMBERED_EXPORT = re.compile(r"(.+)-(\d{1,18})\.onnx$")
# The strides of `simple`, `nature_cnn` and `match3`, by their kernels.
_STRIDES = {(8, 4): (4, 2), (8, 4, 3): (4, 2, 1), (3, 3): (1, 1)}
_ATTENTION_HEADS = 4
_PADDING_BELOW = 0.01  # An entity whose squares sum to less is padding.
_MAX_SENSORS = 1000
_MAX_GOAL_SEARCH = 12
_CUSTOM_ADVICE = (
    "It is from a changed trainer or a plugin. Convert its .onnx file, or build its network in a source.factory."
)


@dataclass
class _Processor:
    """What the trainer does with one sensor.

    `shape` has None for each size that is not known yet. `width` is how many features it adds to the body's input.
    An image goes through `windows`, each a kernel and a stride, and must come out with `area` pixels.
    """

    kind: Literal["vector", "image", "buffer"]
    shape: tuple[int | None, ...]
    encoder: nn.Module = field(default_factory=nn.Identity)
    steps: Sequence[Step] = ()
    width: int = 0
    windows: Sequence[tuple[int, int]] = ()
    area: int = 0
    goal: bool = False

    @property
    def known_shape(self) -> tuple[int, ...]:
        """The sizes that are known, which in the end are all."""
        return tuple(size for size in self.shape if size is not None)

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether the weights allow a sensor of this shape."""
        if any(own not in (None, size) for own, size in zip(self.shape, shape, strict=True)):
            return False
        if self.kind != "image":
            return True
        if not self.windows:  # `fully_connected` takes every channel's pixels as they are.
            return math.prod(shape) == self.area
        height, width = shape[1:]
        for kernel, stride in self.windows:
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        return height > 0 and height * width == self.area

    def as_yaml(self) -> str:
        """Its shape for a profile, with blanks."""
        return f"[{', '.join(BLANK if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class _TrainerExport:
    """An .onnx file that the trainer wrote for the same behavior. A twin has the checkpoint's own weights."""

    path: Path
    model: onnx.ModelProto
    is_twin: bool


class _TrainerBody(nn.Module):
    """From the sensors to the features that the LSTM or the action layers read."""

    def __init__(self, body: Weights, processors: Sequence[_Processor], *, vectors_first: bool) -> None:
        super().__init__()
        self.processors = processors
        self.encoders = nn.ModuleList(processor.encoder for processor in processors)
        self.buffers_at = [index for index, one in enumerate(processors) if one.kind == "buffer"]
        self.others_at = [index for index, one in enumerate(processors) if one.kind != "buffer"]
        if vectors_first:
            self.others_at.sort(key=lambda index: processors[index].kind != "vector")

        encoder = _observation_encoder(body)
        self.own_encoder = _swish_layers(encoder.under("x_self_encoder.seq_layers"))
        self.attention = None
        if self.buffers_at:
            query, key, value, output = (encoder.under(f"rsa.fc_{name}").linear() for name in ("q", "k", "v", "out"))
            self.attention = EntityAttention(query, key, value, output, _ATTENTION_HEADS)

        # The misspelling is the trainer's.
        layers = body.under("_body_endoder.seq_layers") or body.under("linear_encoder.seq_layers")
        self.layers = _swish_layers(layers)
        self.conditioned = None
        conditioned = body.under("_body_endoder.layers")
        for index in conditioned.indices[:-1]:
            self.layers.extend([conditioned.under(index).linear(), nn.SiLU()])
        if conditioned:
            self.conditioned = _hypernetwork(conditioned.under(conditioned.indices[-1]))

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


class _EntityEmbedding(nn.Module):
    """The trainer's layer over [own features, entity], in two parts, so that the first is computed only once."""

    def __init__(self, layer: Linear, own_width: int) -> None:
        super().__init__()
        self.from_own = Linear(layer.weight[:, :own_width].clone()) if own_width else None
        self.from_entity = Linear(layer.weight[:, own_width:].clone(), layer.bias)

    def forward(self, entities: Tensor, own: Tensor | None) -> Tensor:
        x = self.from_entity(entities)
        if self.from_own is not None:
            x = x + self.from_own(own).unsqueeze(1)
        return nn.functional.silu(x)


class _TrainerActor(nn.Module):
    """The body, and then `rest`: the LSTM, if any, and the action layers."""

    def __init__(self, body: _TrainerBody, rest: Network) -> None:
        super().__init__()
        self.body, self.rest = body, rest

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        parameters, next_state = self.rest([self.body(inputs)], state, previous)
        return parameters, next_state


def survey(path: Path) -> Contents:
    """Find the behaviors, the latest step and the run's name."""
    files = _latest_files(path)
    steps = []
    for file in files.values():
        numbered = _NUMBERED.match(file.name)
        step = int(numbered[2]) if numbered else _saved_step(read_torch_file(file))
        if step is not None:
            steps.append(step)
    name, file = next(iter(files.items()))
    return Contents(tuple(filter(None, files)), max(steps, default=None), _run_name(name, file))


def load(profile: Profile) -> Policy:
    """Rebuild the actor of a PPO, SAC or POCA run."""
    files = _latest_files(profile.source.checkpoint)
    name = "" if "" in files else choose_policy(files, profile.source.policy, profile.source.checkpoint)
    file = files[name]
    content = read_torch_file(file)
    if not isinstance(content, dict) or not isinstance(content.get("Policy"), dict):
        raise InputError(f"{file} is not a checkpoint that mlagents-learn wrote. Check the path.", code="damaged-file")
    weights = Weights(content["Policy"], str(file))
    body_weights = weights.under("network_body")

    # Until 0.23, the trainer joined all vector sensors into one, and put that ahead of the images.
    joins_vectors = b"network_body.vector_processors" in peek_index(file)
    processors = _joined_processors(body_weights) if joins_vectors else _processors(body_weights, file)
    body = _TrainerBody(body_weights, processors, vectors_first=joins_vectors)
    heads, action_layers = _action_heads(weights)
    rest = Network([nn.Identity()], cells=body_weights.under("lstm.lstm").cells(), head=Branches(action_layers))
    weights.refuse_unused("the ML-Agents trainer", _CUSTOM_ADVICE, ignore=lambda full: _is_spare(full, weights))
    if not heads:
        raise UnsupportedError(f"{file} has no action layers. {_CUSTOM_ADVICE}")
    if body.vector_total and not any(one.kind == "vector" for one in processors):
        # Only the width of the first layer shows this vector.
        body = _TrainerBody(body_weights, [*processors, _Processor("vector", (None,))], vectors_first=joins_vectors)

    step = _saved_step(content)
    export = _find_export(file, name, step, action_layers[0])
    facts = _settle_sensors(body, profile, export, file)
    inputs = []
    for index, processor in enumerate(body.processors):
        limit_tensor(math.prod(processor.known_shape), f"Sensor {index}")
        one = Input(processor.known_shape, str(index) if len(body.processors) > 1 else "")
        if processor.kind == "image":
            one = dataclasses.replace(one, layout="chw", pixel_range=(0, 1))
        inputs.append(one)
    if any(processor.steps for processor in processors):
        facts.append("vector observations are normalized with the run's statistics, and clipped to 5")

    description = f"ML-Agents trainer, {file.name}"
    if step is not None:
        description += f", {step:,} steps"
    policy = Policy(
        inputs=tuple(inputs),
        network=_TrainerActor(body, rest),
        heads=tuple(heads),
        initial_state=rest.initial_state,
        description=description,
        contents=Contents(tuple(filter(None, files)), step, _run_name(name, file)),
    )
    policy = policy.with_steps([processor.steps for processor in body.processors], facts=facts)
    policy = _with_twin(policy, export, file)
    return _with_action_notes(policy, before_0_23=bool(weights.under("distribution")))


def _latest_files(path: Path) -> dict[str, Path]:
    """Each behavior's latest checkpoint in a run, a behavior's folder or a file. An unknown name is empty."""
    if not path.is_dir():
        if numbered := _NUMBERED.match(path.name):
            return {numbered[1]: path}
        folder = path.absolute().parent
        in_a_run = find(folder, _NUMBERED) or find(folder.parent, re.compile(r"(run_logs|configuration\.yaml)$"))
        return {folder.name if in_a_run and path.name == _LATEST else "": path}

    files = _latest_in(path)
    if not files:
        for folder in sorted({file.parent for file in find(path, "*/*.pt")}):
            files |= _latest_in(folder)
    if not files:
        raise InputError(
            f"{path} holds no {_LATEST} and no BEHAVIOR-STEP.pt. Point at a run of mlagents-learn, or at one file.",
            code="unknown-checkpoint",
        )
    return files


def _latest_in(folder: Path) -> dict[str, Path]:
    numbered = []
    for file in find(folder, _NUMBERED):
        name, _, step = file.stem.rpartition("-")
        numbered.append((name, int(step), file))
    files = {name: file for name, _, file in sorted(numbered)}
    # `--force` leaves an earlier run's files in place, so the highest number need not be the latest.
    if latest := find(folder, _LATEST):
        if len(files) == 1:  # They are of this behavior, even if its folder was renamed.
            files.clear()
        files[folder.resolve().name] = latest[0]
    return files


def _run_name(behavior: str, file: Path) -> str | None:
    folder = file.resolve().parent
    return folder.parent.name if folder.name == behavior else None


def _saved_step(content: Any) -> int | None:
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        return int(content["global_step"]["_GlobalSteps__global_step"].item())
    return None


def _is_spare(name: str, weights: Weights) -> bool:
    """The contract's constants, a critic, or the second name that the sensors' weights have had since 0.25."""
    if "." not in name or name.startswith(("value_heads.", "critic.")):
        return True
    return name.replace("network_body.", "network_body.observation_encoder.", 1) in weights.taken


def _observation_encoder(body: Weights) -> Weights:
    return body.under("observation_encoder") or body


def _swish_layers(weights: Weights) -> nn.Sequential:
    return weights.mlp("swish", activate_last=True)


def _hypernetwork(weights: Weights) -> HyperLinear:
    first, second, last = (weights.under(f"hypernet.{index}").linear() for index in (0, 2, 5))
    norm = LayerNorm(torch.ones(len(second.weight)), None, 1e-5)
    return HyperLinear(nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), norm), last, weights.take("bias", 1))


def _processors(body: Weights, file: Path) -> list[_Processor]:
    """One for each sensor. A vector without a normalizer has no weights, so only the file's metadata names it."""
    encoder = _observation_encoder(body)
    places = encoder.under("processors")
    named = re.findall(rb"network_body\.(?:observation_encoder\.)?processors\.(\d{1,6})", peek_index(file))
    count = max([0, *places.indices, *map(int, named)]) + 1
    if count > _MAX_SENSORS:
        raise InputError(f"{file} names {count:,} sensors; the limit is {_MAX_SENSORS:,}.", code="too-large")
    own_layer = encoder.under("x_self_encoder.seq_layers.0")
    own_width = len(own_layer.array("weight", 2)) if own_layer else 0
    return [_processor(places.under(index), own_width) for index in range(count)]


def _joined_processors(body: Weights) -> list[_Processor]:
    """The images, and last the one vector, which is the order of Unity's default sensor names."""
    images = body.under("visual_processors")
    places = [images.under(index) for index in images.indices]
    if vector := body.under("vector_processors.0"):
        places.append(vector)
    return [_processor(place, 0) for place in places]


def _processor(weights: Weights, own_width: int) -> _Processor:
    if embedding := weights.under("self_ent_encoder.seq_layers.0"):
        layer = embedding.linear()
        return _Processor("buffer", (None, layer.weight.shape[1] - own_width), _EntityEmbedding(layer, own_width))
    if weights.under("sequential"):
        return _resnet(weights)
    if weights.under("dense.0"):
        return _plain_image_encoder(weights)
    normalizer = weights.under("normalizer")
    if not normalizer:
        return _Processor("vector", (None,))
    mean = normalizer.array("running_mean", 1)
    # `running_variance` is a sum over all steps.
    total = normalizer.array("running_variance", 1).astype(np.float64).reshape(mean.shape)
    with np.errstate(all="ignore"):
        std = np.sqrt(total / normalizer.array("normalization_steps").item())
    normalize = Normalize(mean, std, 5, origin="the checkpoint")
    return _Processor("vector", (len(mean),), steps=[normalize], width=len(mean))


def _plain_image_encoder(weights: Weights) -> _Processor:
    """`simple`, `nature_cnn`, `match3` or, with no convolution, `fully_connected`."""
    places = [weights.under(f"conv_layers.{index}") for index in weights.under("conv_layers").indices]
    shapes = [place.array("weight", 4).shape for place in places]
    kernels = tuple(shape[-1] for shape in shapes)
    if kernels and kernels not in _STRIDES:
        raise UnsupportedError(
            f"{weights.label} has convolutions with kernels {list(kernels)}, which no vis_encode_type has, so their "
            f"strides are not known. {_CUSTOM_ADVICE}"
        )
    strides = _STRIDES.get(kernels, ())
    layers = nn.Sequential()
    for place, stride in zip(places, strides, strict=True):
        layers.extend([place.conv(stride), nn.LeakyReLU()])
    dense = weights.under("dense.0").linear()
    layers.extend([nn.Flatten(), dense, nn.LeakyReLU()])
    width, features = dense.weight.shape
    if not places:
        return _Processor("image", (None, None, None), layers, width=width, area=features)
    windows = list(zip(kernels, strides, strict=True))
    area = features // shapes[-1][0]
    return _Processor("image", (shapes[0][1], None, None), layers, width=width, windows=windows, area=area)


def _resnet(weights: Weights) -> _Processor:
    """Three stages, each of a convolution, a pool and two residual blocks."""
    padding = (1, 1, 1, 1)
    layers = nn.Sequential()
    channels = []
    for start in (0, 4, 8):
        conv = weights.under(f"sequential.{start}").conv(1, padding)
        channels.append(conv.weight.shape[:2])
        layers.extend([conv, nn.MaxPool2d(3, 2)])
        for block in (start + 2, start + 3):
            first, second = (weights.under(f"sequential.{block}.layers.{index}").conv(1, padding) for index in (1, 3))
            layers.append(Residual(nn.SiLU(), first, nn.SiLU(), second))
    dense = weights.under("dense").linear()
    layers.extend([nn.SiLU(), nn.Flatten(), dense, nn.ReLU()])
    width, features = dense.weight.shape
    area = features // channels[-1][0]
    return _Processor("image", (channels[0][1], None, None), layers, width=width, windows=[(3, 2)] * 3, area=area)


def _action_heads(weights: Weights) -> tuple[list[Head], list[Linear]]:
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
            heads.append(Continuous(size, "head", (-20, 2), squash=nn.Tanh(), bounds=bounds))
        else:
            mapping = nn.Sequential(Clip(-3, 3), Affine(1 / 3))
            heads.append(Continuous(size, gaussian.take("log_sigma").reshape(size), mapping=mapping, bounds=bounds))
    branches = [categorical.under(f"branches.{index}").linear() for index in categorical.under("branches").indices]
    if branches:
        heads.append(Discrete(tuple(len(branch.weight) for branch in branches)))
    return heads, layers + branches


def _with_action_notes(policy: Policy, *, before_0_23: bool) -> Policy:
    head = policy.heads[0]
    if not isinstance(head, Continuous):
        return policy
    findings = list(policy.findings)
    if isinstance(head.log_std, str):
        fact = "continuous actions go through tanh, as in SAC's training"
        findings.append(TANH_APPLIED)
    else:
        fact = "continuous actions are clipped to 3 and divided by 3, as in training"
        if before_0_23 and policy.reference is None:
            message = (
                "The checkpoint is taken to be from mlagents 0.22. The experimental --torch of earlier releases wrote "
                "the same names, but did not clip actions and divide them by 3. For such a run, convert its .onnx file."
            )
            findings.append(Finding("release-assumed", "warning", message))
    return dataclasses.replace(policy, facts=(*policy.facts, fact), findings=tuple(findings))


def _find_export(file: Path, behavior: str, step: int | None, layer: Linear) -> _TrainerExport | None:
    """The twin, which is told by holding the weights of `layer`, or else another export of the same behavior."""
    folder = file.absolute().parent
    numbered = {}
    for path in find(folder, _NUMBERED_EXPORT):
        name, _, number = path.stem.rpartition("-")
        if name == behavior or int(number) == step:
            numbered[path] = (int(number) == step, int(number))
    paths = sorted(numbered, key=numbered.__getitem__, reverse=True)[:1]
    paths += find(folder, re.compile(re.escape(f"{file.stem}.onnx") + "$"))
    if behavior == folder.name:
        paths += find(folder.parent, re.compile(re.escape(f"{behavior}.onnx") + "$"))

    other = None
    for path in dict.fromkeys(paths):
        if PRODUCER.encode() in peek(path):
            continue
        try:
            model = read_model(path)
        except InputError:
            continue  # A failed export may leave a part of a file.
        if _holds(model, layer.weight.numpy()):
            return _TrainerExport(path, model, is_twin=True)
        if behavior and path.stem.startswith(behavior):
            other = other or _TrainerExport(path, model, is_twin=False)
    return other


def _holds(model: onnx.ModelProto, weight: Array) -> bool:
    for initializer in model.graph.initializer:
        if sorted(initializer.dims) == sorted(weight.shape):
            values = to_array(initializer)
            if values is not None and (np.array_equal(values, weight) or np.array_equal(values.T, weight)):
                return True
    return False


def _settle_sensors(body: _TrainerBody, profile: Profile, export: _TrainerExport | None, file: Path) -> list[str]:
    """Fill in each processor's shape and whether it is a goal, or ask for all that is missing. Returns facts."""
    processors = body.processors
    vector_total = body.vector_total
    vectors = [one for one in processors if one.kind == "vector"]
    if len(vectors) == 1 and vectors[0].shape == (None,):
        vectors[0].shape = (vector_total,)

    stated = [Sensor(one.shape, goal=one.goal) for one in profile.read_sensors]
    exported = _exported_sensors(export) if export else []
    facts = []
    for kind in ("vector", "image", "buffer"):
        own = [one for one in processors if one.kind == kind]
        if not any(None in one.shape for one in own):
            continue
        # A twin knows best, except that a game is free to give a buffer another capacity.
        trusts_export = export and (not stated or (export.is_twin and kind != "buffer"))
        if export and trusts_export and _take_shapes(own, exported, vector_total):
            facts.append(f"{kind} sizes are taken from {export.path.name}")
        elif stated and not _take_shapes(own, stated, vector_total):
            raise ObservationMismatchError(
                f"The agent's sensors (observations) do not fit the policy. The agent has "
                f"{', '.join(map(str, stated))}. {file} was trained with {_describe(processors, vector_total)}. "
                "Correct the shapes, or mark a sensor that the policy never saw with `ignore: true`."
            )
    for vector in vectors:
        vector.width = sum(vector.known_shape)

    goal_width = 0 if body.conditioned is None else body.conditioned.condition_size
    knows_goals = not goal_width or _settle_goals(processors, goal_width, stated, exported, file)
    if not knows_goals or any(None in one.shape for one in processors):
        raise _question(processors, vector_total, 0 if knows_goals else goal_width, file)
    for index, processor in enumerate(processors):
        if processor.goal:
            facts.append(f"sensor {index} is a goal, from which the last hidden layer's weights are computed")
    return facts


def _exported_sensors(export: _TrainerExport) -> list[Sensor]:
    """The export's sensors. Its goals are those that lead to the hypernetwork."""
    graph = GraphIndex(export.model.graph)
    goal_features = []
    for name in graph.initializers:
        if name.endswith("hypernet.0.weight"):
            goal_features += [node.input(0) for node in graph.consumers(name)]
    goals = graph.upstream(goal_features)
    sensors = read_signature(export.model).behavior.sensors
    return [Sensor(sensor.shape, goal=sensor.name in goals) for sensor in sensors if sensor.size]


def _take_shapes(processors: Sequence[_Processor], sensors: Sequence[Sensor], vector_total: int) -> bool:
    """Give processors of one kind the shapes of the sensors of that kind, if they fit."""
    kind = processors[0].kind
    shapes = [sensor.shape for sensor in sensors if sensor.kind == kind]
    if len(shapes) != len(processors) or not all(map(_Processor.fits, processors, shapes)):
        return False
    if kind == "vector" and sum(shape[0] for shape in shapes) != vector_total:
        return False
    for processor, shape in zip(processors, shapes, strict=True):
        processor.shape = shape
    return True


def _settle_goals(
    processors: Sequence[_Processor], goal_width: int, stated: Sequence[Sensor], exported: Sequence[Sensor], file: Path
) -> bool:
    """Mark the goals: those that are said to be, or else the only sensors whose widths add up to `goal_width`."""
    candidates = [one for one in processors if one.kind != "buffer"]
    if not all(one.width for one in candidates):
        return False
    for sensors in (stated, exported):
        if not any(sensor.goal for sensor in sensors):
            continue
        pairs = zip(processors, sensors, strict=False)
        goals = [processor for processor, sensor in pairs if sensor.goal and processor.kind != "buffer"]
        in_order = [one.known_shape[-1:] for one in processors] == [sensor.shape[-1:] for sensor in sensors]
        if in_order and sum(goal.width for goal in goals) == goal_width:
            break
        if sensors is stated:
            raise ObservationMismatchError(
                f"The sensors that are marked as goals do not fit {file}, whose goals give {goal_width} values in all. "
                f"Its sensors give {[one.width for one in processors]}. List them in that order, and correct `goal`."
            )
    else:
        goals = _only_choice(candidates, goal_width)
    for goal in goals:
        goal.goal = True
    return bool(goals)


def _only_choice(candidates: Sequence[_Processor], width: int) -> list[_Processor]:
    """The processors whose widths add up to `width`, if there is only one way."""
    if len(candidates) > _MAX_GOAL_SEARCH:
        return []
    choices = []
    for count in range(1, len(candidates) + 1):
        for choice in itertools.combinations(candidates, count):
            if sum(one.width for one in choice) == width:
                choices.append(list(choice))
    return choices[0] if len(choices) == 1 else []


def _describe(processors: Sequence[_Processor], vector_total: int) -> str:
    parts = []
    for one in processors:
        text = f"{one.kind} {one.as_yaml()}"
        if one.kind == "image" and None in one.shape:
            text += f" (its last feature map has an area of {one.area})" if one.windows else f" ({one.area} values)"
        parts.append(text)
    text = ", ".join(parts)
    if any(one.shape == (None,) for one in processors):
        text += f"; the vectors hold {vector_total} values in all"
    return text


def _question(processors: Sequence[_Processor], vector_total: int, goal_width: int, file: Path) -> MissingKeyError:
    """`goal_width` is 0 unless the goals are among what is asked for."""
    unknown = {"vector": "each vector's size", "image": "an image's size", "buffer": "a buffer's capacity"}
    missing = [unknown[one.kind] for one in processors if None in one.shape]
    if goal_width:
        missing.append(f"which sensors are goals ({goal_width} values in all)")
    entries = []
    for one in processors:
        goal = f", goal: {BLANK}" if goal_width and one.kind != "buffer" else ""
        entries.append(f"{{shape: {one.as_yaml()}{goal}}}")
    return MissingKeyError(
        f"{file} is a checkpoint of Unity's trainer, which does not record {' or '.join(dict.fromkeys(missing))}. "
        f"It reads {_describe(processors, vector_total)}. Name the agent's prefab or demo as `behavior`, or list its "
        "sensors.",
        {"observations": f"[{', '.join(entries)}]"},
    )


def _with_twin(policy: Policy, export: _TrainerExport | None, file: Path) -> Policy:
    """Make the twin the policy's reference. It is run without noise, so its sampled action is the greedy one."""
    if export is None:
        return policy
    if not export.is_twin:
        fact = f"{export.path.name} has other weights than {file.name}, so the two are not compared"
        return dataclasses.replace(policy, facts=(*policy.facts, fact))
    branches = policy.heads[-1].branches if isinstance(policy.heads[-1], Discrete) else None

    def play(episode: Sequence[Array]) -> tuple[Array | None, Array | None]:
        runner.reset()
        steps = [runner.act([values[None] for values in observations]) for observations in zip(*episode, strict=True)]
        continuous = np.concatenate([actions.continuous for actions in steps])
        discrete = np.concatenate([actions.discrete for actions in steps])
        return continuous if continuous.size else None, discrete if discrete.size else None

    try:
        runner = Runner(export.model, deterministic=read_signature(export.model).legacy, branches=branches)
        runner.engine = open_engine(export.model, quiet=True)
        play([np.zeros((1, *one.shape), np.float32) for one in policy.inputs])
    except InputError as error:
        message = f"The result was not compared with {export.path}, which could not be run on its sensors. {error}"
        return dataclasses.replace(policy, findings=(Finding("not-compared", "warning", message),))
    fact = f"it is compared with the trainer's own export, {export.path.name}"
    return dataclasses.replace(policy, reference=play, facts=(*policy.facts, fact))
