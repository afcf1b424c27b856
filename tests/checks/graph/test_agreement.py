"""`check` against what Unity's own importers and CPU back ends did with each probe graph."""

import json
from dataclasses import dataclass

import onnx
import pytest

from bridge.behavior import Behavior, Sensor
from bridge.check import check
from bridge.runtimes import RUNTIMES, resolve_target
from tests.checks.graph.building import check_graph
from tests.paths import SHARED, needs_shared

pytestmark = needs_shared
PROBES = SHARED / "probes"
NAMES = [runtime.name for runtime in RUNTIMES]


@dataclass(frozen=True)
class Pair:
    probe: str
    runtime: str
    fails: bool
    # Whether Unity's verdict covers ML-Agents' use of the model wherever ours does.
    comparable: bool
    severities: frozenset[str]


def listed_behavior(listed):
    """The list gives images as height, width, channels."""
    shapes = [(shape[2], *shape[:2]) if len(shape) == 3 else tuple(shape) for shape in listed["observations"]]
    return Behavior(tuple(map(Sensor, shapes)), listed.get("continuous", 0), tuple(listed.get("discrete", ())))


def findings_for(path, probe):
    if listed := probe.get("behavior"):
        return check(path, behavior=listed_behavior(listed), deterministic=listed["deterministic"]).findings
    if path.name.startswith("mla_"):  # Unity ran these in both inference modes.
        return check(path).findings + check(path, deterministic=True).findings
    return check(path, graph_only=True).findings


def measure():
    for family in ("barracuda", "sentis"):
        probes = json.loads((PROBES / family / "verdicts.json").read_text(encoding="utf-8"))["probes"]
        for name, probe in probes.items():
            findings = findings_for(PROBES / family / name, probe)
            for runtime, result in probe.get("runtimes", probe).items():
                if runtime in NAMES:
                    yield Pair(
                        name,
                        runtime,
                        fails=result.get("mlagents", result)["verdict"] != "ok",
                        comparable="mlagents" in result or not name.startswith("mla_"),
                        severities=frozenset(f.severity for f in findings if runtime in (f.runtimes or NAMES)),
                    )


@pytest.fixture(scope="module")
def pairs():
    return list(measure())


def test_no_failing_pair_is_reported_clean(pairs):
    assert [pair for pair in pairs if pair.fails and not pair.severities & {"error", "warning"}] == []


@pytest.mark.parametrize("runtime", NAMES)
def test_nine_in_ten_failing_pairs_get_an_error(pairs, runtime):
    failing = [pair for pair in pairs if pair.fails and pair.runtime == runtime]
    missed = [pair.probe for pair in failing if "error" not in pair.severities]
    assert len(missed) < 0.1 * len(failing), missed


def test_at_most_one_in_fifty_passing_pairs_gets_an_error(pairs):
    passing = [pair for pair in pairs if not pair.fails]
    accused = [pair for pair in passing if "error" in pair.severities]
    assert len(accused) < 0.02 * len(passing), accused


@pytest.mark.parametrize("runtime", NAMES)
def test_no_one_runtime_takes_the_false_errors(pairs, runtime):
    passing = [pair for pair in pairs if not pair.fails and pair.comparable and pair.runtime == runtime]
    accused = [pair.probe for pair in passing if "error" in pair.severities]
    assert len(accused) < 0.02 * len(passing), accused


def test_the_portable_examples_are_clean():
    paths = sorted((PROBES / "portable").glob("*.onnx"))
    assert [check_graph(onnx.load(path), RUNTIMES) for path in paths] == [[]] * 4


def test_the_operator_table_is_the_importers_own():
    listed = {}
    for family in ("barracuda", "sentis"):
        listed |= json.loads((PROBES / family / "operators.json").read_text(encoding="utf-8"))
    assert {runtime.name: runtime.operators for runtime in RUNTIMES} == {name: set(listed[name]) for name in NAMES}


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
