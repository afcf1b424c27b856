# Finding codes and what they mean. `python dev.py docs` makes docs/reference/findings.md from this.
- title: Any framework
  codes:
    unknown-checkpoint:
      severity: error
      meaning: The path is not a checkpoint of a known kind
      fix: Point at the checkpoint itself, or set `source.framework`
    unknown-policy:
      severity: error
      meaning: The checkpoint has no policy of that name
      fix: Choose one of those listed with `--policy`
    missing-weights:
      severity: error
      meaning: Weights that the network needs are not in the file
      fix: Check the names in the profile, or save the policy again
    unknown-weights:
      severity: error
      meaning: The checkpoint has weights that the stock network has no place for
      fix: Wrap the policy in a torch module and convert that, or pass the live model
    weights-mismatch:
      severity: error
      meaning: '`source.factory` or `source.layers` does not fit the saved weights'
      fix: Describe the network as it was in training
    nan-weights:
      severity: error
      meaning: Weights or statistics hold NaN or infinity, or a deviation is zero
      fix: Use an earlier checkpoint
    custom-policy:
      severity: error
      meaning: The policy has a custom algorithm, model, distribution or method that cannot be rebuilt
      fix: Convert a torch module that goes from observation to action
    user-code-failed:
      severity: error
      meaning: Code that the profile names raised an exception, or needs a real environment
      fix: Fix it, or name a function that builds the network with no arguments
    arguments-unused:
      severity: warning
      meaning: '`source.args` or `source.kwargs` is set for a live model, which is built already'
      fix: Remove the key
    normalizer-unrecorded:
      severity: warning
      meaning: A bare network does not show whether training normalized its observations, so nothing was applied
      fix: Set `source.normalizer`, to `none` if there was none
    bounds-assumed:
      severity: warning
      meaning: Whether actions are clipped or rescaled to their bounds was assumed
      fix: Set `source.bounds`
    squash-assumed:
      severity: warning
      meaning: The mean is taken as the action, without tanh
      fix: Set `source.squash`
    logits-doubted:
      severity: warning
      meaning: An output that is read as `logits` looks like the result of a softmax, so sampled actions may
        be too even
      fix: Call it `probs` in `source.outputs`
    greedy-only:
      severity: warning
      meaning: The policy's sampling cannot be reproduced, so the model takes the greedy action. The source
        has no spread, has a frozen or inner draw, or uses gSDE or a Beta
      fix: To sample, set `source.log_std` or convert the checkpoint. gSDE and a Beta have no fix
    mask-fallback:
      severity: warning
      meaning: The source gives only its chosen index. Where that is masked, the model takes the first allowed
        action
      fix: Export the logits or Q-values

- title: RLlib
  codes:
    several-trials:
      severity: warning
      meaning: The experiment has several trials, and the latest was taken
      fix: Point at one trial, or use a glob
    unknown-agent:
      severity: error
      meaning: No agent of that name has the policy's spaces
      fix: Set `source.agent_id` to one of those listed
    custom-connector:
      severity: error
      meaning: A connector or filter, or their order, cannot be rebuilt
      fix: Do its work in the game, and convert the RLModule's folder alone or train without it
    previous-reward:
      severity: error
      meaning: The policy reads earlier rewards, which ML-Agents never gives a model, or several earlier actions
      fix: Train without them
    unsupported-attention:
      severity: error
      meaning: The policy is the old stack's attention network
      fix: Train without `use_attention`
    empty-filter:
      severity: error
      meaning: The MeanStdFilter has seen no observations
      fix: Use a checkpoint saved after its statistics were synchronized
    filter-unrecorded:
      severity: warning
      meaning: A lone RLModule has lost its connectors, so no filter is applied
      fix: Convert the Algorithm's checkpoint, or set `source.observation_filter`
    normalize-actions-assumed:
      severity: warning
      meaning: '`normalize_actions` is not recorded, so RLlib''s default was taken'
      fix: Set `source.normalize_actions`
    activation-assumed:
      severity: warning
      meaning: A Ray 1 file records a part of its model config, but not the activation, so RLlib's default
        was taken
      fix: Put `params.json` beside it, or set `source.network_config`
    exploration-left-out:
      severity: warning
      meaning: Training's `exploration_config` added noise to the greedy action, or is your own class; or
        your RLModule explores otherwise than it infers. The model leaves that out
      fix: 'Set `deterministic: true` to accept the greedy action'
    bounds-doubted:
      severity: warning
      meaning: '`params.json` may give only the lowest and highest action bound'
      fix: Set `actions.low` and `actions.high`
    dict-order-assumed:
      severity: warning
      meaning: The keys of a Dict space were flattened in sorted order
      fix: If the environment returned an OrderedDict, exchange the sensors' `key`s
    sac-skips-tanh:
      severity: warning
      meaning: On the new stack, SAC's greedy action skips tanh. The model does the same
      fix: Set `source.sac_tanh`
    atari-ram-rescale:
      severity: warning
      meaning: The old stack rescales any observation of 128 values as Atari RAM. The model does the same
      fix: Set `source.atari_ram`

