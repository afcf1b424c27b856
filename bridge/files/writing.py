"""Writing files whole or not at all, and temporary folders."""

import contextlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from bridge.errors import InputError
from bridge.files.reading import error_reason


class _WriteError(InputError):
    """`path` could not be written, for the system's `reason`."""

    code = "cannot-write"

    def __init__(self, message: str, *, path: Path = Path(), reason: str = "") -> None:
        super().__init__(message)
        self.path = path
        self.reason = reason


def write_atomically(path: Path, data: bytes, *, flush: bool = True) -> None:
    """Write `data` to a partial file beside `path`, which takes that name only once it is whole.

    Unity ignores files that start with a dot or end in .tmp, so it never imports a half-written model. With `flush`,
    the data is on the disk before the name is taken.
    """
    partial = path.parent / f"{_partial_prefix(path)}.{os.urandom(4).hex()}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            file.write(data)
            if flush:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, ValueError) as error:
        reason = error_reason(error)
        message = f"Cannot write {path}: {reason}. Nothing was changed. Free some space or choose another place."
        raise _WriteError(message, path=path, reason=reason) from error
    finally:
        with contextlib.suppress(OSError, ValueError):
            partial.unlink()


def remove_partial_files(paths: Iterable[Path]) -> None:
    """Remove what a process left behind that was killed while it wrote one of `paths`."""
    prefixes_by_folder: defaultdict[Path, set[str]] = defaultdict(set)
    for path in paths:
        prefixes_by_folder[path.parent].add(_partial_prefix(path))
    for folder, prefixes in prefixes_by_folder.items():
        with contextlib.suppress(OSError, ValueError):
            for partial in folder.glob(".*.????????.tmp"):
                if partial.name.rsplit(".", 2)[0] in prefixes:
                    partial.unlink()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. A failure to make it, or to write in it, is not mistaken for one of the output."""
    fix = "Free some space there, or set the environment variable TMPDIR to another folder."
    try:
        scratch = tempfile.TemporaryDirectory(prefix="mlagents-bridge-", ignore_cleanup_errors=True)
    except OSError as error:
        message = f"Cannot make a temporary folder: {error_reason(error)}. {fix}"
        raise InputError(message, code="cannot-write") from error
    with scratch as name:
        folder = Path(name)
        try:
            yield folder
        except _WriteError as error:
            if not error.path.is_relative_to(folder):
                raise
            raise InputError(f"Cannot write in {folder.parent}: {error.reason}. {fix}", code="cannot-write") from error


def _partial_prefix(path: Path) -> str:
    return f".{path.name[:100]}"
