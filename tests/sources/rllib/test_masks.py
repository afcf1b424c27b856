"""Action masks that a model reads from its observation, against the actions that RLlib sent to its environment."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import bridge
from tests.sources.rllib.own_models import Penalizing
from tests.sources.rllib.playing import assert_plays, codes
from tests.sources.rllib.training import masked, play_and_save, scramble

# isort: split
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.examples._old_api_stack.models.action_mask_model import TorchActionMaskModel
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule

EXAMPLES = {"new": ActionMaskingTorchRLModule, "old": TorchActionMaskModel}
PENALIZING = {"factory": f"{Path(__file__).parent / 'own_models.py'}:Penalizing"}


@pytest.fixture(scope="module", params=EXAMPLES)
def example(request, tmp_path_factory):
    """A checkpoint of one of RLlib's examples, the episode that it played, and the profile keys that run its code."""
    stack, folder = request.param, tmp_path_factory.mktemp("example")
    kind = EXAMPLES[stack]
    options = {"module": RLModuleSpec(kind)} if stack == "new" else {"model": {"custom_model": kind}}
    episode = play_and_save(folder, "PPO", stack, masked(6), Discrete(6), **options)
    return folder, episode, {"factory": f"{kind.__module__}:{kind.__name__}"}


@pytest.fixture(scope="module")
def penalizing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("penalizing")
    return folder, play_and_save(folder, "PPO", "new", masked(6, "legal"), Discrete(6), module=RLModuleSpec(Penalizing))


def shapes(result):
    return [sensor.shape for sensor in result.behavior.sensors]


@pytest.mark.parametrize("runs_code", [False, True])
def test_an_example_takes_unitys_mask(example, runs_code, tmp_path):
    folder, episode, source = example
    result = assert_plays(folder, episode, tmp_path, source=source if runs_code else {})
    assert (shapes(result), codes(result)) == ([(5,)], [])


@pytest.mark.parametrize("runs_code", [False, True])
def test_a_mask_that_the_profile_lists_is_a_sensor_and_unitys_mask_still_wins(example, runs_code, tmp_path):
    folder, episode, source = example
    sensors = [{"shape": [6], "key": "action_mask"}, {"shape": [5], "key": "observations"}]
    result = assert_plays(folder, episode, tmp_path, source=source if runs_code else {}, observations=sensors)
    assert (shapes(result), codes(result)) == ([(6,), (5,)], [])
    mask = episode["obs action_mask"]
    chosen = bridge.Runner(result.output, seed=0).act([mask, episode["obs observations"]], 1 - mask).discrete
    assert not np.take_along_axis(mask, chosen, 1).any()


def test_a_live_example_takes_unitys_mask(tmp_path):
    live = ActionMaskingTorchRLModule(observation_space=masked(6), action_space=Discrete(6), model_config={})
    live.set_state(scramble(live.get_state()))
    assert shapes(bridge.convert(live, tmp_path / "model.onnx")) == [(5,)]


def test_a_module_that_copes_with_any_mask_keeps_its_sensor(penalizing, tmp_path):
    assert shapes(assert_plays(*penalizing, tmp_path, source=PENALIZING)) == [(6,), (5,)]


def test_a_module_reads_unitys_mask_once_its_sensor_is_left_out(penalizing, tmp_path):
    result = assert_plays(*penalizing, tmp_path, source=PENALIZING, observations=[{"shape": [5]}])
    assert (shapes(result), codes(result)) == ([(5,)], [])


def test_the_masks_of_branches_become_the_mask_of_their_flattened_action(penalizing, tmp_path):
    folder, episode = penalizing
    sensed = bridge.convert(folder, tmp_path / "sensed.onnx", source=PENALIZING)
    keys = {"observations": [{"shape": [5]}], "actions": {"branches": [3, 2]}}
    branched = bridge.convert(folder, tmp_path / "branched.onnx", source=PENALIZING, **keys)
    x = episode["obs observations"]
    first, second = np.tile([1, 0, 1], (len(x), 1)), np.ones((len(x), 2))
    flat = (first[:, :, None] * second[:, None]).reshape(-1, 6)
    expected = bridge.Runner(sensed.output, deterministic=True).act([flat, x]).discrete[:, 0]
    chosen = bridge.Runner(branched.output, deterministic=True).act([x], [first, second]).discrete
    np.testing.assert_array_equal(chosen[:, 0] * 2 + chosen[:, 1], expected)