- title: Stable-Baselines3
  codes:
    vecnormalize-found:
      severity: note
      meaning: The VecNormalize file beside the zip was built into the model
      fix: If it is the wrong one, set `source.vecnormalize`
    vecnormalize-unconfirmed:
      severity: warning
      meaning: The statistics were not saved at the same moment as the zip
      fix: Fine within one run. Otherwise name the right file
    vecnormalize-unused:
      severity: warning
      meaning: Statistics lie beside the zip and were not taken
      fix: Set `source.vecnormalize` to that file, or to `none`
    vecnormalize-suspected:
      severity: warning
      meaning: The model's last observation looks normalized, and no statistics were found
      fix: Set `source.vecnormalize` to the file, or to `none`
    vecnormalize-unrecorded:
      severity: note
      meaning: The model does not record whether observations were normalized
      fix: Set `source.vecnormalize` to the file, or to `none`
    vecnormalize-left-out:
      severity: warning
      meaning: Training used VecNormalize, and `source.vecnormalize` is `none`
      fix: Name the file, unless only rewards were normalized
    vecnormalize-mismatch:
      severity: error
      meaning: The statistics are for observations of another shape
      fix: Name the file from the same run
    stack-start-differs:
      severity: warning
      meaning: Training normalized and then stacked, so Unity's stacking differs in an episode's first decisions
      fix: Set `source.frame_stack`, and Stacked Vectors to 1
    stack-order-differs:
      severity: warning
      meaning: Training stacked whole observations, and Unity stacks each of the sensors that make one up by
        itself
      fix: Set `source.frame_stack`, and turn stacking off in Unity
    stack-axis-assumed:
      severity: warning
      meaning: Frames are joined on the channel axis, which VecFrameStack does for this space only when told
        to
      fix: If training did not, stack in the game
    env-wrappers:
      severity: warning
      meaning: Training used environment wrappers that the model does not contain
      fix: Do the same in the game

- title: Sample Factory
  codes:
    config-mismatch:
      severity: error
      meaning: The config disagrees with the weights
      fix: Name the run's own as `source.config`
    checkpoint-kind-assumed:
      severity: warning
      meaning: The kind of checkpoint that Sample Factory would load, latest or best, is missing, so the other
        was taken
      fix: Copy the missing file, or set `source.checkpoint_kind`
    action-space-doubted:
      severity: warning
      meaning: The given actions fit the head, but the optimizer's state shows another division
      fix: Compare with the environment's action space

- title: Unity's trainer
  codes:
    tanh-applied:
      severity: note
      meaning: SAC's deterministic action gets the tanh that the trainer leaves out
      fix: None needed
    release-assumed:
      severity: warning
      meaning: The checkpoint could also be from before `mlagents` 0.22, which did not scale its actions
      fix: If it is, convert its `.onnx`

