"""One conversion: read, build, trace, lower, check and write."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.builder import ContractModule
from bridge.builder.trace import lower_module
from bridge.checks.model import check_model
from bridge.checks.parity import check_episode, check_parity
from bridge.checks.portable import portable_faults
from bridge.convert import evidence
from bridge.convert.agent import check_fit, read_agent, with_agent
from bridge.convert.finished import copy_finished
from bridge.convert.naming import output_path
from bridge.convert.result import ConversionResult
from bridge.errors import CheckError, InputError
from bridge.files import write_atomically
from bridge.findings import Finding
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.runner import Runner
from bridge.runtimes import Runtime, resolve_target
from bridge.sources.code import user_code
from bridge.sources.diagnosis import undisturbed
from bridge.sources.read import read_object, read_policy


@dataclass(frozen=True)
class Assembly:
    module: ContractModule
    agent: Behavior | None
    findings: tuple[Finding, ...]


def assemble(profile: Profile, live: object | None) -> Assembly:
    """The contract module for a profile, fitted to its agent."""
    agent = read_agent(profile)
    if agent is None:
        module, fit = _module(profile, live), []
    else:
        try:
            module = _module(with_agent(profile, agent), live)
        except InputError as error:
            if error.code not in ("observation-mismatch", "action-mismatch"):
                raise
            if not agent.gaps:
                raise InputError(f"{error} {profile.behavior} has {agent}.", code="behavior-mismatch") from error
            module = _module_despite_gaps(profile, agent, live)
        fit = check_fit(module.behavior, agent, profile)
    return Assembly(module, agent, (*module.policy.findings, *module.observations.findings, *fit))


def convert_profile(profile: Profile, live: object | None, label: str) -> ConversionResult:
    output, target = output_path(profile, live is not None), resolve_target(profile.target)
    if live is None and (copied := copy_finished(profile, output, target, label)):
        return copied
    with contextlib.nullcontext() if live is None else undisturbed():
        assembly = assemble(profile, live)
        module, policy = assembly.module, assembly.module.policy
        with user_code("its network ran") if policy.user_code else contextlib.nullcontext():
            data, findings = export(module, target.runtimes, profile)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        problems = " ".join(finding.message for finding in errors)
        raise CheckError(f"{output} was not written. {problems}", code=errors[0].code)
    write_atomically(output, data)
    return ConversionResult(
        input=label,
        output=str(output),
        findings=(*target.findings, *assembly.findings, *findings),
        checkpoint=str(profile.source.checkpoint),
        policy=profile.source.policy,
        description=policy.description,
        facts=(*policy.facts, *module.observations.facts, *module.actions.facts),
        behavior=assembly.agent if assembly.agent and assembly.agent.fits(module.behavior) else module.behavior,
        memory_size=module.memory_size,
        samples=bool(module.noise_size),
        runtimes=tuple(runtime.name for runtime in target.runtimes),
    )


def export(module: ContractModule, runtimes: Sequence[Runtime], profile: Profile) -> tuple[bytes, list[Finding]]:
    """The file's bytes, and what the checks found in those very bytes."""
    evidence.try_module(module)
    lowered, findings = lower_module(module, runtimes)
    data = lowered.SerializeToString(deterministic=True)
    del lowered
    model, runner = onnx.ModelProto.FromString(data), Runner(data)
    is_portable = all(finding.code != "operator-kept" for finding in findings)
    if is_portable and (faults := portable_faults(model)):
        message = f"The graph left the portable form ({'; '.join(faults[:3])}). Please report this."
        findings.append(Finding("not-portable", "error", message))

    subject = evidence.subject(module, runner)
    episodes = [evidence.reference_episode(module)]
    episodes += [evidence.recorded_episode(module, profile.recording)] if profile.recording else []
    real = _demo_observations(profile, module.behavior)
    findings += check_parity(subject, real)
    findings += [finding for episode in episodes if episode for finding in check_episode(subject, episode)]
    return data, findings + check_model(model, runtimes, observations=real, runner=runner)


def _module(profile: Profile, live: object | None) -> ContractModule:
    policy = live if isinstance(live, Policy) else read_policy(profile) if live is None else read_object(live, profile)
    return ContractModule(policy, profile.observations, profile.actions, deterministic=profile.deterministic)


def _module_despite_gaps(profile: Profile, agent: Behavior, live: object | None) -> ContractModule:
    """What the file cannot show may be just what is missing: a sensor, or else an actuator too."""
    with contextlib.suppress(InputError):
        return _module(profile.model_copy(update={"actions": with_agent(profile, agent).actions}), live)
    return _module(profile, live)


def _demo_observations(profile: Profile, behavior: Behavior) -> list[Array] | None:
    if profile.behavior is None:
        return None
    from bridge.unity.assets import read_observations

    found = [values for values in read_observations(profile.behavior) or () if values.size]
    return found if found and [x.shape[1:] for x in found] == [sensor.shape for sensor in behavior.sensors] else None
