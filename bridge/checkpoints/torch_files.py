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
# numpy's code for the type of each of torch's storage classes.
_DTYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": "<u2",
    "BoolStorage": "?",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
}


def read_torch_file(path: Path) -> Any:
    """The value in a torch file or a plain pickle; see `load_torch_file`."""
    return load_torch_file(read_bytes(path), str(path))


def starts_as_torch_zip(start: bytes) -> bool:
    """Whether these first bytes are those of a torch zip, and not of a zip that holds a torch file.

    The name of the first member tells, which even a half-copied zip has.
    """
    name_length = int.from_bytes(start[26:28], "little")
    name = start[30 : 30 + name_length]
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
    if data.startswith(ZIP_MAGIC):
        return _load_zip(Archive(data, label), label)
    return _load_legacy(data, label)


def decode_numbers(data: bytes | memoryview, dtype: str) -> Array:
    """Raw bytes as a flat array. `<u2` stands for bfloat16, which numpy lacks: it is the upper half of a float32."""
    values = np.frombuffer(data, dtype)
    if dtype == "<u2":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values


def _load_zip(archive: Archive, label: str) -> Any:
    pickles = [name for name in archive.names if name.partition("/")[2] == "data.pkl"]
    if not pickles:
        raise InputError(f"{label} is a zip file, but not one that torch.save wrote. Check the path.")
    folder = pickles[0].removesuffix(".pkl")
    storages: dict[str, Array] = {}

    def storage(persistent_id: Any) -> Array | None:
        dtype, key = _dtype_of(persistent_id[1]), str(persistent_id[2])
        if dtype and key not in storages:
            storages[key] = decode_numbers(archive.read(f"{folder}/{key}"), dtype)
        return storages.get(key)

    return load_pickle(archive.read(pickles[0]), label, storage, archive.size)


def _load_legacy(data: bytes, label: str) -> Any:
    """Five pickles in a row (magic number, protocol, system, value, storage keys), then each storage's numbers."""
    stream = io.BytesIO(data)
    first = load_pickle(stream, label)
    if not (isinstance(first, int) and first == _LEGACY_MAGIC):
        return first
    storages: dict[str, tuple[str, Array]] = {}
    room = len(data)

    def storage(persistent_id: Any) -> Array:
        """The numbers follow the pickle, so tensors are views of arrays that are filled afterwards."""
        nonlocal room
        dtype, key, count = _dtype_of(persistent_id[1]), str(persistent_id[2]), int(persistent_id[4])
        if key not in storages:
            room -= count
            if room < 0 or not dtype:
                raise ValueError("a storage is larger than the file, or of an unknown type")
            storages[key] = dtype, np.zeros(count, decode_numbers(b"", dtype).dtype)
        return storages[key][1]

    _protocol, _system, value, keys = (load_pickle(stream, label, storage, len(data)) for _ in range(4))
    try:
        for key in keys:
            dtype, array = storages.pop(key)
            stream.read(8)  # The count, again.
            numbers = stream.read(array.size * np.dtype(dtype).itemsize)
            array[:] = decode_numbers(numbers, dtype).reshape(array.shape)
        if storages:
            raise ValueError("a storage has no data")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{label} is cut off or damaged. Copy or save it again.", code="damaged-file") from error
    return value


def _dtype_of(storage_class: Any) -> str | None:
    if isinstance(storage_class, Record):
        return _DTYPES.get(storage_class.short_name)
    return None
