source:
  checkpoint: results/run1
observations:
  - {shape: [7]}
  - {shape: [3]}
