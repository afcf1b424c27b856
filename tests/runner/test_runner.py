import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from bridge.errors import InputError
from bridge.runner import Runner
from tests.paths import SHARED, needs_shared
from tests.runner import sketch as sketches
from tests.runner.sketch import AGENT, Sketch, echo, floats, legacy, legacy_tensorflow, sound, weights

OBS = floats(np.random.default_rng(1).normal(size=(3, 6)))


def expected_step(observations, state):
    """The sound model's next memory and greedy continuous action, worked out without ONNX."""
    hidden = np.tanh(observations @ weights(6, 4) + state)
    return hidden, np.tanh(hidden @ weights(4, 2))


def test_takes_a_path_bytes_or_a_model(tmp_path):
    path = sound().save(tmp_path / "m.onnx")
    for model in (path, str(path), path.read_bytes(), sound().model()):
        runner = Runner(model, deterministic=True)
        continuous, discrete = runner.act(OBS)
        assert runner.behavior.fits(AGENT)
        assert runner.memory_size == 4
        assert (continuous.dtype, discrete.dtype, discrete.shape) == (np.float32, np.int32, (3, 2))
        np.testing.assert_allclose(continuous, expected_step(OBS, 0)[1], atol=1e-5)


def test_memory_follows_each_agent_until_it_is_reset():
    runner, state = Runner(sound().model(), deterministic=True), {}
    for ids, ended in (([7, 8, 9], []), ([9, 7], [9]), ([8, 9, 5], None), ([7, 8], 7), ([8, 7], [])):
        observations = OBS[: len(ids)]
        hidden, wanted = expected_step(observations, np.array([state.get(agent, np.zeros(4)) for agent in ids]))
        np.testing.assert_allclose(runner.act([observations], agent_ids=np.array(ids)).continuous, wanted, atol=1e-5)
        state.update(zip(ids, hidden, strict=True))
        runner.reset(ended)
        state = {} if ended is None else {k: v for k, v in state.items() if k not in np.atleast_1d(ended)}


def test_agent_ids_may_be_a_torch_tensor():
    runner = Runner(sound().model(), deterministic=True)
    runner.act(OBS, agent_ids=torch.tensor([7, 8, 9]))
    runner.reset(torch.tensor(8))
    state = expected_step(OBS, 0)[0] * [[1], [0], [1]]
    np.testing.assert_allclose(runner.act(OBS, agent_ids=[7, 8, 9]).continuous, expected_step(OBS, state)[1], atol=1e-5)


def test_memory_size_zero_is_never_carried_as_in_unity():
    runner = Runner(sound().output("memory_size", floats([0])).model(), deterministic=True)
    assert np.array_equal(runner.act(OBS).continuous, runner.act(OBS).continuous)


@pytest.mark.parametrize("sketch", [sound, sketches.with_random_operators])
def test_a_seed_repeats_the_sampling(sketch):
    def play(seed):
        runner = Runner(sketch().model(), seed=seed)
        return np.array([np.hstack([*runner.act(np.zeros((50, 6)))]) for _ in range(4)])

    assert np.array_equal(play(3), play(3))
    assert not np.array_equal(play(3), play(4))
    assert not np.array_equal(play(None), play(None))
    assert not np.array_equal(*play(3)[:2])
    assert play(3)[..., :2].std() == pytest.approx(1, abs=0.15)


def test_masks_are_obeyed_in_every_form():
    allowed = np.array([[0, 1, 0, 0, 1], [1, 0, 1, 0, 0], [1, 0, 0, 1, 0]])
    by_branch = [allowed[:, :2], allowed[:, 2:]]
    forms = [{"masks": form} for form in (allowed, allowed.tolist(), allowed == 1, by_branch)]
    for form in (*forms, {"blocked": [part == 0 for part in by_branch]}):
        assert Runner(sound().model()).act(OBS, **form).discrete.tolist() == [[1, 2], [0, 0], [0, 1]]
    assert Runner(sound().model()).act(OBS, allowed[0]).discrete.tolist() == [[1, 2]] * 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"masks": np.full((3, 5), -1.0)}, "holds -1"),
        ({"masks": np.full((3, 5), 0.5)}, "holds 0.5"),
        ({"masks": np.full((3, 5), np.nan)}, "holds nan"),
        ({"masks": np.ones((3, 4))}, "do not fit"),
        ({"masks": [np.ones((3, 3)), np.ones((3, 2))]}, "do not fit"),
        ({"masks": [np.eye(3, 2, dtype=bool), np.eye(3, dtype=bool)]}, "blocked=steps.action_mask"),
        ({"masks": np.zeros((3, 5), bool)}, "blocked=steps.action_mask"),
        ({"masks": np.ones((3, 5)), "blocked": np.zeros((3, 5))}, "not both"),
        ({"agent_ids": [1, 2]}, "each of the 3 rows"),
        ({"agent_ids": [1, 2, 2]}, "different id"),
        ({"observations": OBS[0]}, "leading axis"),
        ({"observations": OBS[:, :5]}, r"not \[agents, 6\]"),
        ({"observations": []}, "one array for each sensor"),
        ({"observations": [np.full((3, 6), "a")]}, "Give numbers"),
        ({"observations": None}, "one array for each sensor"),
    ],
)
def test_bad_arguments_are_explained(arguments, words):
    with pytest.raises(InputError, match=words):
        Runner(sound().model()).act(**{"observations": OBS} | arguments)


