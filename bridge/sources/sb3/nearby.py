"""The files around a model that may hold its statistics, going by their names.

A folder may hold thousands of models and gain more each night. So the usual names are looked up without listing it,
and a conversion is made to depend only on names that could be meant for this model.
"""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from bridge.files import peek
from bridge.files.tracking import find, watch
from bridge.sources.sb3.find import STEP_NAME, name_of
from bridge.sources.sb3.zoo import Zoo

STEP_FILE = re.compile(r"(.*)_vecnormalize_(\d+)_steps\.pkl")
_WORDS = ("vecnormalize", "vec_normalize")
_FILLER = r"pkl|pickle|vec|norm(?:ali[sz](?:ation|er|e))?|stat(?:istic)?s|env|model|[\W_]"
_PICKLES = re.compile(r"(?i)(?!.*replay_buffer)(?=.*(\.pkl|\.pickle|norm))(?!.*\.(zip|onnx)$)")
_ZIPS = re.compile(r"(?i).*\.zip$")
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


def named_files(model: Path, zoo: Zoo) -> list[Path]:
    """The VecNormalize files that are named for the model. One that comes or goes makes the conversion stale."""
    return _statistics(model, zoo, _names_for(model))


def all_files(model: Path, zoo: Zoo) -> list[Path]:
    with watch(None):
        return _statistics(model, zoo, _PICKLES)


def _statistics(model: Path, zoo: Zoo, names: re.Pattern[str]) -> list[Path]:
    """A damaged file of a usual name counts, so that it is reported and not passed over."""
    files = [path for folder in _folders(model, zoo) for path in find(folder, names)]
    return [path for path in files if _USUAL.match(path.name) or re.match(rb"(?s)\x80.*VecNorm", peek(path, 200))]


def _names_for(model: Path) -> re.Pattern[str]:
    """Names made only of words for statistics, and of the words and numbers in the model's own name."""
    words = sorted(word for word in set(re.findall(r"[^\W\d_]+|\d+", name_of(model).lower())) if plain(word))
    own = [rf"(?<!\d){word}(?!\d)" if word.isdigit() else rf"(?<![^\W\d_]){word}(?![^\W\d_])" for word in words]
    return re.compile(f"(?i)(?:{'|'.join([*own, _FILLER])})+$")


def other_models(model: Path) -> list[str]:
    """The names of the zips beside it."""
    with watch(None):
        return [path.name[:-4] for path in find(model.absolute().parent, _ZIPS) if path.name != model.name]


def plain(name: str) -> str:
    """A file's name without the words that say what kind of file it is."""
    return re.sub(_FILLER, "", name.lower())


def _folders(model: Path, zoo: Zoo) -> list[Path]:
    folder = model.absolute().parent
    return list(dict.fromkeys([folder / name_of(model), zoo.folder or folder, folder]))
