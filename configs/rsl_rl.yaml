# An rsl_rl run whose actor reads two observation groups. See docs/sources/isaac-lab.md.
#
#     mlagents-bridge convert configs/rsl_rl.yaml
source:
  checkpoint: ../tests/cases/rslrl5_ppo_groups/logs/rsl_rl/walker/2026-01-05_10-00-00
  # activation: elu    # for a run with no params/agent.yaml

# Unity's sensors in order, each with its group.
observations:
  - {shape: [3], key: command}
  - {shape: [6], key: joints}

output: ../out/rsl_rl.onnx
