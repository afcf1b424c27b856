import dataclasses
import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from bridge.behavior import Behavior, Sensor
from bridge.checks.contract import check_contract, contract_faults
from bridge.runner import read_model, read_signature
from bridge.runtimes import RUNTIMES
from tests.checks.runtimes import (
    ALL,
    BARRACUDA,
    BEFORE_3_0,
    FROM_3_0,
    S12,
    SENTIS,
    WITH_BOX,
    affected,
)
from tests.paths import SHARED, needs_shared
from tests.runner.sketch import AGENT, Sketch, echo, floats, legacy, legacy_tensorflow, sound

BY_NAME = {runtime.name: runtime for runtime in RUNTIMES}
NONE = []
SAMPLED = ("continuous_actions", "discrete_actions")
GREEDY = tuple(f"deterministic_{name}" for name in SAMPLED)


def inspector_findings(signature, runtime, behavior):
    """Only what the Behavior Parameters Inspector complains of."""
    faults = contract_faults(signature, behavior)
    return [fault for fault in faults if fault.inspector and fault.affects(runtime, deterministic=False)]


def runner_findings(signature, runtime, behavior=None, deterministic=False):
    """Only what makes ML-Agents throw as the agent starts or, given its `behavior`, at its first decision."""
    stages = ("start", "decision") if behavior else ("start",)
    faults = contract_faults(signature, behavior)
    return [fault for fault in faults if fault.throws in stages and fault.affects(runtime, deterministic=deterministic)]


def findings(model, **options):
    return check_contract(read_signature(model.model() if isinstance(model, Sketch) else model), RUNTIMES, **options)


def text(found):
    return " ".join(finding.message for finding in found)


def oldest_format():
    sketch = legacy().drop("discrete_actions", "discrete_action_output_shape").output("action", "Abs", "scores")
    return sketch.output("is_continuous_control", floats([0])).output("action_output_shape", floats([5]))


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    "sketch",
    [
        sound(),
        sound(memory=False).input("recurrent_in", "batch", 1, 0),
        sound().output("version_number", "Identity", floats(3)).output("value", "Abs", "mean"),
        sound().output("memory_size", "Constant", value=onnx.numpy_helper.from_array(floats([4]))),
        sound().output("discrete_action_output_shape", floats([2, 3])),
    ],
)
def test_a_sound_model_has_no_finding(sketch, deterministic):
    found = findings(sketch, behavior=AGENT, deterministic=deterministic)
    assert [finding.code for finding in found] == ["no-deterministic-switch"] * deterministic


