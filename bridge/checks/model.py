"""Every check of one model: the contract, its behavior when run, and its graph on each runtime."""

from collections.abc import Sequence

import onnx

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.checks.contract import check_contract
from bridge.checks.dynamic import check_dynamic
from bridge.checks.graph import check_graph
from bridge.findings import Finding
from bridge.runner import Runner, read_signature
from bridge.runtimes import Runtime


def check_model(
    model: onnx.ModelProto,
    runtimes: Sequence[Runtime],
    *,
    behavior: Behavior | None = None,
    deterministic: bool = False,
    observations: Sequence[Array] | None = None,
    runner: Runner | None = None,
) -> list[Finding]:
    """What Unity would do with `model`, on an agent with that `behavior` where one is given.

    `observations` are real ones to run it on. `runner`, already open on this model, saves opening it again.
    """
    signature = runner.signature if runner else read_signature(model)
    findings = check_contract(signature, runtimes, behavior=behavior, deterministic=deterministic)
    findings += check_dynamic(
        model,
        signature,
        runtimes,
        branches=behavior.branches if behavior else None,
        deterministic=deterministic,
        observations=observations,
        engine=runner.run if runner else None,
    )
    return merge_findings(findings, check_graph(model, runtimes))


def merge_findings(first: Sequence[Finding], second: Sequence[Finding]) -> list[Finding]:
    """Both lists, worst first, without what `second` only repeats of `first`."""
    said = {(finding.code, finding.severity, runtime) for finding in first for runtime in finding.runtimes}
    new = [f for f in second if not f.runtimes or any((f.code, f.severity, r) not in said for r in f.runtimes)]
    return sorted([*first, *new], key=lambda finding: ("error", "warning", "note").index(finding.severity))
