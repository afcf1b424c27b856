"""A policy from a Sample Factory experiment, or from one of its checkpoints."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.findings import Finding
from bridge.policy import Continuous, Discrete, Head, Network, Policy
from bridge.policy.layers import Affine
from bridge.policy.weights import Weights
from bridge.profile import Profile, Source
from bridge.sources.sample_factory.actions import Part, action_parts, traced_parts, written
from bridge.sources.sample_factory.encoders import encoder, mlp
from bridge.sources.sample_factory.find import choose_file, choose_folder, find_config, read_config
from bridge.sources.sample_factory.observations import sensing

_LOG_STD_RANGE = (math.log(1e-4), math.log(1e4))
_NOT_THE_ACTOR = ("critic_", "returns_normalizer.")
_MOMENTS = "obs_normalizer.running_mean_std.running_mean_std"
_HEAD = "action_parameterization.distribution_linear"


def load(profile: Profile) -> Policy:
    file, config, doubts = _locate(profile.source)
    content = read_torch_file(file)
    if not isinstance(content, dict) or not isinstance(content.get("model"), dict):
        raise InputError(f"{file} is not a checkpoint that Sample Factory wrote. Check the path.", code="damaged-file")
    weights = Weights(content["model"], str(file))
    separate = any(name.startswith("actor_") for name in weights.names)
    encoders, core, decoder = (
        weights.under(f"{'actor_' * separate}{name}") for name in ("encoder.encoders", "core.core", "decoder.mlp")
    )
    cells, (layers, decoded, _) = core.cells(), mlp(decoder, config)
    last = weights.under(_HEAD).linear() if weights.under(_HEAD) else None
    log_std = weights.optional("action_parameterization.learned_stddev")
    for key in {name.partition(".")[0] for name in encoders.names}:
        encoder(encoders.under(key), config)  # Custom code is named before anything is asked of the user.
    left = [name for name in weights.unused if not name.startswith((*_NOT_THE_ACTOR, _MOMENTS))]
    if left or last is None:
        raise UnsupportedError(
            f"{file} holds a custom model, or one from before Sample Factory 2: the stock one has no place for "
            f"{', '.join(left[:4]) or 'its head'}. Its forward pass is your code: wrap it in a torch module and use "
            "`framework: torch`, or export it to ONNX and convert that.",
            code="unknown-weights",
        )
    _check_config(config, bool(cells), bool(weights.under(_MOMENTS)), file)
    features = cells[0].from_input.weight.shape[1] if cells else decoded or last.weight.shape[1]
    senses = sensing(encoders, weights.under(_MOMENTS), config, features, profile)

    head, shape = nn.Sequential(layers, last), tuple(last.weight.shape)
    heads: list[Head]
    if log_std is None:
        parts, findings = action_parts(profile, shape[0], traced_parts(content.get("optimizer"), shape), str(file))
        heads = [
            Continuous(part.size, "head", _LOG_STD_RANGE) if part.kind == "Box" else Discrete((part.size,))
            for part in parts
        ]
    else:
        # Only a lone Box has a learned deviation, so here the action space is known.
        parts, findings = [Part("Box", shape[0])], []
        if profile.source.action_space:
            action_parts(profile, 2 * shape[0], parts, str(file))
        heads = [Continuous(shape[0], log_std.reshape(shape[0]), _LOG_STD_RANGE)]
        if (limit := float(config.get("continuous_tanh_scale") or 0)) > 0:
            head.extend([Affine(1 / limit), nn.Tanh(), Affine(limit)])

    network = Network(senses.modules, cells=cells, head=head)
    unclipped = any(part.kind == "Box" for part in parts) and profile.actions.low is profile.actions.high is None
    steps = content.get("env_steps")
    return Policy(
        inputs=senses.inputs,
        network=network,
        heads=tuple(heads),
        initial_state=network.initial_state,
        description=f"Sample Factory, {file.name}" + (f", {steps:,} steps" if isinstance(steps, int) else ""),
        facts=(
            *senses.facts,
            f"the action space is {written(parts)}",
            *["actions are not clipped, as in Sample Factory; actions.low and actions.high add a clip"] * unclipped,
        ),
        findings=(*doubts, *findings),
    )


def _locate(source: Source) -> tuple[Path, dict[str, Any], list[Finding]]:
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


def _check_config(config: Mapping[str, Any], recurrent: bool, normalized: bool, file: Path) -> None:
    """The activation and the scaling are taken on the config's word, so it must be this run's."""
    for key, found in (("use_rnn", recurrent), ("normalize_input", normalized)):
        stated = bool(config.get(key, found))
        if stated != found and (found or key == "use_rnn" or config.get("normalize_input_keys") is None):
            raise InputError(
                f"The config says {key} is {str(stated).lower()}, and the weights in {file} say otherwise. It is of "
                "another run, or the model is custom. Name this run's config.json as source.config.",
                code="config-mismatch",
            )
