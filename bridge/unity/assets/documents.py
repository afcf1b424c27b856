"""Unity's text serialization: a run of YAML documents, one for each object.

A scene can hold 100,000 objects, so links between them are found by pattern, and few documents are parsed as YAML.
"""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import yaml

from bridge.errors import InputError
from bridge.files import MAX_TEXT_BYTES, decode_text, read_bytes

MAX_DOCUMENTS = 1_000_000
MAX_DOCUMENT_CHARS = 16 << 20
MAX_YAML_DEPTH = 32
MAX_ARRAY = 10_000

_HEADER = re.compile(r"\n--- !u!(\d{1,10}) &(-?\d{1,20})( stripped)?")
_CONFLICT = re.compile(r"\n<{7} ")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class ObjectReference(NamedTuple):
    """A `file_id` of 0 refers to nothing, and an empty `guid` to the same file."""

    file_id: int
    guid: str


@dataclass(frozen=True)
class Document:
    """One object. A `stripped` one only stands in for an object of a prefab instance."""

    path: Path
    line: int
    class_id: int
    file_id: int
    stripped: bool
    text: str

    def link(self, field: str) -> ObjectReference:
        """What `field`, a pattern, refers to."""
        found = _link_pattern(field).search(self.text)
        if not found:
            return ObjectReference(0, "")
        return ObjectReference(int(found[1]), (found[2] or "").lower())

    @cached_property
    def values(self) -> dict[str, str]:
        """Every scalar by its `property_path`. All stay text, as YAML would read Unity's hex arrays as numbers."""
        if len(self.text) > MAX_DOCUMENT_CHARS:
            raise self.error(f"is over the limit of {MAX_DOCUMENT_CHARS >> 20} MiB for one object", "too-large")
        try:
            return self._flatten()
        except yaml.YAMLError as error:
            raise self.error(f"is not valid YAML ({getattr(error, 'problem', None) or 'bad character'})") from error

    def error(self, problem: str, code: str = "damaged-file") -> InputError:
        """The error for this object. `problem` follows "the object at line N"."""
        message = f"{self.path}: the object at line {self.line} {problem}. Restore the file, or save it again in Unity."
        return InputError(message, code=code)

    def _flatten(self) -> dict[str, str]:
        values: dict[str, str] = {}
        nesting: list[_Collection] = []
        for event in yaml.parse(self.text, _LOADER):
            if isinstance(event, yaml.AliasEvent):
                raise self.error("uses a YAML alias, which Unity never writes")
            if isinstance(event, yaml.CollectionEndEvent):
                closed = nesting.pop()
                if closed.is_sequence:
                    values.setdefault(f"{closed.prefix}array.size", str(closed.length))
            elif isinstance(event, yaml.ScalarEvent) and nesting and nesting[-1].needs_key:
                nesting[-1].key = property_path(event.value[:100])
            elif isinstance(event, yaml.NodeEvent):
                path = nesting[-1].next_path() if nesting else ""
                if isinstance(event, yaml.ScalarEvent):
                    values.setdefault(path, event.value)
                    continue
                if len(nesting) >= MAX_YAML_DEPTH:
                    raise self.error(f"nests deeper than the limit of {MAX_YAML_DEPTH} levels", "too-large")
                # The outermost key is the class name, which property paths leave out.
                prefix = f"{path}." if len(nesting) > 1 else ""
                nesting.append(_Collection(prefix, is_sequence=isinstance(event, yaml.SequenceStartEvent)))
        return values


@dataclass(slots=True)
class _Collection:
    """A YAML sequence or mapping that is being read. `key` is that of the mapping's value that comes next."""

    prefix: str
    is_sequence: bool
    length: int = 0
    key: str | None = None

    @property
    def needs_key(self) -> bool:
        return not self.is_sequence and self.key is None

    def next_path(self) -> str:
        """The property path of the item that begins now."""
        if self.is_sequence:
            self.length += 1
            return f"{self.prefix}array.data[{self.length - 1}]"
        key, self.key = self.key, None
        return self.prefix + (key or "")


