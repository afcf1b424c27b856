# A run of Unity's own trainer, mlagents-learn, whose ONNX export failed. See docs/sources/mlagents.md.
#
#     mlagents-bridge convert configs/mlagents.yaml
source:
  # A run, a behavior's folder, or one .pt.
  checkpoint: ../tests/cases/mlagents_ppo_visual/results/run1
  # policy: Walker    # the behavior, where the run has several

# The checkpoint does not record an image's size. Give it here, or name the agent's prefab as `behavior`.
observations:
  - {shape: [3, 20, 28]}
  - {shape: [4]}    # with `goal: true`, a goal sensor

output: ../out/mlagents.onnx
