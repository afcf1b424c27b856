"""The ML-Agents contract, judged from what a model declares. docs/reference/contract.md has the table."""

from collections.abc import Sequence

from bridge import contract
from bridge.behavior import Behavior
from bridge.checks.contract import constants, inputs, outputs
from bridge.checks.faults import ANY_MODEL, Fault, as_findings
from bridge.checks.fit import compare_with_agent
from bridge.findings import Finding
from bridge.runner import Signature
from bridge.runtimes import Runtime

__all__ = ["check_contract", "contract_faults"]

_CHECKS = (
    constants.check_version,
    constants.check_presence,
    constants.check_storage,
    constants.check_types,
    outputs.check_presence,
    outputs.check_types,
    outputs.check_extras,
    inputs.check_names,
    inputs.check_types,
    inputs.check_axes,
    inputs.check_masks,
    inputs.check_memory,
)


def check_contract(
    signature: Signature,
    runtimes: Sequence[Runtime],
    *,
    behavior: Behavior | None = None,
    deterministic: bool = False,
    model_name: str = ANY_MODEL,
) -> list[Finding]:
    """Every breach of the contract on these runtimes, whether or not Unity would mention it."""
    faults = contract_faults(signature, behavior)
    findings = as_findings(faults, runtimes, deterministic=deterministic, model_name=model_name)
    without_switch = tuple(runtime.name for runtime in runtimes if not runtime.deterministic_switch)
    samples = signature.random or contract.EPSILON in signature.inputs
    if deterministic and without_switch and samples:
        message = (
            "ML-Agents 2.0.1 has no Deterministic Inference box, so this model samples its actions there. To put the "
            "greedy action on both outputs, convert with `deterministic: true` in the profile."
        )
        findings.append(Finding("no-deterministic-switch", "warning", message, without_switch))
    return findings


def contract_faults(signature: Signature, behavior: Behavior | None) -> list[Fault]:
    """Every breach of the contract on any runtime, and each difference from the agent's `behavior` if it is given."""
    if signature.foreign:
        return [constants.not_mlagents(signature)]
    faults: list[Fault] = []
    for check in _CHECKS:
        faults += check(signature)
    if behavior:
        faults += compare_with_agent(signature, behavior).faults
    return faults
