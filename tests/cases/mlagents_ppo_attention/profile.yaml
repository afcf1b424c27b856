source:
  checkpoint: results/run1
observations:
  - {shape: [5, 3]}
  - {shape: [4]}
