source:
  checkpoint: policy.pt
  factory: policy.py:make_policy
