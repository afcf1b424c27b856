"""RL Zoo's record of a run, which says how the environment was wrapped."""

import re
from dataclasses import dataclass
from pathlib import Path

from bridge.files import link_chain, peek, read_text
from bridge.files.tracking import find
from bridge.sources.sb3.find import model_name, small_folder_entries

# config.yml is an OrderedDict as PyYAML dumps one, and may hold any Python object. So it is searched, not loaded.
_HEADER = b"!!python/object/apply:collections.OrderedDict"
_SETTING = re.compile(r"^(?:- | {2})- - (\w+)\n((?: {4}.*\n)+)", re.MULTILINE)
# One wrapper or a list, each by its dotted name or as a class. A wrapper's arguments are indented further.
_WRAPPER = re.compile(r"^(?: {4}- (?:- )?| {6}- )(?:\? )?(?:&\w+ )?(?:!!python/name:)?[\w.]+\.(\w+)", re.MULTILINE)
# RL Zoo and VecNormalize take these by their truth, from YAML or from a string of Python.
_FALSE = r"(false|null|none|0)\b"


@dataclass(frozen=True)
class ZooRun:
    """`folder` holds the run's settings and statistics. `normalized` says that it had VecNormalize on observations."""

    folder: Path | None = None
    normalized: bool = False
    frames: int = 1
    wrappers: tuple[str, ...] = ()


def read_zoo_run(model: Path) -> ZooRun:
    """The settings of the run that `model` is from. They are all at their defaults if it is not from RL Zoo."""
    for place in reversed(link_chain(model)):
        if config := _find_config(place):
            return _read_config(config)
    return ZooRun()


def _read_config(config: Path) -> ZooRun:
    settings = dict(_SETTING.findall(read_text(config, 1 << 20)))
    normalize = settings.get("normalize", "false").strip(" -\n").lower()
    frames = settings.get("frame_stack", "").strip(" -\n")
    wrappers = _WRAPPER.findall(settings.get("env_wrapper", "") + settings.get("vec_env_wrapper", ""))
    return ZooRun(
        folder=config.parent,
        normalized=not re.search(rf"(^|norm_obs\W+){_FALSE}", normalize),
        frames=int(frames) if re.fullmatch(r"\d{1,4}", frames) else 1,
        wrappers=tuple(wrappers),
    )


def _find_config(model: Path) -> Path | None:
    """Find the run's `config.yml`: in a subfolder named after the environment or, from the Hub, beside the zip."""
    folder = model.absolute().parent
    # Its own names are <environment>_<number>/<environment>.zip.
    subfolders = [".", model_name(model)]
    for position, character in enumerate(folder.name):
        if character == "_" and position:
            subfolders.append(folder.name[:position])
    candidates: set[Path] = set()
    for name in subfolders:
        candidates.update(find(folder / name, "config.yml"))
    # Where both names were changed, any subfolder may be the one.
    for entry in small_folder_entries(folder):
        if not entry.is_file(follow_symlinks=False):  # A sweep's folder is mostly zips.
            candidates.add(folder / entry.name / "config.yml")

    configs = []
    for path in candidates:
        # A subfolder with a zip of its own is another run.
        if peek(path).startswith(_HEADER) and (path.parent == folder or not any(path.parent.glob("*.zip"))):
            configs.append(path)
    return configs[0] if len(configs) == 1 else None
