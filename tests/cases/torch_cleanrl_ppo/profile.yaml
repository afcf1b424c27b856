source:
  checkpoint: ppo.cleanrl_model
  factory: agent.py:Agent
  submodule: actor_mean
  outputs: mean
  log_std: actor_logstd
  normalizer: {file: obs_rms.npz, epsilon: 1.0e-8, clip: 10}
  squash: none
  bounds: clip
observations: [{shape: [9]}]
actions: {continuous: 3, low: [-0.8, -0.4, 0], high: [0.8, 1.2, 2]}
