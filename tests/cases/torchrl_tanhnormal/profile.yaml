source:
  checkpoint: checkpoint.pt
  factory: policy.py:make_policy
  observation_norm: obs_norm
