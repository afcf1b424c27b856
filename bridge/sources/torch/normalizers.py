"""Observation statistics around a bare network: those that the profile names, and those that it forgot."""

import contextlib
import dataclasses
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.flat import EXTRA_STATE
from bridge.errors import InputError, MissingKeyError
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.messages import BLANK, flow_yaml, listing
from bridge.policy import Input, Policy
from bridge.policy.steps import Normalize
from bridge.profile import Profile, Source
from bridge.sources.bare.inputs import fitted, input_index
from bridge.sources.bare.statistics import look_up, read_values, with_normalizers
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.saved_statistics import SavedStatistics, find_statistics, is_about_something_else

_FILE = re.compile(r".*(obs|observation|state|vec)[_.-]?(rms|norm|stat).*\.(npz|pkl|pickle|pt|pth|json)", re.IGNORECASE)
# A file with such a name counts only if it does hold statistics.
_POSSIBLE_FILE = re.compile(r".*(norm|scaler|rms|mean_?std|stats).*\.(npz|pkl|pickle|pt|pth|json)", re.IGNORECASE)
_FORMULAS = "epsilon is added to std, or to var under the root; clip is null if there was none"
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
    if question := statistics_question(profile, checkpoint, used):
        raise question
    if _speaks_of_statistics(profile.source) or _observation_norms(used):
        return []
    message = (
        "Environment wrappers and transforms leave no trace in a network, so observations reach it as Unity sends "
        "them. If training normalized them first, set source.normalizer; otherwise set it to none."
    )
    return [Finding("normalizer-unrecorded", "warning", message)]


def normalizer_question(profile: Profile, checkpoint: TorchCheckpoint) -> MissingKeyError | None:
    """What to ask about normalizing, along with another question, while it is not known what the network holds."""
    if _speaks_of_statistics(profile.source):
        return None
    # Statistics among the layers of a state dict may be the network's own.
    with_layers: set[str] = set()
    for names in checkpoint.networks(profile.source).values():
        with_layers.update(names.values())
    if question := statistics_question(profile, checkpoint, with_layers):
        return question
    means = [one.mean for one in find_statistics(checkpoint.values) if one.of_observations]
    if checkpoint.path is None and not means:
        return None  # A live agent may come with its environment.
    hint = "none, or the statistics that training applied ahead of the network"
    if means:
        hint = f"none if the network applies {means[0]} itself; otherwise its mean, var or std, epsilon and clip"
    return MissingKeyError("", {"source.normalizer": f"{BLANK}  # {hint}"})


def statistics_question(profile: Profile, checkpoint: TorchCheckpoint, used: Collection[str]) -> MissingKeyError | None:
    """The question about statistics that lie in or beside the file, and are not among the `used` names."""
    source = profile.source
    if source.normalizer is not None:
        return None
    unused = [name for name in checkpoint.values if name not in used and not is_about_something_else(name)]
    problem = f"{checkpoint.label} holds what look like observation statistics, and the network does not use them:"
    named = tuple(f".{name}" for _, name in _named_observation_norms(source))
    norms = [name for name in _observation_norms(unused) if not f".{name}".endswith(named)]
    if norms:
        line = norms[0] if len(norms) == 1 and not named else f"{BLANK}  # in running order, or by observation's key"
        return MissingKeyError(f"{problem} {listing(norms)}. {_OTHERWISE}", {"source.observation_norm": line})
    if named:
        return None
    for name in unused:
        if _is_vecnorm(name, checkpoint):
            return MissingKeyError(
                f"{problem} a VecNorm in {name}, which does not record its decay and epsilon. Save the state dict of "
                f"its to_observation_norm() too, and name that. {_OTHERWISE}",
                {"source.observation_norm": BLANK},
            )
    for statistics in find_statistics(checkpoint.values):
        if statistics.mean in unused:
            return MissingKeyError(f"{problem} {statistics.mean}. {_OTHERWISE}", _normalizer_line({}, statistics))
    return _question_about_files(checkpoint)


def names_left_to_normalizer(profile: Profile, checkpoint: TorchCheckpoint) -> set[str]:
    """Saved values that a list of layers need not account for: the profile names them, or will be asked about them."""
    source = profile.source
    normalizers = list(source.normalizer or ())
    if isinstance(profile.wrappers, tuple):
        normalizers += [wrapper.normalize for wrapper in profile.wrappers if wrapper.normalize]
    stated = []
    for normalizer in normalizers:
        stated += [f".{name}" for name in (normalizer.mean, normalizer.var, normalizer.std) if isinstance(name, str)]
    names = {name for name in checkpoint.values if f".{name}".endswith(tuple(stated))}
    for statistics in find_statistics(checkpoint.values):
        if statistics.mean in names or not statistics.of_observations or source.normalizer is None:
            names |= statistics.names
    return names


def _speaks_of_statistics(source: Source) -> bool:
    return source.normalizer is not None or bool(source.observation_norm)


def _question_about_files(checkpoint: TorchCheckpoint) -> MissingKeyError | None:
    if checkpoint.path is None:
        return None
    for file in find(checkpoint.path.parent, "*[._-]*"):
        is_named_so = _FILE.fullmatch(file.name)
        may_be = _POSSIBLE_FILE.fullmatch(file.name) and not is_about_something_else(file.name)
        if file == checkpoint.path or not (is_named_so or may_be):
            continue
        values: dict[str, Any] = {}
        with contextlib.suppress(InputError):
            values = read_values(file)
        found = [one for one in find_statistics(values) if one.of_observations]
        # Another checkpoint of the run may have such a name too, and a log has means of single numbers.
        has_layers = any(name.endswith("weight") for name in values)
        if is_named_so or (found and np.size(values[found[0].mean]) > 1 and not has_layers):
            # A relative path would be read from the profile's folder, which may be another.
            return MissingKeyError(
                f"{file.name} lies beside {checkpoint.label}, and looks like observation statistics. {_OTHERWISE}",
                _normalizer_line({"file": file.absolute().as_posix()}, found[0] if found else None),
            )
    return None


def _normalizer_line(start: dict[str, str], statistics: SavedStatistics | None) -> dict[str, str]:
    """The `source.normalizer` to offer. Epsilon and clip are blank: no file records them, and libraries differ."""
    names = {"mean": BLANK, "var": BLANK}
    if statistics:
        names = {"mean": statistics.mean, statistics.spread_key: statistics.spread}
    normalizer = start | names | {"epsilon": BLANK, "clip": BLANK}
    return {"source.normalizer": f"{flow_yaml(normalizer)}  # {_FORMULAS}"}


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

    def read(part: str) -> Array:
        _, values = look_up(checkpoint.values, f"{name}.{part}", checkpoint.label, "source.observation_norm")
        return values

    standard_normal, loc, scale = read("standard_normal"), read("loc"), read("scale")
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
