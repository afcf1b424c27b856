"""The one entry to the checks of a model: its graph on each runtime, the contract, and what it does when it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx

from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.checks.contract import check_contract
from bridge.checks.dynamic import dynamic_faults
from bridge.checks.faults import ANY_MODEL, as_findings
from bridge.checks.graph import GraphAnalysis, check_graph, unproven_findings
from bridge.checks.images import check_image_sensors
from bridge.checks.observations import check_observations
from bridge.checks.reference import AgentReference
from bridge.errors import InputError
from bridge.findings import Finding
from bridge.messages import shell_word
from bridge.runner import Runner, Signature, read_signature
from bridge.runner.reading import inline_weights
from bridge.runtimes import Runtime

Verdict = Literal["portable", "warnings", "unproven", "fails"]

_WORST_FIRST = ("error", "warning", "note")


@dataclass(frozen=True)
class ModelReport:
    """What the checks found, worst first, and the verdict for each runtime.

    `form_faults` lists each way in which the graph leaves the portable form. `agent` is what the model was compared
    with, and `deterministic` the mode in which it was judged. There is no `signature` if only the graph was checked.
    """

    findings: list[Finding]
    verdicts: dict[str, Verdict]
    form_faults: list[str]
    signature: Signature | None
    agent: Behavior | None
    deterministic: bool


def run_checks(
    model: onnx.ModelProto,
    runtimes: Sequence[Runtime],
    *,
    path: str | Path | None = None,
    reference: AgentReference | None = None,
    deterministic: bool = False,
    graph_only: bool = False,
    observations: Sequence[Array] | None = None,
    runner: Runner | None = None,
) -> ModelReport:
    """Say what Unity would do with `model` on each of `runtimes`.

    `path` is the file that it was read from, for messages and for any side file of weights, which is read into `model`.
    `reference` describes the agent that is to use it. `observations` are real ones to run it on. `runner`, already
    open on this model, saves opening it again.
    """
    reference = reference or AgentReference()
    name = ANY_MODEL if path is None else shell_word(path)
    # Unity sees the file as it is stored, so the graph is judged before any side file is read.
    graph = GraphAnalysis(model)
    graph_report = check_graph(graph, runtimes, name)
    side_file_findings = _read_side_files(model, path, runtimes)

    findings = list(side_file_findings)
    signature = None
    agent = None
    unchecked: set[str] = set()
    if not graph_only:
        signature = runner.signature if runner else read_signature(model, graph)
        unity_agent = reference.agent(Path(path or "").stem)
        stated = reference.stated(signature.behavior)
        agent = unity_agent or stated
        deterministic = deterministic or bool(unity_agent and unity_agent.deterministic)
        findings += check_contract(signature, runtimes, behavior=agent, deterministic=deterministic, model_name=name)
        if unity_agent and stated:
            more = check_contract(signature, runtimes, behavior=stated, deterministic=deterministic, model_name=name)
            findings = _merge(findings, more)
        if unity_agent:
            findings += _check_sensor_values(model, signature, unity_agent, reference)
        if not side_file_findings:
            faults = dynamic_faults(
                model,
                graph,
                signature,
                branches=unity_agent.branches if unity_agent else reference.branches,
                observations=reference.observations if observations is None else observations,
                engine=runner.run if runner else None,
            )
            findings += as_findings(faults, runtimes, deterministic=deterministic, model_name=name)
            not_run = [fault for fault in faults if fault.unchecked]
            unchecked = _runtimes_of(as_findings(not_run, runtimes, deterministic=deterministic))

    findings = _merge(findings, graph_report.findings)
    unproven = _where_nothing_fails(graph_report.unproven, findings)
    findings = _merge(findings, unproven_findings(unproven, name))
    # A rule that only warns has found a fault that depends on the values, so nothing is proven there either.
    in_doubt = unchecked | set(unproven) | _runtimes_of(graph_report.findings)
    verdicts = {runtime.name: _verdict(findings, runtime.name, in_doubt) for runtime in runtimes}
    return ModelReport(findings, verdicts, graph_report.form_faults, signature, agent, deterministic)


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    """Errors, then warnings, then notes, each in the order given."""
    return sorted(findings, key=lambda finding: _WORST_FIRST.index(finding.severity))


def _read_side_files(model: onnx.ModelProto, path: str | Path | None, runtimes: Sequence[Runtime]) -> list[Finding]:
    """Bring any weights from side files into `model`. Gives an error if they cannot be read."""
    if path is None:
        return []
    try:
        inline_weights(model, Path(path))
    except InputError as error:
        message = f"{error} Unity cannot import it, and it was not run."
        return [Finding(error.code, "error", message, tuple(runtime.name for runtime in runtimes))]
    return []


def _check_sensor_values(
    model: onnx.ModelProto, signature: Signature, agent: Behavior, reference: AgentReference
) -> list[Finding]:
    """Warn where the agent's sensors send other values than training saw."""
    findings = check_image_sensors(agent)
    if reference.observations:
        demo = str(reference.path)
        findings += check_observations(model, signature.behavior.sensors, agent.sensors, reference.observations, demo)
    return findings


def _where_nothing_fails(
    unproven: dict[str, tuple[str, ...]], findings: Sequence[Finding]
) -> dict[str, tuple[str, ...]]:
    """`unproven` without the runtimes on which there is an error, since a doubt adds nothing to that."""
    return {runtime: reasons for runtime, reasons in unproven.items() if "error" not in _severities(findings, runtime)}


def _runtimes_of(findings: Sequence[Finding]) -> set[str]:
    names: set[str] = set()
    for finding in findings:
        names.update(finding.runtimes)
    return names


def _merge(first: Sequence[Finding], second: Sequence[Finding]) -> list[Finding]:
    """Both lists, worst first, without what `second` only repeats of `first`."""
    covered: dict[tuple[str, str], set[str]] = {}
    for finding in first:
        covered.setdefault((finding.code, finding.severity), set()).update(finding.runtimes)
    merged = list(first)
    for finding in second:
        already = covered.get((finding.code, finding.severity), set())
        if not finding.runtimes or not already.issuperset(finding.runtimes):
            merged.append(finding)
    return worst_first(merged)


def _severities(findings: Sequence[Finding], runtime: str) -> set[str]:
    return {finding.severity for finding in findings if runtime in finding.runtimes or not finding.runtimes}


def _verdict(findings: Sequence[Finding], runtime: str, unproven: set[str]) -> Verdict:
    severities = _severities(findings, runtime)
    if "error" in severities:
        return "fails"
    if runtime in unproven:
        return "unproven"
    if "warning" in severities:
        return "warnings"
    return "portable"
