# A TorchRL PPO actor. docs/sources/torchrl.md explains every key.
#     mlagents-bridge convert configs/torchrl.yaml
source:
  # A training dict. The policy's weights are found in it by their names and shapes.
  checkpoint: ../tests/cases/torchrl_tanhnormal/checkpoint.pt
  # This file is run, so TorchRL must be installed. The distribution and its bounds come from what it returns.
  factory: ../tests/cases/torchrl_tanhnormal/policy.py:make_policy
  # The environment's ObservationNorm was saved under this name.
  observation_norm: obs_norm
# Optional for a policy that reads one vector. `key` is the policy's in_key, with dots between levels.
observations:
  - {shape: [8], key: observation}
# Optional: an episode from training, which the model must reproduce.
recording: ../tests/cases/torchrl_tanhnormal/reference.npz
output: ../out/torchrl.onnx
