"""Which framework a path belongs to. Nothing here imports torch."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from bridge.checkpoints.archives import is_packed, unpack
from bridge.errors import InputError
from bridge.files import is_lfs_pointer, peek, read_bytes, scratch_folder
from bridge.files.tracking import watch
from bridge.profile import Source
from bridge.sources.table import FRAMEWORKS, Framework


def recognize(path: Path) -> Framework | None:
    return next((row for row in FRAMEWORKS if row.module("find").recognize(path)), None)


def recognize_run(folder: Path) -> Framework | None:
    """The framework of a plain folder of numbered checkpoint folders. As one model, it stands for the latest."""
    return next(
        filter(None, (recognize(inner) for inner in folder.glob("checkpoint[_-][0-9]*") if inner.is_dir())), None
    )


@contextlib.contextmanager
def located(source: Source) -> Iterator[tuple[Framework, Path]]:
    """The framework and the path to read. An archive of a checkpoint is unpacked for the length of the block."""
    path = source.checkpoint
    named = next((row for row in FRAMEWORKS if row.name == source.framework), None)
    if not path.is_dir() and (len(peek(path)) < 64 or is_lfs_pointer(path)):
        read_bytes(path)  # Says why: missing, empty, unreadable or a Git LFS pointer.
    found = named if named and named.module("find").recognize(path) else recognize(path)
    if found or not is_packed(path):
        yield named or found or recognize_run(path) or _unknown(path), path
        return
    with scratch_folder() as folder:
        inner = folder / path.name
        unpack(path, inner)
        with watch(None):
            try:
                while not (found := recognize(inner) or recognize_run(inner)) and (deeper := _way_in(inner)):
                    inner = deeper
                yield named or found or _unknown(inner), inner
            except InputError as error:
                error.args = (str(error).replace(str(folder), str(path.parent)),)
                raise


def _way_in(folder: Path) -> Path | None:
    """An archive's one checkpoint, or else its one folder or file, whatever notes and thumbnails lie beside it."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    if len(known := [entry for entry in entries if recognize(entry)]) > 1:
        raise InputError(
            f"{folder} holds {len(known)} checkpoints, such as {known[0].name} and {known[1].name}. Unpack it, and "
            "convert the folder or one of them.",
            code="unknown-checkpoint",
        )
    choices = known or [entry for entry in entries if entry.is_dir()] or entries
    return choices[0] if len(choices) == 1 else None


def _unknown(path: Path) -> Framework:
    what = "is damaged, or is no checkpoint that we know"
    if path.is_dir():
        what = "holds no checkpoint that we know, or one that was only partly copied"
        for pointer in filter(is_lfs_pointer, itertools.islice(path.glob("*"), 1000)):
            read_bytes(pointer)
    raise InputError(
        f"{path} {what}. Point at an RLlib checkpoint, trial or experiment, an SB3 zip, a Sample Factory experiment, "
        "a torch file or an ONNX file, or set source.framework in a profile.",
        code="unknown-checkpoint",
    )
