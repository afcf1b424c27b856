"""What a conversion looked at, so that a later run can tell whether any of it has changed."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

# Recorded as the pattern of a search, which then finds where a link leads. No name holds a slash.
_LINK_TARGET = "//"


@dataclass
class Dependencies:
    """What one conversion depended on.

    `files` maps each file read to its digest. `searches` holds each folder and pattern, with what was found.
    They are not `complete` if the conversion also used something that cannot be checked, such as another program.
    """

    files: dict[str, str] = field(default_factory=dict)
    searches: list[tuple[str, str, list[str]]] = field(default_factory=list)
    complete: bool = True

    def add_file(self, path: Path, data: bytes | None = None) -> None:
        """Record a file, which holds `data` if that is known. Of several readings, the first is the one to outdate."""
        name = str(path.absolute())
        if name not in self.files:
            self.files[name] = _digest_file(path) if data is None else digest(data)

    def add_search(self, folder: Path, pattern: str) -> list[str]:
        """Search a folder, and record the names found."""
        found = _search(folder, pattern)
        self.searches.append((str(folder.absolute()), pattern, found))
        return found

    def unchanged(self) -> bool:
        """Whether every search still finds the same names, and every file still has the same contents."""
        try:
            for folder, pattern, found in self.searches:
                if _search(Path(folder), pattern) != found:
                    return False
            for path, known in self.files.items():
                if not Path(path).is_file() or _digest_file(Path(path)) != known:
                    return False
        except (OSError, ValueError, NotImplementedError, re.error):
            return False
        return True


_current: ContextVar[Dependencies | None] = ContextVar("dependencies", default=None)


@contextlib.contextmanager
def watch(seen: Dependencies | None) -> Iterator[None]:
    """Record in `seen` every `find`, and every file read through `bridge.files`. None pauses the recording."""
    token = _current.set(seen)
    try:
        yield
    finally:
        _current.reset(token)


def note_file(path: Path, data: bytes) -> None:
    """Record that the conversion depends on `path`, which holds `data`."""
    if seen := _current.get():
        seen.add_file(path, data)


def note_link(path: Path) -> None:
    """Record that the conversion depends on where `path` leads, since its files are read under their real names."""
    if seen := _current.get():
        seen.add_search(path, _LINK_TARGET)


def forget_under(folder: Path) -> None:
    """Drop what was recorded inside a temporary folder, which a later run will not have."""
    if seen := _current.get():
        seen.files = {path: known for path, known in seen.files.items() if not Path(path).is_relative_to(folder)}
        seen.searches = [search for search in seen.searches if not Path(search[0]).is_relative_to(folder)]


def find(folder: Path, pattern: str | re.Pattern[str]) -> list[Path]:
    """`folder.glob(pattern)`, sorted. Use it wherever a file that appears later would change the result.

    A regular expression is matched against the names in the folder.
    """
    if isinstance(pattern, re.Pattern):
        pattern = f"/{pattern.pattern}"  # Records mark a regular expression by a slash, with which no glob starts.
    seen = _current.get()
    found = seen.add_search(folder, pattern) if seen else _search(folder, pattern)
    return [folder / name for name in found]


def digest(data: bytes) -> str:
    """The SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def _digest_file(path: Path) -> str:
    """In pieces, since a checkpoint with its replay buffer may not fit in memory."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            hasher.update(piece)
    return hasher.hexdigest()


def _search(folder: Path, pattern: str) -> list[str]:
    if pattern == _LINK_TARGET:
        return [os.path.realpath(folder)]
    if pattern.startswith("/"):
        with contextlib.suppress(OSError):
            return sorted(filter(re.compile(pattern[1:]).match, os.listdir(folder)))  # noqa: PTH208 (far quicker)
        return []
    if not re.search(r"[*?[]", pattern):  # Python 3.12 would list the whole folder for one name.
        return [pattern] if os.path.exists(folder / pattern) else []  # noqa: PTH110 (never raises)
    paths = list(folder.glob(pattern))
    if pattern.endswith("/"):  # Python 3.10 would give files too.
        paths = [path for path in paths if path.is_dir()]
    return sorted(str(path.relative_to(folder)) for path in paths)
