"""Tensors saved as bare numbers beside JSON: safetensors files, and TorchRL's checkpoint folders."""

import json
from pathlib import Path
from typing import Any

from bridge.arrays import Array
from bridge.checkpoints.archives import inner_path
from bridge.checkpoints.damage import damaged_file
from bridge.checkpoints.torch_files import decode_numbers, read_torch_file
from bridge.errors import UnsupportedError
from bridge.files import read_bytes, read_json

# numpy's code for each type, by safetensors' name and by torch's.
_DTYPES = {
    "F64": "<f8", "float64": "<f8",
    "F32": "<f4", "float32": "<f4",
    "F16": "<f2", "float16": "<f2",
    "BF16": "<u2", "bfloat16": "<u2",
    "I64": "<i8", "int64": "<i8",
    "I32": "<i4", "int32": "<i4",
    "I16": "<i2", "int16": "<i2",
    "I8": "i1", "int8": "i1",
    "U8": "u1", "uint8": "u1",
    "BOOL": "?", "bool": "?",
}  # fmt: skip
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def load_safetensors(data: bytes, label: str) -> dict[str, Array | None]:
    """The tensors in a safetensors file's bytes, by name. `label` names the file in errors."""
    header_end = 8 + int.from_bytes(data[:8], "little")
    body = memoryview(data)[header_end:]
    tensors = {}
    used = 0
    try:
        for name, entry in json.loads(data[8:header_end]).items():
            if name == "__metadata__":
                continue
            start, end = entry["data_offsets"]
            used += len(body[start:end])
            if used > len(body):
                raise ValueError("its tensors overlap")
            tensors[name] = _array(body[start:end], entry)
    except _DAMAGE as error:
        raise damaged_file(label, "a safetensors file", error) from error
    return tensors


def read_checkpoint_folder(folder: Path) -> dict[str, Any]:
    """The state dict of each component of a TorchRL checkpoint. Replay buffers and plain values are left out."""
    state_dicts = {}
    try:
        for name, entry in read_json(folder / "manifest.json")["components"].items():
            if entry["adapter"] == "torchrl.state_dict":
                state_dicts[name] = _component(folder / inner_path(entry["path"], folder), entry["files"])
    except _DAMAGE as error:
        raise damaged_file(str(folder), "a TorchRL checkpoint", error) from error
    return state_dicts


def _component(folder: Path, files: list[str]) -> Any:
    if "state.pt" in files:
        return read_torch_file(folder / "state.pt")
    if "state/meta.json" not in files:
        raise UnsupportedError(
            f"{folder} is packed as {', '.join(files)}. Save it with the payload_format `directory` or `torch`."
        )
    index = read_json(folder / "state/meta.json")
    arrays: dict[str, Array | None] = {}

    def decode(value: dict[str, Any]) -> Any:
        if value["kind"] in ("tensor", "numpy"):
            key = value["key"]
            if key not in arrays:
                data = b""
                if 0 not in index[key]["shape"]:
                    data = read_bytes(folder / inner_path(f"state/{key}.memmap", folder))
                arrays[key] = _array(memoryview(data), index[key])
            return arrays[key]
        if value["kind"] in ("dict", "ordered_dict"):
            return {str(decode(key)): decode(item) for key, item in value["items"]}
        if value["kind"] in ("list", "tuple"):
            return [decode(item) for item in value["items"]]
        return value.get("value")

    return decode(read_json(folder / "state.json"))


def _array(data: memoryview, entry: dict[str, Any]) -> Array | None:
    """None for a type that no policy's weights have."""
    dtype = _DTYPES.get(entry["dtype"].removeprefix("torch."))
    if dtype is None:
        return None
    return decode_numbers(data, dtype).reshape(entry["shape"])
