import numpy as np
import onnx
import pytest
from onnx import TensorProto

from bridge.checks.dynamic import dynamic_faults
from bridge.checks.faults import as_findings
from bridge.checks.model import run_checks
from bridge.onnx_graph import GraphIndex
from bridge.runner import Runner, read_signature
from bridge.runtimes import RUNTIMES
from tests.checks.runtimes import (
    ALL,
    B2,
    BARRACUDA,
    FROM_3_0,
    SENTIS,
    WITH_BOX,
    affected,
)
from tests.runner.sketch import (
    Sketch,
    echo,
    floats,
    legacy,
    legacy_tensorflow,
    one_branch,
    sound,
    weights,
    with_random_operators,
)

ACTIONS = "continuous_actions"


def findings(model, **options):
    model = model.model() if isinstance(model, Sketch) else model
    deterministic = options.pop("deterministic", False)
    faults = dynamic_faults(model, GraphIndex(model.graph), read_signature(model), **options)
    return as_findings(faults, RUNTIMES, deterministic=deterministic)


def indexed():
    """The observations are indices into a table of two rows, so other numbers make the graph fail."""
    sketch = sound().set("index", "Cast", "obs_0", to=TensorProto.INT64)
    return sketch.set("seen", "Gather", floats([-1, 1]), "index")


def centered(sketch):
    return sketch.set("center", "ReduceMean", "obs_0", axes=[0]).set("seen", "Sub", "obs_0", "center")


def multiplied(sketch, bias=-20):
    return sketch.set("logits", "Gemm", "hidden", weights(4, 5), floats([bias] * 5)).set("scores", "Identity", "kept")


@pytest.mark.parametrize(
    "model",
    [
        sound(),
        sound(memory=False),
        one_branch(),
        with_random_operators(),
        legacy(),
        legacy_tensorflow(),
        echo(3, 4, 5),
        indexed(),
        sound().set("seen", "Sqrt", "obs_0"),
        sound().set("shifted", "Add", "obs_0", floats(-3e4)).set("seen", "Clip", "shifted", min=-5.0, max=5.0),
        sound().set("seen", "Add", "obs_0", floats(1e6)).set("hidden", "Relu", "summed"),
        sound().input("obs_0", 1, 6),
        sound().set(ACTIONS, "Abs", "mean"),
    ],
)
def test_a_sound_model_has_no_error_or_warning(model):
    assert [finding for finding in findings(model) if finding.severity != "note"] == []


def test_an_untrained_policy_is_only_warned_of():
    found = findings(sound().set("features", "MatMul", "seen", np.zeros((6, 4), np.float32)))
    assert {(finding.code, finding.severity) for finding in found} == {("unresponsive", "warning")}


def test_a_saturated_head_is_only_noted():
    found = findings(sound().set("logits", "Gemm", "hidden", weights(4, 5), floats([99, 0, 99, 0, 0])))
    assert [(finding.code, finding.severity) for finding in found] == [("unresponsive", "note")]


