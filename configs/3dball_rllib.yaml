# A policy that RLlib's PPO trained on a 3DBall-like balancing task (3dball_rllib/train.py), converted and then played.
#
#     mlagents-bridge convert configs/3dball_rllib.yaml
#
# Paths are relative to this file. docs/sources/rllib.md has the other keys.

source:
  # An Algorithm, Policy or RLModule checkpoint, or a Tune trial or experiment. The network, the observation filter
  # and the action bounds are all read from it.
  checkpoint: 3dball_rllib/checkpoint
  # policy: 3DBall            # which one, where the checkpoint holds several

# Unity's sensors and actions. Both may be left out; given, they are checked against the policy.
observations:
  - {shape: [8]}
actions: {continuous: 2}

output: ../out/3DBall.onnx

# Play the model through mlagents-envs. It runs in onnxruntime, not in Unity's engine.
validate:
  build: simulated            # the built-in simulated player; for your game, the path of its headless build
  episodes: 24
  seed: 0
  min_mean_reward: 10         # random actions score about 0.7, and the best is 20
