# A CleanRL-style PPO agent. docs/sources/torch.md explains every key.
#     mlagents-bridge convert configs/torch.yaml
source:
  checkpoint: ../tests/cases/torch_cleanrl_ppo/ppo.cleanrl_model
  # This file is run. Agent(envs) gets a stand-in with the spaces given below.
  factory: ../tests/cases/torch_cleanrl_ppo/agent.py:Agent
  # The agent's only action method samples, so export the part that gives the mean.
  submodule: actor_mean
  outputs: mean
  log_std: actor_logstd
  # What the environment's wrappers did in training: NormalizeObservation, a clip at 10, and ClipAction.
  normalizer: {file: ../tests/cases/torch_cleanrl_ppo/obs_rms.npz, epsilon: 1.0e-8, clip: 10}
  squash: none
  bounds: clip
observations:
  - {shape: [9]}
actions: {continuous: 3, low: [-0.8, -0.4, 0], high: [0.8, 1.2, 2]}
# Optional: an episode from training, which the model must reproduce.
recording: ../tests/cases/torch_cleanrl_ppo/reference.npz
output: ../out/torch.onnx
