"""`validate --demo`. The files in played/ were written by ML-Agents 3.0.0's own C#, with onnxruntime as its engine."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from bridge.behavior import Behavior, Sensor
from bridge.cli import app
from bridge.errors import InputError
from bridge.runner import Runner
from bridge.validate import validate
from tests.mutations import rounds
from tests.unity.simulated.scripted import floats, pngs
from tests.validate.models import codes, linear_model
from tests.validate.recorded import play, save

PLAYED = Path(__file__).parent / "played"
EXPECTED = json.loads((PLAYED / "expected.json").read_text())
LSTM, MASKED, SUM = (PLAYED / f"{name}.onnx" for name in ("sb3_recurrent_ppo", "sb3_maskable_ppo", "sum"))
HYBRID = Behavior((Sensor((3,)), Sensor((2, 2))), 2, (3, 2))


@pytest.fixture
def hybrid(tmp_path):
    def make(seed=0, name="hybrid", **options):
        weights = np.random.default_rng(seed).normal(size=(7, 7))
        return linear_model(tmp_path / f"{name}.onnx", HYBRID, weights, **{"std": 0.3, "clip": (-2, 2)} | options)

    return make


@pytest.fixture
def replay(tmp_path):
    def replay(model, records, behavior=None, **options):
        return validate(model, demo=save(tmp_path / "a.demo", records, behavior or Runner(model).behavior), **options)

    return replay


@pytest.mark.parametrize("name", EXPECTED)
def test_what_mlagents_recorded_gets_its_verdict_and_reward(name):
    expected = EXPECTED[name]
    result = validate(PLAYED / expected["model"], demo=PLAYED / name)
    (replay,) = result.replays
    assert result.exit_status == (0 if expected["agrees"] else 1) and replay.compared == replay.decisions > 10
    assert result.mean_reward == pytest.approx(expected.get("mean_reward", 0))
    assert codes(result) == ([] if expected["agrees"] else ["actions-differ"])
    assert (replay.cause, replay.first_difference) == ((None, None) if expected["agrees"] else ("memory", 4))


def test_the_command_names_the_decision_and_the_cause_in_text_and_html(tmp_path):
    arguments = ["validate", SUM, "--demo", PLAYED / "sum-period5.demo", "--report", tmp_path / "a.html"]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == 1
    for words in (
        "38 of 60",
        "decision 4 of sum-period5.demo (episode 2, step 1)",
        "memory kept across",
        "1.1 over 20",
    ):
        assert words in " ".join(done.stdout.split()) and words in (tmp_path / "a.html").read_text("utf-8")


def test_hybrid_actions_masks_and_group_rewards(hybrid, replay):
    records = play(hybrid(), [4, 2], masks=True)
    records[4].agent_info.group_reward, records[4].agent_info.max_step_reached = 0.5, True
    result = replay(hybrid(), records)
    (score,) = result.behaviors
    assert result.ok and not result.findings and result.replays[0].compared == 6
    assert (score.rewards, score.lengths, score.interrupted) == ((4.5, 2), (4, 2), 1)
    for record in records:
        del record.agent_info.action_mask[:]
    assert not replay(hybrid(), records).ok


@pytest.mark.parametrize("kind", ["continuous_actions", "discrete_actions"])
def test_one_changed_action_among_many_is_found(hybrid, replay, kind):
    records = play(hybrid(), [30, 30])
    actions = getattr(records[40].action_info, kind)
    actions[1] = 1 - actions[1]
    (found,) = replay(hybrid(), records).replays
    assert (found.differing, found.first_difference, found.cause) == (1, 39, "another-model")


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("other", [{"seed": 1}, {"bias": 0.5}])
def test_another_model_is_named_whether_or_not_it_samples(hybrid, replay, other, sampled):
    result = replay(hybrid(), play(hybrid(name="other", **other), [30, 30], sampled=sampled))
    assert result.exit_status == 1 and result.replays[0].cause == "another-model" and result.mean_reward == 30


def test_a_model_that_never_played_and_small_differences_have_their_own_causes(hybrid, replay):
    silent = play(linear_model(hybrid(name="zero"), HYBRID), [5])
    assert replay(hybrid(), silent).replays[0].cause == "no-model"
    near = play(hybrid(name="near", bias=[1e-3, 0, 0, 0, 0, 0, 0]), [50])
    assert replay(hybrid(), near).replays[0].cause == "rounding" and replay(hybrid(), near, tolerance=2e-3).ok


@pytest.mark.parametrize("own_noise", [False, True])
def test_sampled_actions_are_scored_and_not_compared_unless_the_game_should_be_greedy(hybrid, replay, own_noise):
    model = hybrid(own_noise=own_noise)
    records = play(model, [30, 30], sampled=True, masks=True)
    result = replay(model, records)
    assert result.ok and codes(result) == ["actions-not-compared"] and result.mean_reward == 30
    assert (result.replays[0].compared, result.replays[0].sampled, result.deterministic) == (0, True, False)
    strict = replay(model, records, deterministic=True)
    assert strict.exit_status == 1 and strict.replays[0].cause == "sampling" and strict.mean_reward == 30


def test_too_few_sampled_decisions_are_not_taken_on_trust(hybrid, replay):
    result = replay(hybrid(), play(hybrid(), [10], sampled=True))
    assert result.exit_status == 1 and result.replays[0].cause == "sampling-or-model"


def reweighted(path, change):
    """The masked model with `change(weights)` as its last layer's weights, and no bias there."""
    proto = onnx.load(MASKED)
    last = [node for node in proto.graph.node if node.op_type == "Gemm"][-1]
    for tensor in proto.graph.initializer:
        if tensor.name in last.input:
            values = onnx.numpy_helper.to_array(tensor)
            values = change(values) if values.ndim == 2 else 0 * values
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float32), tensor.name))
    onnx.save(proto, path)
    return path


