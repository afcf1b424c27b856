"""Files written by `torch.save`, in the zip form and the form before torch 1.6, read without torch."""

import contextlib
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.archives import ZIP_MAGIC, Archive
from bridge.checkpoints.damage import damaged_file
from bridge.checkpoints.pickles import load_pickle
from bridge.checkpoints.records import Record
from bridge.errors import InputError
from bridge.files import peek, read_bytes

_PEEKED_BYTES = 1 << 22
_END_OF_PICKLE = re.compile(rb"\.PK(?:\x07\x08|\x03\x04)")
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
    start = peek(path, 512)
    if not starts_as_torch_zip(start):
        return b""
    if start[8:10] == bytes(2):  # Not compressed, as torch writes it. The zip's index may be very long.
        offset = 30 + int.from_bytes(start[26:28], "little") + int.from_bytes(start[28:30], "little")
        # The pickle's STOP is followed by the zip's next record.
        return _END_OF_PICKLE.split(peek(path, offset + _PEEKED_BYTES)[offset:], maxsplit=1)[0]
    # zipfile has many ways to fail, and all mean the same here.
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as file:
        return file.read(_PEEKED_BYTES)
    return b""


def load_torch_file(data: bytes, label: str) -> Any:
    """The saved value, with every tensor as a numpy array, whatever device it was on. A plain pickle is read too."""
    if data.startswith(ZIP_MAGIC):
        # Each tensor of a replay buffer is a member, and none is written to disk.
        return _load_zip(Archive(data, label, max_members=len(data)), label)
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

    return load_pickle(archive.read(pickles[0]), label, storage, archive.size, skip_replay=True)


def _load_legacy(data: bytes, label: str) -> Any:
    """Five pickles in a row (magic number, protocol, system, value, storage keys), then each storage's numbers."""
    stream = io.BytesIO(data)
    first = load_pickle(stream, label, skip_replay=True)
    if not (isinstance(first, int) and first == _LEGACY_MAGIC):
        return first
    _protocol, _system = load_pickle(stream, label), load_pickle(stream, label)
    value_start = stream.tell()
    storages = _LegacyStorages(len(data))
    value = load_pickle(stream, label, storages.find, len(data), skip_replay=True)
    keys = load_pickle(stream, label)
    if not storages.has_all(keys):
        # A storage's type, and so its length, is only in the part of the pickle that was passed over.
        stream.seek(value_start)
        storages = _LegacyStorages(len(data))
        value = load_pickle(stream, label, storages.find, len(data))
        keys = load_pickle(stream, label)
    try:
        storages.fill(keys, stream)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged_file(label, "a torch file", error) from error
    return value


class _LegacyStorages:
    """The numbers follow the pickle, so tensors are views of arrays that are filled afterwards."""

    def __init__(self, file_size: int) -> None:
        self.room = file_size
        self.unfilled: dict[str, tuple[str, Array]] = {}

    def find(self, persistent_id: Any) -> Array:
        """The array of the storage that the pickle names."""
        dtype, key, count = _dtype_of(persistent_id[1]), str(persistent_id[2]), int(persistent_id[4])
        if key not in self.unfilled:
            self.room -= count
            if self.room < 0 or not dtype:
                raise ValueError("a storage is larger than the file, or of an unknown type")
            self.unfilled[key] = dtype, np.zeros(count, decode_numbers(b"", dtype).dtype)
        return self.unfilled[key][1]

    def has_all(self, keys: Any) -> bool:
        """Whether the pickle has named every storage in `keys`."""
        return isinstance(keys, list) and all(isinstance(key, str) and key in self.unfilled for key in keys)

    def fill(self, keys: Any, stream: io.BytesIO) -> None:
        """Read the numbers of all storages, which `stream` holds in the order of `keys`."""
        for key in keys:
            dtype, array = self.unfilled.pop(key)
            stream.read(8)  # The count, again.
            numbers = stream.read(array.size * np.dtype(dtype).itemsize)
            array[:] = decode_numbers(numbers, dtype).reshape(array.shape)
        if self.unfilled:
            raise ValueError("a storage has no data")


def _dtype_of(storage_class: Any) -> str | None:
    if isinstance(storage_class, Record):
        return _DTYPES.get(storage_class.short_name)
    return None
