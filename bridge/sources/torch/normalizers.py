"""Observation statistics around a bare network: those that the profile names, and those that it forgot."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from bridge.checkpoints.flat import EXTRA_STATE
from bridge.errors import InputError, MissingKeyError
from bridge.files.tracking import find
from bridge.findings import Finding
from bridge.messages import listing
from bridge.policy import Input
from bridge.profile import Profile
from bridge.sources.statistics import Scaling, Statistics, fitted, input_index, look_up, normalizers
from bridge.sources.torch.saved import Saved

_MEAN = re.compile(r"(.*[._]|)mean(_\w+)?")
_NOT_OBSERVATIONS = re.compile(r"rew|ret(urn|_|\.)|value|critic|target|adv|optim|loss|action|score", re.IGNORECASE)
_FILE = re.compile(r".*(obs|observation|state|vec)[_.-]?(rms|norm|stat).*\.(npz|pkl|pickle|pt|pth|json)", re.IGNORECASE)


def statistics_of(profile: Profile, inputs: Sequence[Input], saved: Saved) -> Statistics:
    """`source.observation_norm`, and then `source.normalizer`."""
    said, scalings = profile.source.observation_norm, []
    for key, name in said.items() if isinstance(said, dict) else ((None, name) for name in said):
        index = input_index(key, inputs, "source.observation_norm")
        if not any(f".{full}".endswith(f".{name}.standard_normal") for full in saved.values):
            raise InputError(
                f"source.observation_norm is {name}, but {saved.label} has no ObservationNorm of that name. It has: "
                f"{listing(_observation_norms(saved.values))}.",
                code="missing-weights",
            )
        standard, loc, scale = (
            look_up(saved.values, f"{name}.{part}", saved.label, "source.observation_norm")[1]
            for part in ("standard_normal", "loc", "scale")
        )
        if not standard.all():  # It multiplies and adds; a scale of zero leaves no mean to subtract.
            scale = np.where(scale == 0, 1e-20, scale)
            loc, scale = -loc / scale, 1 / scale
        scalings.append(Scaling(index, fitted(loc, inputs[index]), fitted(scale, inputs[index]), None, name))
    return Statistics(tuple(inputs), (*scalings, *normalizers(profile, inputs, saved.values).scalings))


def forgotten(profile: Profile, saved: Saved, used: Collection[str], path: Path | None) -> list[Finding]:
    """Statistics that lie unused in or beside the file are an error; no word on any is a warning."""
    source = profile.source
    if source.normalizer is not None:
        return []
    unused = [name for name in saved.values if name not in used and not _NOT_OBSERVATIONS.search(name)]
    problem = f"{saved.label} holds what look like observation statistics, and the network does not use them:"
    otherwise = "If the policy was trained without them, set source.normalizer to none."
    said = source.observation_norm
    named = tuple(f".{name}" for name in (said.values() if isinstance(said, dict) else said))
    if norms := [name for name in _observation_norms(unused) if not f".{name}".endswith(named)]:
        raise MissingKeyError(f"{problem} {listing(norms)}. {otherwise}", {"source.observation_norm": norms[0]})
    if named:
        return []
    for name in unused:
        state = saved.values[name] if name.endswith(EXTRA_STATE) else None
        if isinstance(state, dict) and any(str(key).startswith("loc") or str(key).endswith("_ssq") for key in state):
            raise MissingKeyError(
                f"{problem} a VecNorm in {name}, which does not record its decay and epsilon. Save the state dict of "
                f"its to_observation_norm() too, and name that. {otherwise}",
                {"source.observation_norm": "NAME"},
            )
        spreads = [word.join(name.rsplit("mean", 1)) for word in ("var", "std")] if _MEAN.fullmatch(name) else []
        if any(spread in saved.values for spread in spreads) and _is_no_batch_norm(name, saved):
            raise MissingKeyError(
                f"{problem} {name}. {otherwise}", {"source.normalizer": f"{{mean: {name}, clip: 10}}"}
            )
    if path and (files := [one for one in find(path.parent, "*[._-]*") if _FILE.fullmatch(one.name) and one != path]):
        raise MissingKeyError(
            f"{files[0].name} lies beside {saved.label}, and looks like observation statistics. {otherwise}",
            {"source.normalizer": f"{{file: {files[0].name}, clip: 10}}"},
        )
    if _observation_norms(used):
        return []
    message = (
        "Environment wrappers and transforms leave no trace in a network, so observations reach it as Unity sends "
        "them. If training normalized them first, set source.normalizer; otherwise set it to none."
    )
    return [Finding("normalizer-unrecorded", "warning", message)]


def _observation_norms(names: Collection[str]) -> list[str]:
    return [name.rpartition(".")[0] for name in names if name.rpartition(".")[2] == "standard_normal"]


def _is_no_batch_norm(name: str, saved: Saved) -> bool:
    return name.replace("running_mean", "num_batches_tracked") not in saved.values.keys() - {name}
