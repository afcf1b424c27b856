import json
import subprocess
import sys

import numpy as np
import pytest

from bridge.behavior import Behavior, Sensor
from bridge.errors import InputError
from bridge.unity.assets import read_behavior, read_observations
from tests.paths import ROOT
from tests.unity.assets import writing as w

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 6), dtype=np.uint8)
PLANES = PIXELS.transpose(2, 0, 1) / 255
FIRST, SECOND = PIXELS[..., :3], PIXELS[..., 3:]


@pytest.fixture
def save(tmp_path):
    def save(data):
        (path := tmp_path / "Expert.demo").write_bytes(data)
        return path

    return save


def test_sensors_and_bounded_steps(save):
    steps = [[w.observation([2, 3], np.full(6, i), name="B"), w.observation([1], [-i])] for i in range(512)]
    path = save(w.demo(steps, branches=[3, 200]) + b"\x08\x01stray")
    assert read_behavior(path) == Behavior((Sensor((2, 3), "B"), Sensor((1,))), 2, (3, 200), "Walker")
    buffer, vector = read_observations(path)
    assert (buffer.shape, buffer.dtype) == ((256, 2, 3), np.float32)
    assert vector[:, 0].tolist() == list(range(0, -512, -2))


@pytest.mark.parametrize(
    ("observation", "expected"),
    [
        (w.observation([4, 5, 3], pictures=[FIRST]), PLANES[:3]),
        (w.observation([3, 4, 5], pictures=[FIRST]), PLANES[:3]),
        (w.observation([1, 4, 5], pictures=[FIRST], dimensions=[1, 2, 2]), PLANES[:3].mean(0, keepdims=True)),
        (w.observation([4, 5, 5], pictures=[FIRST, SECOND], dimensions=[2, 2, 1]), PLANES[:5]),
        (
            w.observation([2, 4, 5], pictures=[FIRST, SECOND], mapping=[0, 0, 0, 1, -1, -1]),
            [PLANES[:3].mean(0), PLANES[3]],
        ),
        (w.observation([4, 5, 6], PIXELS / 255), PLANES),
        (w.observation([6, 4, 5], PIXELS / 255, dimensions=[1, 2, 2]), PLANES),
    ],
    ids=["png-2.x", "png-3.0", "gray", "five-channels", "mapped", "floats-2.x", "floats-3.0"],
)
def test_images_come_out_channel_first(save, observation, expected):
    path = save(w.demo([[observation]]))
    assert read_behavior(path).sensors == (Sensor(np.shape(expected)),)
    np.testing.assert_allclose(read_observations(path)[0][0], expected, atol=1e-6)


def test_floats_are_planar_in_a_project_on_4_0_1(tmp_path, save):
    (tmp_path / "Packages").mkdir()
    (tmp_path / "Packages/manifest.json").write_text(json.dumps({"dependencies": {"com.unity.ml-agents": "4.0.1"}}))
    path = save(w.demo([[w.observation([6, 4, 5], PLANES, dimensions=[1, 2, 2])]]))
    np.testing.assert_allclose(read_observations(path)[0][0], PLANES, atol=1e-6)


def test_actuators_show_in_the_records(save):
    steps = [[w.observation([1], [0])]]
    one = read_behavior(save(w.demo(steps, 1, action=w.field(6, w.floats([0, 0, 0])) + w.field(7, [0]), mask=[0] * 5)))
    assert (one.continuous, one.branches, one.gaps) == (3, (5,), ())
    assert "Actuator" in read_behavior(save(w.demo(steps, 0, [2], action=w.field(7, [0, 0])))).gaps[0]


def test_recording_that_was_never_closed(save):
    data = w.demo([[w.observation([1], [i])] for i in range(3)], claimed=0)
    assert read_observations(save(data[:-2]))[0].tolist() == [[0], [1]]


def test_every_cut_is_called_cut_off(save):
    data = w.demo([[w.observation([1], [0])]] * 2)
    for length in range(1, len(data)):
        with pytest.raises(InputError, match="cut off"):
            read_behavior(save(data[:length]))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "no recorded steps"),
        ([[w.observation([3], [0])]], "has 1 values"),
        ([[w.observation([1], [np.nan])]], "NaN"),
        ([[w.observation([1], [0])], []], "sensors change"),
        ([[w.observation([8, 8, 3], pictures=[FIRST], dimensions=[2, 2, 1])]], "PNG"),
        ([[w.observation([10**5, 10**5, 3], [0])]], "the limit"),
    ],
)
def test_bad_observations(save, steps, message):
    with pytest.raises(InputError, match=message):
        read_observations(save(w.demo(steps)))


def test_reading_a_demo_does_not_import_grpc(save):
    path = save(w.demo([[w.observation([1], [0])]]))
    code = "import sys, pathlib; from bridge.unity.assets import read_behavior as read; read(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('grpc' in sys.modules)", path], cwd=ROOT, check=True)
