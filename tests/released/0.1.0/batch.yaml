defaults: {target: 3.0.0}
models:
  - checkpoint: ball
    observations: [{shape: [8]}]
    actions: {continuous: 2}
    output: ball.onnx
    validate: {build: simulated, episodes: 2, seed: 0, min_mean_reward: 1, timeout: 60, deterministic: true, in_engine: false, time_scale: 20, graphics: false}