@dataclass(frozen=True)
class Fields:
    """An object's values: its document's, then each prefab instance's overrides, the outermost last."""

    document: Document
    layers: tuple[dict[str, str], ...]

    def text(self, path: str, default: str = "") -> str:
        """The value of a field, such as `m_GridSize.x`, in the outermost layer that sets it."""
        key = property_path(path)
        for layer in reversed(self.layers):
            if key in layer:
                return layer[key]
        return default

    def number(self, path: str, default: int = 0) -> int:
        """A field that holds a whole number or a bool."""
        return self._whole(path, self.text(path, str(default)))

    def numbers(self, path: str, default: Sequence[int] = ()) -> list[int]:
        """An integer array, which Unity writes as little-endian hex and overrides one element at a time."""
        key = property_path(path)
        array = list(default)
        for layer in self.layers:
            if key in layer:
                if len(layer[key]) > 8 * MAX_ARRAY or not re.fullmatch(r"(?:[0-9a-fA-F]{8})*", layer[key]):
                    raise self.document.error(f"has {layer[key][:40]!r} for {path}, not an array of integers")
                array = [number for (number,) in struct.iter_unpack("<I", bytes.fromhex(layer[key]))]
            size = self._whole(path, layer.get(f"{key}.array.size", str(len(array))))
            if size > MAX_ARRAY:
                raise self.document.error(f"has {size} entries in {path}; the limit is {MAX_ARRAY}", "too-large")
            # Unity grows an array by repeating its last element.
            filler = array[-1] if array else 0
            array = array[:size] + [filler] * (size - len(array))
            for index, old in enumerate(array):
                array[index] = self._whole(path, layer.get(f"{key}.array.data[{index}]", str(old)))
        return array

    def _whole(self, path: str, text: str) -> int:
        text = {"true": "1", "false": "0"}.get(text.lower(), text)
        if not re.fullmatch(r"[0-9]{1,10}", text):
            raise self.document.error(f"has {text[:40]!r} for {path}, not a whole number of 0 or more")
        return int(text)


@lru_cache(maxsize=4096)
def property_path(path: str) -> str:
    """One spelling for a field's old and new names, such as `sensorName` and `m_SensorName`."""
    return ".".join(part.removeprefix("m_") for part in path.lower().split("."))


def read_documents(path: Path) -> dict[int, Document]:
    """The objects of a prefab, scene or other text asset, by file id."""
    data = read_bytes(path, MAX_TEXT_BYTES)
    text = "\n" + decode_text(data)
    conflict = _CONFLICT.search(text)
    if conflict:
        line = text.count("\n", 0, conflict.end())
        raise InputError(f"{path} has an unresolved merge conflict at line {line}. Resolve it.", code="damaged-file")
    head, *parts = _HEADER.split(text, MAX_DOCUMENTS + 1)
    if not parts and b"\0" in data[:1024]:
        raise InputError(
            f"{path} is a binary Unity file, which only Unity can read. In Edit > Project Settings > Editor, set "
            "Asset Serialization to Force Text, or give a .demo file instead.",
            code="binary-asset",
        )
    if not parts:
        raise InputError(f"{path} holds no Unity objects. Give a prefab or scene saved by Unity.", code="not-an-asset")
    if len(parts) > 4 * MAX_DOCUMENTS:
        raise InputError(f"{path} has over {MAX_DOCUMENTS:,} objects. Give the agent's prefab.", code="too-large")
    documents = {}
    line = head.count("\n") + 1
    for start in range(0, len(parts), 4):
        class_id, file_id, stripped, body = parts[start : start + 4]
        documents[int(file_id)] = Document(path, line, int(class_id), int(file_id), bool(stripped), body)
        line += body.count("\n") + 1
    return documents


@cache
def _link_pattern(field: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{field}):\s+\{{?\s*fileID: +(-?\d{{1,20}})(?:,?\s*guid: +(\w+))?")