@pytest.mark.parametrize(
    ("code", "sketch", "errors"),
    [
        ("constant-action", sound().output(ACTIONS, floats([0, 0])), ALL),
        ("constant-action", sound().set(ACTIONS, "RandomNormalLike", "mean"), ALL),
        ("constant-action", sound().set(ACTIONS, "Tanh", "epsilon"), ALL),
        ("invalid-graph", sound().set("seen", "Slice", "obs_0", np.array([0]), np.array([6])), ALL),
        ("run-failed", sound().set("seen", "Reshape", "obs_0", np.array([5, 6])), ALL),
        ("batch-size", sound().set("seen", "Reshape", "obs_0", np.array([1, 6])), ALL),
        ("action-shape", sound().set(ACTIONS, "Concat", "mean", "mean", axis=1), ALL),
        ("action-shape", sound().set(ACTIONS, "ReduceSum", "mean", axes=[1]), ALL),
        ("action-shape", sound().set(ACTIONS, "ReduceSum", "mean", axes=[0]), ALL),
        ("action-shape", sound().set(ACTIONS, "Unsqueeze", "mean", axes=[1]), BARRACUDA),
        ("action-shape", sound().output("discrete_actions", "Abs", "scores", dtype=TensorProto.FLOAT), ALL),
        ("action-shape", one_branch().set("discrete_actions", "ArgMax", "scores", axis=1, keepdims=0), SENTIS),
        ("memory-shape", sound().set("recurrent_out", "Identity", "hidden"), ALL),
        ("memory-shape", sound().set("recurrent_out", "Unsqueeze", "hidden", axes=[0]), ALL),
        ("not-finite", sound().set("seen", "Div", "obs_0", "obs_0"), ALL),
        ("not-finite", echo(2).set("seen", "Log", "obs_0"), ALL),
        ("mixes-agents", centered(sound()), ALL),
        ("mixes-agents", centered(with_random_operators()), ALL),
        ("mixes-agents", centered(sound(memory=False).drop(ACTIONS, f"deterministic_{ACTIONS}")), ALL),
        ("mixes-agents", centered(sound()).set("center", "Slice", "obs_0", axes=[0], starts=[0], ends=[1]), ALL),
        ("mixes-agents", sound().set("seen", "Softmax", "obs_0", axis=0), ALL),
        (
            "index-range",
            sound().set("discrete_actions", "Add", "deterministic_discrete_actions", np.array([0, 2])),
            ALL,
        ),
        ("index-range", sound().set("discrete_actions", "Concat", "second", "first", axis=1), ALL),
        ("mask-ignored", multiplied(sound()), ALL),
        ("mask-ignored", multiplied(sound(), bias=0), ALL),
        ("mask-ignored", multiplied(with_random_operators()), ALL),
        ("mask-ignored", sound().set("scores", "Identity", "logits"), ALL),
        ("mask-ignored", sound().set("penalty", "Mul", "action_masks", floats(-1e8)), ALL),
        ("mask-ignored", legacy().set("scores", "Mul", "vector_observation", "action_masks"), ALL),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejects_a_model_that_misbehaves(code, sketch, errors):
    assert affected(findings(sketch), code, "error") == errors


def test_a_graph_must_survive_a_mask_of_zeros_while_it_loads():
    sketch = sound().set("open", "ReduceMax", "action_masks", axes=[1]).set("far", "Sub", floats(9), "nine")
    sketch.set("nine", "Mul", "open", floats(9)).set("index", "Cast", "far", to=TensorProto.INT64)
    sketch.set("shift", "Gather", floats([0]), "index").set("seen", "Add", "obs_0", "shift")
    assert affected(findings(sketch), "run-failed", "error") == FROM_3_0


@pytest.mark.parametrize(
    ("code", "sketch"),
    [
        ("mask-multiplied", multiplied(sound(), bias=50)),
        ("memory-unused", sound().set("hidden", "Tanh", "features")),
        ("memory-unused", sound().set("recurrent_out", "Identity", "recurrent_in")),
        ("unresponsive", sound().set("seen", "Mul", "obs_0", floats(0))),
        ("not-run", sound().input("obs_1", "batch", 1 << 20, 1 << 20)),
        (
            "not-run",
            sound().set("wide", "Cast", "obs_0", to=11).set("sines", "Tan", "wide").output("x", "Abs", "sines"),
        ),
        ("not-run", sound().set("seen", "Loop", "obs_0", body=onnx.GraphProto())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_warns_of_what_a_run_cannot_settle(code, sketch):
    found = findings(sketch)
    assert affected(found, code, "warning") == ALL
    assert all(finding.severity != "error" for finding in found)


def test_a_model_that_runs_only_on_zeros_counts_as_unchecked():
    model = indexed().set("seen", "Gather", floats([1]), "index").model()
    (fault,) = dynamic_faults(model, GraphIndex(model.graph), read_signature(model))
    assert (fault.code, fault.severity, fault.unchecked) == ("run-failed", "warning", True)


def test_multiplying_probabilities_by_the_mask_is_sound():
    assert findings(sound().set("chances", "Softmax", "logits").set("scores", "Mul", "chances", "action_masks")) == []


def test_the_forum_recipe_works_only_with_the_box_ticked():
    sketch = sound().output(ACTIONS, floats([0, 0]))
    (finding,) = findings(sketch)
    assert "never drives the agent" in finding.message
    assert "only in `deterministic_continuous_actions`" in finding.message
    ticked = findings(sketch, deterministic=True)
    assert affected(ticked, "constant-action", "error") == [B2]
    assert affected(ticked, "constant-action", "warning") == WITH_BOX


def test_real_observations_show_what_made_up_ones_do_not():
    real = [floats(np.linspace(50, 100, 60).reshape(10, 6))]
    overflowing = echo(6).set("seen", "Exp", "obs_0")
    assert findings(overflowing) == findings(sound(), observations=real) == []
    assert affected(findings(overflowing, observations=real), "not-finite", "error") == ALL
    assert affected(findings(indexed(), observations=real), "run-failed", "error") == ALL
    assert affected(findings(centered(sound()), observations=real), "mixes-agents", "error") == ALL


def test_format_2_is_held_to_the_agents_branch_sizes():
    assert findings(legacy(), branches=(2, 3)) == []
    assert affected(findings(legacy(), branches=(3, 2)), "discrete-size", "error") == ALL
    assert (
        affected(
            findings(legacy().set("scores", "Abs", "vector_observation"), branches=(2, 3)), "mask-ignored", "error"
        )
        == ALL
    )


def test_one_entry_joins_the_checks_and_can_reuse_a_runner():
    model = multiplied(sound()).output("version_number", np.array([3]), dtype=TensorProto.INT64).model()
    found = run_checks(model, RUNTIMES).findings
    assert {"constant-dtype", "mask-ignored"} <= {finding.code for finding in found}
    assert found[0].severity == "error"
    assert run_checks(model, RUNTIMES, runner=Runner(model)).findings == found
