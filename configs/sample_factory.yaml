# A Sample Factory experiment with a GRU and three continuous actions. See docs/sources/sample-factory.md.
#
#     mlagents-bridge convert configs/sample_factory.yaml
source:
  # The folder that holds config.json, or one .pth in it.
  checkpoint: ../tests/cases/sf_gru_continuous/experiment
  # checkpoint_kind: best                       # default: the run's load_checkpoint_kind, usually latest
  # policy: p1                                  # where the experiment has several
  # config: train_dir/walker/config.json        # for a .pth that was moved away from its experiment
  # action_space: Tuple(Discrete(3), Box(2))    # the order of a Tuple that mixes both kinds

# Sample Factory does not save the action space. Give it here, or name the agent's prefab as `behavior`.
actions:
  continuous: 3
  # branches: [3, 5]    # for Discrete, or a Tuple of them
  # Sample Factory leaves clipping to the environment. These put it into the model.
  low: -0.2
  high: 0.2

# Needed for an image whose size the checkpoint does not hold, and to say which sensor feeds which key.
# observations:
#   - {shape: [3, 84, 84], key: obs, range: [0, 255]}
#   - {shape: [7], key: speed}

output: ../out/sample_factory.onnx
