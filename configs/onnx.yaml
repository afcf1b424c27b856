# An ONNX file that RLlib's `export_model` wrote, for an untrained PPO policy of 3DBall's size.
#
#     mlagents-bridge convert configs/onnx.yaml
#
# Paths are relative to this file. docs/sources/onnx.md has the other keys.

source:
  checkpoint: ../tests/sources/onnx/rllib_export.onnx
  # The export holds only the network. These say what RLlib did around it.
  normalizer: none            # or {file: stats.npz}, or {mean: [...], std: [...]}
  bounds: rescale             # RLlib's default; clip if normalize_actions was off
  # Needed only where names and sizes do not tell:
  # outputs: mean_log_std     # actions, logits, q_values, ...; a list, or a word for each output's name
  # input_roles: {h0: state}  # observation, state, previous_action, noise, or a number to hold the input at

# The graph gives 4 numbers. With 2 continuous actions, they are the means and then the log-stds.
actions: {continuous: 2, low: -1, high: 1}

output: ../out/RllibExport.onnx
