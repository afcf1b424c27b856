"""RL Zoo's record of a run, which says how the environment was wrapped."""

import re
from dataclasses import dataclass
from pathlib import Path

from bridge.files import peek, read_text
from bridge.files.tracking import find
from bridge.sources.sb3.find import few_entries, name_of

_HEADER = b"!!python/object/apply:collections.OrderedDict"
_ENTRY = re.compile(r"^(?:- | {2})- - (\w+)\n((?: {4}.*\n)+)", re.MULTILINE)


@dataclass(frozen=True)
class Zoo:
    """`folder` holds the run's settings and statistics. `normalized` is None where the settings leave it open."""

    folder: Path | None = None
    normalized: bool | None = None
    frames: int = 1
    wrappers: tuple[str, ...] = ()


def read_zoo(model: Path) -> Zoo:
    """A run keeps `config.yml` in a subfolder named after the environment; one on the Hub, beside the zip."""
    folder = model.absolute().parent
    # Its own names are <environment>_<number>/<environment>.zip. Where both were changed, any subfolder may be it.
    names = [".", name_of(model), *(folder.name[:at] for at, mark in enumerate(folder.name) if mark == "_" and at)]
    found = {path for name in names for path in find(folder / name, "config.yml")}
    found |= {folder / name / "config.yml" for name in few_entries(folder)}
    found = {path for path in found if peek(path).startswith(_HEADER)}
    # A subfolder with a zip of its own is another run.
    found = {path for path in found if path.parent == folder or not any(path.parent.glob("*.zip"))}
    if len(found) != 1:
        return Zoo()
    config = found.pop()
    settings = {key: text.strip(" -\n") for key, text in _ENTRY.findall(read_text(config, 1 << 20))}
    normalize, frames = settings.get("normalize", "false"), settings.get("frame_stack", "")
    wrappers = re.findall(r"\w\.([A-Z]\w*)", f"{settings.get('env_wrapper')} {settings.get('vec_env_wrapper')}")
    normalized = True if normalize != "false" and not re.search(r"norm_obs\W+false", normalize.lower()) else None
    return Zoo(config.parent, normalized, int(frames) if re.fullmatch(r"\d{1,4}", frames) else 1, tuple(wrappers))
