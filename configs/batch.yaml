# Several models from one command. Running it again converts only what has changed. docs/reference/batch.md has the rest.
#
#     mlagents-bridge convert configs/batch.yaml --report out/batch.html

# Any keys of a profile. Each model's own keys win.
defaults:
  target: 3.0.0
  output: ../out/batch/{run}/{policy}-{step}.onnx

models:
  # A path or a glob is enough for a stock checkpoint.
  - ../tests/cases/sb3_[dt]*/model.zip

  # One model for each policy of a multi-agent run.
  - checkpoint: ../tests/cases/rllib_new261_ppo_multiagent/checkpoint_*
    policy: all

  # Models that are validated are ranked by reward.
  - checkpoint: 3dball_rllib/checkpoint
    output: ../out/batch/3DBall.onnx
    validate: {build: simulated, episodes: 12}
