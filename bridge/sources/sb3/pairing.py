"""Which VecNormalize file belongs to a model. Without the right one a model still acts, but wrongly."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bridge.checkpoints.spaces import Box, leaves
from bridge.errors import InputError, MissingKeyError
from bridge.files.tracking import watch
from bridge.findings import Finding
from bridge.messages import listing
from bridge.sources.sb3 import nearby
from bridge.sources.sb3.find import STEP_NAME, few_entries, name_of
from bridge.sources.sb3.nearby import STEP_FILE, plain, step_file
from bridge.sources.sb3.saved import Saved
from bridge.sources.sb3.statistics import Statistics, model_shapes, read_statistics
from bridge.sources.sb3.zoo import Zoo

Pairing = tuple[Statistics | None, list[Finding]]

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
            "normalized rewards alone, or if the game sends normalized observations."
        )
        return None, [Finding("vecnormalize-left-out", "warning", message)] if evidence.normalized else []
    chosen, files = _search(saved, model, zoo, evidence) if model else (None, [])
    if chosen:
        return _announce(_accept(saved, read_statistics(chosen, saved), model, evidence))
    if evidence.normalized:
        seen = f" These belong to another model or do not fit it: {_names(files)}." if files else ""
        raise _ask(
            f"{saved.label} was trained with VecNormalize, and acts wrongly without its statistics, which are in a "
            f"file of their own.{seen} Put the file from VecNormalize.save beside the model, or name it."
        )
    return None, _doubts(saved, files, evidence)


def _search(saved: Saved, model: Path, zoo: Zoo, evidence: Evidence) -> tuple[Path | None, list[Path]]:
    """The model's file, or else all that lie near it. The folder is listed only if the usual names settle nothing."""
    if paired := step_file(model):
        return paired, []
    if evidence.normalized is False:  # Nothing is taken, so the warning is not worth listing a large folder for.
        usual = list(nearby.usual_files(model, zoo))
        return None, nearby.all_files(model, zoo) if few_entries(model.absolute().parent) else usual
    for candidates in (nearby.usual_files, nearby.named_files):
        own = []
        for path, statistics in _fitting(saved, model, candidates(model, zoo)):
            if statistics.mean and _confirms(saved, statistics):
                return path, []
            own += [path] * _is_namesake(path, model)
        if len(own) == 1:
            return own[0], []
    files = nearby.all_files(model, zoo)
    with watch(None):  # The files of other models may change without making this one stale.
        return _choose(saved, model, files, evidence), files


def _choose(saved: Saved, model: Path, files: list[Path], evidence: Evidence) -> Path | None:
    numbered = STEP_NAME.fullmatch(name_of(model))
    steps = {path: match for path in files if (match := STEP_FILE.fullmatch(path.name))}
    if numbered and any(match[1] == numbered[1] for match in steps.values()):
        raise _ask(
            f"{saved.label} has no {numbered[1]}_vecnormalize_{numbered[2]}_steps.pkl beside it, although other steps "
            "of its run have theirs. Restore that file, or name the one to take in its place."
        )
    # A model that was renamed, or saved at the end of the run, may still be of the same step as one of these.
    step, fitting = str(saved.attribute("num_timesteps")), {}
    for path, one in _fitting(saved, model, [path for path in files if path not in steps or steps[path][2] == step]):
        if one.mean and _confirms(saved, one):
            return path
        fitting[path] = one
    others = nearby.other_models(model) if fitting else []
    claimed = set(map(plain, others)) - {""} if any(plain(path.name) for path in fitting) else set()
    free = [path for path in fitting if path not in steps and plain(path.name) not in claimed]
    if len(own := [path for path in fitting if _is_namesake(path, model)]) == 1:
        return own[0]
    if len(free) == 1 and (evidence.normalized or not others or _plausible(saved, fitting[free[0]])):
        return free[0]
    # A file under another model's name may be from this model's run all the same.
    akin = [path for path, one in fitting.items() if one.mean and _plausible(saved, one)]
    if doubtful := free or akin or [path for path in steps if not numbered]:
        raise _ask(
            f"Nothing shows which of these statistics, if any, {saved.label} was trained with: {_names(doubtful)}.",
            doubtful[-1].relative_to(model.absolute().parent).as_posix(),
        )
    return None


def _fitting(saved: Saved, model: Path, files: Iterable[Path]) -> Iterator[tuple[Path, Statistics]]:
    raw = saved.batch(saved.attribute("_last_original_obs"))
    for path in files:
        try:
            one = read_statistics(path, saved)
        except InputError:
            others = set(map(plain, nearby.other_models(model))) - {"", plain(name_of(model))}
            if plain(path.name) in others:
                continue  # Another model's, perhaps still being written.
            raise
        # A smaller vector may divide the model's by chance; the model has the size that VecNormalize saw.
        sizes = [raw[key][0].size == mean.size for key, mean in one.mean.items() if key in raw and raw[key].ndim]
        if one.frames and all(sizes):
            yield path, one


def _is_namesake(path: Path, model: Path) -> bool:
    return plain(path.name) == plain(name_of(model)) != ""


def _confirms(saved: Saved, statistics: Statistics) -> bool:
    return statistics.error(statistics.last, saved.batch(saved.attribute("_last_obs"))) < _SAME_MOMENT


def _plausible(saved: Saved, statistics: Statistics) -> bool:
    raw, seen = (saved.batch(saved.attribute(key)) for key in ("_last_original_obs", "_last_obs"))
    return not statistics.mean or statistics.error(raw, seen) < _SAME_RUN


def _accept(saved: Saved, statistics: Statistics, model: Path | None, evidence: Evidence) -> Pairing:
    if not statistics.frames:
        raise InputError(
            f"{statistics.label} is for observations of {_shapes(statistics.shapes)}, but {saved.label} takes "
            f"{_shapes(model_shapes(saved))}. Name the file from the same run as source.vecnormalize.",
            code="vecnormalize-mismatch",
        )
    # CheckpointCallback saves between a step and the model's note of it, and ARS never notes one.
    by_step = model is not None and step_file(model) == Path(statistics.label).absolute()
    comparable = saved.attribute("_last_obs") is not None and saved.attribute("n_delta") is None
    if by_step or not comparable or _confirms(saved, statistics):
        return statistics, []
    if not statistics.mean:
        detail = "it normalizes rewards only"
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
        message = f"The last observation in {saved.label} looks normalized, but no statistics lie beside it. {fix}"
        return [Finding("vecnormalize-suspected", "warning", message)]
    if evidence.normalized is None:
        message = f"This kind of model does not record whether observations were normalized. {fix}"
        return [Finding("vecnormalize-unrecorded", "note", message)]
    return []


def _ask(reason: str, example: str = "vecnormalize.pkl") -> MissingKeyError:
    reason += " Write `none` if observations were not normalized."
    return MissingKeyError(reason, {"source.vecnormalize": example})


def _names(files: list[Path]) -> str:
    return listing((path.name for path in files), 5)


def _shapes(shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{key} {list(shape)}".strip() for key, shape in shapes.items())