def test_samples_of_a_nearly_uniform_policy_are_told_from_another_models_choices(tmp_path, replay):
    model = reweighted(tmp_path / "a.onnx", lambda weights: weights * 1e-3)
    result = replay(model, play(model, [50, 50], sampled=True))
    assert result.ok and codes(result) == ["actions-not-compared"] and result.mean_reward == 50
    other = reweighted(tmp_path / "b.onnx", lambda weights: np.random.default_rng(0).normal(size=weights.shape))
    assert replay(model, play(other, [50, 50])).replays[0].cause == "another-model"


def test_another_model_late_in_a_long_recording_is_not_taken_for_sampling(hybrid, replay, monkeypatch):
    monkeypatch.setattr("bridge.validate.sampling.MAX_DECISIONS", 100)
    records = play(hybrid(), [100], sampled=True) + play(hybrid(seed=1, name="other"), [100], sampled=True)
    assert replay(hybrid(), records).replays[0].cause == "another-model"


def test_a_recording_that_begins_after_the_action_zero_is_still_seen_to_be_cut(tmp_path, replay):
    model = linear_model(tmp_path / "m.onnx", Behavior((Sensor((2,)),), branches=(2,)))
    records = play(model, [5, 6, 7])
    assert replay(model, records).behaviors[0].rewards == (5, 6, 7)
    assert replay(model, records[3:]).behaviors[0].rewards == (6, 7)


def test_a_model_without_greedy_outputs_is_still_scored(hybrid, replay):
    proto = onnx.load(path := hybrid())
    kept = [output for output in proto.graph.output if not output.name.startswith("deterministic")]
    del proto.graph.output[:]
    proto.graph.output.extend(kept)
    onnx.save(proto, path)
    assert codes(replay(path, play(path, [50], sampled=True))) == ["actions-not-compared"]


@pytest.mark.parametrize(
    "leftover",
    [lambda last: [0 * last[0]], lambda last: last, lambda last: [np.cos(9 * last[0])]],
    ids=["blank", "stale", "another-agents"],
)
@pytest.mark.parametrize("skipped", [0, 2])
@pytest.mark.parametrize("model", [LSTM, SUM], ids=["lstm", "stack"])
def test_leftover_memory_is_the_cause_whatever_row_it_came_from(replay, model, leftover, skipped):
    result = replay(model, play(model, [9] * 4, leftover=leftover)[skipped:])
    if model == SUM and not leftover([np.ones(1)])[0].any():
        assert result.ok  # A blank frame is what an empty stack holds.
    else:
        assert result.exit_status == 1 and "memory kept across episodes" in result.findings[-1].message
        assert skipped or result.replays[0].cause == "memory"


def test_episodes_that_are_cut_by_the_recording_are_not_scored_or_blamed(replay):
    records = play(LSTM, [5, 6, 7, 8])
    result = replay(LSTM, records[2:-3])
    assert result.ok and codes(result) == ["episodes-partial"] and result.behaviors[0].rewards == (6, 7)
    assert (result.replays[0].decisions, result.replays[0].compared) == (21, 18)
    assert replay(LSTM, records[5:]).behaviors[0].rewards == (6, 7, 8)
    assert codes(replay(LSTM, records[2:6]))[:2] == ["episodes-partial", "actions-not-compared"]


