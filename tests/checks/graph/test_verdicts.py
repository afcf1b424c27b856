import dataclasses
import random
from importlib.metadata import version

import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, parser

from bridge.runner.reading import side_weights
from bridge.runner.session import open_engine
from bridge.runtimes import RUNTIMES
from tests.checks.graph.building import (
    BATCH,
    IMAGE,
    UNPROVEN,
    build,
    check_graph,
    floats,
    ints,
    policy,
    runtimes_with,
)
from tests.checks.graph.mutation import mutants
from tests.checks.graph.samples import SAMPLES, graph
from tests.checks.runtimes import (
    ALL,
    B2,
    BARRACUDA,
    SENTIS,
)


def verdicts(model):
    return [(finding.code, finding.severity, list(finding.runtimes)) for finding in check_graph(model, RUNTIMES)]


def test_a_portable_graph_has_no_finding():
    assert verdicts(policy()) == []


def test_a_graph_with_no_known_fault_is_still_not_clean():
    (finding,) = check_graph(policy("g = Tan(h)"), RUNTIMES)
    assert (finding.code, finding.severity, list(finding.runtimes)) == (UNPROVEN, "warning", ALL)
    assert "Tan 'g'" in finding.message
    assert "mlagents-bridge convert MODEL.onnx -o Fixed.onnx" in finding.message


def test_an_ordinary_graph_is_clean_where_it_is_proven():
    assert verdicts(build("h = Gemm<transB=1>(x, w, b); y = Tanh(h)", opset=17, w=floats(2, 4), b=floats(2))) == []
    assert verdicts(build("y = Transpose<perm=[0,2,3,1]>(x)", x=IMAGE)) == [(UNPROVEN, "warning", BARRACUDA)]


def test_a_graph_that_runs_for_one_agent_only_is_not_clean():
    assert verdicts(build("y = Reshape(x, s)", s=ints(1, 4))) == [(UNPROVEN, "warning", ALL)]


def test_each_runtime_gets_one_answer():
    assert verdicts(policy("e = Erf(h); g = Tan(e)")) == [
        ("unknown-operator", "error", [B2]),
        (UNPROVEN, "warning", ALL[1:]),
    ]


def test_only_the_runtimes_asked_for_are_named():
    assert [finding.runtimes for finding in check_graph(policy("g = Tan(h)"), RUNTIMES[3:4])] == [("sentis-2.1.0",)]


def test_a_new_runtime_is_a_row_of_data():
    newer = dataclasses.replace(RUNTIMES[0], name="newer", operators=RUNTIMES[0].operators | {"Erf"})
    assert [finding.code for finding in check_graph(policy("g = Erf(h)"), [newer])] == []


def test_repeats_of_a_fault_are_one_finding_that_names_the_first_nodes():
    model = graph("; ".join(f"y{index} = PRelu(x, c)" for index in range(5)))
    (finding,) = check_graph(model, RUNTIMES[:2])
    assert "PRelu 'y0', PRelu 'y1', PRelu 'y2' and 2 more" in finding.message


def test_a_fault_that_no_output_needs_is_no_error():
    assert verdicts(graph("y = Relu(x); unused = PRelu(x, c)")) == [(UNPROVEN, "warning", BARRACUDA)]


def test_a_name_can_break_an_otherwise_portable_graph():
    assert verdicts(policy("cg = Tanh(h); g = Add(cg, c)", c=1.0)) == [("name-collision", "error", BARRACUDA)]


@pytest.mark.parametrize(("swap", "wrong_on"), [("Transpose<perm=[0,2,1]>", SENTIS), ("Abs", BARRACUDA)])
def test_a_buffer_input_is_portable_on_one_family_only(swap, wrong_on):
    text = f"t = {swap}(obs_0); g = Reshape(t, size); y = Max(g, floor)"
    tensors = {"obs_0": (BATCH, 5, 4), "size": ints(-1, 20), "floor": -3e38, "three": 3.0}
    assert verdicts(build(text, **tensors)) == []
    for_an_agent = build(f"{text}; version_number = Identity(three)", outputs=["y", "version_number"], **tensors)
    assert verdicts(for_an_agent) == [("buffer-order", "error", wrong_on)]
    assert "convert MODEL.onnx -o Fixed.onnx --target" in check_graph(for_an_agent, RUNTIMES)[0].message


def test_a_buffer_of_one_entity_has_no_order():
    assert verdicts(build("g = Reshape(x, s); y = Max(g, c)", x=(BATCH, 1, 4), s=ints(-1, 4), c=-3e38)) == []


def test_subgraphs_and_functions_are_unknown_operators():
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13, "local" : 1]>
        main (float[batch, 4] x, bool flag) => (float[batch, 4] y) {
            h = local.Twice(x)
            y = If<then_branch = a () => (float[batch, 4] p) { p = Relu(h) },
                   else_branch = b () => (float[batch, 4] q) { q = Tanh(h) }>(flag)
        }
        <domain: "local", opset_import: ["" : 13]>
        Twice (a) => (b) { b = Add(a, a) }""")
    (finding,) = check_graph(model, RUNTIMES)
    assert (finding.code, list(finding.runtimes)) == ("unknown-operator", ALL)
    assert "If 'y'" in finding.message
    assert "Twice 'h'" in finding.message


def test_an_empty_model_is_not_clean():
    assert runtimes_with(UNPROVEN, onnx.ModelProto()) == ALL


def test_a_rule_that_cannot_run_says_so():
    model = graph("y = Softmax(buffer)")
    model.graph.node[0].attribute.append(helper.make_attribute("axis", "last"))
    assert "softmax-trailing-axes could not run" in check_graph(model, RUNTIMES)[-1].message


@pytest.mark.skipif(version("onnxruntime").startswith("1.23."), reason="it dies on an integer division by zero")
def test_damaged_graphs_are_clean_only_if_onnxruntime_still_opens_them():
    clean = 0
    for seed, sample in enumerate(SAMPLES):
        for mutant in mutants(sample.faulty, 5, seed):
            if {name for finding in check_graph(mutant, RUNTIMES) for name in finding.runtimes} != set(ALL):
                if not side_weights(mutant):
                    open_engine(mutant)
                clean += 1
    assert 0 < clean < 2 * len(SAMPLES)


def test_damaged_bytes_never_crash():
    rng, original, checked = random.Random(0), policy().SerializeToString(), 0
    for _ in range(400):
        data = bytearray(original)
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            model = onnx.load_from_string(bytes(data))
        except DecodeError:
            continue
        checked += 1
        assert all(finding.message and finding.runtimes for finding in check_graph(model, RUNTIMES))
    assert checked > 100
