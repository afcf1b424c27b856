"""The files around a model that may hold its statistics, going by their names.

A folder may hold thousands of models and gain more each night. So the usual names are looked up without listing it,
and a conversion is made to depend only on names that could be meant for this model.
"""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from bridge.dependencies import find, watch
from bridge.files import peek
from bridge.sources.sb3.find import STEP_NAME, name_of
from bridge.sources.sb3.zoo import Zoo

STEP_FILE = re.compile(r"(.*)_vecnormalize_(\d+)_steps\.pkl")
_WORDS = ("vecnormalize", "vec_normalize")
_FILLER = r"pkl|pickle|vec|norm(?:ali[sz](?:ation|er|e))?|stat(?:istic)?s|env|model|[\W_]"
_PICKLES = re.compile(r"(?i)(?!.*replay_buffer)(?=.*(\.pkl|\.pickle|norm))(?!.*\.(zip|onnx)$)")
_USUAL = re.compile(r"(?i)(?!\._).*vec.?normalize.*\.pkl$")


def step_file(model: Path) -> Path | None:
    """The statistics that CheckpointCallback saved with this model."""
    if not (numbered := STEP_NAME.fullmatch(name_of(model))):
        return None
    name = f"{numbered[1]}_vecnormalize_{numbered[2]}_steps.pkl"
    return next(iter(find(model.absolute().parent, glob.escape(name))), None)


def usual_files(model: Path, zoo: Zoo) -> Iterator[Path]:
    """Those with the model's name in theirs come first."""
    own = [form.format(name_of(model), word) for word in _WORDS for form in ("{0}_{1}", "{1}_{0}", "{0}.{1}")]
    places = [(model.absolute().parent, name) for name in own]
    for folder, name in places + [(folder, word) for folder in _folders(model, zoo) for word in _WORDS]:
        yield from find(folder, glob.escape(f"{name}.pkl"))


def all_files(model: Path, zoo: Zoo) -> list[Path]:
    """Every VecNormalize file, the likeliest first. A damaged one of a usual name counts, so that it is reported."""
    with watch(None):
        files = [path for folder in _folders(model, zoo) for path in find(folder, _PICKLES)]
    files = [one for one in files if _USUAL.match(one.name) or re.match(rb"(?s)\x80.*VecNorm", peek(one, 200))]
    meant = names_for(model)
    return sorted(files, key=lambda path: not meant.match(path.name))


def expect_files(model: Path, zoo: Zoo) -> None:
    """Make the conversion stale once a file that is named for the model comes or goes."""
    for folder in _folders(model, zoo):
        find(folder, names_for(model))


def names_for(model: Path) -> re.Pattern[str]:
    """Names made only of words for statistics, and of the words and numbers in the model's own name."""
    words = sorted(word for word in set(re.findall(r"[^\W\d_]+|\d+", name_of(model).lower())) if plain(word))
    own = [rf"(?<!\d){word}(?!\d)" if word.isdigit() else rf"(?<![^\W\d_]){word}(?![^\W\d_])" for word in words]
    return re.compile(f"(?i)(?:{'|'.join([*own, _FILLER])})+$")


def other_models(model: Path) -> list[str]:
    """The names of the zips beside it."""
    with watch(None):
        return [path.name[:-4] for path in find(model.absolute().parent, "*.zip") if path.name != model.name]


def plain(name: str) -> str:
    """A file's name without the words that say what kind of file it is."""
    return re.sub(_FILLER, "", name.lower())


def _folders(model: Path, zoo: Zoo) -> list[Path]:
    folder = model.absolute().parent
    return list(dict.fromkeys([folder / name_of(model), zoo.folder or folder, folder]))
