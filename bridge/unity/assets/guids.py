"""Finding the file behind a guid, through the .meta files that Unity keeps beside every asset."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from bridge.errors import InputError
from bridge.files import read_text
from bridge.runtimes.project import find_project

MAX_PROJECT_FOLDERS = 100_000
MAX_LOOSE_FOLDERS = 500

PREFABS = (".prefab",)
MODELS = (".fbx", ".obj", ".blend", ".dae", ".3ds", ".dxf", ".max", ".ma", ".mb", ".glb", ".gltf", ".stl")
SCRIPTS = (".cs",)
TEXTURES = (".rendertexture", ".asset")


class Guids:
    """The assets around one file. Folders are listed and .meta files read only as far as a search needs."""

    def __init__(self, path: Path) -> None:
        self._folder = Path(os.path.realpath(path.parent))
        self._found: dict[tuple[tuple[str, ...], str | None], Path] = {}
        self._unread: dict[tuple[str, ...], Iterator[Path]] = {}
        self._listed: dict[tuple[Path, int], list[str]] = {}

    def find(self, guid: str, suffixes: tuple[str, ...]) -> Path | None:
        """The asset with this guid, among the files that end in one of `suffixes`."""
        unread = self._unread.setdefault(suffixes, self.files(suffixes))
        while (suffixes, guid) not in self._found:
            asset = next(unread, None)
            if asset is None:
                return None
            self._found.setdefault((suffixes, guid_of(asset)), asset)
        return self._found[suffixes, guid]

    def files(self, suffixes: tuple[str, ...]) -> Iterator[Path]:
        """The files that end in one of `suffixes`, nearest first."""
        for root, limit in self._roots:
            # Assets can be both a nearby folder and a project's root, with a different limit as each.
            if (root, limit) not in self._listed:
                self._listed[root, limit] = _list_files(root, limit)
            for file in self._listed[root, limit]:
                if file.lower().endswith(suffixes):
                    yield Path(file)

    @cached_property
    def _roots(self) -> list[tuple[Path, int]]:
        """The folders to search, each with the most subfolders to list."""
        folder = self._folder
        roots = [(folder, MAX_LOOSE_FOLDERS)]
        # An example copied out of its project keeps Scenes, Prefabs and Scripts side by side.
        if folder.name.lower() in ("scenes", "prefabs"):
            roots.append((folder.parent, MAX_LOOSE_FOLDERS))
        project = find_project(folder)
        if project:
            project_roots = [project / "Assets", project / "Packages", project / "Library" / "PackageCache"]
        else:
            project_roots = [parent for parent in (folder, *folder.parents) if parent.name == "Assets"][:1]
        return roots + [(root, MAX_PROJECT_FOLDERS) for root in project_roots]


def guid_of(asset: Path) -> str | None:
    """The guid in the .meta file beside an asset."""
    try:
        meta = read_text(asset.with_name(f"{asset.name}.meta"), 16 << 20)
    except InputError:
        return None  # An unreadable .meta file hides its asset, which the caller reports as not found.
    found = re.search(r"^guid: +['\"]?(\w+)", meta, re.MULTILINE)
    return found[1].lower() if found else None


def _list_files(root: Path, max_folders: int) -> list[str]:
    """The files under `root`, its own first, leaving out .meta files and the folders that Unity ignores."""
    found = []
    for folder, subfolders, files in islice(os.walk(root), max_folders):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and not name.endswith("~"))
        found += [f"{folder}{os.sep}{name}" for name in sorted(files) if not name.endswith(".meta")]
    return found
