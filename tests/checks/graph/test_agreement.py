"""`check` against what Unity's own importers and CPU back ends did with each probe graph."""

import json
from dataclasses import dataclass

import onnx
import pytest

from bridge.checks.graph.proven import barracuda
from bridge.checks.graph.proven.operators import OPERATORS
from bridge.checks.model import run_checks
from bridge.checks.reference import read_reference
from bridge.runtimes import RUNTIMES, resolve_target
from tests.checks.graph.building import check_graph
from tests.checks.probes import probes
from tests.checks.runtimes import (
    ALL,
)
from tests.paths import SHARED, needs_shared

# The other probes were picked because they fail in ways that at first no rule named.
KNOWN_FAULTS = ("barracuda/", "sentis/", "exports/torch_")
THROUGH_MLAGENTS = ("barracuda/a_", "sentis/mla_")


@dataclass(frozen=True)
class Pair:
    probe: str
    runtime: str
    works: bool
    verdict: str


def verdicts_for(probe):
    if not probe.name.startswith(THROUGH_MLAGENTS):
        return run_checks(probe.model(), RUNTIMES, graph_only=True, path=probe.name).verdicts
    verdicts = run_checks(probe.model(), RUNTIMES, reference=read_reference(probe.behavior)).verdicts
    if probe.behavior is None:  # These ran in both inference modes.
        ticked = run_checks(probe.model(), RUNTIMES, deterministic=True).verdicts
        verdicts |= {runtime: verdict for runtime, verdict in ticked.items() if verdict == "fails"}
    return verdicts


@pytest.fixture(scope="module")
def pairs():
    found = []
    for probe in probes():
        verdicts = verdicts_for(probe)
        found += [Pair(probe.name, runtime, works, verdicts[runtime]) for runtime, works in probe.works.items()]
    return found


def test_no_failing_pair_is_reported_clean(pairs):
    assert [pair for pair in pairs if not pair.works and pair.verdict in ("portable", "warnings")] == []


@pytest.mark.parametrize("runtime", ALL)
def test_nine_in_ten_failing_pairs_get_an_error(pairs, runtime):
    failing = [
        pair for pair in pairs if pair.probe.startswith(KNOWN_FAULTS) and not pair.works and pair.runtime == runtime
    ]
    missed = [pair.probe for pair in failing if pair.verdict != "fails"]
    assert len(missed) < 0.1 * len(failing), missed


@pytest.mark.parametrize("runtime", ALL)
def test_at_most_one_in_fifty_working_pairs_gets_an_error(pairs, runtime):
    working = [pair for pair in pairs if pair.works and pair.runtime == runtime]
    accused = [pair.probe for pair in working if pair.verdict == "fails"]
    assert len(accused) < 0.02 * len(working), accused


@pytest.mark.parametrize("runtime", ALL)
def test_most_ordinary_exports_that_work_are_clean(pairs, runtime):
    exports = [pair for pair in pairs if pair.probe.startswith("exports/torch_")]
    verdicts = [pair.verdict for pair in exports if pair.works and pair.runtime == runtime]
    assert len(verdicts) > 20
    assert verdicts.count("portable") > (0.7 if runtime.startswith("barracuda") else 0.95) * len(verdicts)


@pytest.mark.parametrize(("family", "operators"), [("sentis", OPERATORS), ("barracuda", barracuda.OPERATORS)])
def test_each_proven_operator_is_in_a_clean_probe_that_worked(pairs, family, operators):
    names = [runtime.name for runtime in RUNTIMES if runtime.family == family]
    clean = {pair.probe for pair in pairs if pair.runtime in names and pair.works and pair.verdict == "portable"}
    seen = {node.op_type for probe in probes() if probe.name in clean for node in probe.model().graph.node}
    known = {operator for runtime in RUNTIMES if runtime.name in names for operator in runtime.operators}
    assert known.intersection(operators) - seen == set()


def test_every_model_that_ran_through_mlagents_gets_its_verdict(pairs):
    ran = [pair for pair in pairs if pair.probe.startswith(THROUGH_MLAGENTS)]
    assert len(ran) > 240
    assert [pair for pair in ran if pair.works == (pair.verdict == "fails")] == []


@needs_shared
def test_the_operator_table_is_the_importers_own():
    listed = {}
    for family in ("barracuda", "sentis"):
        listed |= json.loads((SHARED / "probes" / family / "operators.json").read_text(encoding="utf-8"))
    assert {runtime.name: runtime.operators for runtime in RUNTIMES} == {name: set(listed[name]) for name in ALL}


@needs_shared
@pytest.mark.parametrize(
    ("folder", "target", "expected"),
    [
        ("assets/2.2.1-exp.1", "barracuda-2.0.0", []),
        ("assets/2.2.1-exp.1", "barracuda-3.0.0", []),
        ("assets/3.0.0", "sentis-2.1.0", []),
        ("models/2.3.0-exp.3", "barracuda-3.0.0", []),
        # These are the Barracuda files above, edited to load on Sentis. The one with a buffer kept its Transpose.
        ("models", "sentis-2.1.0", [("discrete_rank2_vector_v2_0.onnx", "buffer-order")]),
    ],
)
def test_unitys_own_models_pass_on_the_runtime_they_were_made_for(folder, target, expected):
    paths, runtimes = sorted((SHARED / "unity" / folder).glob("*.onnx")), resolve_target(target).runtimes
    assert paths
    findings = [(path.name, finding) for path in paths for finding in check_graph(onnx.load(path), runtimes)]
    assert [(name, finding.code) for name, finding in findings if finding.severity == "error"] == expected


def test_files_of_the_first_release_that_throw_on_barracuda_get_an_error(pairs):
    failing = [pair for pair in pairs if pair.probe.startswith("layout/converted_") and not pair.works]
    assert [pair.verdict for pair in failing] == ["fails"] * 6
