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
    console.print(plain(result.input, "bold"))
    console.print(plain("\n".join(f"  {label:<9}{text}" for label, text in _facts(result))))
    if result.findings:
        console.print()
        every = set(result.verdicts)
        print_findings(
            console, (dataclasses.replace(f, runtimes=()) if set(f.runtimes) == every else f for f in result.findings)
        )
    console.print()
    releases = {runtime.name: ", ".join(runtime.mlagents) for runtime in RUNTIMES}
    labels = {name: name + f" (ML-Agents {releases[name]})" * bool(releases.get(name)) for name in result.verdicts}
    for name, verdict in result.verdicts.items():
        codes = dict.fromkeys(f.code for f in result.findings if f.severity == "error" and name in f.runtimes)
        reasons = f": {', '.join(codes)}" if codes else ""
        label = plain(f"  {labels[name]:<{max(map(len, labels.values()))}}  ")
        console.print(label + plain(*_VERDICTS[verdict]) + plain(reasons))
    console.print()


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
    if result.agent:
        facts.append(("Agent", f"{result.agent.name}: " * bool(result.agent.name) + str(result.agent)))
    return facts


def _actions(behavior: Behavior, *, only_sum: bool) -> str:
    parts = [f"{behavior.continuous} continuous"] * bool(behavior.continuous)
    if behavior.branches and only_sum:
        parts.append(f"discrete branches whose sizes add up to {sum(behavior.branches)}")
    elif behavior.branches:
        parts.append(f"discrete branches {list(behavior.branches)}")
    return " and ".join(parts) or "none"
