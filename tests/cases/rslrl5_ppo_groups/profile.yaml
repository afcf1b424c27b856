source:
  checkpoint: logs/rsl_rl/walker/2026-01-05_10-00-00
observations:
  - {shape: [6], key: joints}
  - {shape: [3], key: command}
