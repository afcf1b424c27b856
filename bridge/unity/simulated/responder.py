"""The probe's part, played by onnxruntime for the simulated player. Nothing here runs Unity's code."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge import contract
from bridge.contract import unity_name
from bridge.unity.probe import wire
from bridge.unity.probe.wire import Answer, Kind, Request, Status
from bridge.unity.simulated import RUNTIME

_DTYPES = {"tensor(int32)": np.int32, "tensor(int64)": np.int64}


class Responder:
    """Answers the probe's requests.

    An `error` other than 0 plays an engine that computes wrongly: it is added to every float output, and every action
    index becomes another (1 for 0, else 0). `swaps_buffer_axes` lays buffers out as Barracuda does.
    """

    runtime = RUNTIME

    def __init__(self, *, error: float = 0.0, swaps_buffer_axes: bool = False) -> None:
        self._error = error
        self._swaps_buffer_axes = swaps_buffer_axes
        self._received = bytearray()
        self._sessions: dict[str, Any] = {}

    def reply(self, side_channel: bytes) -> bytes | None:
        """The side-channel data to send back at once, without a step; None if there was nothing for the probe."""
        part = wire.unframe(side_channel)
        if part is None:
            return None
        self._received += part[1:]
        if part[:1] == b"\x01" and len(self._received) <= wire.MAX_MESSAGE_BYTES:
            return wire.frame(b"")
        data, self._received = bytes(self._received), bytearray()
        try:
            answer = self._answer(Request.decode(data))
        except Exception as error:  # The real probe, too, sends back whatever the engine throws.
            answer = Answer(Status.FAILED, self.runtime, error=f"{type(error).__name__}: {error}")
        return wire.frame(answer.encode())

    def _answer(self, request: Request) -> Answer:
        if request.kind == Kind.LOAD and request.onnx:
            from bridge.runner.session import open_session  # Most runs of the simulated player need no onnxruntime.

            self._sessions[hashlib.sha256(request.onnx).hexdigest()] = open_session(request.onnx, optimize=True)
        if request.kind == Kind.LOAD and request.model not in self._sessions:
            return Answer(Status.NEEDS_ONNX, self.runtime, request.model)
        outputs = self._run(request) if request.kind == Kind.RUN else {}
        return Answer(Status.OK, self.runtime, request.model, outputs=outputs)

    def _run(self, request: Request) -> wire.ProbeTensors:
        session = self._sessions[request.model]
        feeds = {}
        for each in session.get_inputs():
            values = self._lay_out(each.name, request.inputs[unity_name(each.name)])
            feeds[each.name] = values.astype(_DTYPES.get(each.type, np.float32))
        names = {unity_name(each.name): each.name for each in session.get_outputs()}
        results = session.run([names[name] for name in request.outputs], feeds)
        return {name: self._read(values) for name, values in zip(request.outputs, results, strict=True)}

    def _lay_out(self, name: str, values: NDArray[np.float32]) -> NDArray[np.float32]:
        if values.ndim == 4 and name != unity_name(name):
            return values.transpose(0, 2, 3, 1)
        if values.ndim == 3 and self._swaps_buffer_axes and name.startswith(contract.OBSERVATION_PREFIX):
            batch, entities, features = values.shape
            return values.reshape(batch, features, entities).transpose(0, 2, 1)
        return values

    def _read(self, values: NDArray[Any]) -> NDArray[np.float32]:
        rows = np.atleast_1d(values)
        rows = rows.reshape(len(rows), -1)
        if self._error and rows.dtype.kind == "i":
            return np.asarray(rows == 0, np.float32)
        return np.asarray(rows + self._error, np.float32)
