# Finding codes and what they mean. `python dev.py docs` makes docs/reference/findings.md from this.
- title: Conversion
  intro: '`convert` also reports the [contract](#contract), [behavior](#behavior) and [graph](#graph) codes
    of the model that it built.'
  codes:
    observation-mismatch:
      severity: error
      meaning: The sensors, or a normalizer's statistics, do not fit what the policy reads
      fix: Correct shapes and keys under `observations`, or use this run's statistics
    action-mismatch:
      severity: error
      meaning: The profile's actions, bounds or outputs do not fit the policy
      fix: Correct `actions`, or the `source` key that is named
    sensor-order-assumed:
      severity: warning
      meaning: Nothing says which sensor feeds which observation, so an order was assumed
      fix: Give each entry of `observations` its `key`. For a format 2 model, set `behavior` or `observations`
    pixel-range-assumed:
      severity: warning
      meaning: The pixel values of training are not recorded, so Unity's 0 to 1 is passed on
      fix: Set the sensor's `range`, such as `[0, 255]`
    pixel-range-differs:
      severity: warning
      meaning: A sensor's `range` is not that of the checkpoint's space. The profile's is used
      fix: Remove `range`, unless the environment declared its space wrongly
    target-needed:
      severity: error, warning
      meaning: A buffer sensor or large attention layer cannot serve every runtime from one file. A warning
        in `init`
      fix: Give `--target`
    export-failed:
      severity: error
      meaning: torch cannot export the network
      fix: Export a submodule that holds only tensor operations
    dynamo-exporter-used:
      severity: note
      meaning: The network has an operator that we do not know, so torch's slower exporter was used
      fix: None needed
    unsupported-operator:
      severity: error
      meaning: An operator, or this use of it, has no portable form
      fix: Replace the layer that is named
    random-operator:
      severity: error
      meaning: The network draws noise other than a final Gaussian or categorical sample
      fix: Call `eval()`, or export the part before the noise
    old-opset:
      severity: error
      meaning: The ONNX opset is below 7
      fix: Export the model again
    invalid-graph:
      severity: error
      meaning: The graph is not valid ONNX, or its shapes, names or attributes do not fit together
      fix: Export the model again
    costly-layer:
      severity: warning
      meaning: A decision costs several times what the network itself does
      fix: If the game slows down, make the layer that is named smaller, or replace it
    nan-test-dropped:
      severity: warning
      meaning: '`IsNaN` is taken as false'
      fix: Keep observations finite, and avoid 0 / 0 and the like before the test
    infinity-lost:
      severity: warning
      meaning: A test for infinity comes after a `Where`, which gives a finite number for it
      fix: If the chosen branch can be infinite, test it before the `Where`
    parity-mismatch:
      severity: error
      meaning: The exported graph differs from the torch module
      fix: In your own network, look for branches on data, noise or mixed agents. Otherwise report it
    reference-mismatch:
      severity: error
      meaning: The model does not act as the original or the recording does
      fix: Look for a normalizer, wrapper, bound or activation that the profile leaves out
    recording-side-doubted:
      severity: warning
      meaning: The recording's observations look normalized, as they would at the policy's side of the wrappers
      fix: Make it with [`bridge.record`](wrappers.md#checking-against-a-recording)
    wrappers-baked:
      severity: warning
      meaning: A live model's wrappers are in the file, and release 0.1.0 left them to the game
      fix: Pass `wrappers="auto"`, or `"none"` if the game does their work
    wrappers-unused:
      severity: warning
      meaning: '`save_wrappers` wrote a profile beside this checkpoint, and it was not used'
      fix: Convert that profile, or set `wrappers` to `none`
    wrappers-outdated:
      severity: warning
      meaning: The checkpoint has changed since `save_wrappers` wrote its profile
      fix: Call `save_wrappers` after each save
    statistics-untrained:
      severity: warning
      meaning: The environment's normalizer has seen no training
      fix: Pass the environment that trained
    bad-recording:
      severity: error
      meaning: The recording is not one episode of this agent
      fix: Save an `.npz` with `obs_0`, `obs_1`, ... and `continuous` or `discrete`
    not-portable:
      severity: error
      meaning: The converter wrote a graph outside the portable form
      fix: Report it
    check-failed:
      severity: error
      meaning: A check failed that has no code of its own
      fix: Follow the message
    conversion-timeout:
      severity: error
      meaning: A model of a batch did not finish in time
      fix: Look for a wait or loop in the profile's code, or raise `--timeout`
    conversion-crashed:
      severity: error
      meaning: The process that converted a model of a batch died
      fix: Convert that model alone, with `--verbose`
    checkpoint-moved:
      severity: error
      meaning: A run kept gaining checkpoints while it was converted, so the model would have had the name of
        another step
      fix: Run the command again, or name one checkpoint
