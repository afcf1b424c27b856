"""Which VecNormalize file belongs to a model. Without the right one a model still acts, but wrongly."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from bridge.checkpoints.spaces import Box, leaves
from bridge.dependencies import find
from bridge.errors import InputError, MissingKeyError
from bridge.files import peek
from bridge.findings import Finding
from bridge.sources.sb3.find import STEP_NAME, name_of
from bridge.sources.sb3.saved import Saved
from bridge.sources.sb3.statistics import Statistics, model_shapes, read_statistics
from bridge.sources.sb3.zoo import Zoo

Pairing = tuple[Statistics | None, list[Finding]]

_PATTERNS = ("*.[pP][kKiI][lLcC]*", "*[nN]orm*")
_STEP_FILE = re.compile(r"(.*)_vecnormalize_(\d+)_steps\.pkl")
_FILLER = re.compile(r"\.(pkl|pickle)$|vec|norm(ali[sz](ation|er|e))?|stat(istic)?s|env|model|[\W_]")
_SAME_MOMENT = 1e-5
# Statistics drift little within a run, so those saved later still come this close, in standard deviations.
_SAME_RUN = 0.5


@dataclass(frozen=True)
class Evidence:
    """`normalized` says whether the model is known to have been trained with VecNormalize, or without."""

    normalized: bool | None
    suspected: bool = False


def evidence_of(saved: Saved, zoo: Zoo) -> Evidence:
    raw, seen = (saved.batch(saved.attribute(name)) for name in ("_last_original_obs", "_last_obs"))
    if zoo.normalized:
        return Evidence(True)
    if saved.attribute("buffer_size") is None:
        return Evidence(True if raw else False if seen else None)
    # Off-policy algorithms fill both in any case. Without VecNormalize they are two steps of the same environment.
    pairs = {key: (raw[key], seen[key]) for key in raw if key in seen}
    if any(one.shape != other.shape and one.size != other.size for one, other in pairs.values()):
        return Evidence(True)
    suspected = any(one.dtype != other.dtype for one, other in pairs.values())
    for key, space in leaves(saved.observation_space).items():
        if isinstance(space, Box) and key in pairs and all(one.shape[1:] == space.shape for one in pairs[key]):
            was, is_now = (((space.low <= one) & (one <= space.high)).all() for one in pairs[key])
            suspected |= bool(was and not is_now)
    return Evidence(None, suspected)


def pair(saved: Saved, named: Path | str | None, model: Path | None, zoo: Zoo) -> Pairing:
    """The statistics to bake in. `named` is `source.vecnormalize`; `model` is None for a live one."""
    evidence = evidence_of(saved, zoo)
    if isinstance(named, Path):
        return _accept(saved, read_statistics(named, saved), model, evidence)
    if named:
        message = (
            f"{saved.label} was trained with VecNormalize, and source.vecnormalize is none. That is right only if it "
            "normalised rewards alone, or if the game sends normalised observations."
        )
        return None, [Finding("vecnormalize-left-out", "warning", message)] if evidence.normalized else []
    if model and (paired := _of_the_same_step(model)):
        return _announce(_accept(saved, read_statistics(paired, saved), model, evidence))
    files = _nearby(model, zoo) if model else []
    if model and (chosen := _choose(saved, model, files, evidence)):
        return _announce(_accept(saved, chosen, model, evidence))
    if evidence.normalized:
        seen = f" These belong to another model or do not fit it: {_names(files)}." if files else ""
        raise _ask(
            f"{saved.label} was trained with VecNormalize, and acts wrongly without its statistics, which are in a "
            f"file of their own.{seen} Put the file from VecNormalize.save beside the model, or name it."
        )
    return None, _doubts(saved, files, evidence)


def _of_the_same_step(model: Path) -> Path | None:
    """CheckpointCallback's name for the statistics."""
    if not (numbered := STEP_NAME.fullmatch(name_of(model))):
        return None
    name = f"{numbered[1]}_vecnormalize_{numbered[2]}_steps.pkl"
    return next(iter(find(model.absolute().parent, glob.escape(name))), None)


def _nearby(model: Path, zoo: Zoo) -> list[Path]:
    folder = model.absolute().parent
    folders = dict.fromkeys([folder, zoo.folder or folder, folder / name_of(model)])
    files = {path for one in folders for pattern in _PATTERNS for path in find(one, pattern)}
    # One with the usual name counts even when damaged, so that it is reported and not passed over.
    return sorted(
        path for path in files if _usual(path) or (peek(path, 1) == b"\x80" and b"VecNorm" in peek(path, 200))
    )


def _usual(path: Path) -> bool:
    return bool(re.search(r"vec.?normalize.*\.pkl$", path.name.lower())) and not path.name.startswith("._")


