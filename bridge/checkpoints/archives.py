"""Zip and tar files, with limits on what they may unpack to."""

import contextlib
import gzip
import io
import re
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from bridge.checkpoints.damage import damaged_file
from bridge.errors import InputError
from bridge.files import MAX_FILE_BYTES, peek, read_bytes, write_atomically

MAX_MEMBERS = 100_000
MAX_RATIO = 200
ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b"
_UTF8_FLAG = 0x800


class Archive:
    """A zip file held in memory. `names` lists its files, which unpack to `size` bytes."""

    def __init__(self, data: bytes, label: str, *, max_members: int = MAX_MEMBERS) -> None:
        self.label = label
        try:
            self._zip = _open_zip(io.BytesIO(data))
        except Exception as error:
            raise damaged_file(label, "an archive", error) from error
        members = [member for member in self._zip.infolist() if not member.filename.endswith(("/", "\\"))]
        self.size = sum(member.file_size for member in members)
        _check_size(label, len(members), self.size, len(data), max_members)
        self.names = [member.filename for member in members]

    def read(self, name: str) -> bytes:
        """The contents of one file."""
        try:
            member = self._zip.getinfo(name)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # No limit holds on the others.
                raise ValueError("a compression other than deflate")
            with self._zip.open(member) as file:
                return file.read(member.file_size + 1)
        except Exception as error:
            raise damaged_file(self.label, "an archive", error) from error

    def decoded_name(self, name: str) -> str:
        """A file's name as its author typed it. Finder and `zip` write names in UTF-8 without saying so."""
        if not self._zip.getinfo(name).flag_bits & _UTF8_FLAG:
            with contextlib.suppress(UnicodeError):
                return name.encode("cp437").decode()
        return name


def zip_names(path: Path) -> list[str] | None:
    """The names in a zip file, from its index alone. None for any other file, and for one that is cut off."""
    if peek(path).startswith(ZIP_MAGIC):
        with contextlib.suppress(Exception), _open_zip(path) as archive:  # All of zipfile's failures mean the same.
            return archive.namelist()
    return None


def is_packed(path: Path) -> bool:
    """Whether a file starts as a zip, tar or gzip file does."""
    start = peek(path, 512)
    return start.startswith((ZIP_MAGIC, _GZIP_MAGIC)) or _is_tar(start)


def unpack(path: Path, folder: Path) -> None:
    """Write the regular files of a zip, tar or gzip file into `folder`, and nowhere else."""
    for name, data in _members(path):
        inner = inner_path(name, path)
        if inner.parts[0] == "__MACOSX" or inner.name.startswith("._") or inner.name == ".DS_Store":
            continue
        write_atomically(folder / inner, data)


def inner_path(name: str, holder: Path) -> Path:
    """A file's `name` in the archive or folder `holder`, as a relative path that stays inside on every system."""
    parts = [part for part in re.split(r"[\\/]", name) if part not in ("", ".")]
    is_absolute = name.startswith(("/", "\\")) or ":" in name[:2]
    goes_up = any(part.strip(". ") == "" for part in parts)
    if is_absolute or goes_up or not parts:
        message = f"{holder} names {name!r}, which lies outside it. Check where it came from."
        raise InputError(message, code="unsafe-path")
    return Path(*(part.replace(":", "_") for part in parts))


def _open_zip(file: Path | io.BytesIO) -> zipfile.ZipFile:
    """Where a zip of zips is cut off, as SB3's can be, zipfile finds an inner one's index and opens that instead."""
    archive = zipfile.ZipFile(file)
    if all(member.header_offset for member in archive.infolist()):
        archive.close()
        raise zipfile.BadZipFile("its index is missing")
    return archive


def _is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    data = read_bytes(path)
    if data.startswith(ZIP_MAGIC):
        archive = Archive(data, str(path))
        for name in archive.names:
            yield archive.decoded_name(name), archive.read(name)
        return
    try:
        plain = _gunzip(data, str(path)) if data.startswith(_GZIP_MAGIC) else data
        if not _is_tar(plain):
            yield path.stem, plain
            return
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as tar:
            total = 0
            for count, member in enumerate(tar, 1):
                total += member.size
                _check_size(str(path), count, total, len(data))
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, file.read()
            # tarfile takes a cut between two members for the end.
            if plain[tar.offset : tar.offset + tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it has no end mark")
    except InputError:
        raise
    except Exception as error:
        raise damaged_file(str(path), "an archive", error) from error


def _gunzip(data: bytes, label: str) -> bytes:
    """tarfile would inflate a header of any length before showing us its member."""
    plain = io.BytesIO()
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        while plain.write(file.read(1 << 20)):
            _check_size(label, 1, plain.tell(), len(data))
    return plain.getvalue()


def _check_size(label: str, members: int, unpacked: int, packed: int, max_members: int = MAX_MEMBERS) -> None:
    if members > max_members or unpacked > min(MAX_FILE_BYTES, max(64 << 20, MAX_RATIO * packed)):
        raise InputError(
            f"{label} unpacks to {unpacked >> 20:,} MiB or more, in {members:,} files. The limit is {MAX_RATIO} times "
            f"its own size, {MAX_FILE_BYTES >> 30} GiB and {MAX_MEMBERS:,} files. Check where it came from.",
            code="too-large",
        )
