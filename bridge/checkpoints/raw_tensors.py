"""Tensors saved as bare numbers beside JSON: safetensors files, and TorchRL's checkpoint folders."""

import json
from pathlib import Path
from typing import Any

from bridge.arrays import Array
from bridge.checkpoints.torch_files import decode_numbers, read_torch_file
from bridge.errors import InputError, UnsupportedError
from bridge.files import read_bytes, read_text

_TYPES = (
    ("<f8", "float64", "F64"),
    ("<f4", "float32", "F32"),
    ("<f2", "float16", "F16"),
    ("<u2", "bfloat16", "BF16"),
    ("<i8", "int64", "I64"),
    ("<i4", "int32", "I32"),
    ("<i2", "int16", "I16"),
    ("i1", "int8", "I8"),
    ("u1", "uint8", "U8"),
    ("?", "bool", "BOOL"),
)
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def load_safetensors(data: bytes, label: str) -> dict[str, Array | None]:
    start = 8 + int.from_bytes(data[:8], "little")
    try:
        index = {name: entry for name, entry in json.loads(data[8:start]).items() if name != "__metadata__"}
        body = memoryview(data)[start:]
        parts = {name: body[slice(*entry["data_offsets"])] for name, entry in index.items()}
        if sum(map(len, parts.values())) > len(body):
            raise ValueError("its tensors overlap")
        return {name: _array(parts[name], entry) for name, entry in index.items()}
    except _DAMAGE as error:
        raise _damaged(label, error) from error


def read_checkpoint_folder(folder: Path) -> dict[str, Any]:
    """The state dict of each component. Replay buffers and plain values are left out."""
    try:
        components = json.loads(read_text(folder / "manifest.json"))["components"]
        return {
            name: _component(_within(folder, entry["path"]), entry["files"])
            for name, entry in components.items()
            if entry["adapter"] == "torchrl.state_dict"
        }
    except _DAMAGE as error:
        raise _damaged(str(folder), error) from error


def _component(folder: Path, files: list[str]) -> Any:
    if "state.pt" in files:
        return read_torch_file(_within(folder, "state.pt"))
    if "state/meta.json" not in files:
        raise UnsupportedError(
            f"{folder} is packed as {', '.join(files)}. Save it with the payload_format `directory` or `torch`."
        )
    index = json.loads(read_text(_within(folder, "state/meta.json")))
    arrays: dict[str, Array | None] = {}

    def decode(value: dict[str, Any]) -> Any:
        if value["kind"] in ("tensor", "numpy"):
            key = value["key"]
            if key not in arrays:
                data = b"" if 0 in index[key]["shape"] else read_bytes(_within(folder, f"state/{key}.memmap"))
                arrays[key] = _array(memoryview(data), index[key])
            return arrays[key]
        if value["kind"] in ("dict", "ordered_dict"):
            return {str(decode(key)): decode(item) for key, item in value["items"]}
        return [decode(item) for item in value["items"]] if value["kind"] in ("list", "tuple") else value.get("value")

    return decode(json.loads(read_text(_within(folder, "state.json"))))


def _within(folder: Path, name: str) -> Path:
    parts = name.replace("\\", "/").split("/")
    if any(not part.strip(". ") or ":" in part for part in parts):
        raise InputError(
            f"{folder} names {name!r}, which lies outside it. Check where it came from.", code="unsafe-path"
        )
    return folder.joinpath(*parts)


def _array(data: memoryview, entry: dict[str, Any]) -> Array | None:
    """None for a type that no policy's weights have."""
    dtype = next((row[0] for row in _TYPES if entry["dtype"].removeprefix("torch.") in row[1:]), None)
    return None if dtype is None else decode_numbers(data, dtype).reshape(entry["shape"])


def _damaged(label: str, error: Exception) -> InputError:
    message = f"{label} is cut off or damaged ({type(error).__name__}: {str(error)[:100]}). Copy or save it again."
    return InputError(message, code="damaged-file")
