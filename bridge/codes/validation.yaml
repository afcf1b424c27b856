# Finding codes and what they mean. `python dev.py docs` makes docs/reference/findings.md from this.
- title: Validation and player
  intro: '[`validate`](validate.md) reports these.'
  codes:
    low-reward:
      severity: error
      meaning: The mean reward is below the minimum
      fix: Compare the build, sensor order, `--time-scale` and environment parameters with training
    no-better-than-random:
      severity: warning
      meaning: With `--baseline`, the score cannot be told from that of random actions
      fix: Compare observations and actions with training's, or play more episodes
    actions-differ:
      severity: error
      meaning: The recorded game did not act as the model does
      fix: Follow the cause that the message names
    actions-not-compared:
      severity: error, warning, note
      meaning: Recorded actions were sampled, or rest on unrecorded memory. An error if no decision can be
        replayed
      fix: Tick Deterministic Inference, or record for longer
    memory-not-reset:
      severity: error, warning
      meaning: A model has memory, and its agent may not decide in the step in which it ends, so ML-Agents
        leaves it some
      fix: Add Decide On Episode Begin, or [another cure](../guides/acts-differently.md#memory-at-the-start-of-an-episode)
    observations-differ:
      severity: warning
      meaning: The game's observations do not look like training's. Also in `convert` and `check` with a demo
      fix: Correct the order, units or scale of the indices named
    episodes-partial:
      severity: note, warning
      meaning: Episodes that were not recorded whole have no score
      fix: Record for longer, and end episodes with `EndEpisode`
    no-deterministic-box:
      severity: warning
      meaning: Greedy actions were asked for, but ML-Agents before 2.2 always samples
      fix: 'Convert with `deterministic: true`'
    time-scale-limited:
      severity: warning
      meaning: ML-Agents raised the time scale to 1, or the Editor capped it at 100
      fix: Give one in that range
    grid-one-tag:
      severity: warning
      meaning: A PNG Grid Sensor with one tag gives a trainer a third of what it gives a model. Also in `convert`
        and `check`
      fix: 'Train without compression, or set `range: [0, 0.333333]`'
    masked-action:
      severity: error
      meaning: The model chose an action that the game had masked
      fix: Convert the model, which builds masking in
    unusable-action:
      severity: error
      meaning: The model gave NaN, infinity or an index outside its branch
      fix: Run `check`, and convert again
    action-range:
      severity: note
      meaning: A continuous action went beyond its bounds, and Unity does not clip
      fix: Make sure that `OnActionReceived` expects that
    episodes-unfinished:
      severity: error
      meaning: Too few episodes ended within `--max-steps`
      fix: Set Max Step, call `EndEpisode`, or raise `--max-steps`
    episodes-replaced:
      severity: warning
      meaning: Episodes that had not ended were replaced by later ones, which favors short episodes
      fix: Set Max Step, or raise `--max-steps`
    behavior-not-played:
      severity: warning
      meaning: A behavior had no model, so its agents got no score
      fix: Give it one as `NAME=MODEL`
    no-baseline:
      severity: warning
      meaning: Random actions could not be scored
      fix: Follow the message
    camera-without-graphics:
      severity: warning
      meaning: An agent has an image sensor, and the player ran without graphics
      fix: Use `--graphics`, under `xvfb-run` on a Linux server
    scrambled-image:
      severity: warning
      meaning: ML-Agents 3.0 to 4.0.0 scramble uncompressed images for a trainer, but not for a model
      fix: If the policy was trained that way, set the sensor to PNG and train again
    bad-build:
      severity: error
      meaning: The build holds no player that can be started here
      fix: Give a player built for this system, marked as executable
    port-in-use:
      severity: error
      meaning: The port is taken
      fix: Stop what holds it, or use `--port`
    player-exited:
      severity: error
      meaning: The player's process ended
      fix: Read the log lines in the message
    player-quit:
      severity: error
      meaning: The game quit before the episodes were over
      fix: Look for `Application.Quit`. In the Editor, stay in Play mode
    player-timeout:
      severity: error
      meaning: The player did not connect or answer in time
      fix: Read its log, or raise `--timeout`
    player-cannot-connect:
      severity: error
      meaning: The player logged that it could not reach us, as an IL2CPP build cannot
      fix: Build with Mono, or use `--shipped`
    player-no-agents:
      severity: error
      meaning: No agent asked for a decision
      fix: Set Behavior Type to Default, and add a Decision Requester
    player-version:
      severity: error
      meaning: The player speaks another version of the communication API
      fix: Build with ML-Agents 2.0 to 4.x
    player-protocol:
      severity: error
      meaning: A message from the player cannot be read
      fix: Give all agents of one behavior the same sensors
    player-not-finite:
      severity: error
      meaning: The player sent NaN or infinity
      fix: Look for a division by zero where observations and rewards are collected
    player-mask:
      severity: error
      meaning: An agent masked every action of a branch
      fix: Leave one enabled in `WriteDiscreteActionMask`
    player-failed:
      severity: error
      meaning: The player failed in a way that has no code of its own
      fix: Follow the message

- title: With `--in-engine` or `--shipped`
  codes:
    probe-missing:
      severity: error
      meaning: The player lacks our package
      fix: Run `unity install`, then `unity build --model MODEL`
    probe-protocol:
      severity: error
      meaning: A message of the probe cannot be read
      fix: Run `unity install`, and build again
    model-not-prepared:
      severity: error
      meaning: This runtime reads no ONNX in a player, and the model was not built in or has changed
      fix: Run `unity build --model MODEL`
    engine-failed:
      severity: error
      meaning: The engine could not load or run the model
      fix: Read its error, and run `check`
    engine-mismatch:
      severity: error
      meaning: The engine's values or shapes differ from onnxruntime's
      fix: Run `check`, which names the operators at fault
    engine-not-compared:
      severity: error, warning
      meaning: Outputs that draw their own noise cannot be compared. An error if that leaves none
      fix: Convert the model, so that noise is an input
    engine-ties:
      severity: note
      meaning: Two actions tied within rounding, so either counts as right
      fix: None needed
