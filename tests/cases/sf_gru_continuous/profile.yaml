source:
  checkpoint: experiment
actions:
  continuous: 3
