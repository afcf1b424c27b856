"""The `check` job: say what Unity would do with an ONNX file."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bridge import contract
from bridge.behavior import Behavior
from bridge.checks.fit import compare_with_agent
from bridge.checks.memory import check_memory_reset
from bridge.checks.model import Verdict, run_checks, worst_first
from bridge.checks.reference import AgentReference, read_reference
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.findings import Finding, Result
from bridge.messages import BLANK
from bridge.runner.reading import MAX_MODEL_BYTES, parse_model
from bridge.runtimes import resolve_target


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    """What `check` found, with a verdict for each runtime.

    `behavior` is what the model expects, and `agent` what it was compared with; either may be unknown. Where they
    differ, `advice` shows both and what would mend that.
    """

    behavior: Behavior | None = None
    agent: Behavior | None = None
    format: int | None = None
    memory_size: int = 0
    deterministic: bool = False
    graph_only: bool = False
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    advice: str = ""


def check(
    model: str | Path,
    *,
    behavior: Behavior | AgentReference | str | Path | None = None,
    behavior_name: str | None = None,
    target: str | Path | None = None,
    deterministic: bool = False,
    graph_only: bool = False,
) -> CheckResult:
    """Check the ONNX file `model` for each runtime of `target`. A file that cannot be read raises `InputError`.

    `behavior` is the agent that is to use it: a `Behavior`, the path of a prefab, scene, demo, build or profile,
    "simulated" or "editor". A build is started, and the Editor is waited for.
    `deterministic` is the Deterministic Inference box, which a prefab or scene can also tick. `graph_only` leaves the
    ML-Agents contract out.
    """
    if graph_only and behavior is not None:
        raise InputError("--graph-only leaves the agent out, so --behavior would have no effect. Give one of the two.")
    if behavior_name and behavior is None:
        raise InputError("--behavior-name picks an agent from a file. Give that file with --behavior.")
    reference = behavior if isinstance(behavior, AgentReference) else read_reference(behavior, behavior_name)
    reference = reference.for_model(Path(model))
    resolved_target = resolve_target(reference.target if target is None else target)
    proto = parse_model(read_bytes(Path(model), MAX_MODEL_BYTES), str(model))
    report = run_checks(
        proto,
        resolved_target.runtimes,
        path=model,
        reference=reference,
        deterministic=deterministic,
        graph_only=graph_only,
    )

    findings = tuple(worst_first([*resolved_target.findings, *report.findings]))
    verdicts = _with_target_warnings(report.verdicts, resolved_target.findings)
    signature = report.signature
    if signature is None:
        return CheckResult(input=str(model), findings=findings, verdicts=verdicts, graph_only=True)
    # What the game does around the model is the same on every runtime, so it changes no verdict.
    in_game = check_memory_reset(signature.memory_size, report.agent)
    advice = ""
    if report.agent and not signature.foreign:
        fit = compare_with_agent(signature, report.agent)
        if fit.differs:
            advice = fit.advice_for(reference.path or BLANK)
    return CheckResult(
        input=str(model),
        findings=tuple(worst_first([*findings, *in_game])),
        verdicts=verdicts,
        behavior=None if signature.foreign else signature.behavior,
        agent=report.agent,
        format=signature.number(contract.VERSION_NUMBER) or None,
        memory_size=signature.memory_size,
        deterministic=report.deterministic,
        advice=advice,
    )


def _with_target_warnings(verdicts: dict[str, Verdict], target_findings: Iterable[Finding]) -> dict[str, Verdict]:
    """A doubt about the target itself, such as a stale lock file, is a doubt about its verdicts."""
    in_doubt: set[str] = set()
    for finding in target_findings:
        if finding.severity == "warning":
            in_doubt.update(finding.runtimes or verdicts)
    lowered = dict(verdicts)
    for runtime, verdict in verdicts.items():
        if runtime in in_doubt and verdict == "portable":
            lowered[runtime] = "warnings"
    return lowered
