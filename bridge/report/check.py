"""The result of `check` on the terminal: what the model expects, the findings, and a verdict for each runtime."""

import dataclasses

from rich.console import Console

from bridge import contract
from bridge.behavior import Behavior
from bridge.check import CheckResult
from bridge.report.text import STYLES, plain, print_findings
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
    for label, text in _facts(result):
        console.print(plain(f"  {label:<9}{text}"))
    if result.findings:
        console.print()
    for finding in result.findings:
        if set(finding.runtimes) == set(result.verdicts):  # No need to list them all.
            finding = dataclasses.replace(finding, runtimes=())
        print_findings(console, [finding])
    console.print()
    _show_verdicts(console, result)
    console.print()


def _show_verdicts(console: Console, result: CheckResult) -> None:
    labels = {name: _runtime_label(name) for name in result.verdicts}
    width = max(map(len, labels.values()), default=0)
    for name, verdict in result.verdicts.items():
        codes = []
        for finding in result.findings:
            if finding.severity == "error" and name in finding.runtimes and finding.code not in codes:
                codes.append(finding.code)
        line = plain(f"  {labels[name]:<{width}}  ") + plain(*_VERDICTS[verdict])
        if codes:
            line += plain(f": {', '.join(codes)}")
        console.print(line)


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
        ("Actions", _actions(result.behavior, only_sum=result.format == contract.LEGACY_FORMAT)),
        ("Memory", str(result.memory_size or "none")),
        ("Mode", f"Deterministic Inference {'ticked' if result.deterministic else 'unticked'}"),
    ]
    if result.agent and result.agent.name:
        facts.append(("Agent", f"{result.agent.name}: {result.agent}"))
    elif result.agent:
        facts.append(("Agent", str(result.agent)))
    return facts


def _actions(behavior: Behavior, *, only_sum: bool) -> str:
    parts = []
    if behavior.continuous:
        parts.append(f"{behavior.continuous} continuous")
    if behavior.branches and only_sum:
        parts.append(f"discrete branches whose sizes add up to {sum(behavior.branches)}")
    elif behavior.branches:
        parts.append(f"discrete branches {list(behavior.branches)}")
    return " and ".join(parts) or "none"
