"""A policy from a Sample Factory experiment, or from one of its checkpoints."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.policy import Continuous, Discrete, Head, Network, Policy
from bridge.policy.layers import Linear
from bridge.policy.steps import Affine
from bridge.policy.weights import Weights
from bridge.profile import Profile, Source
from bridge.sources.sample_factory.actions import Subspace, action_space, describe, infer_from_optimizer
from bridge.sources.sample_factory.encoders import in_features
from bridge.sources.sample_factory.find import choose_file, choose_folder, contents_of, find_config, read_config
from bridge.sources.sample_factory.observations import build_encoders, find_inputs, with_normalizer

_LOG_STD_RANGE = (math.log(1e-4), math.log(1e4))
_STATISTICS = "obs_normalizer.running_mean_std.running_mean_std"
_NOT_LAYERS_OF_THE_ACTOR = ("critic_", "returns_normalizer.", _STATISTICS)
_HEAD = "action_parameterization.distribution_linear"
_CUSTOM_ADVICE = (
    "It is a custom model, or from before Sample Factory 2. Its forward pass is your code: wrap it in a torch module "
    "and use `framework: torch`, or export it to ONNX and convert that."
)


def load(profile: Profile) -> Policy:
    """Rebuild the actor of Sample Factory's stock model."""
    file, config, file_findings = _locate(profile.source)
    content = read_torch_file(file)
    if not isinstance(content, dict) or not isinstance(content.get("model"), dict):
        raise InputError(f"{file} is not a checkpoint that Sample Factory wrote. Check the path.", code="damaged-file")
    weights = Weights(content["model"], str(file))
    prefix = "actor_" if any(name.startswith("actor_") for name in weights.names) else ""
    statistics = weights.under(_STATISTICS)

    encoders = build_encoders(weights.under(f"{prefix}encoder.encoders"), statistics, config, profile)
    cells = weights.under(f"{prefix}core.core").cells()
    decoder = weights.under(f"{prefix}decoder.mlp").mlp(config["nonlinearity"], activate_last=True)
    log_std = weights.optional("action_parameterization.learned_stddev")
    # Custom code is named before anything is asked of the user.
    weights.refuse_unused("Sample Factory", _CUSTOM_ADVICE, ignore=(*_NOT_LAYERS_OF_THE_ACTOR, f"{_HEAD}."))
    last = weights.under(_HEAD).linear()
    weights.under(_HEAD).refuse_unused("Sample Factory", _CUSTOM_ADVICE)
    _check_config(config, file, recurrent=bool(cells), normalized=bool(statistics))

    features = cells[0].from_input.weight.shape[1] if cells else in_features(decoder) or last.weight.shape[1]
    inputs = find_inputs(encoders, statistics, config, features, profile)
    space, action_findings = _action_space(last, log_std, content.get("optimizer"), profile, str(file))
    head = nn.Sequential(decoder, last)
    limit = 0.0 if log_std is None else float(config.get("continuous_tanh_scale") or 0)
    if limit > 0:
        head.extend([Affine(1 / limit), nn.Tanh(), Affine(limit)])

    description = f"Sample Factory, {file.name}"
    if isinstance(content.get("env_steps"), int):
        description += f", {content['env_steps']:,} steps"
    network = Network([encoder.module for encoder in encoders.values()], cells=cells, head=head)
    policy = Policy(
        inputs=inputs,
        network=network,
        heads=_heads(space, log_std),
        initial_state=network.initial_state,
        description=description,
        findings=(*file_findings, *action_findings),
        contents=contents_of(file, content) if profile.source.checkpoint == file else None,
    )
    policy = with_normalizer(policy, statistics, config)
    facts = [*policy.facts, f"the action space is {describe(space)}"]
    if any(part.kind == "Box" for part in space) and profile.actions.low is None and profile.actions.high is None:
        facts.append("actions are not clipped, as in Sample Factory; actions.low and actions.high add a clip")
    return dataclasses.replace(policy, facts=tuple(facts))


def _action_space(
    last: Linear, log_std: Tensor | None, optimizer: Any, profile: Profile, label: str
) -> tuple[Sequence[Subspace], list[Finding]]:
    width = len(last.weight)
    if log_std is None:
        return action_space(profile, width, infer_from_optimizer(optimizer, tuple(last.weight.shape)), label)
    # Only a lone Box has a learned deviation, so here the action space is known.
    space = [Subspace("Box", width)]
    if profile.source.action_space:
        action_space(profile, 2 * width, space, label)  # Refuses one of another size.
    return space, []


def _heads(space: Sequence[Subspace], log_std: Tensor | None) -> tuple[Head, ...]:
    heads: list[Head] = []
    for part in space:
        if part.kind == "Discrete":
            heads.append(Discrete((part.size,)))
        elif log_std is None:
            heads.append(Continuous(part.size, "head", _LOG_STD_RANGE))
        else:
            heads.append(Continuous(part.size, log_std.reshape(part.size), _LOG_STD_RANGE))
    return tuple(heads)


def _locate(source: Source) -> tuple[Path, dict[str, Any], list[Finding]]:
    """Find the file to convert and its config."""
    place = choose_folder(source.checkpoint, source.policy)
    path = source.config or find_config(place)
    if path is None:
        raise MissingKeyError(
            f"{source.checkpoint} is apart from its experiment's config.json, which holds the activation and the "
            "input scaling. Put that file beside it, or name it.",
            {"source.config": "train_dir/experiment/config.json"},
        )
    config = read_config(path)
    if not place.is_dir():
        if source.checkpoint_kind:
            message = f"source.checkpoint_kind chooses among a folder's files, and {place} is one file. Remove the key."
            raise InputError(message, code="bad-profile")
        return place, config, []
    kind = source.checkpoint_kind or str(config.get("load_checkpoint_kind"))
    file = choose_file(place, kind, insist=bool(source.checkpoint_kind))
    if file.name.startswith("best") == (kind == "best"):
        return file, config, []
    message = (
        f"Sample Factory would load the {'best' if kind == 'best' else 'latest'} checkpoint, but {place} has none, so "
        f"{file.name} is taken. Copy the missing file, or set source.checkpoint_kind to accept this one."
    )
    return file, config, [Finding("checkpoint-kind-assumed", "warning", message)]


def _check_config(config: Mapping[str, Any], file: Path, *, recurrent: bool, normalized: bool) -> None:
    """The activation and the scaling are taken on the config's word, so it must be this run's."""
    for key, found in (("use_rnn", recurrent), ("normalize_input", normalized)):
        stated = bool(config.get(key, found))
        if stated != found and (found or key == "use_rnn" or config.get("normalize_input_keys") is None):
            raise InputError(
                f"The config says {key} is {str(stated).lower()}, and the weights in {file} say otherwise. It is of "
                "another run, or the model is custom. Name this run's config.json as source.config.",
                code="config-mismatch",
            )
