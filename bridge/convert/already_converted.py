"""An input that this tool wrote is copied, since its branches and memory could not be taken apart again."""

from pathlib import Path

from bridge import contract
from bridge.checks.memory import check_memory_reset
from bridge.checks.model import run_checks
from bridge.convert.agent import check_sensors, read_agent
from bridge.convert.result import ConversionResult
from bridge.files import peek, read_bytes, write_atomically
from bridge.profile import Profile
from bridge.runner import read_signature
from bridge.runner.reading import MAX_MODEL_BYTES, parse_model
from bridge.runtimes.targets import Target
from bridge.version import PRODUCER


def copy_if_converted(profile: Profile, output: Path, target: Target, label: str) -> ConversionResult | None:
    """Copy the model if it is ours, passes its checks on `target`, and the profile asks for no change."""
    source, actions = profile.source, profile.actions
    # The producer's name follows the four bytes of the IR version and the name's own tag and length.
    if _asks_for_changes(profile) or not peek(source.checkpoint)[4:].startswith(PRODUCER.encode()):
        return None
    data = read_bytes(source.checkpoint, MAX_MODEL_BYTES)
    model = parse_model(data, str(source.checkpoint))
    signature = read_signature(model)
    own = signature.behavior
    agent = read_agent(profile)
    if actions.continuous not in (None, own.continuous) or actions.branches not in (None, own.branches):
        return None
    if agent and not agent.fits(own):
        return None
    report = run_checks(model, target.runtimes)
    if report.form_faults or "fails" in report.verdicts.values():
        return None
    findings = [*target.findings, *report.findings, *check_memory_reset(signature.memory_size, agent)]
    if agent:
        findings += check_sensors(model, own, agent, profile)
    write_atomically(output, data)
    return ConversionResult(
        input=label,
        output=str(output),
        findings=tuple(findings),
        checkpoint=str(source.checkpoint),
        description="ONNX graph in the ML-Agents form",
        facts=("the file was converted already and passes its checks, so it is copied unchanged",),
        behavior=agent or own,
        memory_size=signature.memory_size,
        samples=contract.EPSILON in signature.inputs,
        runtimes=tuple(runtime.name for runtime in target.runtimes),
    )


def _asks_for_changes(profile: Profile) -> bool:
    if profile.deterministic or profile.source.model_fields_set - {"checkpoint", "framework"}:
        return True
    if profile.wrappers not in (None, "none"):
        return True
    keys = (profile.observations, profile.recording, profile.actions.low, profile.actions.high)
    return any(value is not None for value in keys)
