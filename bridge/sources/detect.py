"""Which framework a path belongs to. Nothing here imports torch."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bridge.checkpoints.archives import PACKED_MAGIC, unpack
from bridge.dependencies import watch
from bridge.errors import InputError
from bridge.files import peek, read_bytes
from bridge.profile import Source
from bridge.sources.table import FRAMEWORKS, Framework


def recognise(path: Path) -> Framework | None:
    return next((row for row in FRAMEWORKS if row.module("find").recognise(path)), None)


@contextlib.contextmanager
def located(source: Source) -> Iterator[tuple[Framework, Path]]:
    """The framework and the path to read. An archive of a checkpoint is unpacked for the length of the block."""
    path = source.checkpoint
    named = next((row for row in FRAMEWORKS if row.name == source.framework), None)
    if not path.is_dir() and (len(peek(path)) < 64 or peek(path).startswith(b"version ")):
        read_bytes(path)  # Says why: missing, empty, unreadable or a Git LFS pointer.
    found = named if named and named.module("find").recognise(path) else recognise(path)
    if found or not peek(path).startswith(PACKED_MAGIC):
        yield named or found or _unknown(path), path
        return
    with tempfile.TemporaryDirectory() as folder:
        inner = Path(folder) / path.name
        unpack(path, inner)
        with watch(None):
            while not (found := recognise(inner)) and len(inside := _worth_trying(inner)) == 1:
                inner = inside[0]
            try:
                yield named or found or _unknown(path), inner
            except InputError as error:
                error.args = (str(error).replace(folder, str(path.parent)),)
                raise


def _worth_trying(folder: Path) -> list[Path]:
    entries = list(folder.iterdir()) if folder.is_dir() else []
    return entries if len(entries) == 1 else [entry for entry in entries if recognise(entry)]


def _unknown(path: Path) -> Framework:
    what = "holds no checkpoint that we know" if path.is_dir() else "is damaged, or is no checkpoint that we know"
    raise InputError(
        f"{path} {what}. Point at an RLlib checkpoint, trial or experiment, an SB3 zip, a Sample Factory experiment, "
        "a torch file or an ONNX file, or set source.framework in a profile.",
        code="unknown-checkpoint",
    )
