"""What people write today for RLlib: restore the RLModule, which does not start Ray, wrap, export, check nothing."""

import os
import sys

os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import torch
from ray.rllib.core.rl_module.rl_module import RLModule


class Wrapper(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, observations):
        actions = self.module.forward_inference({"obs": observations})["action_dist_inputs"][:, :2]
        return actions.clamp(-1, 1), torch.tensor([3.0]), torch.tensor([0.0]), torch.tensor([2.0])


if __name__ == "__main__":
    module = RLModule.from_checkpoint(f"{sys.argv[1]}/learner_group/learner/rl_module/default_policy")
    torch.onnx.export(
        Wrapper(module),
        (torch.zeros(1, 8),),
        sys.argv[2],
        input_names=["obs_0"],
        output_names=["continuous_actions", "version_number", "memory_size", "continuous_action_output_shape"],
        dynamic_axes={"obs_0": {0: "batch"}},
        dynamo=False,
    )
