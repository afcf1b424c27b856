source:
  checkpoint: results/run1
observations:
  - {shape: [3, 20, 28]}
  - {shape: [4]}
