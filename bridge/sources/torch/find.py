"""Tell a file that torch wrote, without opening what is in it."""

from pathlib import Path
from typing import Literal

from bridge.checkpoints.archives import ZIP_MAGIC, zip_names
from bridge.checkpoints.torch_files import starts_as_torch_zip
from bridge.files import peek
from bridge.sources.table import Contents

_LEGACY_MAGIC = b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
Program = Literal["TorchScript", "torch.export"]
_PROGRAM_MEMBERS: dict[str, Program] = {
    "constants.pkl": "TorchScript",
    "archive_format": "torch.export",
    "serialized_exported_program.json": "torch.export",
}


def recognize(path: Path) -> bool:
    start = peek(path, 512)
    if start.startswith(ZIP_MAGIC):
        return starts_as_torch_zip(start) or "data.pkl" in (names := _members(path)) or bool(_kind(names))
    return _LEGACY_MAGIC in start[:32] or is_safetensors(start)


def survey(path: Path) -> Contents:
    return Contents()


def is_safetensors(start: bytes) -> bool:
    return start[4:10] == b'\0\0\0\0{"'


def program_kind(path: Path) -> Program | None:
    return _kind(_members(path))


def _kind(names: list[str]) -> Program | None:
    return next((kind for member, kind in _PROGRAM_MEMBERS.items() if member in names), None)


def _members(path: Path) -> list[str]:
    """Without the one folder that torch puts around them."""
    return [name.split("/", 1)[-1] for name in zip_names(path) or ()]
