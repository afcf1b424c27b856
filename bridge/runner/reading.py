"""Reading an ONNX file that cannot be trusted, and recognizing the files that people mistake for one."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from bridge.errors import InputError
from bridge.files import read_bytes

# Protobuf cannot hold more, so neither can a single ONNX file.
MAX_MODEL_BYTES = (2 << 30) - 1

_CONVERT = "If it is a checkpoint, `mlagents-bridge convert` makes a model of it."
_OTHER_FILES = {
    b"PK\x03\x04": f"a zip archive, such as a PyTorch or Stable-Baselines3 checkpoint. {_CONVERT}",
    b"\x80": f"a Python pickle. {_CONVERT}",
    b"\x1f\x8b": "a gzip archive. Unpack it first.",
    b"\x89HDF": "a Keras HDF5 file. Export it to ONNX first.",
    b"%YAML": "a Unity asset. A prefab or scene goes after --behavior.",
    b"fileFormatVersion": "a Unity .meta file. Give the model that lies beside it.",
    b"<": "a web page. Download the raw file instead.",
}
_UNITY_FORMAT = "{} is a {} file, {}'s own format, not ONNX. Use the .onnx file that it was made from."


@dataclass(frozen=True)
class SideWeights:
    """Where a tensor lies that is kept outside the model file. A `length` of None runs to the end of that file."""

    location: str
    offset: int
    length: int | None


def read_model(path: Path) -> onnx.ModelProto:
    """The model in `path`, with any weights that it keeps in side files brought inside."""
    model = parse_model(read_bytes(path, MAX_MODEL_BYTES), str(path))
    inline_weights(model, path)
    return model


def parse_model(data: bytes, name: str) -> onnx.ModelProto:
    """The model in `data` as it stands. `name` is what errors call it."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise _not_a_model(data, name) from error
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise _not_a_model(data, name)
    # Protobuf hands over bytes in place of a name that is not UTF-8.
    if any(isinstance(text, bytes) for text in _names(model.graph)):
        raise InputError(f"{name} is damaged: a name in it is not text. Copy or export it again.", code="damaged-file")
    return model


def side_weights(model: onnx.ModelProto) -> list[SideWeights]:
    """The tensors kept outside the file, in the model's order."""
    return [_locate(tensor) for tensor in _external_tensors(model.graph)]


def inline_weights(model: onnx.ModelProto, path: Path) -> None:
    """Bring weights from side files into `model`, which was read from `path`."""
    files: dict[str, bytes] = {}
    total = 0
    for tensor in _external_tensors(model.graph):
        where = _locate(tensor)
        if where.location not in files:
            files[where.location] = read_bytes(_side_file(path, where.location), MAX_MODEL_BYTES)
        data = files[where.location]
        end = len(data) if where.length is None else where.offset + where.length
        if not 0 <= where.offset <= end <= len(data):
            message = f"{where.location}, the weights file of {path}, is cut off or belongs to another model."
            raise InputError(f"{message} Copy both files again.", code="damaged-file")
        total += end - where.offset
        if total > MAX_MODEL_BYTES:
            raise InputError(f"The weights of {path} are over the 2 GiB that one ONNX file holds.", code="too-large")
        tensor.raw_data = data[where.offset : end]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _not_a_model(data: bytes, name: str) -> InputError:
    suffix = Path(name).suffix.lower()
    # Barracuda starts with its format version as an int64; Sentis with a length and then a FlatBuffer's root offset.
    if suffix == ".nn" or (data[1:8] == bytes(7) and 16 <= data[0] <= 20):
        return InputError(_UNITY_FORMAT.format(name, ".nn", "Barracuda"), code="not-onnx")
    if suffix == ".sentis":
        return InputError(_UNITY_FORMAT.format(name, ".sentis", "Sentis"), code="not-onnx")
    for start, what in _OTHER_FILES.items():
        if data.lstrip().startswith(start):
            return InputError(f"{name} is not an ONNX file but {what}", code="not-onnx")
    # Every exporter starts with the IR version, then a producer's name or the graph.
    if data[:1] == b"\x08" and data[2:3] in b"\x12\x1a\x22\x28\x32\x3a":
        message = f"{name} starts like an ONNX file, but is cut off (truncated) or damaged. Copy or export it again."
        return InputError(message, code="damaged-file")
    return InputError(f"{name} is not an ONNX file. {_CONVERT}", code="not-onnx")


def _names(graph: onnx.GraphProto) -> list[str]:
    names = [value.name for value in (*graph.input, *graph.output)]
    names += [tensor.name for tensor in graph.initializer]
    for node in graph.node:
        names += (node.op_type, node.name, node.domain, *node.input, *node.output)
    return names


def _external_tensors(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    tensors = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                tensors.append(attribute.t)
            elif attribute.type == attribute.GRAPH:
                tensors += _external_tensors(attribute.g)
    return [tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL]


def _locate(tensor: onnx.TensorProto) -> SideWeights:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    try:
        length = int(entries["length"]) if "length" in entries else None
        return SideWeights(entries["location"], int(entries.get("offset", 0)), length)
    except (KeyError, ValueError) as error:
        message = f"The model does not say where the weights {tensor.name!r} lie: {entries}. Export it again."
        raise InputError(message, code="damaged-file") from error


def _side_file(model: Path, location: str) -> Path:
    folder = model.parent.resolve()
    try:
        file = (folder / location.replace("\\", "/")).resolve()
        inside = file.is_relative_to(folder) and not PureWindowsPath(location).anchor
        found = inside and file.is_file()
    except (OSError, ValueError, RuntimeError):
        inside = found = False
    if not inside:
        message = f"{model} takes weights from {location!r}, outside its own folder, so they were not read."
        raise InputError(f"{message} Export the model as one file.", code="unsafe-path")
    if not found:
        message = f"{model} keeps its weights in the side file {location!r}, which is missing."
        raise InputError(f"{message} Copy that file beside it, or export the model as one file.", code="missing-file")
    return file
