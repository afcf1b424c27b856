"""Reading and writing files, with errors that say what is wrong with them."""

import codecs
import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.files.tracking import note_file

MAX_FILE_BYTES = 4 << 30
MAX_TEXT_BYTES = 256 << 20
_LFS_POINTER = b"version https://git-lfs"


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The contents of a regular file that is neither empty, over `limit`, nor a Git LFS pointer."""
    try:
        if not path.is_file():
            problem = "is a folder or device, not a file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Check the path.", code="missing-file")
        if path.stat().st_size > limit:
            raise InputError(f"{path} is over the limit of {limit >> 20} MiB for such a file.", code="too-large")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {_reason(error)}. Check the path and its permissions.") from error
    if not data:
        raise InputError(f"{path} is empty. Copy or save it again.", code="damaged-file")
    if data.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.", code="lfs-pointer")
    note_file(path, data)
    return data


def peek(path: Path, count: int = 64) -> bytes:
    """The first bytes of a regular file, or none if it cannot be read."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(count)
    return b""


def is_lfs_pointer(path: Path) -> bool:
    return peek(path).startswith(_LFS_POINTER)


def decode_text(data: bytes) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with or without a mark, or Windows-1252; any line ending."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif data[:4].count(0) == 2 and 0 in data[:2]:
        text = data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit))


def parse_json(data: bytes, label: object) -> Any:
    """The value in a JSON file's bytes. `label` names the file in the error."""
    try:
        return json.loads(decode_text(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label} is not valid JSON ({error}). Copy or save it again.", code="damaged-file") from error


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> Any:
    return parse_json(read_bytes(path, limit), path)


@contextlib.contextmanager
def staged(path: Path, data: bytes) -> Iterator[Path]:
    """Write `data` beside `path` and yield that file. It takes the name `path` only if the block succeeds.

    Unity ignores files that start with a dot or end in .tmp, so it never imports a half-written model.
    """
    draft = path.parent / f".{path.name[:100]}.{os.urandom(4).hex()}.tmp"
    try:
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        yield draft
        with _writing(path):
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    with staged(path, data):
        pass


def remove_drafts(paths: Iterable[Path]) -> None:
    """Remove the drafts of these files that a killed process left."""
    drafts = {(path.parent, f".{path.name[:100]}") for path in paths}
    for folder in {folder for folder, _ in drafts}:
        with contextlib.suppress(OSError, ValueError):
            for draft in folder.glob(".*.????????.tmp"):
                if (folder, draft.name.rsplit(".", 2)[0]) in drafts:
                    draft.unlink()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. A failure to make it, or to write in it, is not mistaken for one of the output."""
    fix = "Free some space there, or set the environment variable TMPDIR to another folder."
    try:
        scratch = tempfile.TemporaryDirectory(prefix="mlagents-bridge-", ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(f"Cannot make a temporary folder: {_reason(error)}. {fix}", code="cannot-write") from error
    with scratch as folder:
        try:
            yield Path(folder)
        except InputError as error:
            if error.code == "cannot-write" and folder in str(error) and isinstance(error.__cause__, OSError):
                error.args = (f"Cannot write in {Path(folder).parent}: {_reason(error.__cause__)}. {fix}",)
            raise


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot write {path}: {_reason(error)}. Nothing was changed. Free some space or choose another place.",
            code="cannot-write",
        ) from error


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
