"""What an experiment records: one of its checkpoints, and its config."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import InputError, MissingKeyError
from bridge.findings import Finding
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.sources.sample_factory.find import choose_file, choose_folder, find_config, read_config


@dataclass(frozen=True, eq=False)
class SavedExperiment:
    """`content` is the whole checkpoint in `file`, and `weights` its model. `findings` are on the choice of file."""

    file: Path
    content: dict[str, Any]
    weights: Weights
    config: dict[str, Any]
    findings: list[Finding]


def read_experiment(source: Source) -> SavedExperiment:
    """Read the checkpoint that `source` means, and its config. No pickled code runs."""
    place = choose_folder(source.checkpoint, source.policy)
    config_file = source.config or find_config(place)
    if config_file is None:
        raise MissingKeyError(
            f"{source.checkpoint} is apart from its experiment's config.json, which holds the activation and the "
            "input scaling. Put that file beside it, or name it.",
            {"source.config": "train_dir/experiment/config.json"},
        )
    config = read_config(config_file)

    file, findings = place, []
    if place.is_dir():
        kind = source.checkpoint_kind or str(config.get("load_checkpoint_kind"))
        file = choose_file(place, kind, insist=bool(source.checkpoint_kind))
        if file.name.startswith("best") != (kind == "best"):
            findings.append(_other_kind_taken(file, kind))
    elif source.checkpoint_kind:
        message = f"source.checkpoint_kind chooses among a folder's files, and {place} is one file. Remove the key."
        raise InputError(message, code="bad-profile")

    content = read_torch_file(file)
    if not isinstance(content, dict) or not isinstance(content.get("model"), dict):
        raise InputError(f"{file} is not a checkpoint that Sample Factory wrote. Check the path.", code="damaged-file")
    return SavedExperiment(file, content, Weights(content["model"], str(file)), config, findings)


def _other_kind_taken(file: Path, kind: str) -> Finding:
    wanted = "best" if kind == "best" else "latest"
    message = (
        f"Sample Factory would load the {wanted} checkpoint, but {file.parent} has none, so {file.name} is taken. "
        "Copy the missing file, or set source.checkpoint_kind to accept this one."
    )
    return Finding("checkpoint-kind-assumed", "warning", message)
