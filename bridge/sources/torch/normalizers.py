"""Observation statistics around a bare network: those that the profile names, and those that it forgot."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np

from bridge.checkpoints.flat import EXTRA_STATE
from bridge.errors import InputError, MissingKeyError
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.messages import listing
from bridge.policy import Input, Policy
from bridge.policy.steps import Normalize
from bridge.profile import Profile, Source
from bridge.sources.bare.statistics import fitted, input_index, look_up, with_normalizers
from bridge.sources.torch.checkpoint import TorchCheckpoint

_MEAN = re.compile(r"(.*[._]|)mean(_\w+)?")
_NOT_OBSERVATIONS = re.compile(r"rew|ret(urn|_|\.)|value|critic|target|adv|optim|loss|action|score", re.IGNORECASE)
_FILE = re.compile(r".*(obs|observation|state|vec)[_.-]?(rms|norm|stat).*\.(npz|pkl|pickle|pt|pth|json)", re.IGNORECASE)
_OTHERWISE = "If the policy was trained without them, set source.normalizer to none."


def with_statistics(policy: Policy, profile: Profile, checkpoint: TorchCheckpoint) -> Policy:
    """Put `source.observation_norm` ahead of the policy, or else let `source.normalizer` find its values."""
    named = _named_observation_norms(profile.source)
    if not named:
        return dataclasses.replace(policy, checkpoint_values=checkpoint.values)
    # Where both keys are set, the normalizer runs second, so it goes on first.
    policy = with_normalizers(policy, profile, checkpoint.values)
    steps: list[list[Normalize]] = [[] for _ in policy.inputs]
    facts = []
    for key, name in named:
        index = input_index(key, policy.inputs, "source.observation_norm")
        steps[index].append(_observation_norm(name, policy.inputs[index], checkpoint))
        facts.append(f"{policy.inputs[index].key or 'the observation'} is normalized with the statistics in {name}")
    return policy.with_steps(steps, facts=facts)


def check_unused_statistics(profile: Profile, checkpoint: TorchCheckpoint, used: Collection[str]) -> list[Finding]:
    """Statistics that lie unused in or beside the file are an error. A profile that is silent on any gets a warning."""
    if profile.source.normalizer is not None:
        return []
    unused = [name for name in checkpoint.values if name not in used and not _NOT_OBSERVATIONS.search(name)]
    problem = f"{checkpoint.label} holds what look like observation statistics, and the network does not use them:"
    named = tuple(f".{name}" for _, name in _named_observation_norms(profile.source))
    if norms := [name for name in _observation_norms(unused) if not f".{name}".endswith(named)]:
        raise MissingKeyError(f"{problem} {listing(norms)}. {_OTHERWISE}", {"source.observation_norm": norms[0]})
    if named:
        return []
    for name in unused:
        if _is_vecnorm(name, checkpoint):
            raise MissingKeyError(
                f"{problem} a VecNorm in {name}, which does not record its decay and epsilon. Save the state dict of "
                f"its to_observation_norm() too, and name that. {_OTHERWISE}",
                {"source.observation_norm": "NAME"},
            )
        if _is_running_mean(name, checkpoint):
            keys = {"source.normalizer": f"{{mean: {name}, clip: 10}}"}
            raise MissingKeyError(f"{problem} {name}. {_OTHERWISE}", keys)
    for file in find(checkpoint.path.parent, "*[._-]*") if checkpoint.path else ():
        if _FILE.fullmatch(file.name) and file != checkpoint.path:
            raise MissingKeyError(
                f"{file.name} lies beside {checkpoint.label}, and looks like observation statistics. {_OTHERWISE}",
                {"source.normalizer": f"{{file: {file.name}, clip: 10}}"},
            )
    if _observation_norms(used):
        return []
    message = (
        "Environment wrappers and transforms leave no trace in a network, so observations reach it as Unity sends "
        "them. If training normalized them first, set source.normalizer; otherwise set it to none."
    )
    return [Finding("normalizer-unrecorded", "warning", message)]


def _named_observation_norms(source: Source) -> list[tuple[str | None, str]]:
    """`source.observation_norm` as pairs of an observation's key, if one is given, and a name in the checkpoint."""
    if isinstance(source.observation_norm, dict):
        return list(source.observation_norm.items())
    return [(None, name) for name in source.observation_norm]


def _observation_norm(name: str, observation: Input, checkpoint: TorchCheckpoint) -> Normalize:
    """Rebuild the TorchRL ObservationNorm that is saved under `name`."""
    if not any(f".{full}".endswith(f".{name}.standard_normal") for full in checkpoint.values):
        raise InputError(
            f"source.observation_norm is {name}, but {checkpoint.label} has no ObservationNorm of that name. It has: "
            f"{listing(_observation_norms(checkpoint.values))}.",
            code="missing-weights",
        )
    standard_normal, loc, scale = (
        look_up(checkpoint.values, f"{name}.{part}", checkpoint.label, "source.observation_norm")[1]
        for part in ("standard_normal", "loc", "scale")
    )
    mean, std = loc, scale
    if not standard_normal.all():  # It multiplies and adds; a scale of zero leaves no mean to subtract.
        scale = np.where(scale == 0, 1e-20, scale)
        mean, std = -loc / scale, 1 / scale
    return Normalize(fitted(mean, observation), fitted(std, observation), origin="source.observation_norm")


def _observation_norms(names: Collection[str]) -> list[str]:
    return [name.rpartition(".")[0] for name in names if name.rpartition(".")[2] == "standard_normal"]


def _is_vecnorm(name: str, checkpoint: TorchCheckpoint) -> bool:
    state = checkpoint.values[name]
    if not (name.endswith(EXTRA_STATE) and isinstance(state, dict)):
        return False
    return any(str(key).startswith("loc") or str(key).endswith("_ssq") for key in state)


def _is_running_mean(name: str, checkpoint: TorchCheckpoint) -> bool:
    """A mean with a variance or a std beside it, which is not a batch norm's."""
    if not _MEAN.fullmatch(name):
        return False
    if "running_mean" in name and name.replace("running_mean", "num_batches_tracked") in checkpoint.values:
        return False
    return any(word.join(name.rsplit("mean", 1)) in checkpoint.values for word in ("var", "std"))
