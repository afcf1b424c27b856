source:
  checkpoint: runs/walker_05-10-00-00/nn/last_walker_ep_3_rew__2.8028686_.pth
  config: walker.yaml
