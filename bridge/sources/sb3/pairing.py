"""Which VecNormalize file belongs to a model. Without the right one a model still acts, but wrongly."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bridge.errors import InputError, MissingKeyError
from bridge.files import link_chain
from bridge.findings import Finding
from bridge.messages import BLANK, listing
from bridge.sources.sb3 import nearby
from bridge.sources.sb3.evidence import (
    NormalizationEvidence,
    contradicts_step,
    could_be_same_run,
    exceeds_clip,
    find_evidence,
    predates_run,
    saved_at_same_moment,
)
from bridge.sources.sb3.find import STEP_NAME, model_name, small_folder_entries
from bridge.sources.sb3.nearby import STEP_FILE, distinctive_part
from bridge.sources.sb3.saved import SavedModel
from bridge.sources.sb3.vec_normalize import VecNormalizeState, model_shapes, read_vec_normalize
from bridge.sources.sb3.zoo import ZooRun


@dataclass(frozen=True)
class _Pairing:
    """The statistics that were found, if any, and the doubts about them. `unused` are the files that were not taken."""

    normalizer: VecNormalizeState | None = None
    doubts: Sequence[Finding] = ()
    unused: Sequence[Path] = ()


class _SearchResult(NamedTuple):
    """The file that was `chosen` in one place, if any, and those that were `seen` there."""

    chosen: Path | None
    seen: Sequence[Path] = ()


def choose_normalizer(
    saved: SavedModel, stated: Path | str | None, model: Path | None, zoo: ZooRun, *, settled: bool = False
) -> tuple[VecNormalizeState | None, list[Finding]]:
    """The statistics to bake in, if any, and what the user should know of the choice.

    `stated` is `source.vecnormalize`. `model` is None for a live one. `settled` says that its environment or the
    profile shows how observations were normalized, so that nothing need be guessed from the last of them.
    """
    evidence = find_evidence(saved, zoo)
    if isinstance(stated, Path):
        normalizer = read_vec_normalize(stated, saved)
        return normalizer, _check_normalizer(saved, normalizer, model, evidence)
    if stated:
        if not evidence.normalized:
            return None, []
        message = (
            f"{saved.label} was trained with VecNormalize, and source.vecnormalize is none. That is right only if it "
            "normalized rewards alone, or if the game sends normalized observations."
        )
        return None, [Finding("vecnormalize-left-out", "warning", message)]

    pairing = _search_all_places(saved, model, zoo, evidence) if model else _Pairing()
    if pairing.normalizer:
        message = f"Using the VecNormalize file {pairing.normalizer.label}, which lies beside the model."
        return pairing.normalizer, [Finding("vecnormalize-found", "note", message), *pairing.doubts]
    unused = pairing.unused
    if evidence.normalized:
        message = (
            f"{saved.label} was trained with VecNormalize, and acts wrongly without its statistics, which are in a "
            "file of their own."
        )
        if unused:
            message += f" These belong to another model or do not fit it: {_names(unused)}."
        raise _ask_for_file(f"{message} Put the file from VecNormalize.save beside the model, or name it.")
    return None, _no_normalizer_findings(saved, unused, evidence, settled=settled)


def _search_all_places(saved: SavedModel, model: Path, zoo: ZooRun, evidence: NormalizationEvidence) -> _Pairing:
    """Look beside the model and, if it is a link, beside what it leads to.

    A link such as `latest.zip` lies apart from its run, but one into a cache or an annex lies among the run's files.
    Statistics that the model confirms are taken wherever they are; otherwise the place nearest to the real file counts.
    """
    unconfirmed = []
    questions = []
    unused: list[Path] = []
    for place in reversed(link_chain(model)):
        try:
            chosen, files = _search(saved, place, zoo, evidence)
        except MissingKeyError as question:
            questions.append(question)
            continue
        unused += [path for path in files if path not in unused]
        if chosen:
            normalizer = read_vec_normalize(chosen, saved)
            pairing = _Pairing(normalizer, _check_normalizer(saved, normalizer, place, evidence))
            if not pairing.doubts:
                return pairing
            unconfirmed.append(pairing)
    if unconfirmed:
        return unconfirmed[0]
    if questions:
        raise questions[0]
    return _Pairing(unused=unused)


def _is_from_this_run(saved: SavedModel, step_file: Path, evidence: NormalizationEvidence) -> bool:
    """Whether the file with the model's run and step in its name is the model's own.

    A second run into the same folder replaces the zips, and may leave the first run's statistics beside them.
    """
    if evidence.normalized is False:
        return False
    if evidence.normalized:
        return True
    normalizer = read_vec_normalize(step_file, saved)
    if exceeds_clip(saved, normalizer):
        return False
    if contradicts_step(saved, normalizer):
        raise _ask_for_file(
            f"{step_file} has the step of {saved.label}, but does not give the observation that the model last saw. It "
            "may be left over from an earlier run into the same folder."
        )
    return True


def _search(saved: SavedModel, model: Path, zoo: ZooRun, evidence: NormalizationEvidence) -> _SearchResult:
    """Look for the model's file in one place. The folder is listed only if the usual names settle nothing."""
    if step_file := nearby.step_file(model):
        if _is_from_this_run(saved, step_file, evidence):
            return _SearchResult(step_file)
        return _SearchResult(None, seen=[step_file])
    if evidence.normalized is False:  # Nothing is taken, so the warning is not worth listing a large folder for.
        usual = list(nearby.usual_files(model, zoo))
        if small_folder_entries(model.absolute().parent):
            return _SearchResult(None, seen=nearby.all_files(model, zoo))
        return _SearchResult(None, seen=usual)
    for candidates in (nearby.usual_files, nearby.named_files):
        fitting = _fitting(saved, model, candidates(model, zoo), evidence, tracked=True)
        if own_file := _own_file(saved, model, fitting):
            return _SearchResult(own_file)
    files = nearby.all_files(model, zoo)
    return _SearchResult(_choose_among_all(saved, model, files, evidence), seen=files)


