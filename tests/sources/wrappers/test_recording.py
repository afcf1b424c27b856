"""`bridge.record`, and recordings that were taken on the wrong side of the wrappers."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import bridge
from tests.sources.wrappers.games import Game, box, codes, layers, sb3_model, torch_actor, warm_up


def wrapped():
    return wrappers.NormalizeObservation(wrappers.RescaleAction(Game(), -1, 1))


@pytest.mark.parametrize(
    "make", [wrapped, lambda: gymnasium.vector.SyncVectorEnv([wrapped] * 2), lambda: DummyVecEnv([wrapped] * 2)]
)
def test_a_recording_holds_the_games_side_and_catches_a_missing_wrapper(make, tmp_path):
    env = warm_up(make())
    normalizer = next(layer for layer in layers(env) if isinstance(layer, wrappers.NormalizeObservation))
    normalizer.update_running_mean, count = True, normalizer.obs_rms.count
    actor, act = torch_actor(env)
    path = bridge.record(env, act, tmp_path / "episode.npz", steps=12)
    *_, game = layers(env)
    np.testing.assert_array_equal(np.load(path)["obs_0"], game.sent[:12])
    np.testing.assert_array_equal(np.load(path)["continuous"], game.received)
    assert normalizer.obs_rms.count == count
    assert "step" not in vars(game) and "update" not in vars(normalizer.obs_rms)

    keys = {"source": {"outputs": "actions"}, "recording": path, "observations": [{"shape": [1]}, {"shape": [3]}]}
    result = bridge.convert(actor, tmp_path / "m.onnx", env=env, **keys)
    assert (codes(result), result.compared_with) == ([], ("module", "original", "wrappers", "recording"))
    with pytest.raises(bridge.CheckError, match="recording"):
        bridge.convert(actor, tmp_path / "m.onnx", **keys)


def test_a_whole_episode_of_a_dict_with_discrete_actions(tmp_path):
    parts = {"cell": spaces.Discrete(4, start=1), "view": box(6, 8, 3, low=0, high=255, dtype=np.uint8)}
    env = DummyVecEnv([lambda: wrappers.FlattenObservation(Game(spaces.Dict(parts), spaces.Discrete(6)))])
    model, act = sb3_model(env)
    path = bridge.record(env, act, tmp_path / "episode.npz")
    assert len(np.load(path)["discrete"]) == 50
    assert bridge.convert(model, tmp_path / "m.onnx", recording=path, actions={"branches": [2, 3]}).ok


def test_a_recording_from_the_policys_side_is_doubted(tmp_path):
    env = warm_up(VecNormalize(DummyVecEnv([lambda: Game(box(4, low=10, high=30))])))
    model, act = sb3_model(env)
    observations = [env.reset()]
    for _ in range(30):
        observations.append(env.step(act(observations[-1]))[0])
    observations = np.concatenate(observations)
    np.savez(path := tmp_path / "episode.npz", obs_0=observations, continuous=act(observations))

    with pytest.raises(bridge.CheckError, match="policy's side"):
        bridge.convert(model, tmp_path / "m.onnx", recording=path)
    model.save(tmp_path / "model.zip")
    wrong = bridge.convert(tmp_path / "model.zip", tmp_path / "m.onnx", recording=path, source={"vecnormalize": "none"})
    assert codes(wrong) == ["recording-side-doubted"]
