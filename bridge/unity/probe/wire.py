"""The probe's messages as bytes. unity_templates/Runtime/Wire.cs is the other half; change both and raise PROTOCOL.

Numbers are little-endian int32 or float32. Bytes, UTF-8 text, shapes and lists each follow their length.

    request: protocol, kind, model, onnx, inputs, output names
    answer:  protocol, status, runtime, model, error, outputs
    tensor:  name, shape, values

A request travels in parts, each after one byte that says whether more follow, because a player drops any gRPC
message over 4 MiB. The probe acknowledges every part but the last with an empty message.
"""

import enum
import math
import struct
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from bridge.errors import PlayerError

PROTOCOL = 1
PROBE_FLAG = "--mlagents-bridge-probe"
CHANNEL_ID = uuid.UUID("6f1d3c52-8b0e-4a77-9c41-2e5b7d90a3f6")
MAX_MESSAGE_BYTES = 256 << 20
PART_BYTES = 3 << 20
MAX_ITEMS = 1024
MAX_RANK = 8
# Before each side-channel message: its channel's id, and its length.
_SIDE_HEADER_BYTES = 20

ProbeTensors = Mapping[str, NDArray[np.float32]]
E = TypeVar("E", bound=enum.IntEnum)


class Kind(enum.IntEnum):
    HELLO = 0
    LOAD = 1
    RUN = 2


class Status(enum.IntEnum):
    OK = 0
    FAILED = 1
    NEEDS_ONNX = 2
    NOT_PREPARED = 3


@dataclass(frozen=True)
class Request:
    """`model` is the SHA-256 of the ONNX file: the only name that a model has in a player."""

    kind: Kind
    model: str = ""
    onnx: bytes = b""
    inputs: ProbeTensors = field(default_factory=dict)
    outputs: tuple[str, ...] = ()

    def encode(self) -> bytes:
        head = _ints(PROTOCOL, self.kind) + _text(self.model) + _sized(self.onnx)
        return head + _tensors(self.inputs) + _ints(len(self.outputs)) + b"".join(map(_text, self.outputs))

    @staticmethod
    def decode(data: bytes) -> "Request":
        reader = _MessageReader(data)
        kind = reader.choice(Kind)
        model = reader.text()
        onnx = reader.sized()
        inputs = reader.tensors()
        outputs = tuple(reader.text() for _ in range(reader.count(MAX_ITEMS)))
        reader.end()
        return Request(kind, model, onnx, inputs, outputs)


@dataclass(frozen=True)
class Answer:
    """`model` names the model that answered. Each output is [agents, values], as ML-Agents would read it."""

    status: Status
    runtime: str
    model: str = ""
    error: str = ""
    outputs: ProbeTensors = field(default_factory=dict)

    def encode(self) -> bytes:
        texts = b"".join(map(_text, (self.runtime, self.model, self.error)))
        return _ints(PROTOCOL, self.status) + texts + _tensors(self.outputs)

    @staticmethod
    def decode(data: bytes) -> "Answer":
        reader = _MessageReader(data)
        answer = Answer(
            status=reader.choice(Status),
            runtime=reader.text(),
            model=reader.text(),
            error=reader.text(),
            outputs=reader.tensors(),
        )
        reader.end()
        return answer


def parts(request: bytes) -> Iterator[bytes]:
    """An encoded request in pieces that a player accepts."""
    for start in range(0, len(request), PART_BYTES):
        end = start + PART_BYTES
        more_follow = b"\x01" if end < len(request) else b"\x00"
        yield more_follow + request[start:end]


def frame(message: bytes) -> bytes:
    """One message as ML-Agents' side-channel data."""
    return CHANNEL_ID.bytes_le + _sized(message)


def unframe(side_channel: bytes) -> bytes | None:
    """The probe's message among those of every side channel, if there is one."""
    for channel, message in side_messages(side_channel):
        if channel == CHANNEL_ID:
            return message
    return None


def side_messages(data: bytes) -> Iterator[tuple[uuid.UUID, bytes]]:
    """Each message in ML-Agents' side-channel data, with the id of its channel."""
    offset = 0
    while offset < len(data):
        start = offset + _SIDE_HEADER_BYTES
        end = start + int.from_bytes(data[offset + 16 : start], "little")
        if end > len(data):
            raise damaged("its side-channel data is cut short")
        yield uuid.UUID(bytes_le=bytes(data[offset : offset + 16])), bytes(data[start:end])
        offset = end


def damaged(problem: str) -> PlayerError:
    """The error for a message that breaks the protocol."""
    return PlayerError(
        f"A message of the probe cannot be read: {problem}. "
        "Run `mlagents-bridge unity install PROJECT` and build the player again.",
        code="probe-protocol",
    )


def _ints(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _sized(data: bytes) -> bytes:
    return _ints(len(data)) + data


def _text(text: str) -> bytes:
    return _sized(text.encode("utf-8", "replace"))


def _tensors(tensors: ProbeTensors) -> bytes:
    pieces = [_ints(len(tensors))]
    for name, values in tensors.items():
        pieces += [_text(name), _ints(values.ndim, *values.shape), values.astype("<f4").tobytes()]
    return b"".join(pieces)


class _MessageReader:
    """Reads a message from its start, believing no length until the bytes are there."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)
        if len(data) > MAX_MESSAGE_BYTES:
            raise damaged(f"it is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
        protocol = self.count()
        if protocol != PROTOCOL:
            raise damaged(f"it is in version {protocol} of the protocol, and this release speaks version {PROTOCOL}")

    def take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise damaged("it is cut short")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def count(self, limit: int = MAX_MESSAGE_BYTES) -> int:
        value = int.from_bytes(self.take(4), "little", signed=True)
        if not 0 <= value <= limit:
            raise damaged(f"it holds {value} where 0 to {limit} is expected")
        return value

    def choice(self, kind: type[E]) -> E:
        return kind(self.count(len(kind) - 1))

    def sized(self) -> bytes:
        return bytes(self.take(self.count()))

    def text(self) -> str:
        return self.sized().decode("utf-8", "replace")

    def tensors(self) -> ProbeTensors:
        tensors = {}
        for _ in range(self.count(MAX_ITEMS)):
            name = self.text()
            shape = [self.count() for _ in range(self.count(MAX_RANK))]
            # An axis of length 0 would let the others be of any size.
            if math.prod(max(size, 1) for size in shape) > MAX_MESSAGE_BYTES // 4:
                raise damaged(f"it holds a tensor of shape {shape}")
            tensors[name] = np.frombuffer(self.take(4 * math.prod(shape)), "<f4").astype(np.float32).reshape(shape)
        return tensors

    def end(self) -> None:
        if self._rest:
            raise damaged("it goes on past its end")
