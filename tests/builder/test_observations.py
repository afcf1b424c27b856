"""What the network is given, read from the written file through a policy that echoes its inputs."""

import numpy as np
import pytest

import bridge
from bridge.errors import InputError
from bridge.policy import Input
from bridge.policy.frames import stack_frames
from tests.policies import File, echo_policy

RANDOM = np.random.default_rng(0)
PAIR = [Input((2,), "goal"), Input((3,), "speed")]


@pytest.fixture
def given(tmp_path):
    def given(inputs, observations, *values, **keys):
        result = bridge.convert(echo_policy(inputs), tmp_path / "m.onnx", observations=observations, **keys)
        given.codes = [finding.code for finding in result.findings]
        return File(tmp_path / "m.onnx")(*values)["deterministic_continuous_actions"]

    return given


def test_a_flat_vector_is_split_across_sensors(given):
    assert given([Input((3,))], [{"shape": [2]}, {"shape": [1]}], [[1, 2]], [[3]]).tolist() == [[1, 2, 3]]


def test_keys_give_the_places_in_a_flat_vector(given):
    sensors = [{"shape": [2], "key": 1}, {"shape": [1], "key": 0}]
    assert given([Input((3,))], sensors, [[1, 2]], [[3]]).tolist() == [[3, 1, 2]]


def test_keys_put_sensors_in_another_order(given):
    sensors = [{"shape": [3], "key": "speed"}, {"shape": [7], "ignore": True}, {"shape": [2], "key": "goal"}]
    assert given(PAIR, sensors, [[3, 4, 5]], np.ones((1, 7)), [[1, 2]]).tolist() == [[1, 2, 3, 4, 5]]
    assert "sensor-order-assumed" not in given.codes


def test_an_order_that_no_key_gives_is_never_taken_in_silence(given):
    assert given(PAIR, [{"shape": [3]}, {"shape": [2]}], [[3, 4, 5]], [[1, 2]]).tolist() == [[1, 2, 3, 4, 5]]
    assert "sensor-order-assumed" in given.codes


def test_a_tuple_in_another_order_is_not_taken_for_one_regrouped(given):
    inputs = [Input((size,), str(place)) for place, size in enumerate((1, 2, 3))]
    sensors = [{"shape": [3]}, {"shape": [1]}, {"shape": [2]}]
    assert given(inputs, sensors, [[4, 5, 6]], [[1]], [[2, 3]]).tolist() == [[1, 2, 3, 4, 5, 6]]
    assert "sensor-order-assumed" in given.codes
    with pytest.raises(InputError, match="not clear"):
        given([*inputs[:1], Input((1,), "1"), Input((2,), "2")], [{"shape": [2]}, {"shape": [1]}, {"shape": [1]}])


@pytest.mark.parametrize("white", [1, 255])
def test_a_range_against_the_checkpoints_is_obeyed_and_warned_of(given, white):
    camera = Input((1, 1, 2), layout="chw", pixel_range=(0, 255))
    assert given([camera], [{"shape": [1, 1, 2], "range": [0, white]}], [[[[0, 1]]]]).tolist() == [[0, white]]
    assert ("pixel-range-differs" in given.codes) == (white == 1)


def test_one_sensor_holds_several_inputs(given):
    assert given(PAIR, [{"shape": [5]}], [[1, 2, 3, 4, 5]]).tolist() == [[1, 2, 3, 4, 5]]


def test_an_index_becomes_one_hot_and_a_one_hot_an_index(given):
    sensors = [{"shape": [1]}, {"shape": [1], "categories": [3]}]
    assert given([Input((4,))], sensors, [[7]], [[2]]).tolist() == [[7, 0, 0, 1]]
    assert given([Input((2,), categories=(3, 2))], [{"shape": [5]}], [[0, 0, 1, 0, 1]]).tolist() == [[2, 1]]


def test_images_arrive_as_training_saw_them(given):
    seen = RANDOM.integers(0, 256, (2, 4, 5, 3))
    sent = seen.transpose(0, 3, 1, 2) / 255
    camera = Input((4, 5, 3), layout="hwc", pixel_range=(0, 255))
    for inputs, sensors, values in (
        ([camera], None, [sent]),
        ([camera], [{"shape": [1, 4, 5]}, {"shape": [2, 4, 5]}], [sent[:, :1], sent[:, 1:]]),
        ([Input((60,))], [{"shape": [3, 4, 5], "layout": "hwc", "range": [0, 255]}], [sent]),
        ([Input((4, 5, 3), layout="chw")], [{"shape": [3, 4, 5], "layout": "hwc", "range": [0, 255]}], [sent]),
    ):
        np.testing.assert_allclose(given(inputs, sensors, *values), seen.reshape(2, -1), atol=1e-4)
        assert "pixel-range-assumed" not in given.codes
    np.testing.assert_allclose(given([Input((3, 4, 5), layout="chw")], None, sent), sent.reshape(2, -1), atol=1e-6)
    assert "pixel-range-assumed" in given.codes


