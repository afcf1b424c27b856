"""An input that this tool wrote is copied or mended, since its branches and memory could not be taken apart again."""

import contextlib
from pathlib import Path

import numpy as np
import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.checks.memory import check_memory_reset
from bridge.checks.model import run_checks
from bridge.checks.parity import ParitySubject, check_parity
from bridge.convert.agent import check_sensors, read_agent
from bridge.convert.result import ConversionResult
from bridge.errors import InputError
from bridge.files import is_converted, read_bytes, write_atomically
from bridge.lowering.cost import decision_cost
from bridge.lowering.mending import mend
from bridge.profile import Profile
from bridge.runner import Runner, read_signature
from bridge.runner.reading import MAX_MODEL_BYTES, parse_model
from bridge.runtimes.targets import Target


def copy_if_converted(profile: Profile, output: Path, target: Target, label: str) -> ConversionResult | None:
    """Copy the model if it is ours, passes its checks on `target`, and the profile asks for no change.

    A model of an earlier release that breaks a rule of today's portable form is mended on the way.
    """
    source, actions = profile.source, profile.actions
    if _asks_for_changes(profile) or not is_converted(source.checkpoint):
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
    fact = "the file was converted already and passes its checks, so it is copied unchanged"
    if report.form_faults:
        mended = _mended(model)
        if mended is None:
            return None
        fact = f"the file was converted already, but is mended: {report.form_faults[0]}"
        model = mended
        data = mended.SerializeToString(deterministic=True)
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
        facts=(fact, decision_cost(model).as_fact()),
        behavior=agent or own,
        memory_size=signature.memory_size,
        samples=contract.EPSILON in signature.inputs,
        runtimes=tuple(runtime.name for runtime in target.runtimes),
    )


def _mended(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """The model in today's portable form, if that gives every output as the model does."""
    try:
        mended = mend(model)
    except InputError:
        return None  # It was edited since, and is read like any other graph.
    original = Runner(model.SerializeToString())
    shapes = {name: one.row for name, one in original.signature.inputs.items()}
    sensors = [shapes[contract.observation(index)] for index in range(len(original.behavior.sensors))]

    def examples(random: np.random.Generator, scales: Array) -> list[Array]:
        return [random.standard_normal((len(scales), *shape), np.float32) for shape in sensors]

    subject = ParitySubject(
        run_file=Runner(mended.SerializeToString()).run,
        run_module=lambda feed: (original.run(feed), []),
        rounded=lambda _: contextlib.nullcontext(),
        examples=examples,
        input_shapes=shapes,
        branches=original.behavior.branches,
    )
    return None if check_parity(subject) else mended


def _asks_for_changes(profile: Profile) -> bool:
    if profile.deterministic or profile.source.model_fields_set - {"checkpoint", "framework"}:
        return True
    if profile.wrappers not in (None, "none"):
        return True
    keys = (profile.observations, profile.recording, profile.actions.low, profile.actions.high)
    return any(value is not None for value in keys)
