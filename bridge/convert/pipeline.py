"""One conversion: read, build, trace, lower, check and write."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from bridge.behavior import Behavior
from bridge.builder import ContractModule
from bridge.builder.trace import lower_module
from bridge.checks.memory import check_memory_reset
from bridge.checks.model import run_checks
from bridge.checks.observations import write_training
from bridge.checks.parity import check_episode, check_parity
from bridge.convert.agent import build_for_agent, check_sensors, demo_observations, read_agent
from bridge.convert.already_converted import copy_if_converted
from bridge.convert.episodes import recorded_episode, reference_episode
from bridge.convert.naming import output_fields, output_path
from bridge.convert.normalized_recording import note_if_normalized
from bridge.convert.parity import parity_subject, run_once, runner_within_bounds
from bridge.convert.result import ConversionResult
from bridge.convert.training_observations import recorded_in_source, training_observations
from bridge.errors import ActionMismatchError, CheckError, MissingKeyError, ObservationMismatchError
from bridge.files import write_atomically
from bridge.findings import Finding
from bridge.lowering.cost import DecisionCost, decision_cost
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.runner import Runner
from bridge.runtimes import Runtime, resolve_target
from bridge.runtimes.targets import Target
from bridge.sources.detect import OpenCheckpoint, open_checkpoint
from bridge.sources.read import own_environment, read_object, read_policy
from bridge.sources.user_code import undisturbed


@dataclass(frozen=True)
class Assembly:
    """The contract module, the agent that the profile names (if any), and what was found while building."""

    module: ContractModule
    agent: Behavior | None
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class ExportedModel:
    """A file's bytes, what a decision costs, and what the checks found in those very bytes."""

    data: bytes
    cost: DecisionCost
    findings: list[Finding]


def convert_profile(
    profile: Profile, given: object | None, label: str, *, env: object = None, identify: bool = False
) -> ConversionResult:
    """Convert a profile's policy, and write the model. `given` and `env` are as for `assemble`.

    `label` names the input in the result. With `identify`, the result also has the checkpoint's run, policy and step.
    """
    if given is None:
        with open_checkpoint(profile.source) as checkpoint:
            return convert_profile(profile, checkpoint, label, env=env, identify=identify)
    target = resolve_target(profile.target)
    if not isinstance(given, OpenCheckpoint):
        output = output_path(profile, is_live=True)
        with undisturbed():
            return _write(assemble(profile, given, env), profile, output, target, label)

    output = output_path(profile, given)
    result = None
    contents = None
    if env is None:
        result = copy_if_converted(profile, output, target, label)
    if result is None:
        assembly = assemble(profile, given, env)
        contents = assembly.module.policy.contents
        result = _write(assembly, profile, output, target, label)
    if not identify:
        return result
    fields = output_fields(profile, contents or given.contents)
    return dataclasses.replace(result, run=fields.run, policy=fields.policy, step=fields.step)


def _write(assembly: Assembly, profile: Profile, output: Path, target: Target, label: str) -> ConversionResult:
    """Export and check the module, and write the file only if every check passed."""
    module = assembly.module
    exported = export(module, target.runtimes, profile, assembly.agent)
    errors = [finding for finding in exported.findings if finding.severity == "error"]
    if errors:
        problems = " ".join(finding.message for finding in errors)
        raise CheckError(f"{output} was not written. {problems}", code=errors[0].code)
    write_atomically(output, exported.data)

    behavior = module.behavior
    if assembly.agent and assembly.agent.fits(behavior):
        behavior = assembly.agent  # It also knows the names.
    return ConversionResult(
        input=label,
        output=str(output),
        findings=(*target.findings, *assembly.findings, *exported.findings),
        checkpoint=str(profile.source.checkpoint),
        policy=profile.source.policy,
        description=module.policy.description,
        facts=(*module.policy.facts, *module.observations.facts, *module.actions.facts, exported.cost.as_fact()),
        compared_with=_compared_with(module.policy, profile),
        behavior=behavior,
        memory_size=module.memory_size,
        samples=bool(module.noise_size),
        runtimes=tuple(runtime.name for runtime in target.runtimes),
    )


def _compared_with(policy: Policy, profile: Profile) -> tuple[str, ...]:
    """What `export` compares a file with."""
    names = ["module"]
    if policy.reference is not None:
        names += policy.compared_with
    if profile.recording:
        names.append("recording")
    return tuple(names)


def assemble(profile: Profile, given: object | None, env: object = None) -> Assembly:
    """The contract module for a profile, fitted to its agent.

    `given` is a live object, a `Policy` or the profile's open checkpoint. Without it, the checkpoint is opened here.
    `env` is the environment that the policy was trained in.
    """
    if given is None:
        with open_checkpoint(profile.source) as checkpoint:
            return assemble(profile, checkpoint, env)
    agent = read_agent(profile)
    if agent is None:
        module = _build_module(profile, given, env)
        fit_findings: list[Finding] = []
    else:
        module, fit_findings = build_for_agent(profile, agent, lambda fitted: _build_module(fitted, given, env))
    return Assembly(module, agent, (*module.policy.findings, *module.observations.findings, *fit_findings))


def export(
    module: ContractModule, runtimes: Sequence[Runtime], profile: Profile, agent: Behavior | None = None
) -> ExportedModel:
    """Lower the module to ONNX, and check the result. Nothing is written."""
    run_once(module)
    lowered, findings = lower_module(module, runtimes)
    recording = None
    recorded_observations = None
    if profile.recording:
        recording = recorded_episode(module, profile.recording)
        recorded_observations = recording.observations
    earlier = recorded_in_source(profile.source.checkpoint)
    write_training(lowered, training_observations(module, recorded_observations, earlier))
    data = lowered.SerializeToString(deterministic=True)
    del lowered  # A large model is not held twice.

    model = onnx.ModelProto.FromString(data)
    runner = Runner(data)
    real_observations = demo_observations(profile, module.behavior)
    trial_runner = runner if real_observations else runner_within_bounds(module, runner)
    report = run_checks(model, runtimes, observations=real_observations, runner=trial_runner)
    if report.form_faults:
        message = f"The graph left the portable form ({'; '.join(report.form_faults[:3])}). Please report this."
        findings.append(Finding("not-portable", "error", message))

    subject = parity_subject(module, runner)
    findings += check_parity(subject, real_observations)
    if reference := reference_episode(module):
        findings += check_episode(subject, reference)
    if recording:
        findings += note_if_normalized(check_episode(subject, recording), module, recording)
    findings += report.findings
    findings += check_memory_reset(module.memory_size, agent)
    if agent:
        findings += check_sensors(model, module.behavior, agent, profile)
    return ExportedModel(data, decision_cost(model), findings)


def _build_module(profile: Profile, given: object, env: object) -> ContractModule:
    def build(policy: Policy) -> ContractModule:
        return ContractModule(policy, profile.observations, profile.actions, deterministic=profile.deterministic)

    if isinstance(given, OpenCheckpoint):
        return build(read_policy(profile, given, env))
    try:
        return build(read_object(given, profile, env))
    except (ObservationMismatchError, ActionMismatchError, MissingKeyError):
        if env is not None or profile.wrappers is not None or own_environment(given) is None:
            raise
    # Nobody asked for the model's own wrappers, so the profile may describe a game that does their work itself.
    return build(read_object(given, profile, leave_wrappers=True))
