# Finding codes and what they mean. `python dev.py docs` makes docs/reference/findings.md from this.
- title: Contract
  intro: These compare a model's inputs and outputs with [what ML-Agents expects](contract.md). Where a
    code has two severities, it depends on the runtime or the case. Here and under Behavior, an error that
    bites only with Deterministic Inference set the other way is a warning. `convert` writes a model that keeps
    the contract.
  codes:
    not-mlagents:
      severity: error
      meaning: The file is plain ONNX, without the ML-Agents inputs and outputs
      fix: Convert it, or check with `--graph-only`
    format-version:
      severity: error
      meaning: '`version_number` is not a model format that Unity loads, or it is format 2 with memory'
      fix: Write 3, or export with a newer trainer
    log-probabilities:
      severity: note
      meaning: A format 2 model gives log-probabilities, from which Unity samples
      fix: None needed
    constant-missing:
      severity: error, warning
      meaning: A constant such as `memory_size` is missing
      fix: Add it as an output
    constant-not-output:
      severity: error
      meaning: A constant is not listed as an output, so the importer discards it
      fix: List it
    constant-computed:
      severity: error, warning
      meaning: A constant is computed, and ML-Agents before 3.0.0 looks up only stored values
      fix: Store it as an initializer
    constant-dtype:
      severity: error
      meaning: A constant has a type that ML-Agents cannot read on Sentis
      fix: Store it as float32. Export the oldest format again
    no-observations:
      severity: error
      meaning: The model has no input
      fix: Convert the checkpoint
    input-unknown:
      severity: error, warning
      meaning: Unity has nothing to put into an input
      fix: Rename or remove it
    input-throws:
      severity: error
      meaning: On Sentis, ML-Agents throws when it fills an integer input such as `prev_action`
      fix: Remove it, and keep the previous action in memory
    input-dtype:
      severity: error, warning
      meaning: An input is not float32
      fix: Declare it as float32
    input-shape:
      severity: error
      meaning: An input does not have one row for each agent
      fix: Export with a batch axis
    unnamed-axis:
      severity: error, warning
      meaning: The batch axis has no name
      fix: Name it
    dynamic-axis:
      severity: error, warning
      meaning: An input has a dynamic axis after the batch axis
      fix: Give every other axis a fixed size
    image-layout:
      severity: error
      meaning: An image input is channel last, and Sentis fills it channel first
      fix: Declare it as `[batch, C, H, W]`
    mask-missing:
      severity: warning
      meaning: There is no `action_masks` input, so the agent can take disabled actions
      fix: Convert the model
    mask-shape:
      severity: error
      meaning: '`action_masks` is not as wide as all branches together'
      fix: Declare it as `[batch, total]`
    memory-not-carried:
      severity: error
      meaning: The graph reads `recurrent_in`, but `memory_size` says that there is no memory
      fix: Set `memory_size`
    memory-missing:
      severity: error, warning
      meaning: '`memory_size` is set, but `recurrent_out` or `recurrent_in` is missing'
      fix: Add it, or set the size to 0
    memory-shape:
      severity: error
      meaning: The memory going in or out has a shape that Unity does not carry
      fix: Use `[batch, 1, size]`
    memory-size:
      severity: warning
      meaning: '`memory_size` differs from the width of `recurrent_in`'
      fix: Make them agree
    output-missing:
      severity: error
      meaning: An action output is missing or misspelled
      fix: Name it `continuous_actions` or `discrete_actions`
    output-dtype:
      severity: error
      meaning: An action or memory output has a type that ML-Agents cannot read on Sentis
      fix: Use int64 for discrete actions and float32 for the rest
    output-lookalike:
      severity: warning
      meaning: ML-Agents matches names by substring, and takes another output for an action
      fix: Rename or remove it
    output-unproduced:
      severity: warning
      meaning: Nothing produces a listed output
      fix: Remove it from the list
    action-size-zero:
      severity: error, warning
      meaning: The size constant of an action output is 0
      fix: Write the number of actions, or leave the constant out
    deterministic-missing:
      severity: error, warning
      meaning: There is no deterministic output, so actions stay 0 in that mode
      fix: Untick Deterministic Inference, or convert again
    no-deterministic-switch:
      severity: warning
      meaning: ML-Agents 2.0.1 has no Deterministic Inference box, so the model samples there
      fix: 'Convert with `deterministic: true`'
    fixed-batch:
      severity: error, warning
      meaning: An input has a fixed number of rows, so Sentis 2.1 and later throw as soon as another number
        of agents decides. Sentis 1.2.0 only logs a warning
      fix: Export with a dynamic batch axis, or convert

