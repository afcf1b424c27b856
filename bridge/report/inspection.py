"""The result of `inspect` on the terminal."""

from rich.console import Console

from bridge import contract
from bridge.inspect.result import Details, InspectedBehavior, InspectionResult
from bridge.messages import shell_word
from bridge.report.check import actions_text
from bridge.report.text import print_findings, print_rows, print_wrapped

_KINDS = {"model": "an ONNX model", "project": "a Unity project"}
_MAX_LISTED = 20


def show_inspection(console: Console, result: InspectionResult) -> None:
    """Print the facts about the whole, and then each agent or policy."""
    if result.kind == "game":
        print_wrapped(console, f"The agents in {result.details['seen_in']}", "bold", hang=2)
    else:
        kind = _KINDS.get(result.kind, f"a {result.kind}")
        print_wrapped(console, f"{result.input} is {kind}", "bold", hang=2)
        print_rows(console, _rows(result.details))
    only_sum = result.details.get("format") == f"ML-Agents model format {contract.LEGACY_FORMAT}"
    for one in result.behaviors:
        print_wrapped(console, _heading(result, one), "bold", hang=2)
        rows = [("Sensors and actions", "not known; see the warning")]
        if one.behavior:
            sensors = "\n".join(map(str, one.behavior.sensors)) or "none"
            rows = [("Sensors", sensors), ("Actions", actions_text(one.behavior, only_sum=only_sum))]
        print_rows(console, rows + _rows(one.details))
    print_findings(console, result.findings)
    if result.kind == "build" and not result.behaviors:
        command = f"mlagents-bridge inspect {shell_word(result.input)} --start"
        print_wrapped(console, f"Only the running game shows its agents. To start it for a moment:\n    {command}")


def _heading(result: InspectionResult, one: InspectedBehavior) -> str:
    if result.kind == "model":
        return "The agent that it expects"
    if result.kind == "checkpoint":
        return f"Policy {one.name}".strip()
    return f"Behavior {one.name}"


def _rows(details: Details) -> list[tuple[str, str]]:
    rows = []
    for name, value in details.items():
        if isinstance(value, list):
            lines = value[:_MAX_LISTED]
            if len(value) > _MAX_LISTED:
                lines.append(f"and {len(value) - _MAX_LISTED} more, which are in --json")
            value = "\n".join(lines) or "none"
        rows.append((name.replace("_", " ").capitalize(), str(value)))
    return rows
