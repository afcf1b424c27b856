"""What people write today for Stable-Baselines3: restore, wrap, export, and check nothing."""

import sys

import torch
from stable_baselines3 import PPO


class Wrapper(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observations):
        actions = self.policy.action_net(self.policy.mlp_extractor.forward_actor(observations))
        return actions.clamp(-1, 1), torch.tensor([3.0]), torch.tensor([0.0]), torch.tensor([2.0])


if __name__ == "__main__":
    model = PPO.load(sys.argv[1], device="cpu")
    torch.onnx.export(
        Wrapper(model.policy),
        (torch.zeros(1, 8),),
        sys.argv[2],
        input_names=["obs_0"],
        output_names=["continuous_actions", "version_number", "memory_size", "continuous_action_output_shape"],
        dynamic_axes={"obs_0": {0: "batch"}},
        dynamo=False,
    )
