"""A profile's `behavior`: the agent fills the gaps, and a policy that does not fit it is refused."""

import numpy as np
import pytest

import bridge
from bridge.convert import pipeline
from bridge.policy import Continuous, Discrete, Input
from tests.paths import SHARED, needs_shared
from tests.policies import File, echo_policy, simple_policy
from tests.unity.assets import writing

ASSETS = SHARED / "unity/assets/2.2.1-exp.1"


def prefab(folder, *more, **fields):
    return writing.save(folder / "Agent.prefab", writing.agent(**fields), *more)


def test_a_flat_policy_is_split_across_the_agents_sensors(tmp_path):
    agent = prefab(tmp_path, writing.vector(13, 10, "Altitude", 3), size=2, continuous=5)
    result = bridge.convert(echo_policy([Input((5,))]), tmp_path / "m.onnx", behavior=agent)
    assert [sensor.name for sensor in result.behavior.sensors] == ["Altitude", "VectorSensor_size2"]
    outputs = File(tmp_path / "m.onnx")([[1, 2, 3]], [[4, 5]])
    assert outputs["continuous_actions"].tolist() == [[1, 2, 3, 4, 5]]
    assert bridge.check(tmp_path / "m.onnx", behavior=agent).ok


def test_the_agents_branches_undo_a_flattened_choice(tmp_path):
    agent = prefab(tmp_path, size=4, continuous=0, branches="0300000002000000")
    assert bridge.build(simple_policy([Discrete((6,))]), behavior=agent).behavior.branches == (3, 2)


@pytest.mark.parametrize("fields", [{"size": 5}, {"size": 4, "continuous": 3}, {"size": 4, "branches": "02000000"}])
def test_a_policy_that_does_not_fit_is_refused_with_both_sides(tmp_path, fields):
    with pytest.raises(bridge.InputError, match=r"The agent has .*\n.*The model has sensors: vector \[4\]"):
        bridge.convert(simple_policy(), tmp_path / "m.onnx", behavior=prefab(tmp_path, **fields))
    assert not (tmp_path / "m.onnx").exists()


def test_the_profile_cannot_contradict_the_agent(tmp_path):
    with pytest.raises(bridge.InputError, match=r"The agent has .*\[4\].*\n.*The model has .*\[3\], vector \[1\]"):
        bridge.build(simple_policy(), behavior=prefab(tmp_path, size=4), observations=[{"shape": 3}, {"shape": 1}])


def test_a_demos_observations_are_checked(tmp_path, monkeypatch):
    steps = [[writing.observation([4], [step, 2, 3, 4])] for step in range(30)]
    (tmp_path / "play.demo").write_bytes(writing.demo(steps))
    fed, real_run = [], pipeline.Runner.run
    monkeypatch.setattr(pipeline.Runner, "run", lambda self, feed: fed.append(feed["obs_0"]) or real_run(self, feed))
    assert bridge.convert(simple_policy(), tmp_path / "m.onnx", behavior=tmp_path / "play.demo").ok
    assert {row[0] for row in np.concatenate(fed) if row[1:].tolist() == [2, 3, 4]} == set(range(30))


@needs_shared
def test_a_file_with_gaps_still_gives_the_actions(tmp_path):
    policy = simple_policy([Discrete((27,))], [Input((20, 23), "0"), Input((18,), "1")])
    with pytest.raises(bridge.InputError, match="does not fit"):
        bridge.build(policy, behavior=ASSETS / "Sorter.prefab")
    policy = simple_policy([Discrete((27,))], [Input((20, 23), "0"), Input((10,), "1"), Input((8,), "2")])
    result = bridge.convert(policy, tmp_path / "m.onnx", behavior=ASSETS / "Sorter.prefab", target="3.0.0")
    assert result.behavior.branches == (3, 3, 3)
    assert "behavior-incomplete" in [finding.code for finding in result.findings]


@needs_shared
def test_an_empty_sensor_in_an_old_demo_is_passed_over(tmp_path):
    policy = simple_policy([Discrete((54,))], [Input((84, 84, 3), layout="hwc", pixel_range=(0, 1))])
    result = bridge.convert(policy, tmp_path / "m.onnx", behavior=ASSETS / "testdcvis.demo")
    assert result.behavior.branches == (3, 3, 3, 2)
    assert bridge.check(tmp_path / "m.onnx", behavior=ASSETS / "testdcvis.demo").ok


@needs_shared
def test_unitys_own_agent_takes_a_policy_of_its_size(tmp_path):
    policy = simple_policy([Continuous(2)], [Input((8,))])
    assert bridge.convert(policy, tmp_path / "m.onnx", behavior=ASSETS / "Expert3DBall.demo").findings == ()
