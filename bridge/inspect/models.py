"""What a checkpoint or an ONNX file holds."""

from collections.abc import Iterable
from pathlib import Path

import onnx

from bridge import contract
from bridge.batch.discover import discover
from bridge.convert.request import amend, as_profile
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.files.globs import list_folder
from bridge.findings import Finding
from bridge.inspect.result import Details, InspectedBehavior, InspectionResult
from bridge.profile import Profile, is_profile
from bridge.runner import read_signature
from bridge.runner.reading import MAX_MODEL_BYTES, parse_model
from bridge.sources.detect import OpenCheckpoint, open_checkpoint


def inspect_model(path: Path) -> InspectionResult:
    """An ONNX file's tensors and, if it is an ML-Agents model, the agent that it expects."""
    model = parse_model(read_bytes(path, MAX_MODEL_BYTES), str(path))
    signature = read_signature(model)
    weights = {tensor.name for tensor in model.graph.initializer}
    details: Details = {
        "format": "plain ONNX, which Unity's agents cannot use until it is converted",
        "written_by": f"{model.producer_name} {model.producer_version}".strip() or "unknown",
        "opset": max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0),
        "inputs": _tensors(value for value in model.graph.input if value.name not in weights),
        "outputs": _tensors(model.graph.output),
    }
    if signature.foreign:
        return InspectionResult(input=str(path), kind="model", details=details)
    details["format"] = f"ML-Agents model format {signature.number(contract.VERSION_NUMBER) or 'unknown'}"
    expected = InspectedBehavior("", signature.behavior, {"memory_size": signature.memory_size})
    return InspectionResult(input=str(path), kind="model", details=details, behaviors=(expected,))


def _tensors(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
    texts = []
    for value in values:
        sizes = []
        for axis in value.type.tensor_type.shape.dim:
            sizes.append(str(axis.dim_value) if axis.HasField("dim_value") else axis.dim_param or "?")
        texts.append(f"{value.name} [{', '.join(sizes)}]")
    return texts


def inspect_checkpoints(path: Path, policy: str | None) -> InspectionResult:
    """A checkpoint's policies or, for a folder or glob of several, the list of them."""
    found = discover(path, None)
    models = [file for file in list_folder(path) if file.suffix.lower() == ".onnx"]
    if found != [path] and (len(found) > 1 or is_profile(found[0])):
        return _folder(path, [*found, *models])
    try:
        return _checkpoint(found[0], policy)
    except InputError as error:
        if error.code == "unknown-checkpoint" and models:
            return _folder(path, models)
        raise


def _folder(path: Path, found: list[Path]) -> InspectionResult:
    return InspectionResult(input=str(path), kind="folder", details={"holds": list(dict.fromkeys(map(str, found)))})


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
            names = [*contents.policies] or [None]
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
