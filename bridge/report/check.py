"""The result of `check` on the terminal: what the model expects, the findings, and a verdict for each runtime."""

import dataclasses

from rich.console import Console

from bridge import contract
from bridge.behavior import Behavior
from bridge.check import CheckResult
from bridge.report.text import STYLES, error_codes, plain, print_findings, print_rows, print_verdict, print_wrapped
from bridge.runtimes import RUNTIMES

_VERDICTS = {
    "portable": ("portable", "green"),
    "warnings": ("works, with warnings", STYLES["warning"]),
    "unproven": ("unproven", STYLES["warning"]),
    "fails": ("fails", STYLES["error"]),
}


def show_check(console: Console, result: CheckResult) -> None:
    """Print the result for one model."""
    console.print(plain(result.input, "bold"))
    print_rows(console, _facts(result))
    if result.findings:
        console.print()
    findings = []
    for finding in result.findings:
        if set(finding.runtimes) == set(result.verdicts):  # No need to list them all.
            finding = dataclasses.replace(finding, runtimes=())
        findings.append(finding)
    print_findings(console, findings)
    if result.advice:
        print_wrapped(console, f"The model and the agent differ.\n{result.advice}")
    console.print()
    _show_verdicts(console, result)
    print_verdict(console, _verdict(result), ok=result.ok, hang=2)


def _verdict(result: CheckResult) -> str:
    if not result.ok:
        return f"Failed ({error_codes(result)})."
    if "unproven" in result.verdicts.values():
        return "Passed. Where it is unproven, no fault is known, but one cannot be ruled out."
    if any(finding.severity == "warning" for finding in result.findings):
        return "Passed, with warnings."
    return "Passed."


def _show_verdicts(console: Console, result: CheckResult) -> None:
    rows = []
    for name, verdict in result.verdicts.items():
        codes = dict.fromkeys(error.code for error in result.errors if name in error.runtimes)
        words, style = _VERDICTS[verdict]
        line = plain(words, style)
        if codes:
            line += plain(f": {', '.join(codes)}")
        rows.append((_runtime_label(name), line))
    print_rows(console, rows)


def _runtime_label(name: str) -> str:
    for runtime in RUNTIMES:
        if runtime.name == name and runtime.mlagents:
            return f"{name} (ML-Agents {', '.join(runtime.mlagents)})"
    return name


def _facts(result: CheckResult) -> list[tuple[str, str]]:
    if result.graph_only:
        return [("Checked", "the graph only, not the ML-Agents contract")]
    if result.behavior is None:
        return [("Format", "plain ONNX, not an ML-Agents model")]
    facts = [
        ("Format", f"ML-Agents model format {result.format or 'unknown'}"),
        ("Sensors", ", ".join(map(str, result.behavior.sensors)) or "none"),
        ("Actions", actions_text(result.behavior, only_sum=result.format == contract.LEGACY_FORMAT)),
        ("Memory", str(result.memory_size or "none")),
        ("Mode", f"Deterministic Inference {'ticked' if result.deterministic else 'unticked'}"),
    ]
    if result.agent and result.agent.name:
        facts.append(("Agent", f"{result.agent.name}: {result.agent}"))
    elif result.agent:
        facts.append(("Agent", str(result.agent)))
    return facts


def actions_text(behavior: Behavior, *, only_sum: bool) -> str:
    """A behavior's actions in words. With `only_sum`, the branches are not known apart, as in model format 2."""
    parts = []
    if behavior.continuous:
        parts.append(f"{behavior.continuous} continuous")
    if behavior.branches and only_sum:
        parts.append(f"discrete branches whose sizes add up to {sum(behavior.branches)}")
    elif behavior.branches:
        parts.append(f"discrete branches {list(behavior.branches)}")
    return " and ".join(parts) or "none"
