"""Asking the probe to load and run models.

Side-channel data travels only in an exchange, and a player normally starts one only when agents need actions. So the
probe, on getting a request, makes ML-Agents start a further exchange at once, with the answer and no agents. The game
stands still, with its decisions pending, until an exchange brings actions. A player without the probe takes the
request for a step in which nobody acts, and so gives itself away in its very next message.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.contract import unity_name
from bridge.errors import PlayerError, UnsupportedError
from bridge.messages import shell_word
from bridge.unity.probe import wire
from bridge.unity.probe.wire import Answer, Kind, Request, Status

Exchange = Callable[[bytes], bytes]


class Probe:
    """The probe in a connected player. `runtime` is its engine and, where the build records it, the version.

    `exchange` sends side-channel data in a step with no actions, and returns the side-channel data of the player's
    next message. It must not be called before the first reset has returned.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.runtime = self.ask(Request(Kind.HELLO), "start the probe").runtime

    def load(self, onnx: bytes, label: str) -> "EngineModel":
        """Have the engine load the ONNX file with these contents. `label` names it in errors."""
        digest = hashlib.sha256(onnx).hexdigest()
        answer = self.ask(Request(Kind.LOAD, digest), f"load {label}")
        if answer.status == Status.NEEDS_ONNX:
            answer = self.ask(Request(Kind.LOAD, digest, onnx), f"load {label}")
        if answer.status != Status.OK:
            raise PlayerError(
                f"{label} was not prepared for this player, or has changed since, and {answer.runtime} cannot read "
                f"ONNX outside the Editor. Run `mlagents-bridge unity build PROJECT --model {shell_word(label)}`, and "
                "repeat --model for any others that are to play or be ranked. With --editor, select the model in Unity "
                f"and choose Tools > ML-Agents Bridge > Prepare Selected Models. {answer.error}".rstrip(),
                code="model-not-prepared",
            )
        return EngineModel(self, digest, label)

    def ask(self, request: Request, purpose: str) -> Answer:
        """One round trip. `purpose` completes "could not ..." in errors."""
        data = request.encode()
        if len(data) > wire.MAX_MESSAGE_BYTES:
            raise UnsupportedError(
                f"Cannot {purpose} in the engine: that takes {len(data) >> 20} MiB, and the probe's limit is "
                f"{wire.MAX_MESSAGE_BYTES >> 20} MiB. Validate without --in-engine.",
                code="too-large",
            )
        for part in wire.parts(data):
            reply = wire.unframe(self._exchange(wire.frame(part)))
            if reply is None:
                raise PlayerError(
                    "The player has no probe to answer --in-engine. Run `mlagents-bridge unity install PROJECT`, then "
                    "`mlagents-bridge unity build PROJECT --model MODEL`. If the package is there already, look for "
                    "'ML-Agents Bridge' in the player's log.",
                    code="probe-missing",
                )
            if reply:
                break
        answer = Answer.decode(reply or b"")
        if answer.status == Status.FAILED:
            raise PlayerError(f"{answer.runtime} could not {purpose}: {answer.error}", code="engine-failed")
        if answer.model != request.model:
            raise wire.damaged(f"it is about the model {answer.model!r}, not {request.model!r}")
        return answer


@dataclass(frozen=True)
class EngineModel:
    """A model that the player's engine has loaded."""

    probe: Probe
    digest: str
    label: str

    def run(self, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str]) -> dict[str, NDArray[np.float32]]:
        """Run one batch.

        Inputs are as sensors give them, whatever the engine: [B, n], buffers [B, N, F], images [B, C, H, W] and memory
        [B, 1, M]. The probe lays them out as ML-Agents does. Each output is float32 [B, n], where n is how many values
        ML-Agents would read for an agent: too few, if the model gives them on the wrong axis.
        """
        names = tuple(map(unity_name, outputs))
        tensors = {unity_name(name): np.asarray(values, np.float32) for name, values in inputs.items()}
        answer = self.probe.ask(Request(Kind.RUN, self.digest, inputs=tensors, outputs=names), f"run {self.label}")
        if set(answer.outputs) != set(names) or any(values.ndim != 2 for values in answer.outputs.values()):
            shapes = {name: list(values.shape) for name, values in answer.outputs.items()}
            raise wire.damaged(f"it holds {shapes}, not rows of {list(names)}")
        return {name: answer.outputs[unity_name(name)] for name in outputs}
