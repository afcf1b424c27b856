"""Telling a file that torch wrote, without opening what is in it."""

from pathlib import Path
from typing import Literal

from bridge.checkpoints.archives import ZIP_MAGIC, zip_names
from bridge.checkpoints.torch_files import starts_as_torch_zip
from bridge.files import peek

ProgramKind = Literal["TorchScript", "torch.export"]

_LEGACY_MAGIC = b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
_PROGRAM_MEMBERS: dict[str, ProgramKind] = {
    "constants.pkl": "TorchScript",
    "archive_format": "torch.export",
    "serialized_exported_program.json": "torch.export",
}


def recognize(path: Path) -> bool:
    """Whether `path` is from torch.save, TorchScript, torch.export or safetensors."""
    start = peek(path, 512)
    if start.startswith(ZIP_MAGIC):
        return starts_as_torch_zip(start) or "data.pkl" in _members(path) or program_kind(path) is not None
    return _LEGACY_MAGIC in start[:32] or is_safetensors(start)


def is_safetensors(start: bytes) -> bool:
    """Whether a file starts with the 8-byte length of a JSON header, and then that header."""
    return start[4:10] == b'\0\0\0\0{"'


def program_kind(path: Path) -> ProgramKind | None:
    """The kind of program that `path` holds, or None if it holds only data."""
    members = _members(path)
    for member, kind in _PROGRAM_MEMBERS.items():
        if member in members:
            return kind
    return None


def _members(path: Path) -> list[str]:
    """The names in a zip, without the one folder that torch puts around them."""
    return [name.split("/", 1)[-1] for name in zip_names(path) or ()]
