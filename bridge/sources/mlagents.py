"""A policy from a checkpoint of Unity's own trainer, `mlagents-learn`, as written by its releases 0.22 to 1.1."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.contents import Contents, choose_policy
from bridge.checkpoints.torch_files import peek_index, read_torch_file
from bridge.errors import InputError, UnsupportedError
from bridge.files import link_chain
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.policy import Continuous, Discrete, Head, Input, Network, Policy
from bridge.policy.attention import EntityAttention, EntityEmbedding
from bridge.policy.constants import limit_tensor
from bridge.policy.layers import Branches, HyperLinear, LayerNorm, Linear, Residual
from bridge.policy.network import join
from bridge.policy.steps import Affine, Clip, Normalize
from bridge.policy.weights import Weights
from bridge.profile import Profile
from bridge.runner.missing_tanh import TANH_APPLIED
from bridge.sources.trainer_exports import find_export, with_twin
from bridge.sources.trainer_sensors import Processor, settle_sensors

_LATEST = "checkpoint.pt"
_NUMBERED = re.compile(r"(.+)-(\d{1,18})\.pt$")
# The strides of `simple`, `nature_cnn` and `match3`, by their kernels.
_STRIDES = {(8, 4): (4, 2), (8, 4, 3): (4, 2, 1), (3, 3): (1, 1)}
_ATTENTION_HEADS = 4
_PADDING_BELOW = 0.01  # An entity whose squares sum to less is padding.
_MAX_SENSORS = 1000
_CUSTOM_ADVICE = (
    "It is from a changed trainer or a plugin. Convert its .onnx file, or build its network in a source.factory."
)


class _TrainerBody(nn.Module):
    """From the sensors to the features that the LSTM or the action layers read."""

    def __init__(self, body: Weights, processors: Sequence[Processor], *, vectors_first: bool) -> None:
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
        body = _TrainerBody(body_weights, [*processors, Processor("vector", (None,))], vectors_first=joins_vectors)

    step = _saved_step(content)
    export = find_export(_as_saved(file), name, step, action_layers[0])
    goal_width = 0 if body.conditioned is None else body.conditioned.condition_size
    facts = settle_sensors(body.processors, body.vector_total, goal_width, profile, export, file)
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
    policy = with_twin(policy, export, file)
    return _with_action_notes(policy, before_0_23=bool(weights.under("distribution")))


def _latest_files(path: Path) -> dict[str, Path]:
    """Each behavior's latest checkpoint in a run, a behavior's folder or a file. An unknown name is empty."""
    if not path.is_dir():
        saved = _as_saved(path)
        if numbered := _NUMBERED.match(saved.name):
            return {numbered[1]: path}
        folder = saved.absolute().parent
        in_a_run = find(folder, _NUMBERED) or find(folder.parent, re.compile(r"(run_logs|configuration\.yaml)$"))
        return {folder.name if in_a_run and saved.name == _LATEST else "": path}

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


def _as_saved(file: Path) -> Path:
    """The file under the name that the trainer gave it, if it is reached by a link."""
    for place in reversed(link_chain(file)):
        if place.name == _LATEST or _NUMBERED.match(place.name):
            return place
    return file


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


def _processors(body: Weights, file: Path) -> list[Processor]:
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


def _joined_processors(body: Weights) -> list[Processor]:
    """The images, and last the one vector, which is the order of Unity's default sensor names."""
    images = body.under("visual_processors")
    places = [images.under(index) for index in images.indices]
    if vector := body.under("vector_processors.0"):
        places.append(vector)
    return [_processor(place, 0) for place in places]


def _processor(weights: Weights, own_width: int) -> Processor:
    if embedding := weights.under("self_ent_encoder.seq_layers.0"):
        layer = embedding.linear()
        return Processor("buffer", (None, layer.weight.shape[1] - own_width), EntityEmbedding(layer, own_width))
    if weights.under("sequential"):
        return _resnet(weights)
    if weights.under("dense.0"):
        return _plain_image_encoder(weights)
    normalizer = weights.under("normalizer")
    if not normalizer:
        return Processor("vector", (None,))
    mean = normalizer.array("running_mean", 1)
    # `running_variance` is a sum over all steps.
    total = normalizer.array("running_variance", 1).astype(np.float64).reshape(mean.shape)
    with np.errstate(all="ignore"):
        std = np.sqrt(total / normalizer.array("normalization_steps").item())
    normalize = Normalize(mean, std, 5, origin="the checkpoint")
    return Processor("vector", (len(mean),), steps=[normalize], width=len(mean))


def _plain_image_encoder(weights: Weights) -> Processor:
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
        return Processor("image", (None, None, None), layers, width=width, area=features)
    windows = list(zip(kernels, strides, strict=True))
    area = features // shapes[-1][0]
    return Processor("image", (shapes[0][1], None, None), layers, width=width, windows=windows, area=area)


def _resnet(weights: Weights) -> Processor:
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
    return Processor("image", (channels[0][1], None, None), layers, width=width, windows=[(3, 2)] * 3, area=area)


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
