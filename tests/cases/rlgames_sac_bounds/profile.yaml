source:
  checkpoint: runs/walker_05-10-00-00/nn/last_walker_ep_3_rew_3.0760841.pth
  config: walker.yaml
actions: {low: [-2.0, 0.0], high: [2.0, 1.0]}
