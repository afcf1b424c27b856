"""What an exporter leaves outside its file."""

import re
from collections.abc import Sequence

import numpy as np

from bridge import contract
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.profile import Profile
from bridge.runner import Signature
from bridge.sources.described import CONTINUOUS
from bridge.sources.onnx.meanings import Form
from bridge.sources.onnx.pieces import Piece
from bridge.sources.onnx.program import Program
from bridge.sources.onnx.reading import Reading
from bridge.sources.onnx.sampling import tensor_of

_LOST_NORMALizERS = {
    "RLlib": "RLlib's observation filter",
    "Stable-Baselines3": "VecNormalize",
    "TorchRL": "a TorchRL env transform",
    "unknown": "VecNormalize or another wrapper",
}
_NOT_ACTIONS = re.compile(r".*(value|critic|log_?prob|entropy|loc|scale|std|sigma|mean).*|v|vf|mu")


def with_known_bounds(
    profile: Profile, form: Form, reading: Reading, pieces: Sequence[Piece]
) -> tuple[Profile, list[Finding]]:
    """RLlib and SB3 take an action to its bounds outside the graph. RLlib rescales, and so does SB3 after a tanh."""
    continuous = [piece for piece in pieces if piece.output.meaning in CONTINUOUS]
    if not continuous or profile.source.bounds or form in ("ML-Agents", "TorchRL", "Sample Factory"):
        return profile, []
    last, after = tensor_of(reading.graph, continuous[0].cells), continuous[0].output.transform
    squashed = (after.last_operator if isinstance(after, Program) else last and last.op) == "Tanh"
    squashed = squashed or profile.source.squash == "tanh"
    ends = profile.actions.low, profile.actions.high
    if ends == (None, None):
        message = (
            "The file does not record the bounds of the actions, so they leave the model as the graph gives them. "
            "RLlib and SB3 clip or rescale them afterwards: set actions.low and actions.high, or source.bounds to none."
        )
        return profile, [Finding("bounds-unrecorded", "warning", message)]
    if not (form == "RLlib" or squashed) or not all(end is not None and np.isfinite(end).all() for end in ends):
        return profile, []
    reason = "they end in tanh" if squashed else "RLlib does so by default (normalize_actions)"
    message = (
        f"Actions are rescaled from -1..1 to their bounds, because {reason}. Set source.bounds to rescale or clip."
    )
    source = profile.source.model_copy(update={"bounds": "rescale"})
    matters = not all(np.all(np.equal(end, unit)) for end, unit in zip(ends, (-1, 1), strict=True) if end is not None)
    return profile.model_copy(update={"source": source}), [Finding("bounds-assumed", "warning", message)] * matters


def outside_the_file(
    form: Form, signature: Signature, profile: Profile, meanings: Sequence[tuple[str, str]], unread: Sequence[str]
) -> list[Finding]:
    """`unread` lists the outputs that neither the profile nor a name accounts for."""
    source, findings = profile.source, []
    if form in _LOST_NORMALizERS and source.normalizer is None:
        message = (
            f"An exported file does not hold {_LOST_NORMALizERS[form]}, so none was applied. If training normalized "
            "observations outside the network, set source.normalizer; otherwise set it to none."
        )
        findings.append(Finding("normalizer-unrecorded", "warning", message))
    shapes = [one.shape for one in profile.observations or ()]
    if form == "RLlib" and not source.normalizer and (128,) in (signature.inputs["obs"].row, *shapes):
        message = (
            "RLlib takes any observation of 128 values for Atari RAM, and feeds its network (x - 128) / 128. An "
            "exported file does not hold that, and none was applied. If training had a Box of just 128, convert the "
            "checkpoint, or set source.normalizer to {mean: 128, std: 128}; for part of a vector, list every value."
        )
        findings.append(Finding("atari-ram-unrecorded", "warning", message))
    if source.outputs is None and source.squash is None and "mean" in dict(meanings).values():
        message = "The mean is taken as the action. Set source.squash to none, or to tanh if training squashed it."
        findings.append(Finding("squash-assumed", "warning", message))
    if form == "unknown" and (unclear := [name for name in unread if not _NOT_ACTIONS.fullmatch(name.lower())]):
        message = (
            f"The actions are taken from {', '.join(dict(meanings))}, and nothing from {', '.join(unclear)}. "
            "Set source.outputs to confirm that, or to name other outputs."
        )
        findings.append(Finding("outputs-assumed", "warning", message))
    if form == "ML-Agents" and profile.observations is None:
        findings += _sensor_order(signature)
    return findings


def _sensor_order(signature: Signature) -> list[Finding]:
    if None in signature.sensor_order:
        sensors = [
            f"{{shape: {list(signature.inputs[name].sensed)}}}" if name else "{shape: [SIZE], ignore: true}"
            for name in signature.sensor_order
        ]
        raise MissingKeyError(
            f"The graph has no {contract.observation(signature.sensor_order.index(None))}, so the shape of that "
            "sensor is not known. List all of the agent's sensors.",
            {"observations": f"[{', '.join(sensors)}]"},
        )
    if contract.VECTOR_OBSERVATION not in signature.inputs:
        return []
    message = (
        "Format 2 joins all vector sensors in one input and does not record the order of the sensors. The result "
        "has any images first and then one vector. If the agent differs, set `behavior` or `observations`."
    )
    return [Finding("sensor-order-assumed", "warning", message)]
