import pytest

from bridge.checks.graph import GraphAnalysis
from bridge.checks.graph.rules import RULES
from bridge.checks.graph.rules.attributes import CHANGES_RESULT
from bridge.runtimes import RUNTIMES
from tests.checks.graph.building import check_graph, policy, runtimes_with
from tests.checks.graph.samples import SAMPLES

each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=[sample.code for sample in SAMPLES])


@each_sample
def test_the_fault_is_found_on_exactly_its_runtimes(sample):
    assert runtimes_with(sample.code, sample.faulty) == sample.runtimes


@each_sample
def test_the_nearest_sound_graph_passes(sample):
    affected = [runtime for runtime in RUNTIMES if runtime.name in sample.runtimes]
    findings = check_graph(sample.sound, affected)
    assert sample.code not in [finding.code for finding in findings]
    assert not any("could not run" in finding.message for finding in findings)


def test_every_rule_has_a_sample():
    assert sorted(rule.code for rule in RULES) == sorted({sample.code for sample in SAMPLES})


def test_the_runtime_table_and_the_rules_name_the_same_faults():
    listed = {fault for runtime in RUNTIMES for fault in runtime.faults}
    assert listed == {*CHANGES_RESULT, *(rule.code for rule in RULES if not rule.universal)}


def test_no_rule_objects_to_the_portable_form():
    graph = GraphAnalysis(policy())
    assert [rule.code for rule in RULES for runtime in RUNTIMES if list(rule.find(graph, runtime))] == []
