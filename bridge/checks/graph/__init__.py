"""What each Unity runtime would do with a graph: run it, fail in a known way, or do something that is not proven."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.checks.graph.form import form_faults
from bridge.checks.graph.proven import doubts_before_running, doubts_on
from bridge.checks.graph.rule import CONVERT, PLACES_NAMED, Rule
from bridge.checks.graph.rules import RULES, RULES_FOR_PORTABLE_GRAPHS
from bridge.findings import Finding
from bridge.messages import listing
from bridge.runtimes import Runtime

__all__ = ["GraphAnalysis", "GraphReport", "check_graph", "unproven_findings"]

# What a rule raises on an attribute or constant of a type, length or range that ONNX does not allow.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)


@dataclass(frozen=True)
class GraphReport:
    """The known faults of a graph, why it is not proven on each runtime, and how it leaves the portable form."""

    findings: list[Finding]
    unproven: dict[str, tuple[str, ...]]
    form_faults: list[str]


def check_graph(graph: GraphAnalysis, runtimes: Sequence[Runtime], model_name: str) -> GraphReport:
    """Apply every rule. The model must be as it is stored, since a side file of weights is a fault on some runtimes."""
    outside_form = form_faults(graph)
    doubts = []
    if outside_form:
        doubts = doubts_before_running(graph)
        if not doubts and not graph.measure_shapes():
            doubts = ["onnxruntime cannot run it for one and for three agents"]

    findings: list[Finding] = []
    rules = RULES if outside_form else RULES_FOR_PORTABLE_GRAPHS
    for rule in rules:
        try:
            findings += _apply(rule, graph, runtimes, model_name)
        except _MALFORMED:
            doubts.insert(0, f"the check for {rule.code} could not run on a malformed node")

    unproven = {}
    for runtime in runtimes:
        reasons = doubts
        if outside_form and not reasons:
            reasons = doubts_on(graph, runtime)
        if reasons:
            unproven[runtime.name] = tuple(dict.fromkeys(reasons))
    return GraphReport(findings, unproven, outside_form)


def unproven_findings(unproven: dict[str, tuple[str, ...]], model_name: str) -> list[Finding]:
    """One warning for each set of runtimes on which a graph is unproven for the same reasons."""
    runtimes_by_reasons = defaultdict(list)
    for runtime, reasons in unproven.items():
        runtimes_by_reasons[reasons].append(runtime)
    findings = []
    for reasons, names in runtimes_by_reasons.items():
        message = (
            "No known fault stops this graph, but it goes beyond what is proven to compute the same here: "
            f"{listing(reasons, PLACES_NAMED, '; ')}. It may well work. For a file that is proven everywhere, run "
            f"{CONVERT.format(model=model_name)}."
        )
        findings.append(Finding("unproven-graph", "warning", message, tuple(names)))
    return findings


def _apply(rule: Rule, graph: GraphAnalysis, runtimes: Sequence[Runtime], model_name: str) -> list[Finding]:
    """One finding for each set of runtimes that has the fault in the same places."""
    runtimes_by_places = defaultdict(list)
    places = None
    for runtime in runtimes:
        if not rule.applies_to(runtime):
            continue
        if places is None or not rule.same_everywhere:
            places = tuple(dict.fromkeys(map(str, rule.find(graph, runtime))))
        if places:
            runtimes_by_places[places].append(runtime.name)
    findings = []
    for places, names in runtimes_by_places.items():
        findings.append(Finding(rule.code, rule.severity, rule.message(places, model_name), tuple(names)))
    return findings
