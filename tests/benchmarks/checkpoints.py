"""PPO checkpoints for a 3DBall agent, saved by the frameworks themselves. Unity's 3DBall has two layers of 128."""

import torch

from tests.sources.rllib import training

SPACES = training.box(8), training.box(2, low=-1, high=1)


def save_sb3(path, width=128, activation=torch.nn.Tanh):
    from stable_baselines3 import PPO

    options = {"net_arch": {"pi": [width, width], "vf": [128, 128]}, "activation_fn": activation}
    model = PPO(
        "MlpPolicy", training.Replay(*SPACES), n_steps=8, batch_size=8, n_epochs=1, seed=0, policy_kwargs=options
    )
    model.learn(8).save(path)
    return path


def save_rllib(path):
    training.play_and_save(path, "PPO", "new", *SPACES, {"fcnet_hiddens": [128, 128]})
    return path
