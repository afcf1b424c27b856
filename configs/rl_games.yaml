# An rl_games SAC run from outside Isaac Lab. See docs/sources/isaac-lab.md.
#
#     mlagents-bridge convert configs/rl_games.yaml
source:
  checkpoint: ../tests/cases/rlgames_sac_bounds/runs/walker_05-10-00-00   # the run, or one .pth in it
  config: ../tests/cases/rlgames_sac_bounds/walker.yaml                   # rl_games does not copy it into the run
  # checkpoint_kind: best

# The environment's action space. A run of Isaac Lab's needs neither this nor `config`.
actions: {low: [-2, 0], high: [2, 1]}

output: ../out/rl_games.onnx
