source:
  checkpoint: results/run1
observations:
  - {shape: [6]}
  - {shape: [3], goal: true}
