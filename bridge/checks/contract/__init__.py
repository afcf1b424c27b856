"""The ML-Agents contract, judged from what a model declares. docs/contract.md has the table."""

from collections.abc import Sequence

from bridge.behavior import Behavior
from bridge.checks.contract import agent, constants, inputs, outputs
from bridge.checks.faults import Fault, as_findings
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
    source: str = "MODEL.onnx",
) -> list[Finding]:
    """Every breach of the contract, whether or not Unity would mention it. `source` names the file in advice."""
    return as_findings(_faults(signature, behavior, source), runtimes, deterministic)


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


def _faults(signature: Signature, behavior: Behavior | None, source: str = "MODEL.onnx") -> list[Fault]:
    if signature.foreign:
        return [constants.foreign(signature, source)]
    faults = [fault for rule in _MODEL_RULES for fault in rule(signature)]
    return [*faults, *agent.fit(signature, behavior)] if behavior else faults