def _own_file(saved: SavedModel, model: Path, fitting: Iterable[tuple[Path, VecNormalizeState]]) -> Path | None:
    """The first file that was saved at the same moment as the model, or else the only one with the model's name."""
    with_models_name = []
    for path, normalizer in fitting:
        if normalizer.mean and saved_at_same_moment(saved, normalizer):
            return path
        if distinctive_part(path.name) == distinctive_part(model_name(model)) != "":
            with_models_name.append(path)
    return with_models_name[0] if len(with_models_name) == 1 else None


def _choose_among_all(
    saved: SavedModel, model: Path, files: Sequence[Path], evidence: NormalizationEvidence
) -> Path | None:
    """Choose among all the statistics near the model, or ask if several could be meant."""
    candidates = _without_other_steps(saved, model, files)
    # The files of other models may change without making this one stale. Each is read once, and only if need be.
    first_pass, second_pass = itertools.tee(_fitting(saved, model, candidates, evidence, tracked=False))
    if own_file := _own_file(saved, model, first_pass):
        return own_file
    fitting = dict(second_pass)

    other_models = nearby.other_models(model) if fitting else []
    other_names = {distinctive_part(name) for name in other_models} - {""}
    unassigned = []
    for path in fitting:
        if not STEP_FILE.fullmatch(path.name) and distinctive_part(path.name) not in other_names:
            unassigned.append(path)
    if len(unassigned) == 1:
        (only,) = unassigned
        if evidence.normalized or not other_models or could_be_same_run(saved, fitting[only]):
            return only

    doubtful = unassigned
    if not doubtful:  # A file under another model's name may be from this model's run all the same.
        doubtful = [path for path, state in fitting.items() if state.mean and could_be_same_run(saved, state)]
    if not doubtful and not STEP_NAME.fullmatch(model_name(model)):
        doubtful = [path for path in files if STEP_FILE.fullmatch(path.name)]
    if doubtful:
        raise _ask_for_file(
            f"Nothing shows which of these statistics, if any, {saved.label} was trained with: {_names(doubtful)}.",
            f"such as {_as_given(doubtful[-1], saved)}",
        )
    return None


def _without_other_steps(saved: SavedModel, model: Path, files: Sequence[Path]) -> list[Path]:
    """Leave out CheckpointCallback's files of other steps. If they are of the model's own run, its file is lost."""
    numbered = STEP_NAME.fullmatch(model_name(model))
    kept = []
    for path in files:
        match = STEP_FILE.fullmatch(path.name)
        if match and numbered and match[1] == numbered[1]:
            raise _ask_for_file(
                f"{saved.label} has no {numbered[1]}_vecnormalize_{numbered[2]}_steps.pkl beside it, although other "
                "steps of its run have theirs. Restore that file, or name the one to take in its place."
            )
        # A model that was renamed, or saved at the end of the run, may still be of the same step as one of these.
        if not match or match[2] == str(saved.attribute("num_timesteps")):
            kept.append(path)
    return kept


