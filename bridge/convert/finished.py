"""A model that this tool wrote is copied: its flattened branches and remembered actions could not be taken apart."""

from pathlib import Path

from bridge import contract
from bridge.checks.model import check_model
from bridge.checks.portable import portable_faults
from bridge.convert.agent import read_agent
from bridge.convert.result import ConversionResult
from bridge.files import peek, read_bytes, write_atomically
from bridge.profile import Profile
from bridge.runner import read_signature
from bridge.runner.reading import MAX_MODEL_BYTES, parse_model
from bridge.runtimes.targets import Target
from bridge.version import PRODUCER


def copy_finished(profile: Profile, output: Path, target: Target, label: str) -> ConversionResult | None:
    """Copy the model if it is ours, passes its checks on `target`, and the profile asks for no change."""
    source, actions = profile.source, profile.actions
    changes = (profile.observations, profile.recording, actions.low, actions.high, profile.deterministic or None)
    if source.model_fields_set - {"checkpoint", "framework"} or any(change is not None for change in changes):
        return None
    if not peek(source.checkpoint)[4:].startswith(PRODUCER.encode()):
        return None
    data = read_bytes(source.checkpoint, MAX_MODEL_BYTES)
    model = parse_model(data, str(source.checkpoint))
    signature, agent = read_signature(model), read_agent(profile)
    own = signature.behavior
    same_actions = actions.continuous in (None, own.continuous) and actions.branches in (None, own.branches)
    if not same_actions or (agent and not agent.fits(own)) or portable_faults(model):
        return None
    findings = check_model(model, target.runtimes)
    if any(finding.severity == "error" for finding in findings):
        return None
    write_atomically(output, data)
    return ConversionResult(
        input=label,
        output=str(output),
        findings=(*target.findings, *findings),
        checkpoint=str(source.checkpoint),
        description="ONNX graph in the ML-Agents form",
        facts=("the file was converted already and passes its checks, so it is copied unchanged",),
        behavior=agent or own,
        memory_size=signature.memory_size,
        samples=contract.EPSILON in signature.inputs,
        runtimes=tuple(runtime.name for runtime in target.runtimes),
    )
