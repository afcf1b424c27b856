"""Reading files, with errors that say what is wrong with them."""

import codecs
import contextlib
import json
import os
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.files.tracking import note_file
from bridge.version import PRODUCER

MAX_FILE_BYTES = 4 << 30
MAX_TEXT_BYTES = 256 << 20
_MAX_LINKS = 16
_LFS_POINTER = b"version https://git-lfs"


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The contents of a regular file that is neither empty, over `limit`, nor a Git LFS pointer."""
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.", code="missing-file")
        if not path.is_file():
            raise InputError(f"{path} is a folder or device, not a file. Check the path.", code="missing-file")
        if path.stat().st_size > limit:
            raise InputError(f"{path} is over the limit of {limit >> 20} MiB for such a file.", code="too-large")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        message = f"Cannot read {path}: {error_reason(error)}. Check the path and its permissions."
        raise InputError(message) from error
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


def list_names(folder: Path) -> list[str]:
    """The names in a folder, in no order, or none if it cannot be read. A conversion does not come to depend on it."""
    with contextlib.suppress(OSError, ValueError):
        return os.listdir(folder)  # noqa: PTH208 (several times quicker than iterdir)
    return []


def link_chain(path: Path) -> list[Path]:
    """`path` and, if it is a symbolic link, each path that it leads through. What belongs to it may lie beside any."""
    chain = [path]
    with contextlib.suppress(OSError):
        while chain[-1].is_symlink() and len(chain) < _MAX_LINKS:
            target = chain[-1].parent / chain[-1].readlink()
            chain.append(target.parent.resolve() / target.name)
    return chain


def is_lfs_pointer(path: Path) -> bool:
    """Whether Git LFS left a small text file in place of the real one."""
    return peek(path).startswith(_LFS_POINTER)


def is_converted(path: Path) -> bool:
    """Whether this is a model that this tool wrote."""
    # The producer's name follows the four bytes of the IR version and the name's own tag and length.
    return peek(path)[4:].startswith(PRODUCER.encode())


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
    """The text in a file, with the errors of `read_bytes`."""
    return decode_text(read_bytes(path, limit))


def parse_json(data: bytes, label: object) -> Any:
    """The value in a JSON file's bytes. `label` names the file in the error."""
    try:
        return json.loads(decode_text(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label} is not valid JSON ({error}). Copy or save it again.", code="damaged-file") from error


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> Any:
    """The value in a JSON file, with the errors of `read_bytes`."""
    return parse_json(read_bytes(path, limit), path)


def error_reason(error: Exception) -> str:
    """What the system said went wrong, without the error's number and path."""
    return getattr(error, "strerror", None) or str(error)