def _fitting(
    saved: SavedModel, model: Path, files: Iterable[Path], evidence: NormalizationEvidence, *, tracked: bool
) -> Iterator[tuple[Path, VecNormalizeState]]:
    """Those of `files` whose statistics are for observations like the model's."""
    raw = saved.last_raw_observation
    for path in files:
        try:
            normalizer = read_vec_normalize(path, saved, tracked=tracked)
        except InputError:
            others = {distinctive_part(name) for name in nearby.other_models(model)}
            if distinctive_part(path.name) in others - {"", distinctive_part(model_name(model))}:
                continue  # Another model's, perhaps still being written.
            raise
        # A smaller vector may divide the model's by chance; the model has the size that VecNormalize saw.
        keys = [key for key in normalizer.mean if key in raw and raw[key].ndim]
        same_sizes = all(raw[key][0].size == normalizer.mean[key].size for key in keys)
        ruled_out = not evidence.normalized and exceeds_clip(saved, normalizer)
        if normalizer.frames and same_sizes and not ruled_out:
            yield path, normalizer


def _check_normalizer(
    saved: SavedModel, normalizer: VecNormalizeState, model: Path | None, evidence: NormalizationEvidence
) -> list[Finding]:
    """Refuse statistics that do not fit the model, and warn of those that it does not confirm."""
    if not normalizer.frames:
        raise InputError(
            f"{normalizer.label} is for observations of {_shapes(normalizer.shapes)}, but {saved.label} takes "
            f"{_shapes(model_shapes(saved))}. Name the file from the same run as source.vecnormalize.",
            code="vecnormalize-mismatch",
        )
    detail = _reason_for_doubt(saved, normalizer, model, evidence)
    if detail is None:
        return []
    message = (
        f"{normalizer.label} was not saved at the same moment as {saved.label} ({detail}). That is fine if both come "
        "from one run. If they do not, name the right file as source.vecnormalize."
    )
    return [Finding("vecnormalize-unconfirmed", "warning", message)]


def _reason_for_doubt(
    saved: SavedModel, normalizer: VecNormalizeState, model: Path | None, evidence: NormalizationEvidence
) -> str | None:
    """Why the statistics may not be the model's own, or None if nothing suggests that."""
    # ARS never notes an observation.
    if saved.is_ars or saved.attribute("_last_obs") is None or saved_at_same_moment(saved, normalizer):
        return None
    path = Path(normalizer.label).absolute()
    if model is not None and nearby.step_file(model) == path and evidence.normalized is not False:
        # CheckpointCallback saves between a step and the model's note of it, so never at the same moment.
        if contradicts_step(saved, normalizer):
            return "it does not give the observation that the model last saw"
        if not saved.is_off_policy and predates_run(saved, model, path):
            return "it was written before the model's run began"
        return None
    if not normalizer.mean:
        return "it normalizes rewards only"
    if evidence.normalized is False:
        return "the model shows no sign of having been trained with VecNormalize"
    return f"it has seen {normalizer.count:,.0f} observations, the model {saved.attribute('num_timesteps')} steps"


def _no_normalizer_findings(
    saved: SavedModel, unused: Sequence[Path], evidence: NormalizationEvidence, *, settled: bool
) -> list[Finding]:
    fix = "If training used VecNormalize, name its file as source.vecnormalize; if not, set that key to none."
    if unused:
        reason = "was trained without VecNormalize" if evidence.normalized is False else "has no claim to them"
        message = f"Statistics lie unused beside the model: {_names(unused)}. By what it records, it {reason}. {fix}"
        return [Finding("vecnormalize-unused", "warning", message)]
    if settled:
        return []
    if evidence.suspected:
        message = f"The last observation in {saved.label} looks normalized, but no statistics lie beside it. {fix}"
        return [Finding("vecnormalize-suspected", "warning", message)]
    if evidence.normalized is None:
        message = f"This kind of model does not record whether observations were normalized. {fix}"
        return [Finding("vecnormalize-unrecorded", "note", message)]
    return []


def _ask_for_file(reason: str, hint: str = "the file") -> MissingKeyError:
    reason += " Write `none` if observations were not normalized."
    return MissingKeyError(reason, {"source.vecnormalize": f"{BLANK}  # {hint}, or none"})


def _as_given(path: Path, saved: SavedModel) -> str:
    """`path` as seen from the folder of the model that the user named, if it lies there."""
    folder = Path(saved.label).absolute().parent
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _names(files: Sequence[Path]) -> str:
    return listing((path.name for path in files), 5)


def _shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{key} {list(shape)}".strip() for key, shape in shapes.items())
