source:
  checkpoint: actor_ddpg
  factory: ddpg_agent.py:Agent
  kwargs: {input_dims: [7], n_actions: 2}
  submodule: actor
  outputs: actions
  normalizer: none
