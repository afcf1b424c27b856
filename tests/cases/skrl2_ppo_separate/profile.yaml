source:
  checkpoint: logs/skrl/walker/2026-01-05_10-00-00_ppo_torch/checkpoints/agent_128.pt
actions: {low: [-0.5, -1.5, -2.0], high: [0.5, 1.0, 1.0]}
