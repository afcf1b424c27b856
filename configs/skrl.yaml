# An skrl run with a MultiDiscrete action space. See docs/sources/isaac-lab.md.
#
#     mlagents-bridge convert configs/skrl.yaml
source:
  checkpoint: ../tests/cases/skrl2_ppo_multicategorical/logs/skrl/walker/2026-01-05_10-00-00_ppo_torch
  # config: skrl_ppo_cfg.yaml    # for a run with no params/agent.yaml

# skrl does not save the action space.
actions: {branches: [3, 4, 2]}

output: ../out/skrl.onnx
