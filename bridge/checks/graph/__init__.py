"""What each Unity runtime would do with a graph: portable, known to fail, or outside the proven form."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx

from bridge.checks.graph.flow import Flow
from bridge.checks.graph.form import form_faults
from bridge.checks.graph.rule import CONVERT, PLACES_NAMED, Rule
from bridge.checks.graph.rules import OPEN_IN_THE_FORM, RULES
from bridge.checks.graph.rules.layout import misread_buffers
from bridge.findings import Finding
from bridge.messages import listing
from bridge.runtimes import Runtime

__all__ = ["UNPROVEN", "check_graph"]

UNPROVEN = "unproven-graph"
# What a rule raises on an attribute or constant of a type, length or range that ONNX does not allow.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)

Groups = dict[tuple[str, ...], list[str]]


def _apply(rule: Rule, graph: Flow, runtimes: Sequence[Runtime]) -> list[Finding]:
    """One finding for each set of runtimes that has the fault in the same places."""
    groups: Groups = defaultdict(list)
    for runtime in filter(rule.applies_to, runtimes):
        if places := tuple(dict.fromkeys(map(str, rule.find(graph, runtime)))):
            groups[places].append(runtime.name)
    return [Finding(rule.code, rule.severity, rule.message(places), tuple(names)) for places, names in groups.items()]


def _unproven(graph: Flow, faults: list[str], runtimes: Sequence[Runtime]) -> Iterator[Finding]:
    groups: Groups = defaultdict(list)
    for runtime in runtimes:
        verb = "is not" if runtime.swaps_buffer_axes else "is"
        buffers = (f"input {name!r} {verb} transposed for Barracuda" for name in misread_buffers(graph, runtime))
        if reasons := tuple(faults or buffers):
            groups[reasons].append(runtime.name)
    for reasons, names in groups.items():
        message = (
            "No known fault stops this graph, but it is outside the form that is proven to compute the same in Unity: "
            f"{listing(reasons, PLACES_NAMED, '; ')}. It may well work. For a file in that form, run {CONVERT}."
        )
        yield Finding(UNPROVEN, "warning", message, tuple(names))


def check_graph(model: onnx.ModelProto, runtimes: Sequence[Runtime]) -> list[Finding]:
    """An error names the runtimes known to fail, `unproven-graph` those with no proof; on the rest it is portable.

    Load the model with `load_external_data=False`: a side file is a fault on some runtimes.
    """
    graph = Flow(model)
    faults = form_faults(graph)
    findings: list[Finding] = []
    for rule in RULES if faults else OPEN_IN_THE_FORM:
        try:
            findings += _apply(rule, graph, runtimes)
        except _MALFORMED:
            faults.insert(0, f"the check for {rule.code} could not run on a malformed node")
    failing = {name for finding in findings if finding.severity == "error" for name in finding.runtimes}
    findings.sort(key=lambda finding: finding.severity != "error")
    return [*findings, *_unproven(graph, faults, [runtime for runtime in runtimes if runtime.name not in failing])]