def test_a_buffer_sensor_needs_a_target_and_is_swapped_for_barracuda(given):
    entities = np.arange(6).reshape(1, 2, 3)
    with pytest.raises(InputError, match="target"):
        given([Input((2, 3))], None, entities)
    assert given([Input((2, 3))], None, entities, target="3.0.0").tolist() == [[0, 1, 2, 3, 4, 5]]
    as_barracuda_fills_it = entities.reshape(1, 3, 2).swapaxes(1, 2)
    assert given([Input((2, 3))], None, as_barracuda_fills_it, target="2.0.1").tolist() == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize("one", [Input((6,)), Input((2, 3, 6), layout="hwc"), Input((6, 2, 3), layout="chw")], ids=str)
def test_frames_are_stacked_oldest_first_from_zeros(tmp_path, one):
    bridge.convert(stack_frames(echo_policy([one]), 3), tmp_path / "m.onnx")
    file, axis = File(tmp_path / "m.onnx"), 1 if one.layout == "chw" else -1
    history, memory = [], np.zeros((1, *file.shapes["recurrent_in"]))
    for _ in range(5):
        frame = RANDOM.random((1, *file.shapes["obs_0"]))
        outputs = file(frame, recurrent_in=memory)
        seen = frame.transpose(0, 2, 3, 1) if one.layout == "hwc" else frame
        history, memory = [*(history or [0 * seen] * 2), seen][-3:], outputs["recurrent_out"]
        np.testing.assert_allclose(outputs["continuous_actions"][0], np.concatenate(history, axis).ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "sensors", "message"),
    [
        ([Input((8,))], [{"shape": [5]}, {"shape": [2]}], r"\[5\], \[2\]: 7 values.* 8 values"),
        ([Input((8,))], [{"shape": [4]}], "stacked 2 frames.*in Unity"),
        ([Input((8,))], [{"shape": [3]}, {"shape": [1]}], r"stacked 2 frames, set source\.frame_stack\.$"),
        (PAIR, [{"shape": [1]}, {"shape": [4]}], r"not clear(.|\n)*key: \.\.\."),
        (PAIR, [{"shape": [2], "key": "gaol"}, {"shape": [3]}], "Its keys are: goal, speed"),
        (PAIR, [{"shape": [3], "key": "goal"}, {"shape": [2], "key": "speed"}], "do not fit"),
        ([Input((4, 5, 3), layout="hwc")], [{"shape": [4, 5, 3]}], r"here \[3, 4, 5\]"),
        ([Input((60,))], [{"shape": [3, 4, 5]}], "layout: hwc"),
        ([Input((4,))], [{"shape": [4], "range": [0, 255]}], "only an image"),
        ([Input((2,), categories=(3, 2))], [{"shape": [2], "categories": [2, 3]}], r"\[2, 3\], but .* \[3, 2\]"),
        ([Input((2,), categories=(3, 2))], [{"shape": [1], "categories": [2]}, {"shape": [3]}], "Correct `categories`"),
        ([Input((2, 3))], [{"shape": [3, 2]}], "Correct the shape"),
    ],
)
def test_sensors_that_do_not_fit_are_refused(inputs, sensors, message):
    with pytest.raises(InputError, match=message):
        bridge.build(echo_policy(inputs), observations=sensors)


@pytest.mark.parametrize("sends_one_hots", [False, True])
def test_a_map_of_indices_makes_a_small_file(given, tmp_path, sends_one_hots):
    categories = (50,) * 199 + (3,)
    indices = RANDOM.integers(0, categories, (2, 200))
    sensor, sent = {"shape": [200], "categories": list(categories)}, indices
    if sends_one_hots:
        sent = np.concatenate([np.eye(size)[indices[:, column]] for column, size in enumerate(categories)], 1)
        sensor = {"shape": [sum(categories)]}
    got = given([Input((200,), categories=categories)], [sensor], sent.astype(np.float32))
    np.testing.assert_array_equal(got, indices)
    assert (tmp_path / "m.onnx").stat().st_size < 20_000
