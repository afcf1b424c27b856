"""Fresh exports by RLlib's `export_model`, against the actions that RLlib itself sent to the environment."""

import functools

import numpy as np
import pytest
import torch
import tree
from gymnasium import spaces

import bridge
from bridge.errors import InputError, MissingKeyError
from tests.sources.onnx.playing import CHOSEN, GREEDY, assert_close, convert, normal, original, play
from tests.sources.rllib import training
from tests.sources.rllib.training import BOUNDED, box, image

LSTM = {"use_lstm": True, "lstm_cell_size": 8}
CONTINUOUS = {"continuous": 2, "low": [-1, 0.5], "high": [3, 0.75]}
FORMS = {
    "gaussian": (box(5), BOUNDED, {}, CONTINUOUS),
    "free log-std fixes the batch": (box(5), BOUNDED, {"free_log_std": True}, CONTINUOUS),
    "lstm": (box(5), BOUNDED, LSTM, CONTINUOUS),
    "lstm with previous action": (box(5), BOUNDED, LSTM | {"lstm_use_prev_action": True}, CONTINUOUS),
    "discrete lstm": (box(5), spaces.Discrete(4), LSTM, {"branches": [4]}),
    "branches": (box(5), spaces.MultiDiscrete([3, 2]), {}, {"branches": [3, 2]}),
    "hybrid": (box(5), spaces.Tuple([BOUNDED, spaces.Discrete(3)]), {}, CONTINUOUS | {"branches": [3]}),
    "more channels than rows": (
        image(4, 4, 5),
        spaces.Discrete(3),
        {"conv_filters": [[4, [2, 2], 2], [6, [2, 2], 1]]},
        {"branches": [3]},
    ),
}


def export(folder, observation_space, action_space, model, algorithm="PPO"):
    config, _ = training.configure(algorithm, "old", observation_space, action_space, model)
    with training.without_ray():
        worker = training.old_worker(config)
        worker.sample()
        worker.get_policy().export_model(str(folder), onnx=17)
    env = worker.env.unwrapped
    return folder / "model.onnx", np.stack(env.observations[: len(env.played)]), env.played


@pytest.mark.parametrize("name", FORMS)
def test_acts_as_rllib_does(name, tmp_path):
    *form, actions = FORMS[name]
    path, seen, played = export(tmp_path, *form)
    file, codes = convert(path, {"outputs": ["mean_log_std", "logits"]} if name == "hybrid" else None, actions=actions)
    assert "normalizer-unrecorded" in codes
    assert "not-compared" not in codes
    parts = [np.stack(part).reshape(len(played), -1) for part in zip(*map(tree.flatten, played), strict=True)]
    steps = np.repeat((seen.transpose(0, 3, 1, 2) if seen.ndim == 4 else seen)[:, None], 3, 1)
    if "continuous" in actions:
        assert_close(play(file, steps, GREEDY)[:, 2], parts[0])
    if "branches" in actions:
        assert play(file, steps, CHOSEN)[:, 2].tolist() == parts[-1].tolist()


def test_meaning_is_asked_for_and_then_sampled(tmp_path):
    path, *_ = export(tmp_path, box(5), BOUNDED, {})
    with pytest.raises(MissingKeyError, match=r"(?s)The graph gives 4 numbers as 'output', and .*mean_log_std"):
        convert(path)
    with pytest.raises(InputError, match="does not fit `actions`"):
        convert(path, actions={"continuous": 3})
    file, codes = convert(path, actions={"continuous": 2})
    assert "bounds-unrecorded" in codes
    x, noise = normal(7, 5), normal(7, 2, seed=1)
    mean, log_std = np.split(original(path)(obs=x, state_ins=np.ones(1, np.float32))["output"], 2, 1)
    assert_close(file(x, epsilon=noise)["continuous_actions"], mean + noise * np.exp(log_std))


def test_previous_reward_is_refused(tmp_path):
    path, *_ = export(tmp_path, box(5), BOUNDED, LSTM | {"lstm_use_prev_reward": True})
    with pytest.raises(InputError, match="Unity gives a model no reward"):
        convert(path, actions=CONTINUOUS)


def test_the_lost_rescaling_of_128_values_is_warned_of_and_can_be_put_back(tmp_path):
    path, seen, played = export(tmp_path, box(128, low=0, high=255), BOUNDED, {})
    assert "atari-ram-unrecorded" in convert(path, {"normalizer": "none"}, actions=CONTINUOUS)[1]
    file, codes = convert(path, {"normalizer": {"mean": 128, "std": 128}}, actions=CONTINUOUS)
    assert "atari-ram-unrecorded" not in codes
    assert_close(file(seen)[GREEDY], np.stack(played))


@pytest.mark.parametrize("activation", ["tanh", "swish", "linear"])
def test_a_dqn_export_that_stops_at_a_hidden_layer_is_refused(activation, tmp_path, monkeypatch):
    # RLlib's call of torch's default exporter fails for DQN.
    monkeypatch.setattr(torch.onnx, "export", functools.partial(torch.onnx.export, dynamo=False))
    model = {"fcnet_hiddens": [7, 4], "fcnet_activation": activation}
    path, *_ = export(tmp_path, box(5), spaces.Discrete(4), model, "DQN")
    with pytest.raises(InputError, match="convert the checkpoint"):
        convert(path, {"outputs": "q_values"}, actions={"branches": [4]})
    result = bridge.convert(path, tmp_path / "out.onnx", actions={"branches": [4]})
    (assumed,) = [finding.message for finding in result.findings if finding.code == "outputs-assumed"]
    assert "hidden layer" in assumed


def test_logits_from_a_model_with_no_final_linear_layer_convert_when_stated(tmp_path):
    path, seen, played = export(
        tmp_path, box(5), spaces.Discrete(4), {"no_final_linear": True, "vf_share_layers": True}
    )
    file, codes = convert(path, {"outputs": "logits", "normalizer": "none"})
    assert not codes
    assert file(seen)[CHOSEN][:, 0].tolist() == list(played)