def _choose(saved: Saved, model: Path, files: list[Path], evidence: Evidence) -> Statistics | None:
    numbered = STEP_NAME.fullmatch(name_of(model))
    steps = {path: match for path in files if (match := _STEP_FILE.fullmatch(path.name))}
    if numbered and evidence.normalized is not False and any(match[1] == numbered[1] for match in steps.values()):
        raise _ask(
            f"{saved.label} has no {numbered[1]}_vecnormalize_{numbered[2]}_steps.pkl beside it, although other steps "
            "of its run have theirs. Restore that file, or name the one to take in its place."
        )
    # A model that was renamed, or saved at the end of the run, may still be of the same step as one of these.
    step = str(saved.attribute("num_timesteps"))
    fitting = _fitting(saved, [path for path in files if path not in steps or steps[path][2] == step], evidence)
    if confirmed := [one for one in fitting.values() if one.mean and _confirms(saved, one)]:
        return confirmed[0]
    if evidence.normalized is False:
        return None
    own = _plain(name_of(model))
    others = {_plain(name_of(path)) for path in find(model.absolute().parent, "*.zip") if path.name != model.name}
    free = [path for path in fitting if path not in steps and _plain(path.name) not in others - {"", own}]
    free = [path for path in free if own and _plain(path.name) == own] or free
    if len(free) == 1 and (evidence.normalized or not others or _plausible(saved, fitting[free[0]], own, free[0])):
        return fitting[free[0]]
    if doubtful := free or [path for path in steps if not numbered]:
        raise _ask(
            f"Nothing shows which of these statistics, if any, {saved.label} was trained with: {_names(doubtful)}.",
            doubtful[-1].relative_to(model.absolute().parent).as_posix(),
        )
    return None


def _fitting(saved: Saved, files: list[Path], evidence: Evidence) -> dict[Path, Statistics]:
    raw = saved.batch(saved.attribute("_last_original_obs"))
    fitting = {}
    for path in files:
        try:
            one = read_statistics(path, saved)
        except InputError:
            if evidence.normalized is False:
                continue
            raise
        # A smaller vector may divide the model's by chance; the model has the size that VecNormalize saw.
        sizes = [raw[key][0].size == mean.size for key, mean in one.mean.items() if key in raw and raw[key].ndim]
        if one.frames and all(sizes):
            fitting[path] = one
    return fitting


def _plain(name: str) -> str:
    """A file's name without the words that say what kind of file it is."""
    return _FILLER.sub("", name.lower())


def _confirms(saved: Saved, statistics: Statistics) -> bool:
    return statistics.error(statistics.last, saved.batch(saved.attribute("_last_obs"))) < _SAME_MOMENT


def _plausible(saved: Saved, statistics: Statistics, name: str, path: Path) -> bool:
    raw, seen = (saved.batch(saved.attribute(key)) for key in ("_last_original_obs", "_last_obs"))
    return not statistics.mean or bool(name and _plain(path.name) == name) or statistics.error(raw, seen) < _SAME_RUN


def _accept(saved: Saved, statistics: Statistics, model: Path | None, evidence: Evidence) -> Pairing:
    if not statistics.frames:
        raise InputError(
            f"{statistics.label} is for observations of {_shapes(statistics.shapes)}, but {saved.label} takes "
            f"{_shapes(model_shapes(saved))}. Name the file from the same run as source.vecnormalize.",
            code="vecnormalize-misfit",
        )
    # CheckpointCallback saves between a step and the model's note of it, and ARS never notes one.
    by_step = model is not None and _of_the_same_step(model) == Path(statistics.label).absolute()
    comparable = saved.attribute("_last_obs") is not None and saved.attribute("n_delta") is None
    if by_step or not comparable or _confirms(saved, statistics):
        return statistics, []
    if not statistics.mean:
        detail = "it normalises rewards only"
    elif evidence.normalized is False:
        detail = "the model shows no sign of having been trained with VecNormalize"
    else:
        detail = f"it has seen {statistics.count:,.0f} observations, the model {saved.attribute('num_timesteps')} steps"
    message = (
        f"{statistics.label} was not saved at the same moment as {saved.label} ({detail}). That is fine if both come "
        "from one run. If they do not, name the right file as source.vecnormalize."
    )
    return statistics, [Finding("vecnormalize-unconfirmed", "warning", message)]


def _announce(pairing: Pairing) -> Pairing:
    statistics, findings = pairing
    message = f"Using the VecNormalize file {statistics.label if statistics else ''}, which lies beside the model."
    return statistics, [Finding("vecnormalize-found", "note", message), *findings]


def _doubts(saved: Saved, files: list[Path], evidence: Evidence) -> list[Finding]:
    fix = "If training used VecNormalize, name its file as source.vecnormalize; if not, set that key to none."
    if files:
        why = "was trained without VecNormalize" if evidence.normalized is False else "has no claim to them"
        message = f"Statistics lie unused beside the model: {_names(files)}. By what it records, it {why}. {fix}"
        return [Finding("vecnormalize-unused", "warning", message)]
    if evidence.suspected:
        message = f"The last observation in {saved.label} looks normalised, but no statistics lie beside it. {fix}"
        return [Finding("vecnormalize-suspected", "warning", message)]
    if evidence.normalized is None:
        message = f"This kind of model does not record whether observations were normalised. {fix}"
        return [Finding("vecnormalize-unrecorded", "note", message)]
    return []


def _ask(reason: str, example: str = "vecnormalize.pkl") -> MissingKeyError:
    reason += " Write `none` if observations were not normalised."
    return MissingKeyError(reason, {"source.vecnormalize": example})


def _names(files: list[Path]) -> str:
    return ", ".join(path.name for path in files[:5]) + (f" and {len(files) - 5} more" if len(files) > 5 else "")


def _shapes(shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{key} {list(shape)}".strip() for key, shape in shapes.items())
