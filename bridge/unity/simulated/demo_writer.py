"""Writing a .demo file, as ML-Agents' DemonstrationWriter does."""

from pathlib import Path
from typing import Any

from bridge.unity import protos
from bridge.unity.demonstration import BRAIN_OFFSET


class DemoWriter:
    """The header says 0 steps until `close`. `name` must be short, since the header has 32 bytes."""

    def __init__(self, path: Path, name: str, brain_parameters: Any) -> None:
        self._header = protos.DemonstrationMetaProto(api_version=1, demonstration_name=name)
        self._file = path.open("wb")
        self._file.write(_with_length(self._header).ljust(BRAIN_OFFSET, b"\0") + _with_length(brain_parameters))

    def write(self, record: Any) -> None:
        """Add an `AgentInfoActionPairProto`."""
        self._file.write(_with_length(record))
        self._header.number_steps += 1
        self._header.number_episodes += record.agent_info.done

    def close(self) -> None:
        self._file.seek(0)
        self._file.write(_with_length(self._header))
        self._file.close()


def _with_length(message: Any) -> bytes:
    data: bytes = message.SerializeToString()
    length, prefix = len(data), bytearray()
    while length >= 128:
        prefix.append(length & 127 | 128)
        length >>= 7
    prefix.append(length)
    return bytes(prefix) + data
