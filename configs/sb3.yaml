# A Stable-Baselines3 PPO model that was trained behind VecNormalize. See docs/sources/sb3.md.
#
#     mlagents-bridge convert configs/sb3.yaml
#
# A stock model needs no profile: `mlagents-bridge convert model.zip` finds all of this by itself.
source:
  checkpoint: ../tests/cases/sb3_ppo_vecnormalize/model.zip
  # The file from VecNormalize.save, or `none`. Left out, the model's own is looked for beside the zip.
  vecnormalize: ../tests/cases/sb3_ppo_vecnormalize/vecnormalize.pkl
  # frame_stack: 4                       # VecFrameStack's n_stack, kept in the model's memory; without it, Unity stacks
  # factory: extractor.py:MyExtractor    # a custom features extractor or policy class; this file is run
  # activation_fn: LeakyReLU(0.2)        # only if the activation was saved as a lambda or as your own class

# The agent's sensors, in Unity's order. Left out, there is one for each observation of the model.
observations:
  - {shape: [11]}
  # - {shape: [3, 84, 84], key: camera}  # `key` is the entry of a Dict space

# Observations and what `predict` made of them. The conversion fails unless the model does the same.
recording: ../tests/cases/sb3_ppo_vecnormalize/reference.npz

output: ../out/sb3.onnx
