source:
  checkpoint: logs/skrl/walker/2026-01-05_10-00-00_ppo_torch/checkpoints/agent_128.pt
actions: {branches: [3, 4, 2]}
