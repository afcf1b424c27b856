source:
  checkpoint: experiment
actions:
  branches: [3, 5]
