"""The `check` job: say what Unity would do with an ONNX file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from onnx import ModelProto

from bridge import contract
from bridge.behavior import Behavior
from bridge.checks.contract import check_contract
from bridge.checks.dynamic import check_dynamic
from bridge.checks.graph import UNPROVEN, check_graph
from bridge.checks.model import merge_findings
from bridge.checks.reference import Reference, read_reference
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.findings import Finding, Result
from bridge.runner import read_signature
from bridge.runner.reading import MAX_MODEL_BYTES, inline_weights, parse_model
from bridge.runtimes import Runtime, resolve_target

Verdict = Literal["portable", "warnings", "unproven", "fails"]


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    """`behavior` is what the model expects, and `agent` what it was compared with; either may be unknown."""

    behavior: Behavior | None = None
    agent: Behavior | None = None
    format: int | None = None
    memory_size: int = 0
    deterministic: bool = False
    graph_only: bool = False
    verdicts: dict[str, Verdict] = field(default_factory=dict)


def check(
    model: str | Path,
    *,
    behavior: Behavior | Reference | str | Path | None = None,
    behavior_name: str | None = None,
    target: str | Path | None = None,
    deterministic: bool = False,
    graph_only: bool = False,
) -> CheckResult:
    """Check the ONNX file `model` for each runtime of `target`. A file that cannot be read raises `InputError`.

    `behavior` is the agent that is to use it: a `Behavior`, or the path of a prefab, scene, demo or profile.
    `deterministic` is the Deterministic Inference box, which a prefab or scene can also tick. `graph_only` leaves the
    ML-Agents contract out.
    """
    if graph_only and behavior is not None:
        raise InputError("--graph-only leaves the agent out, so --behavior would have no effect. Give one of the two.")
    if behavior_name and behavior is None:
        raise InputError("--behavior-name picks an agent from a file. Give that file with --behavior.")
    reference = behavior if isinstance(behavior, Reference) else read_reference(behavior, behavior_name)
    resolved = resolve_target(reference.target if target is None else target)
    runtimes, path = resolved.runtimes, Path(model)
    if any(finding.code == "target-no-switch" for finding in resolved.findings):
        runtimes = tuple(replace(runtime, deterministic_switch=False) for runtime in runtimes)
    proto = parse_model(read_bytes(path, MAX_MODEL_BYTES), str(model))

    # Unity sees the file as it is stored, so the graph is judged before any side file is read.
    graph = check_graph(proto, runtimes)
    found = list(resolved.findings)
    try:
        inline_weights(proto, path)
        whole = True
    except InputError as error:
        message = f"{error} Unity cannot import it, and it was not run."
        found.append(Finding(error.code, "error", message, tuple(runtime.name for runtime in runtimes)))
        whole = False
    result = CheckResult(input=str(model), graph_only=True)
    if not graph_only:
        result = _check_mlagents(proto, str(model), runtimes, reference, deterministic, run=whole)
    findings = _polish(merge_findings([*found, *result.findings], graph), str(model))
    verdicts = {runtime.name: _verdict(runtime.name, findings, graph) for runtime in runtimes}
    return replace(result, findings=findings, verdicts=verdicts)


def _check_mlagents(
    model: ModelProto, name: str, runtimes: Sequence[Runtime], reference: Reference, deterministic: bool, *, run: bool
) -> CheckResult:
    signature = read_signature(model)
    agent, stated = reference.agent(Path(name).stem), reference.stated(signature.behavior)
    deterministic = deterministic or bool(agent and agent.deterministic)
    findings = check_contract(signature, runtimes, behavior=agent or stated, deterministic=deterministic)
    if agent and stated:
        further = check_contract(signature, runtimes, behavior=stated, deterministic=deterministic)
        findings = merge_findings(findings, further)
    if run:
        findings += check_dynamic(
            model,
            signature,
            runtimes,
            branches=agent.branches if agent else reference.branches,
            deterministic=deterministic,
            observations=reference.observations,
        )
    return CheckResult(
        input=name,
        findings=tuple(findings),
        behavior=None if signature.foreign else signature.behavior,
        agent=agent or stated,
        format=signature.number(contract.VERSION_NUMBER) or None,
        memory_size=signature.memory_size,
        deterministic=deterministic,
    )


def _polish(findings: Sequence[Finding], name: str) -> tuple[Finding, ...]:
    """Put the file's name into the commands that the findings suggest, and say "unproven" only where nothing fails."""
    failing = {runtime for finding in findings if finding.severity == "error" for runtime in finding.runtimes}
    argument = name if re.fullmatch(r"[\w./\\:+-]+", name) else f'"{name}"'
    polished = []
    for finding in findings:
        runtimes = tuple(r for r in finding.runtimes if finding.code != UNPROVEN or r not in failing)
        if runtimes or not finding.runtimes:
            message = finding.message.replace("convert MODEL.onnx", f"convert {argument}")
            polished.append(replace(finding, message=message, runtimes=runtimes))
    return tuple(polished)


def _verdict(runtime: str, findings: Sequence[Finding], graph: Sequence[Finding]) -> Verdict:
    own = [finding for finding in findings if finding.severity != "note" and runtime in (finding.runtimes or [runtime])]
    if any(finding.severity == "error" for finding in own):
        return "fails"
    doubts = {"not-run", *(finding.code for finding in graph)}
    return "unproven" if any(finding.code in doubts for finding in own) else "warnings" if own else "portable"