def test_no_agents_get_no_actions():
    continuous, discrete = Runner(sound().model()).act(np.zeros((0, 6)), agent_ids=[])
    assert (continuous.shape, discrete.shape) == ((0, 2), (0, 2))
    assert Runner(legacy().model(), branches=[2, 3]).act(np.zeros((0, 5))).discrete.shape == (0, 2)


def test_sensors_bind_by_number_and_unread_ones_are_ignored():
    sketch = echo(2).drop("obs_0").input("obs_10", "batch", 1).input("obs_2", "batch", 1)
    runner = Runner(sketch.set("seen", "Concat", "obs_2", "obs_10", axis=1).model())
    assert runner.act([np.full((1, 1), index) for index in range(12)]).continuous.tolist() == [[2, 10]]


def test_a_buffer_is_swapped_only_for_a_model_written_for_barracuda():
    entities = floats(np.arange(12).reshape(2, 3, 2))
    for sketch in (echo(3, 2), echo(3, 2).set("seen", "Transpose", "obs_0", perm=[0, 2, 1])):
        assert np.array_equal(Runner(sketch.model()).act(entities).continuous, entities.reshape(2, 6))


def test_images_are_channel_first_in_zero_to_one():
    runner = Runner(echo(3, 4, 5).model())
    with pytest.raises(InputError, match="channel first"):
        runner.act(np.zeros((1, 4, 5, 3)))
    with pytest.raises(InputError, match="255"):
        runner.act(np.zeros((1, 3, 4, 5), np.uint8))


def test_a_declared_batch_of_one_is_ignored_as_on_barracuda():
    assert np.array_equal(Runner(echo(6).input("obs_0", 1, 6).model()).act(OBS).continuous, OBS)


def test_an_engine_stands_in_for_onnxruntime():
    runner = Runner(sound().model(), deterministic=True)
    runner.engine = lambda feed: runner.run(feed) | {"deterministic_continuous_actions": feed["obs_0"][:, :2]}
    assert np.array_equal(runner.act(OBS).continuous, OBS[:, :2])


@pytest.mark.parametrize(
    ("sketch", "options", "words"),
    [
        (sound().drop("version_number"), {}, "not an ML-Agents model"),
        (sound().input("state_ins", "batch", 1), {}, "cannot fill: state_ins"),
        (sound().drop("recurrent_out"), {}, "no output `recurrent_out`"),
        (sound().input("recurrent_in", "batch", 4), {}, "would not carry"),
        (echo(6).drop("continuous_action_output_shape"), {}, "how many actions"),
        (sound().drop("discrete_action_output_shape"), {}, "how many actions"),
        (sound().drop("deterministic_discrete_actions"), {"deterministic": True}, "deterministic mode"),
        (sound().output("continuous_actions", floats([0, 0])), {}, r"shape \[2\] for 3 agents"),
        (sound(), {"branches": [3, 2]}, "does not fit"),
        (sound(), {"seed": -1}, "seed"),
        (legacy().output("discrete_actions", "Identity", "scores"), {}, r"branches=\[5\]"),
        (legacy(), {"branches": [2, 2]}, "5 discrete actions in all"),
    ],
)
def test_refuses_a_model_that_cannot_drive_an_agent(sketch, options, words):
    with pytest.raises(InputError, match=words):
        Runner(sketch.model(), **options).act(OBS)


