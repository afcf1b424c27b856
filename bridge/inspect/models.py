"""What a checkpoint or an ONNX file holds."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

import onnx

from bridge import contract
from bridge.batch.discover import discover, discover_all
from bridge.batch.passed_over import PassedOver
from bridge.convert.request import amend, as_profile
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.files.globs import expand_glob, is_glob, models_under
from bridge.findings import Finding
from bridge.inspect.result import Details, InspectedBehavior, InspectionResult
from bridge.profile import Profile, is_profile
from bridge.runner import read_signature
from bridge.runner.reading import MAX_MODEL_BYTES, parse_model
from bridge.sources.detect import OpenCheckpoint, open_checkpoint

# What exporters call a free axis that nobody named: torch's two, and tf2onnx.
_GENERATED_AXIS_NAME = re.compile(r".+_dim_\d+|s\d+|unk__\d+")


def inspect_model(path: Path) -> InspectionResult:
    """An ONNX file's tensors and, if it is an ML-Agents model, the agent that it expects."""
    model = parse_model(read_bytes(path, MAX_MODEL_BYTES), str(path))
    signature = read_signature(model)
    weights = {tensor.name for tensor in model.graph.initializer}
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    details: Details = {
        "format": "plain ONNX, which Unity's agents cannot use until it is converted",
        "written_by": f"{model.producer_name} {model.producer_version}".strip() or "unknown",
        "opset": max(opsets, default=0),
        "inputs": _tensors(value for value in model.graph.input if value.name not in weights),
        "outputs": _tensors(model.graph.output),
    }
    if signature.foreign:
        return InspectionResult(input=str(path), kind="model", details=details)
    details["format"] = f"ML-Agents model format {signature.number(contract.VERSION_NUMBER) or 'unknown'}"
    expected = InspectedBehavior("", signature.behavior, {"memory_size": signature.memory_size})
    return InspectionResult(input=str(path), kind="model", details=details, behaviors=(expected,))


def inspect_models(path: Path) -> InspectionResult:
    """One ONNX file or, for a glob of several, the list of them."""
    files = expand_glob(path) if is_glob(path) else []
    if len(files) > 1:
        return InspectionResult(input=str(path), kind="folder", details={"holds": list(map(str, files))})
    return inspect_model(files[0] if files else path)


def _tensors(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
    texts = []
    for value in values:
        sizes = [_axis_text(axis, index) for index, axis in enumerate(value.type.tensor_type.shape.dim)]
        texts.append(f"{value.name} [{', '.join(sizes)}]")
    return texts


def _axis_text(axis: onnx.TensorShapeProto.Dimension, index: int) -> str:
    if axis.HasField("dim_value"):
        return str(axis.dim_value)
    if axis.dim_param and not _GENERATED_AXIS_NAME.fullmatch(axis.dim_param):
        return axis.dim_param
    return "batch" if index == 0 else "?"


def inspect_checkpoints(path: Path, policy: str | None) -> InspectionResult:
    """A checkpoint's policies or, for a folder or glob of several, the list of them."""
    passed_over = PassedOver()
    if discover(path, None) == [path]:
        try:
            return _checkpoint(path, policy)
        except InputError as error:
            if error.code != "unknown-checkpoint":
                raise
            found = [one for one in discover_all(path, passed_over) if one != path]
            if not found and not models_under(path):
                raise
            return _folder(path, found, passed_over)

    found = discover_all(path, passed_over)
    if path in found:  # It is a trainer's run, with its exported models or a profile in it.
        result = _checkpoint(path, policy)
        others = [str(one) for one in found if one != path]
        return dataclasses.replace(result, details=result.details | {"also_holds": others})
    if len(found) == 1 and not is_profile(found[0]):
        return _checkpoint(found[0], policy)
    return _folder(path, found, passed_over)


def _folder(path: Path, found: list[Path], passed_over: PassedOver) -> InspectionResult:
    """A search for checkpoints leaves out the models that we wrote, so they are added."""
    names = dict.fromkeys(map(str, [*found, *models_under(path)]))
    findings = passed_over.findings(is_converted=lambda place: False)
    return InspectionResult(input=str(path), kind="folder", details={"holds": list(names)}, findings=tuple(findings))


def _checkpoint(path: Path, policy: str | None) -> InspectionResult:
    if path.suffix.lower() == ".onnx":
        return inspect_model(path)
    # A profile with no other key names no code.
    profile, _ = as_profile(path)
    behaviors: list[InspectedBehavior] = []
    findings: list[Finding] = []
    with open_checkpoint(profile.source) as checkpoint:
        contents = checkpoint.contents
        details: Details = {"framework": checkpoint.framework.name}
        if contents.step is not None:
            details["step"] = contents.step
        names: list[str | None] = [policy]
        if policy in (None, "all"):
            names = list(contents.policies) or [None]
        for name in names:
            behaviors.append(_policy(amend(profile, policy=name), checkpoint, findings))
    return InspectionResult(
        input=str(path), kind="checkpoint", details=details, behaviors=tuple(behaviors), findings=tuple(findings)
    )


def _policy(profile: Profile, checkpoint: OpenCheckpoint, findings: list[Finding]) -> InspectedBehavior:
    """One policy as `convert` would read it. Why it could not, and what it would warn of, is added to `findings`."""
    from bridge.convert.pipeline import assemble

    name = profile.source.policy or ""
    try:
        assembly = assemble(profile, checkpoint)
    except InputError as error:
        if error.code not in ("missing-key", "unsupported"):
            raise
        findings.append(Finding(error.code, "warning", str(error)))
        return InspectedBehavior(name, None)
    findings += assembly.findings
    module = assembly.module
    details: Details = {
        "memory_size": module.memory_size,
        "network": module.policy.description,
        "reads": [str(one) for one in module.policy.inputs],
        "facts": list(module.policy.facts),
    }
    return InspectedBehavior(name, module.behavior, details)