@pytest.mark.parametrize(
    ("code", "model", "errors", "warnings"),
    [
        ("not-mlagents", Sketch().input("obs", "n", 2).output("output", "Abs", "obs"), ALL, NONE),
        ("format-version", sound().output("version_number", floats([4])), ALL, NONE),
        ("format-version", sound().output("version_number", floats([1])), ALL, NONE),
        ("format-version", legacy().output("memory_size", floats([8])), ALL, NONE),
        ("constant-missing", sound().drop("version_number"), ALL, NONE),
        ("constant-missing", sound(memory=False).drop("memory_size"), BEFORE_3_0, FROM_3_0),
        ("constant-missing", sound(memory=False).output("memory_size", floats([-1])), NONE, ALL),
        ("constant-missing", sound().drop("continuous_action_output_shape"), ALL, NONE),
        ("constant-missing", sound().drop("discrete_action_output_shape"), ALL, NONE),
        ("constant-missing", oldest_format().drop("is_continuous_control"), ALL, NONE),
        ("constant-not-output", sound().model(unlisted=["memory_size"]), ALL, NONE),
        ("constant-not-output", legacy_tensorflow(), SENTIS, NONE),
        (
            "constant-computed",
            sound().set("version_number", "Add", floats([1]), floats([2])),
            BARRACUDA,
            [S12],
        ),
        ("constant-dtype", sound().output("version_number", np.array([3]), dtype=TensorProto.INT64), SENTIS, NONE),
        ("constant-dtype", oldest_format(), SENTIS, NONE),
        ("output-missing", sound().drop(*SAMPLED, *GREEDY), ALL, NONE),
        ("output-missing", sound().drop(*SAMPLED), ALL, NONE),
        ("output-missing", sound().drop(SAMPLED[0]), ALL, NONE),
        ("output-missing", sound().drop(SAMPLED[1], GREEDY[1]), ALL, NONE),
        ("deterministic-missing", sound().drop(*GREEDY), NONE, WITH_BOX),
        ("action-size-zero", echo(6).output("continuous_action_output_shape", floats([0])), ALL, NONE),
        ("action-size-zero", echo(6).output("discrete_action_output_shape", floats([[0]])), NONE, ALL),
        ("output-dtype", sound().output(SAMPLED[1], "Cast", GREEDY[1], to=1, dtype=TensorProto.FLOAT), SENTIS, NONE),
        ("output-dtype", sound().output(SAMPLED[0], "Cast", "mean", to=7, dtype=TensorProto.INT64), SENTIS, NONE),
        ("output-lookalike", echo(6).output("discrete_actions_logits", "Abs", "obs_0"), NONE, FROM_3_0),
        ("output-unproduced", dataclasses.replace(sound(), outputs=[*sound().outputs, "value"]), NONE, ALL),
        ("input-unknown", sound().input("state_ins", "batch", 1), ALL, NONE),
        ("input-unknown", sound().output("version_number", floats([2])), ALL, NONE),
        ("input-unknown", sound().input("batch_size", 1, 1), NONE, BARRACUDA),
        ("input-throws", sound().input("prev_action", "batch", 2), SENTIS, NONE),
        ("input-throws", sound().input("sequence_length", 1, 1), SENTIS, NONE),
        ("no-observations", echo(2).drop("obs_0").set("seen", floats([[1, 2]])), ALL, NONE),
        ("input-dtype", sound().input("obs_0", "batch", 6, dtype=TensorProto.INT64), FROM_3_0, BEFORE_3_0),
        ("input-shape", sound().input("obs_0", 6), ALL, NONE),
        ("fixed-batch", sound().input("obs_0", 1, 6), FROM_3_0, [S12]),
        ("unnamed-axis", sound().input("obs_0", None, 6), [S12], BARRACUDA),
        ("dynamic-axis", sound().input("obs_0", "batch", "features"), ALL, NONE),
        ("dynamic-axis", sound().input("recurrent_in", "batch", "time", 4), NONE, ALL),
        ("image-layout", echo(4, 5, 3).set("seen", "Transpose", "obs_0", perm=[0, 3, 1, 2]), SENTIS, NONE),
        ("mask-missing", sound().drop("action_masks").set("scores", "Identity", "logits"), NONE, ALL),
        ("mask-shape", sound().input("action_masks", "batch", 2), ALL, NONE),
        ("memory-not-carried", sound().output("memory_size", floats([0])), ALL, NONE),
        ("memory-missing", sound().drop("recurrent_out"), ALL, NONE),
        ("memory-missing", sound().drop("recurrent_in").set("hidden", "Tanh", "features"), NONE, ALL),
        ("memory-shape", sound().input("recurrent_in", "batch", 4), ALL, NONE),
        ("memory-shape", sound().input("recurrent_in", "batch", 2, 2), ALL, NONE),
        ("memory-size", sound().output("memory_size", floats([8])), NONE, ALL),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejects_a_broken_model_on_the_runtimes_that_it_breaks(code, model, errors, warnings):
    found = findings(model)
    assert (affected(found, code, "error"), affected(found, code, "warning")) == (errors, warnings)


def test_the_mode_decides_which_missing_output_matters():
    assert affected(findings(sound().drop(*GREEDY), deterministic=True), "deterministic-missing", "error") == WITH_BOX
    found = findings(sound().drop(*SAMPLED), deterministic=True)
    assert affected(found, "output-missing", "error") == BEFORE_3_0
    assert affected(found, "output-missing", "warning") == FROM_3_0


def test_format_2_is_explained():
    assert affected(findings(legacy()), "log-probabilities", "note") == ALL
    errors = [finding for finding in findings(legacy_tensorflow()) if finding.severity == "error"]
    assert all(set(finding.runtimes).isdisjoint(BARRACUDA) for finding in errors)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("version_number", "VersionNumber"),
        ("memory_size", "memory_size.1"),
        ("continuous_action_output_shape", "continuous_actions_output_shape"),
        ("recurrent_out", "recurrent_output"),
        ("deterministic_discrete_actions", "deterministic_discrete_action"),
        ("action_masks", "action_mask"),
        ("obs_0", "obs0"),
        ("obs_0", "observation"),
    ],
)
def test_points_out_near_misses(right, wrong):
    messages = [finding.message for finding in findings(sound().model({right: wrong}))]
    assert any(f"`{right}`" in message and f"`{wrong}`" in message for message in messages)


