# note: Using the VecNormalize file FOLDER/run/vecnormalize.pkl, which lies beside the model.
# Stable-Baselines3 PPO, 64 steps
# VecNormalize is baked in, from FOLDER/run/vecnormalize.pkl, with clipping at 4
source:
  checkpoint: run/model.zip
  framework: sb3
  # Optional:
  #   frame_stack: Keep this many frames in the model's memory. Without it, Unity stacks.
  #   vecnormalize: SB3: the VecNormalize file, or `none`. Default: the one beside the zip that belongs to it.
  #   activation_fn: SB3: the activation, if it was saved as code: `LeakyReLU(0.2)`, or `file.py:name` (is run).
  #   factory: Your class or function that builds the network: `file.py:name` or `module:name`. It is run.
  #   args: Positional arguments for `factory`.
  #   kwargs: Keyword arguments for `factory`.
# Unity's sensors in obs_i order; images as [C, H, W]. A flat vector may be split across several.
observations:
  - {shape: [11]}
# Branches that were flattened for training may be written as Unity has them, such as [3, 3, 3] for 27.
actions: {continuous: 3, branches: []}
output: out/agent.onnx
# A .prefab, .unity or .demo: checked against, and fills gaps.
# behavior: Assets/Agent.prefab
# Put the greedy action on both outputs.
# deterministic: true
# A runtime, an ML-Agents package version or a Unity project's folder. Default: all runtimes.
# target: 3.0.0
# Play the converted model in a build.
# validate: {build: builds/Game.x86_64, episodes: 20, min_mean_reward: 0.5}
recording: recording.npz