def test_without_a_whole_episode_the_actions_are_compared_but_no_minimum_is_met(hybrid, replay):
    records = play(hybrid(), [9])[:-1]
    result = replay(hybrid(), records)
    assert result.ok and (result.episodes, result.mean_reward, result.replays[0].compared) == (0, None, 8)
    assert codes(replay(hybrid(), records, min_mean_reward=0)) == ["episodes-partial", "low-reward"]


@pytest.mark.parametrize("form", ["png", "floats-3.0", "floats-4.0.1", "floats-2.0"])
def test_cameras_in_every_form(tmp_path, replay, form):
    behavior = Behavior((Sensor((3, 4, 5)),), 2)
    model = linear_model(tmp_path / "m.onnx", behavior, np.random.default_rng(0).normal(size=(60, 2)))

    def send(observations):
        (picture,) = observations
        if form == "png":
            return [pngs(np.round(picture * 255).astype(np.uint8), (3, 4, 5), (1, 2, 2))]
        if form == "floats-2.0":
            return [floats(picture.transpose(1, 2, 0), (4, 5, 3), (2, 2, 1))]
        return [floats(picture if form == "floats-4.0.1" else picture.transpose(1, 2, 0), (3, 4, 5), (1, 2, 2))]

    records = play(
        model, [4], sense=lambda random, _: [np.float32(random.integers(0, 256, (3, 4, 5)) / 255)], send=send
    )
    result = replay(model, records)
    assert result.ok and result.replays[0].compared == 4


def test_branches_of_actuator_components_come_from_the_model(replay):
    result = replay(MASKED, play(MASKED, [6], masks=True), Behavior((), branches=(3,)))
    assert result.ok and len(result.behaviors[0].branch_counts) == 3
    records = play(MASKED, [6], masks=True)
    for record in records:
        record.agent_info.action_mask.append(False)
    assert codes(replay(MASKED, records, Behavior((), branches=(3,)))) == ["behavior-mismatch"]


def test_a_tie_within_rounding_is_no_difference(tmp_path, replay):
    model = linear_model(tmp_path / "m.onnx", Behavior((Sensor((2,)),), branches=(2,)), np.eye(2))
    for lead, ok in ((1e-7, True), (1e-2, False)):
        records = play(model, [1], sense=lambda *_, lead=lead: [np.float32([0.3 + lead, 0.3])])
        records[1].action_info.discrete_actions[0] = 1
        assert replay(model, records).ok == ok


def test_a_folder_of_demos_with_several_behaviors(hybrid, tmp_path):
    for seed in range(2):
        save(tmp_path / f"demos/A_{seed}.demo", play(hybrid(), [2 + seed], seed=seed), HYBRID, "A?team=0")
    save(tmp_path / "demos/B.demo", play(SUM, [7]), Runner(SUM).behavior, "B?team=1")
    (tmp_path / "demos/B.demo.meta").write_text("guid: 0")
    result = validate({"A": hybrid(), "B": SUM}, demo=[tmp_path / "demos", tmp_path / "demos/B.demo"])
    assert result.ok and [score.rewards for score in result.behaviors] == [(2, 3), (7,)]
    assert codes(validate(SUM, demo=tmp_path / "demos")) == ["behavior-not-played"]
    assert codes(validate(LSTM, demo=tmp_path / "demos")) == ["behavior-mismatch"]
    with pytest.raises(InputError, match=r"named C.*A\?team=0, B\?team=1"):
        validate(SUM, demo=tmp_path / "demos", behavior_name="C")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"build": "simulated"}, "`demo` or `build`"),
        ({"baseline": True}, "`demo` or `baseline`"),
        ({"demo": "missing.demo"}, "missing.demo"),
        ({"demo": SUM}, "not a .demo"),
        ({"demo": Path(__file__).parent}, "no .demo file"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(InputError, match=words):
        validate(SUM, **{"demo": PLAYED / "sum-period1.demo"} | options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_demo_is_judged_or_refused(tmp_path):
    sound, draw, outcomes = (PLAYED / "sb3_maskable_ppo-period5.demo").read_bytes(), random.Random(0), set()
    for _ in rounds(80):
        data = bytearray(sound)
        data[draw.randrange(len(data))] = draw.choice([0, 1, 127, 255, draw.randrange(256)])
        (tmp_path / "a.demo").write_bytes(data)
        try:
            outcomes.add(validate(MASKED, demo=tmp_path / "a.demo").ok)
        except InputError as error:
            outcomes.add(error.code)
    assert outcomes >= {True, False, "damaged-file"}