def test_says_that_metadata_is_not_a_constant():
    model = sound().drop("version_number").model()
    onnx.helper.set_model_props(model, {"version_number": "3"})
    assert "metadata, which Unity never reads" in text(findings(model))


def agent(*shapes, **changes):
    return dataclasses.replace(AGENT, sensors=tuple(map(Sensor, shapes)), **changes)


@pytest.mark.parametrize(
    ("sketch", "behavior", "code", "severity", "words"),
    [
        (sound(), agent(), "sensor-missing", "error", "no sensor"),
        (sound(), agent((8,)), "sensor-shape", "error", "[8]"),
        (sound(), agent((2,)), "sensor-shape", "error", "Stacked Vectors"),
        (sound(), agent((4,), (2,)), "sensor-shape", "error", "joined into one"),
        (sound().input("obs_1", "batch", 3), agent((3,), (6,)), "sensor-shape", "error", "another order"),
        (sound().input("obs_1", "batch", 4, 5, 3), agent((6,), (3, 4, 5)), "sensor-shape", "error", "channel last"),
        (sound(), agent((6,), (3,)), "sensor-ignored", "warning", "obs_1"),
        (sound(), agent((6,), continuous=3), "continuous-size", "error", "stay 0"),
        (sound(), agent((6,), continuous=0), "continuous-size", "error", "throws"),
        (sound(), agent((6,), branches=(3, 2)), "discrete-size", "error", "[3, 2]"),
        (sound().input("prev_action", "batch", 3), AGENT, "discrete-size", "error", "prev_action"),
        (legacy(), agent((2,), (2,), continuous=0), "sensor-shape", "error", "[4]"),
        (legacy(), agent((5,), continuous=0, branches=(3, 3)), "discrete-size", "error", "5 discrete"),
        (sound(), agent((8,), gaps=("a script",)), "sensor-shape", "error", "[8]"),
        (sound(), agent((6,), continuous=3, gaps=("a script",)), "continuous-size", "error", "has 3"),
    ],
)
def test_rejects_an_agent_that_does_not_fit(sketch, behavior, code, severity, words):
    found = [finding for finding in findings(sketch, behavior=behavior) if finding.code == code]
    assert affected(found, code, severity) == ALL
    assert words in text(found)


@pytest.mark.parametrize(
    ("sketch", "behavior", "severity"),
    [
        (sound(), agent((6,)), "note"),
        (sound(), Behavior(()), "warning"),
        (sound().input("obs_1", "batch", 3), agent((3,), branches=(3,)), "warning"),
        (legacy(), agent((2,), continuous=0), "warning"),
    ],
)
def test_a_gap_in_the_agents_file_is_said_and_not_called_a_mismatch(sketch, behavior, severity):
    found = findings(sketch, behavior=dataclasses.replace(behavior, gaps=("a custom sensor",)))
    assert affected(found, "behavior-incomplete", severity) == ALL
    assert "a custom sensor" in text(found)
    assert all(finding.severity != "error" for finding in found)


def test_the_inspector_misses_what_the_runner_throws_on():
    signature, runtime = read_signature(sound().drop("recurrent_out").model()), BY_NAME["sentis-2.1.0"]
    assert inspector_findings(signature, runtime, AGENT) == []
    assert runner_findings(signature, runtime) == []
    assert [finding.code for finding in runner_findings(signature, runtime, AGENT)] == ["memory-missing"]


@needs_shared
def test_reproduces_every_verdict_of_unitys_own_tests():
    folder, count = SHARED / "unity" / "models", 0
    for entry in json.loads((folder / "expected.json").read_text())["models"].values():
        for file in entry["files"]:
            runtime = BY_NAME["barracuda-3.0.0" if file.startswith("2.3") else "sentis-2.1.0"]
            signature = read_signature(read_model(folder / file))
            for case in entry["cases"]:
                given = case["behavior"]
                sensors = tuple(Sensor(tuple(shape)) for shape in given["sensors"] or ())
                behavior = Behavior(sensors, given["continuous_actions"], tuple(given["discrete_branches"]))
                if case["stage"] == "inspector_check":
                    found = inspector_findings(signature, runtime, behavior)
                else:
                    stepped = None if given["sensors"] is None else behavior
                    found = runner_findings(signature, runtime, stepped, deterministic=given["deterministic"])
                assert bool(found) == (case["verdict"] == "reject"), (file, case["unity_test"], found)
                assert case.get("asserted_failure_count") in (len(found), "at least 1", None)
                count += 1
    assert count >= 60
