"""Zip and tar files, with limits on what they may unpack to."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from bridge.errors import InputError
from bridge.files import MAX_FILE_BYTES, read_bytes, write_atomically

MAX_MEMBERS = 100_000
MAX_RATIO = 200
ZIP_MAGIC = b"PK\x03\x04"
PACKED_MAGIC = (ZIP_MAGIC, b"\x1f\x8b")


class Archive:
    """A zip file held in memory. `names` lists its files."""

    def __init__(self, data: bytes, label: str) -> None:
        self.label = label
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except Exception as error:
            raise _damaged(label, error) from error
        members = [member for member in self._zip.infolist() if not member.filename.endswith("/")]
        _limit(label, len(members), sum(member.file_size for member in members), len(data))
        self.names = [member.filename for member in members]

    def read(self, name: str) -> bytes:
        try:
            member = self._zip.getinfo(name)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # No limit holds on the others.
                raise ValueError("a compression other than deflate")
            with self._zip.open(member) as file:
                return file.read(member.file_size + 1)
        except Exception as error:
            raise _damaged(self.label, error) from error


def unpack(path: Path, folder: Path) -> None:
    """Write the regular files of a zip or tar file into `folder`, and nowhere else."""
    for name, data in _members(path):
        parts = [part for part in re.split(r"[\\/]", name) if part not in ("", ".")]
        if (
            name.startswith(("/", "\\"))
            or not parts
            or any(part.strip(". ") == "" for part in parts)
            or ":" in name[:2]
        ):
            raise InputError(
                f"{path} holds {name!r}, which points outside the archive. Check where it came from.",
                code="unsafe-path",
            )
        if parts[0] != "__MACOSX" and not parts[-1].startswith("._") and parts[-1] != ".DS_Store":
            write_atomically(folder.joinpath(*(part.replace(":", "_") for part in parts)), data)


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    data = read_bytes(path)
    if data.startswith(ZIP_MAGIC):
        archive = Archive(data, str(path))
        yield from ((name, archive.read(name)) for name in archive.names)
        return
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            total = 0
            for count, member in enumerate(tar, 1):
                total += member.size
                _limit(str(path), count, total, len(data))
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, file.read()
    except InputError:
        raise
    except Exception as error:
        raise _damaged(str(path), error) from error


def _limit(label: str, members: int, unpacked: int, packed: int) -> None:
    if members > MAX_MEMBERS or unpacked > min(MAX_FILE_BYTES, max(64 << 20, MAX_RATIO * packed)):
        raise InputError(
            f"{label} unpacks to {unpacked >> 20:,} MiB in {members:,} files. The limit is {MAX_RATIO} times its own "
            f"size, {MAX_FILE_BYTES >> 30} GiB and {MAX_MEMBERS:,} files. Check where it came from.",
            code="too-large",
        )


def _damaged(label: str, error: Exception) -> InputError:
    message = f"{label} is cut off, damaged or not an archive ({str(error)[:100]}). Copy or save it again."
    return InputError(message, code="damaged-file")