- title: Against an agent
  codes:
    sensor-missing:
      severity: error
      meaning: The model has an input for which the agent has no sensor
      fix: Add the sensor that it was trained with
    sensor-shape:
      severity: error
      meaning: A sensor has another shape than its input
      fix: Match the sensors, their order and Stacked Vectors to training
    sensor-ignored:
      severity: warning
      meaning: The agent has a sensor for which the model has no input
      fix: Harmless only if the policy was trained without it
    continuous-size:
      severity: error
      meaning: The model and the agent have different numbers of continuous actions
      fix: Correct Behavior Parameters, or `actions` in the profile
    discrete-size:
      severity: error
      meaning: The model and the agent have different discrete branches
      fix: Correct Behavior Parameters, or `actions` in the profile
    behavior-mismatch:
      severity: error
      meaning: In `convert` or `validate`, the model does not fit the agent
      fix: Correct `observations` and `actions`, or use the agent that it was trained for
    behavior-incomplete:
      severity: warning, note
      meaning: The prefab or scene cannot show the whole agent, so a part was not compared
      fix: Give a `.demo` recorded from the agent

- title: Behavior
  intro: These come from following and running the graph.
  codes:
    constant-action:
      severity: error
      meaning: An action depends on no observation, often because the forward pass went through numpy
      fix: Convert the checkpoint, or export the submodule that stays in torch
    unresponsive:
      severity: warning, note
      meaning: The action was the same for every observation tried
      fix: Check that the weights were loaded
    mixes-agents:
      severity: error, warning
      meaning: The graph works along the batch axis, so agents affect each other. A warning where `convert`
        can use what it does for one agent
      fix: Call `eval()`, and keep axis 0 for the agents
    batch-size:
      severity: error
      meaning: The model runs with one number of agents and not with another
      fix: Reshape with -1
    action-shape:
      severity: error, warning
      meaning: An action output does not have one row of actions for each agent
      fix: Give it the shape `[batch, n]`
    index-range:
      severity: error
      meaning: A discrete action lies outside its branch
      fix: Give one index for each branch, each from 0
    not-finite:
      severity: error
      meaning: An output holds NaN or infinity
      fix: Look for a normalizer without an epsilon, or NaN in the weights
    mask-ignored:
      severity: error
      meaning: The model took a masked action, or made one likely
      fix: Use `logits * mask - (1 - mask) * 1e8`
    tanh-missing:
      severity: warning
      meaning: Sampled actions go through tanh and deterministic ones do not, as in a SAC model from Unity's
        trainer
      fix: Convert the file or its checkpoint
    mask-multiplied:
      severity: warning
      meaning: Logits are only multiplied by the mask, so a masked action beats negative ones
      fix: Use `logits * mask - (1 - mask) * 1e8`
    memory-unused:
      severity: warning
      meaning: The memory is not read, or not updated
      fix: Feed it to the recurrent cell, and return the new state
    run-failed:
      severity: error, warning
      meaning: The model failed when it was run
      fix: Follow onnxruntime's reason in the message
    not-run:
      severity: warning
      meaning: The model, or one check of it, could not be run here
      fix: Try it with `validate --in-engine`

- title: Running a model from Python
  intro: '[`bridge.Runner`](runner.md) raises these.'
  codes:
    not-runnable:
      severity: error
      meaning: The model's inputs or outputs are not ones that Unity could use
      fix: Run `check` on it
    branches-needed:
      severity: error
      meaning: A format 2 model's graph does not show its branch sizes
      fix: Pass `branches`
    bad-mask:
      severity: error
      meaning: A mask has the wrong shape or values, is ambiguous, or allows nothing in a branch
      fix: Give 1 for allowed and 0 for forbidden, with an allowed action in each branch

- title: Graph
  codes:
    unproven-graph:
      severity: warning
      meaning: No known fault stops the graph, but it goes beyond [what is proven](runtimes.md#what-is-proven)
        there
      fix: Try it in Unity, or convert