@pytest.mark.parametrize("model", [legacy().model(), legacy_tensorflow()], ids=["pytorch", "tensorflow"])
def test_format_2_samples_from_its_log_probabilities(model):
    wanted = [[0.3, 0.7], [0.1, 0.2, 0.7]]
    sensors = [np.tile(np.log(branch), (4000, 1)) for branch in wanted]
    actions = Runner(model, branches=[2, 3], seed=0).act(sensors)
    for index, branch in enumerate(wanted):
        np.testing.assert_allclose(actions.probabilities[index][0], branch, atol=1e-6)
        np.testing.assert_allclose(np.bincount(actions.discrete[:, index]) / 4000, branch, atol=0.03)
    greedy = Runner(model, branches=[2, 3], deterministic=True)
    assert (greedy.act(sensors).discrete == [1, 2]).all()
    assert (greedy.act(sensors, masks=[1, 0, 1, 1, 0]).discrete == [0, 1]).all()


def test_tensorflow_files_get_channel_last_images_and_noise():
    sketch = Sketch().input("visual_observation_0", "n", 2, 4, 3).input("epsilon", "n", 24)
    sketch.set("flat", "Flatten", "visual_observation_0").output("action", "Add", "flat", "epsilon")
    model, image = sketches.tensorflow(sketch, continuous=True, size=24), np.random.default_rng(0).random((5, 3, 2, 4))
    greedy = Runner(model, deterministic=True)
    assert greedy.behavior.sensors[0].shape == (3, 2, 4)
    np.testing.assert_allclose(greedy.act(image).continuous, image.transpose(0, 2, 3, 1).reshape(5, 24), atol=1e-6)
    assert Runner(model, seed=0).act(image * 0).continuous.std() == pytest.approx(1, abs=0.2)


def test_tensorflow_files_get_their_memory_and_previous_action():
    sketch = Sketch().input("vector_observation", "n", 3).input("recurrent_in", "n", 3)
    sketch.input("prev_action", "n", 1, dtype=onnx.TensorProto.INT32)
    sketch.input("sequence_length", dtype=onnx.TensorProto.INT32)
    sketch.output("recurrent_out", "Add", "recurrent_in", "vector_observation")
    model = sketches.tensorflow(
        sketch.output("action", "LogSoftmax", "recurrent_out"), continuous=False, size=3, memory=3
    )
    runner, feeds = Runner(model, branches=[3], deterministic=True), []
    runner.engine = lambda feed: feeds.append(feed) or runner.run(feed)
    assert runner.act(floats([[0, 0, 5], [0, 5, 0]])).discrete.tolist() == [[2], [1]]
    assert runner.act(floats([[1, 0, 0]]), agent_ids=[1]).discrete.tolist() == [[1]]
    assert (feeds[-1]["prev_action:0"].tolist(), feeds[-1]["sequence_length:0"]) == ([[1]], 1)


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("unity/models/2.3.0-exp.3/*.onnx")), ids=lambda path: path.stem)
def test_runs_unitys_own_models(path):
    branches = [2, 3] if "2_3action" in path.name else [2] if "2daction" in path.name else None
    runner = Runner(path, seed=0)
    assert branches in (None, list(runner.behavior.branches))
    sensors = [np.random.default_rng(0).random((3, *sensor.shape)) for sensor in runner.behavior.sensors]
    last = [np.tile(np.arange(size) == size - 1, (3, 1)).astype(int) for size in runner.behavior.branches]
    continuous, discrete = runner.act(sensors, masks=last or None)
    assert continuous.shape == (3, runner.behavior.continuous)
    assert discrete.tolist() == [[size - 1 for size in runner.behavior.branches]] * 3


@needs_shared
def test_matches_onnxruntime_on_unitys_3dball():
    path, observations = SHARED / "unity/assets/3.0.0/3DBall.onnx", floats(np.linspace(-1, 1, 16).reshape(2, 8))
    (wanted,) = onnxruntime.InferenceSession(path).run(["deterministic_continuous_actions"], {"obs_0": observations})
    np.testing.assert_allclose(Runner(path, deterministic=True).act(observations).continuous, wanted, atol=1e-6)


def test_the_branches_of_format_2_are_read_from_the_graph():
    assert Runner(legacy().model()).behavior.branches == (2, 3)
    one_softmax = legacy().output("discrete_actions", "LogSoftmax", "scores")
    assert Runner(one_softmax.model()).behavior.branches == (5,)
