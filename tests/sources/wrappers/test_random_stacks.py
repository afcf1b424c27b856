"""Random stacks of the real wrappers around each kind of policy: the file sends what the innermost game received."""

import random

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import bridge
from tests.sources.wrappers import games
from tests.sources.wrappers.games import Game, assert_plays_alike, box, codes, warm_up


def clipped(env, pick):
    limit = pick.choice([0.5, 10])
    return wrappers.TransformObservation(env, lambda x: np.clip(x, -limit, limit), env.observation_space)


def shifted(env, pick):
    shape = env.observation_space.shape
    scale = np.float32([pick.uniform(-2, 2) for _ in range(int(np.prod(shape)))]).reshape(shape)
    return wrappers.TransformObservation(env, lambda x: np.clip(x * scale + 0.5, -20, 3), box(*shape))


def rescaled(env, pick):
    return wrappers.RescaleObservation(env, -1.0, 2.0) if env.observation_space.is_bounded() else env


def rescaled_actions(env, pick):
    return wrappers.RescaleAction(env, pick.choice([-1.0, 0.0]), 1.0) if env.action_space.is_bounded() else env


def stacked(env, pick):
    if len(env.observation_space.shape) > 1:
        return env
    return wrappers.FrameStackObservation(env, pick.choice([2, 3]), padding_type=pick.choice(["reset", "zero"]))


SINGLE = [
    *(clipped, shifted, rescaled, rescaled_actions, stacked, stacked),
    lambda env, _: wrappers.NormalizeObservation(env),
    lambda env, _: wrappers.FlattenObservation(env),
    lambda env, _: wrappers.ClipAction(env),
    lambda env, _: wrappers.NormalizeReward(
        wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(env, 99), stats_key=str(id(env)))
    ),
]


def single_env(seed):
    pick = random.Random(seed)
    if seed % 3 == 2:
        parts = {"b": games.VECTOR, "a": spaces.Discrete(3), "c": box(2, 2, low=-1, high=4)}
        env = Game(spaces.Dict(parts))
        if seed % 2:
            env = wrappers.FrameStackObservation(env, 2, padding_type=pick.choice(["reset", "zero"]))
        env = wrappers.FlattenObservation(env)
        env = wrappers.DtypeObservation(env, np.float32)
    else:
        env = Game()
    for wrap in pick.sample(SINGLE, 5):
        env = wrap(env, pick)
    return env


def bounded_actions(env):
    """SB3 and RLlib want bounds, which ClipAction takes away."""
    if env.action_space.is_bounded():
        return env
    return wrappers.TransformAction(env, lambda action: 2 * action, box(2, low=-1, high=1))


def convert_both_ways(policy, env, act, tmp_path, save, **keys):
    """Live, and from the profile that is saved beside the checkpoint."""
    live = bridge.convert(policy, tmp_path / "live.onnx", env=env, **keys)
    assert codes(live) == []
    assert_plays_alike(live.output, env, act)
    if save:
        later = bridge.convert(save())
        assert codes(later) == []
        assert_plays_alike(later.output, env, act)
    return live


@pytest.mark.parametrize("seed", range(8))
def test_sb3(seed, tmp_path):
    pick = random.Random(seed)
    env = DummyVecEnv([lambda: bounded_actions(single_env(seed))] * pick.choice([1, 2]))
    outer = [
        lambda env: VecNormalize(env, clip_obs=pick.choice([1.0, 10.0])),
        lambda env: VecFrameStack(env, 2, channels_order=pick.choice(["first", "last"])),
        VecMonitor,
    ]
    for wrap in pick.sample(outer, pick.choice([0, 2, 3])):
        env = wrap(env)
    model, act = games.sb3_model(warm_up(env))

    def save():
        model.save(tmp_path / "model.zip")
        return bridge.save_wrappers(env, tmp_path / "model.zip")

    result = convert_both_ways(model, env, act, tmp_path, save)
    assert result.compared_with == ("module", "original", "wrappers")


@pytest.mark.parametrize("seed", range(8, 16))
def test_torch(seed, tmp_path):
    pick = random.Random(seed)
    env = single_env(seed)
    if seed % 2:
        env = gymnasium.vector.SyncVectorEnv([lambda: single_env(seed)] * 2)
        outer = [
            vector.NormalizeObservation,
            vector.ClipAction,
            vector.FlattenObservation,
            lambda env: vector.TransformObservation(env, lambda x: np.clip(x / 2, -1, 1)),
        ]
        for wrap in pick.sample(outer, 3):
            env = wrap(env)
    actor, act = games.torch_actor(warm_up(env))

    def save():
        torch.save(actor.state_dict(), tmp_path / "actor.pt")
        source = {"layers": [{"linear": "1"}, "Tanh", {"linear": "3"}], "outputs": "actions"}
        return bridge.save_wrappers(env, tmp_path / "actor.pt", source=source)

    convert_both_ways(actor, env, act, tmp_path, save, source={"outputs": "actions"})


@pytest.mark.parametrize("seed", range(16, 20))
def test_rllib(seed, tmp_path):
    from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
    from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.utils.spaces.space_utils import unsquash_action

    env = warm_up(wrappers.FlattenObservation(bounded_actions(single_env(seed))))
    module = DefaultPPOTorchRLModule(
        observation_space=env.observation_space,
        action_space=env.action_space,
        model_config=DefaultModelConfig(fcnet_hiddens=[8]),
        catalog_class=PPOCatalog,
    )
    games.scrambled(module)

    def act(observation):
        outputs = module.forward_inference({"obs": torch.tensor(observation[None], dtype=torch.float32)})
        return unsquash_action(outputs["action_dist_inputs"][0, :2].detach().numpy(), env.action_space)

    source = {"normalize_actions": True, "observation_filter": "none"}
    convert_both_ways(module, env, act, tmp_path, None, source=source)
