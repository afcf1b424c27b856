"""What an exporter leaves outside its file: action bounds, normalizers and the order of the sensors."""

import re
from collections.abc import Sequence

import numpy as np

from bridge import contract
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.profile import Profile
from bridge.runner import Signature
from bridge.sources.bare.outputs import CONTINUOUS
from bridge.sources.onnx.exporters import Exporter
from bridge.sources.onnx.inputs import ForeignInput
from bridge.sources.onnx.lowered import LoweredGraph
from bridge.sources.onnx.meanings import Meanings
from bridge.sources.onnx.outputs import OutputPart
from bridge.sources.onnx.program import TorchProgram
from bridge.sources.onnx.sampling import tensor_of

_LOST_NORMALIZERS = {
    "RLlib": "RLlib's observation filter",
    "Stable-Baselines3": "VecNormalize",
    "TorchRL": "a TorchRL env transform",
    "unknown": "VecNormalize or another wrapper",
}
_NOT_ACTIONS = re.compile(r".*(value|critic|log_?prob|entropy|loc|scale|std|sigma|mean).*|v|vf|mu")


def with_assumed_bounds(
    profile: Profile, exporter: Exporter, lowered: LoweredGraph, parts: Sequence[OutputPart]
) -> tuple[Profile, list[Finding]]:
    """`profile`, with `source.bounds` set where the exporter's habit shows it.

    RLlib and SB3 take an action to its bounds outside the graph. RLlib rescales, and so does SB3 after a tanh.
    """
    continuous = [part for part in parts if part.output.meaning in CONTINUOUS]
    if not continuous or profile.source.bounds or exporter in ("ML-Agents", "TorchRL", "Sample Factory"):
        return profile, []
    low, high = profile.actions.low, profile.actions.high
    if low is None and high is None:
        message = (
            "The file does not record the bounds of the actions, so they leave the model as the graph gives them. "
            "RLlib and SB3 clip or rescale them afterwards: set actions.low and actions.high, or source.bounds to none."
        )
        return profile, [Finding("bounds-unrecorded", "warning", message)]
    if low is None or high is None or not (np.isfinite(low).all() and np.isfinite(high).all()):
        return profile, []
    if profile.source.squash == "tanh" or _ends_in_tanh(lowered, continuous[0]):
        reason = "they end in tanh"
    elif exporter == "RLlib":
        reason = "RLlib does so by default (normalize_actions)"
    else:
        return profile, []
    source = profile.source.model_copy(update={"bounds": "rescale"})
    profile = profile.model_copy(update={"source": source})
    if np.all(np.equal(low, -1)) and np.all(np.equal(high, 1)):
        return profile, []  # Rescaling and clipping are then the same.
    message = (
        f"Actions are rescaled from -1..1 to their bounds, because {reason}. Set source.bounds to rescale or clip."
    )
    return profile, [Finding("bounds-assumed", "warning", message)]


def _ends_in_tanh(lowered: LoweredGraph, part: OutputPart) -> bool:
    if isinstance(part.output.transform, TorchProgram):
        return part.output.transform.last_operator == "Tanh"
    last = tensor_of(lowered.graph, part.cells)
    return last is not None and last.op == "Tanh"


def normalizer_findings(exporter: Exporter, signature: Signature, profile: Profile) -> list[Finding]:
    """Warn of what training may have done to observations, where neither the file nor the profile says."""
    source = profile.source
    findings = []
    if exporter in _LOST_NORMALIZERS and source.normalizer is None:
        message = (
            f"An exported file does not hold {_LOST_NORMALIZERS[exporter]}, so none was applied. If training "
            "normalized observations outside the network, set source.normalizer; otherwise set it to none."
        )
        findings.append(Finding("normalizer-unrecorded", "warning", message))
    sensor_shapes = [sensor.shape for sensor in profile.observations or ()]
    if exporter == "RLlib" and not source.normalizer and (128,) in (signature.inputs["obs"].row, *sensor_shapes):
        message = (
            "RLlib takes any observation of 128 values for Atari RAM, and feeds its network (x - 128) / 128. An "
            "exported file does not hold that, and none was applied. If training had a Box of just 128, convert the "
            "checkpoint, or set source.normalizer to {mean: 128, std: 128}; for part of a vector, list every value."
        )
        findings.append(Finding("atari-ram-unrecorded", "warning", message))
    return findings


def output_findings(exporter: Exporter, profile: Profile, meanings: Meanings, unread: Sequence[str]) -> list[Finding]:
    """Warn of what was assumed of the outputs. `unread` lists those that nothing accounts for."""
    source = profile.source
    findings = []
    if source.outputs is None and source.squash is None and "mean" in dict(meanings).values():
        message = "The mean is taken as the action. Set source.squash to none, or to tanh if training squashed it."
        findings.append(Finding("squash-assumed", "warning", message))
    unclear = [name for name in unread if not _NOT_ACTIONS.fullmatch(name.lower())]
    if exporter == "unknown" and unclear:
        message = (
            f"The actions are taken from {', '.join(dict(meanings))}, and nothing from {', '.join(unclear)}. "
            "Set source.outputs to confirm that, or to name other outputs."
        )
        findings.append(Finding("outputs-assumed", "warning", message))
    return findings


def sensor_order_findings(
    exporter: Exporter, signature: Signature, profile: Profile, inputs: Sequence[ForeignInput]
) -> list[Finding]:
    """Warn where the model's sensors may be in another order than the agent's."""
    findings = []
    if exporter == "ML-Agents" and profile.observations is None:
        _refuse_missing_sensors(signature)
        if contract.VECTOR_OBSERVATION in signature.inputs:
            message = (
                "Format 2 joins all vector sensors in one input and does not record the order of the sensors. The "
                "result has any images first and then one vector. If the agent differs, set `behavior` or "
                "`observations`."
            )
            findings.append(Finding("sensor-order-assumed", "warning", message))
    return findings + _empty_sensor_findings(inputs)


def _empty_sensor_findings(inputs: Sequence[ForeignInput]) -> list[Finding]:
    """A sensor of no values is left out, as ML-Agents no longer makes one. Warn where others move up for it."""
    empty = None
    for one in inputs:
        if one.is_empty and one.name.startswith(contract.OBSERVATION_PREFIX):
            empty = empty or one.name
        elif empty and one.role == "observation":
            message = (
                f"{empty} has no values, so it is left out, and {one.name} and any later sensor move up. If the agent "
                "still has a sensor of size 0, remove it."
            )
            return [Finding("sensor-order-assumed", "warning", message)]
    return []


def _refuse_missing_sensors(signature: Signature) -> None:
    if None not in signature.sensor_order:
        return
    sensors = []
    for name in signature.sensor_order:
        if name is None:
            sensors.append(f"{{shape: {BLANK}, ignore: true}}")
        elif all(signature.inputs[name].sensed):
            sensors.append(f"{{shape: {list(signature.inputs[name].sensed)}}}")
    missing = contract.observation(signature.sensor_order.index(None))
    raise MissingKeyError(
        f"The graph has no {missing}, so the shape of that sensor is not known. List all of the agent's sensors.",
        {"observations": f"[{', '.join(sensors)}]"},
    )
