"""A policy from an RLlib checkpoint on disk."""

from pathlib import Path

from torch import nn

from bridge.checkpoints.contents import choose_policy
from bridge.errors import InputError
from bridge.policy import Policy
from bridge.profile import Profile, Source
from bridge.sources.factory_key import refuse_factory
from bridge.sources.rllib.actions import LogStd
from bridge.sources.rllib.assemble import apply_profile, assemble_policy
from bridge.sources.rllib.custom import custom_network
from bridge.sources.rllib.exploration import apply_exploration
from bridge.sources.rllib.find import locate, policy_paths, ray_version
from bridge.sources.rllib.forward_passes import check_forward_passes
from bridge.sources.rllib.layouts import RllibCheckpoint
from bridge.sources.rllib.masks import ExampleMaskNetwork, inside_example, is_masking_example
from bridge.sources.rllib.new_files import read_new
from bridge.sources.rllib.new_network import new_network
from bridge.sources.rllib.observations import Preprocessing, preprocessing_of
from bridge.sources.rllib.old_files import read_old
from bridge.sources.rllib.old_network import old_network
from bridge.sources.rllib.saved import RllibPolicy
from bridge.sources.rllib.single_file import read_single_file


def load(profile: Profile) -> Policy:
    """Read the policy that the profile names, from a checkpoint of any layout."""
    source = profile.source
    checkpoint = locate(source.checkpoint)
    is_lone_module = checkpoint.kind == "new" and checkpoint.algorithm is None
    if isinstance(source.observation_filter, Path) and not is_lone_module:
        raise InputError(
            f"source.observation_filter names a file, which is for an RLModule saved alone, but {checkpoint.root} "
            "records its own filters. Remove the key.",
            code="bad-profile",
        )
    if checkpoint.kind == "single-file":
        saved = read_single_file(checkpoint, profile)
    else:
        saved = _read_folder(checkpoint, source)
    _note_chosen_checkpoint(saved, checkpoint)
    apply_profile(saved, source)
    if saved.stack == "old":
        apply_exploration(saved, deterministic=profile.deterministic)
    preprocessing = preprocessing_of(saved)
    network, log_std = _build_network(saved, preprocessing, source, deterministic=profile.deterministic)
    policy = assemble_policy(saved, preprocessing, network, log_std, source)
    return policy.with_findings(check_forward_passes(policy, deterministic=profile.deterministic))


def _build_network(
    saved: RllibPolicy, preprocessing: Preprocessing, source: Source, *, deterministic: bool
) -> tuple[nn.Module, LogStd]:
    stock_network = new_network if saved.stack == "new" else old_network
    if is_masking_example(saved) and not source.factory:
        inner_policy, inner_preprocessing = inside_example(saved, preprocessing)
        inner, log_std = stock_network(inner_policy, inner_preprocessing)
        saved.custom_class = ""  # It is rebuilt, so none of its code runs.
        return ExampleMaskNetwork(inner, saved, preprocessing), log_std
    if saved.custom_class:
        return custom_network(saved, preprocessing, source, deterministic=deterministic)
    refuse_factory(source, saved.label, "network")
    return stock_network(saved, preprocessing)


def _read_folder(checkpoint: RllibCheckpoint, source: Source) -> RllibPolicy:
    paths = policy_paths(checkpoint)
    if checkpoint.algorithm is None and len(paths) == 1:  # A policy saved alone does not record its name.
        (name,) = paths
    else:
        name = choose_policy(sorted(paths), source.policy, checkpoint.root)
    if checkpoint.kind == "new":
        saved = read_new(checkpoint, name, paths[name], source)
    else:
        saved = read_old(checkpoint, name, paths[name], source)
    if version := ray_version(checkpoint):
        saved.title = f"{version}, {saved.title}"
    if checkpoint.algorithm is not None and name != "default_policy":
        saved.title += f", policy {name}"
    return saved


def _note_chosen_checkpoint(saved: RllibPolicy, checkpoint: RllibCheckpoint) -> None:
    if not checkpoint.among:
        return
    taken = checkpoint.among[-1]
    name = f"{taken.parent.name}/{taken.name}" if taken.parent.name else taken.name
    saved.facts.insert(0, f"took {name}, the latest of {len(checkpoint.among)}")
    trials = {path.parent for path in checkpoint.among}
    if len(trials) > 1:
        saved.warn(
            "several-trials",
            f"The experiment has {len(trials)} trials, and the latest, {taken.parent.name}, need not be the best. "
            "Point at a trial's folder to choose, or use a glob to convert each.",
        )
