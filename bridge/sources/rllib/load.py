"""A policy from an RLlib checkpoint on disk."""

import contextlib
import json
from pathlib import Path

from bridge.errors import InputError
from bridge.files import read_text
from bridge.files.tracking import find
from bridge.policy import Policy
from bridge.profile import Profile, Source
from bridge.sources.rllib.assemble import assemble, obey
from bridge.sources.rllib.custom import custom_network
from bridge.sources.rllib.find import Checkpoint, choose_policy, locate, policy_paths
from bridge.sources.rllib.new_files import read_new
from bridge.sources.rllib.new_network import new_network
from bridge.sources.rllib.observations import observe
from bridge.sources.rllib.old_files import read_old
from bridge.sources.rllib.old_network import old_network
from bridge.sources.rllib.saved import Saved
from bridge.sources.rllib.single_file import read_single_file


def load(profile: Profile) -> Policy:
    source = profile.source
    checkpoint = locate(source.checkpoint)
    if isinstance(source.observation_filter, Path) and (checkpoint.kind != "new" or checkpoint.algorithm):
        raise InputError(
            f"source.observation_filter names a file, which is for an RLModule saved alone, but {checkpoint.root} "
            "records its own filters. Remove the key.",
            code="bad-profile",
        )
    saved = read_single_file(checkpoint, profile) if checkpoint.kind == "single-file" else _read(checkpoint, source)
    _say_which(saved, checkpoint)
    obey(saved, source)
    observed = observe(saved)
    if saved.custom:
        network, spread = custom_network(saved, observed, source)
    elif source.factory or source.args or source.kwargs:
        raise InputError(
            f"{saved.label} has a stock network, so there is nothing for source.factory to build. Remove that key and "
            "its arguments.",
            code="bad-profile",
        )
    else:
        network, spread = (new_network if saved.stack == "new" else old_network)(saved, observed)
    return assemble(saved, observed, network, spread, source)


def _read(checkpoint: Checkpoint, source: Source) -> Saved:
    paths = policy_paths(checkpoint)
    name = choose_policy(list(paths), source.policy, checkpoint)
    saved = (read_new if checkpoint.kind == "new" else read_old)(checkpoint, name, paths[name], source)
    for file in find(checkpoint.root, "rllib_checkpoint.json") or find(checkpoint.root, "metadata.json"):
        with contextlib.suppress(InputError, ValueError, LookupError, TypeError, RecursionError):  # It only informs.
            saved.title = f"{json.loads(read_text(file))['ray_version']:.20}, {saved.title}"
    saved.title += f", policy {name}" * (checkpoint.algorithm is not None and name != "default_policy")
    return saved


def _say_which(saved: Saved, checkpoint: Checkpoint) -> None:
    if not checkpoint.among:
        return
    taken, trials = checkpoint.among[-1], {path.parent for path in checkpoint.among}
    name = f"{taken.parent.name}/{taken.name}" if taken.parent.name else taken.name
    saved.facts.insert(0, f"took {name}, the latest of {len(checkpoint.among)}")
    if len(trials) > 1:
        saved.warn(
            "several-trials",
            f"The experiment has {len(trials)} trials, and the latest, {taken.parent.name}, need not be the best. "
            "Point at a trial's folder to choose, or use a glob to convert each.",
        )
