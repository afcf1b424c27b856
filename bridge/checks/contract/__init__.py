"""The ML-Agents contract, judged from what a model declares. docs/contract.md has the table."""

from collections.abc import Sequence

from bridge import contract
from bridge.behavior import Behavior
from bridge.checks.contract import constants, inputs, outputs
from bridge.checks.faults import Fault, as_findings
from bridge.checks.fit import compare_with_agent
from bridge.findings import Finding
from bridge.runner import Signature
from bridge.runtimes import Runtime

__all__ = ["check_contract", "inspector_findings", "runner_findings"]

_MODEL_RULES = (
    constants.version,
    constants.presence,
    constants.storage,
    constants.types,
    outputs.presence,
    outputs.types,
    outputs.extras,
    inputs.names,
    inputs.types,
    inputs.axes,
    inputs.masks,
    inputs.memory,
)


def check_contract(
    signature: Signature,
    runtimes: Sequence[Runtime],
    *,
    behavior: Behavior | None = None,
    deterministic: bool = False,
) -> list[Finding]:
    """Every breach of the contract, whether or not Unity would mention it."""
    findings = as_findings(_faults(signature, behavior), runtimes, deterministic)
    switchless = tuple(runtime.name for runtime in runtimes if not runtime.deterministic_switch)
    if deterministic and switchless and (signature.random or contract.EPSILON in signature.inputs):
        message = (
            "ML-Agents 2.0.1 has no Deterministic Inference box, so this model samples its actions there. To put the "
            "greedy action on both outputs, convert with `deterministic: true` in the profile."
        )
        findings.append(Finding("no-deterministic-switch", "warning", message, switchless))
    return findings


def inspector_findings(
    signature: Signature, runtime: Runtime, behavior: Behavior, *, deterministic: bool = False
) -> list[Finding]:
    """Only what the Behavior Parameters Inspector complains of."""
    shown = [f for f in _faults(signature, behavior) if f.inspector and f.bites(runtime, deterministic)]
    return as_findings(shown, [runtime], deterministic)


def runner_findings(
    signature: Signature, runtime: Runtime, behavior: Behavior | None = None, *, deterministic: bool = False
) -> list[Finding]:
    """Only what makes ML-Agents throw as the agent starts or, given its `behavior`, at its first decision."""
    stages = ("start", "decision") if behavior else ("start",)
    thrown = [f for f in _faults(signature, behavior) if f.throws in stages and f.bites(runtime, deterministic)]
    return as_findings(thrown, [runtime], deterministic)


def _faults(signature: Signature, behavior: Behavior | None) -> list[Fault]:
    if signature.foreign:
        return [constants.foreign(signature)]
    faults = [fault for rule in _MODEL_RULES for fault in rule(signature)]
    return [*faults, *compare_with_agent(signature, behavior).faults] if behavior else faults
