"""The files around a model that may hold its VecNormalize statistics, going by their names.

A folder may hold thousands of models and gain more each night. So the usual names are looked up without listing it,
and a conversion depends only on names that could be meant for this model.
"""

import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from bridge.files import list_names, peek
from bridge.files.tracking import find
from bridge.sources.sb3.find import STEP_NAME, model_name
from bridge.sources.sb3.zoo import ZooRun

# As CheckpointCallback names its statistics: the run, and the step.
STEP_FILE = re.compile(r"(.*)_vecnormalize_(\d+)_steps\.pkl")
_SPELLINGS = ("vecnormalize", "vec_normalize")
_GENERIC_WORDS = r"pkl|pickle|vec|norm(?:ali[sz](?:ation|er|e))?|stat(?:istic)?s|env|model|[\W_]"
# Any name with .pkl, .pickle or "norm" in it, but for a replay buffer, a zip or an ONNX file.
_PICKLE_NAME = re.compile(r"(?i)(?!.*replay_buffer)(?=.*(\.pkl|\.pickle|norm))(?!.*\.(zip|onnx)$)")
_ZIP_NAME = re.compile(r"(?i).*\.zip$")
_USUAL_NAME = re.compile(r"(?i)(?!\._).*vec.?normalize.*\.pkl$")
_PICKLE_START = re.compile(rb"(?s)\x80.*VecNorm")


def step_file(model: Path) -> Path | None:
    """The statistics that CheckpointCallback saved under this model's run and step."""
    numbered = STEP_NAME.fullmatch(model_name(model))
    if not numbered:
        return None
    found = find(model.absolute().parent, glob.escape(f"{numbered[1]}_vecnormalize_{numbered[2]}_steps.pkl"))
    return found[0] if found else None


def usual_files(model: Path, zoo: ZooRun) -> Iterator[Path]:
    """The files of the most usual names, found without listing a folder. Those with the model's name come first."""
    name = model_name(model)
    for word in _SPELLINGS:
        for stem in (f"{name}_{word}", f"{word}_{name}", f"{name}.{word}"):
            yield from find(model.absolute().parent, glob.escape(f"{stem}.pkl"))
    for folder in _folders(model, zoo):
        for word in _SPELLINGS:
            yield from find(folder, f"{word}.pkl")


def named_files(model: Path, zoo: ZooRun) -> list[Path]:
    """The VecNormalize files that are named for the model. One that comes or goes makes the conversion stale."""
    names = _names_meant_for(model)
    files = []
    for folder in _folders(model, zoo):
        files += _only_statistics(find(folder, names))
    return files


def all_files(model: Path, zoo: ZooRun) -> list[Path]:
    """Every VecNormalize file near the model. They may come and go without making the conversion stale."""
    files = []
    for folder in _folders(model, zoo):
        files += _only_statistics(folder / name for name in _matching_names(folder, _PICKLE_NAME))
    return files


def other_models(model: Path) -> list[str]:
    """The names of the zips beside it, without their suffix."""
    return [name[:-4] for name in _matching_names(model.absolute().parent, _ZIP_NAME) if name != model.name]


def distinctive_part(name: str) -> str:
    """A file's name without the words that say what kind of file it is: `walker` for `walker_vecnormalize.pkl`."""
    return re.sub(_GENERIC_WORDS, "", name.lower())


def _folders(model: Path, zoo: ZooRun) -> list[Path]:
    folder = model.absolute().parent
    folders = [folder / model_name(model), folder]
    if zoo.folder and zoo.folder.parent == folder:
        folders.insert(1, zoo.folder)
    return list(dict.fromkeys(folders))


def _matching_names(folder: Path, pattern: re.Pattern[str]) -> list[str]:
    return sorted(filter(pattern.match, list_names(folder)))


def _only_statistics(files: Iterable[Path]) -> list[Path]:
    """The pickles of a VecNormalize. A damaged file of a usual name counts, so that it is reported."""
    return [path for path in files if _USUAL_NAME.match(path.name) or _PICKLE_START.match(peek(path, 200))]


def _names_meant_for(model: Path) -> re.Pattern[str]:
    """Names made only of generic words, and of the whole words and numbers in the model's own name."""
    choices = []
    for word in sorted(set(re.findall(r"[^\W\d_]+|\d+", model_name(model).lower()))):
        if word.isdigit():
            choices.append(rf"(?<!\d){word}(?!\d)")
        elif distinctive_part(word):
            choices.append(rf"(?<![^\W\d_]){word}(?![^\W\d_])")
    choices.append(_GENERIC_WORDS)
    return re.compile(f"(?i)(?:{'|'.join(choices)})+$")