- title: torch, TorchRL and your own code
  intro: The `forward-` codes also apply to custom RLlib and SB3 networks.
  codes:
    forward-numpy:
      severity: error
      meaning: The forward pass goes through numpy or Python numbers
      fix: Name a pure part as `source.submodule`, or a method as `source.method`
    forward-noise:
      severity: error
      meaning: It draws random numbers
      fix: Call a distribution's sample a `distribution` in `source.outputs`, or set `source.zero_noise`
    forward-train-mode:
      severity: error
      meaning: It switches to train mode
      fix: Name a part or method that does not
    forward-branches:
      severity: error
      meaning: It branches on the data
      fix: Use `torch.where`
    forward-remembers:
      severity: error
      meaning: It gives another result when called again
      fix: Pass memory in and return it, or set `source.state_attributes`
    forward-mixes-agents:
      severity: error
      meaning: An agent's result depends on the batch, or the policy is centralized
      fix: Keep axis 0 for the agents, and train with `centralized=False`
    forward-fixed-batch:
      severity: error
      meaning: It runs for one batch size only
      fix: Use `-1` for the batch in each `view`, or export the program with a dynamic batch
    forward-ignores-input:
      severity: error
      meaning: It never reads an observation
      fix: Name the method that acts
    trunk-left-out:
      severity: warning
      meaning: The whole agent runs layers or arithmetic ahead of `source.submodule` or `source.method`; or
        it cannot be called, and the widths suggest so
      fix: Export a part or a method that starts at the observation
    ending-left-out:
      severity: warning
      meaning: The whole agent, apart from its noise, acts otherwise than the exported part
      fix: Export the whole, or set `source.squash` and `source.bounds`
    unsaved-weights:
      severity: error
      meaning: The network has random values that its state dict does not hold
      fix: Convert the live module, or register them and train again
    unsupported-distribution:
      severity: error
      meaning: The distribution, or a step after its draw, cannot be rebuilt
      fix: Export a part that gives the logits, the mean or the greedy action
    mask-as-input:
      severity: error
      meaning: The network does more with the action mask than forbid actions
      fix: Export the scores, or send the mask through a sensor too

- title: ONNX
  codes:
    atari-ram-unrecorded:
      severity: warning
      meaning: RLlib rescales any observation of 128 values, and its ONNX export leaves that out
      fix: 'Convert the checkpoint, or set `source.normalizer` to `{mean: 128, std: 128}`'
    outputs-assumed:
      severity: warning
      meaning: Which output acts, or what it means, was assumed
      fix: Set `source.outputs`
    state-assumed:
      severity: warning
      meaning: State inputs and outputs were paired by their order
      fix: Mark them as `state` under `source.outputs`
    state-frozen:
      severity: warning
      meaning: A recurrent layer runs one step from a constant state, so the agent forgets at every step
      fix: 'Set `source.carry_state`: true to keep the state in memory, false if training had none'
    buffer-order-assumed:
      severity: warning
      meaning: A Transpose of a buffer is read as written for Barracuda, but may be the network's own
      fix: Set `source.buffer_order`
    layout-assumed:
      severity: warning
      meaning: The graph does not show which axis of an image holds the channels
      fix: Give the sensor a `layout`
    bounds-unrecorded:
      severity: warning
      meaning: The file does not record the action bounds, so nothing clips or rescales
      fix: 'Set `actions.low` and `actions.high`, or `source.bounds: none`'
    episode-start-differs:
      severity: warning
      meaning: Told that an episode begins, the original does more than zero its state, and the result is never told
      fix: Convert the checkpoint, or export a graph whose state starts at zero
    mask-differs:
      severity: warning
      meaning: Under a mask, the original does not always take the best allowed action, and the result does
      fix: If the network reads the mask, send it as a sensor. Or convert the checkpoint
    not-compared:
      severity: warning
      meaning: onnxruntime could not run the original, so the result was not compared with it
      fix: Name a `recording`
