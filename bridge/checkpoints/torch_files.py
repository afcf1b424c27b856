"""Files written by `torch.save`, in the zip form and the form before torch 1.6, read without torch."""

import contextlib
import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.archives import ZIP_MAGIC, Archive
from bridge.checkpoints.pickles import load_pickle
from bridge.checkpoints.records import Record
from bridge.errors import InputError
from bridge.files import peek, read_bytes

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_TYPES = {
    **{"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2", "Bool": "?"},
    **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"},
}


def read_torch_file(path: Path) -> Any:
    return load_torch_file(read_bytes(path), str(path))


def starts_as_torch_zip(start: bytes) -> bool:
    """By the name of its first member, which even a half-copied zip has. A zip that holds a torch file is none."""
    name = start[30 : 30 + int.from_bytes(start[26:28], "little")]
    return start.startswith(ZIP_MAGIC) and name.partition(b"/")[2] == b"data.pkl"


def peek_index(path: Path) -> bytes:
    """The start of the pickle in a torch zip, to tell by its words who saved it; none for any other file."""
    if starts_as_torch_zip(peek(path, 512)):
        # zipfile has many ways to fail, and all mean the same here.
        with (
            contextlib.suppress(Exception),
            zipfile.ZipFile(path) as archive,
            archive.open(archive.namelist()[0]) as file,
        ):
            return file.read(1 << 22)
    return b""


def load_torch_file(data: bytes, label: str) -> Any:
    """The saved value, with every tensor as a numpy array, whatever device it was on. A plain pickle is read too."""
    return _load_zip(Archive(data, label), label) if data.startswith(ZIP_MAGIC) else _load_legacy(data, label)


def decode_numbers(data: bytes | memoryview, dtype: str) -> Array:
    """`<u2` stands for bfloat16, which numpy lacks, and which is the upper half of a float32."""
    values = np.frombuffer(data, dtype)
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype == "<u2" else values


def _load_zip(archive: Archive, label: str) -> Any:
    index = next((name for name in archive.names if name.count("/") == 1 and name.endswith("/data.pkl")), None)
    if index is None:
        raise InputError(f"{label} is a zip file, but not one that torch.save wrote. Check the path.")
    storages: dict[str, Array] = {}

    def storage(described: Any) -> Array | None:
        kind, key = _kind(described[1]), str(described[2])
        if kind and key not in storages:
            storages[key] = _decode(archive.read(f"{index.removesuffix('.pkl')}/{key}"), kind)
        return storages.get(key)

    return load_pickle(archive.read(index), label, storage, archive.size)


def _load_legacy(data: bytes, label: str) -> Any:
    stream = io.BytesIO(data)
    first = load_pickle(stream, label)
    if not (isinstance(first, int) and first == _LEGACY_MAGIC):
        return first
    storages: dict[str, tuple[str, Array]] = {}
    room = len(data)

    def storage(described: Any) -> Array:
        """The numbers follow the pickle, so tensors are views of arrays that are filled afterwards."""
        nonlocal room
        kind, key, count = _kind(described[1]), str(described[2]), int(described[4])
        if key not in storages:
            room -= count
            if room < 0 or not kind:
                raise ValueError("a storage is larger than the file, or of an unknown type")
            storages[key] = kind, np.zeros(count, _decode(b"", kind).dtype)
        return storages[key][1]

    _protocol, _system, value, keys = (load_pickle(stream, label, storage, len(data)) for _ in range(4))
    try:
        for key in keys:
            kind, array = storages.pop(key)
            stream.read(8)
            array[:] = _decode(stream.read(array.size * np.dtype(_TYPES[kind]).itemsize), kind).reshape(array.shape)
        if storages:
            raise ValueError("a storage has no data")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{label} is cut off or damaged. Copy or save it again.", code="damaged-file") from error
    return value


def _kind(storage_class: Any) -> str:
    kind = storage_class.short_name.removesuffix("Storage") if isinstance(storage_class, Record) else ""
    return kind if kind in _TYPES else ""


def _decode(data: bytes, kind: str) -> Array:
    return decode_numbers(data, _TYPES[kind])
