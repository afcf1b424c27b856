"""RL Zoo's record of a run, which says how the environment was wrapped."""

import re
from dataclasses import dataclass
from pathlib import Path

from bridge.dependencies import find
from bridge.files import peek, read_text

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
    found = [path for pattern in ("config.yml", "*/config.yml") for path in find(folder, pattern)]
    # A subfolder with a zip of its own is another run.
    found = [p for p in found if peek(p).startswith(_HEADER) and (p.parent == folder or not find(p.parent, "*.zip"))]
    if len(found) != 1:
        return Zoo()
    settings = {key: text.strip(" -\n") for key, text in _ENTRY.findall(read_text(found[0], 1 << 20))}
    normalize, frames = settings.get("normalize", "false"), settings.get("frame_stack", "")
    wrappers = re.findall(r"\w\.([A-Z]\w*)", f"{settings.get('env_wrapper')} {settings.get('vec_env_wrapper')}")
    normalized = True if normalize != "false" and not re.search(r"norm_obs\W+false", normalize.lower()) else None
    return Zoo(found[0].parent, normalized, int(frames) if re.fullmatch(r"\d{1,4}", frames) else 1, tuple(wrappers))
