# Finding codes and what they mean. `python dev.py docs` makes docs/reference/findings.md from this.
- title: Input and profile
  codes:
    bad-input:
      severity: error
      meaning: An argument, file or value is wrong in a way that has no code of its own
      fix: Follow the message
    bad-profile:
      severity: error
      meaning: The profile is not valid YAML, or a key is unknown, malformed or does not apply to this checkpoint
      fix: Correct or remove the key
    missing-key:
      severity: error, warning
      meaning: The checkpoint does not record something that the model needs. A warning in `init`
      fix: Add the lines that the message shows
    missing-file:
      severity: error
      meaning: A file is not there, or a pattern matches nothing
      fix: Check the path
    damaged-file:
      severity: error
      meaning: A file is empty, cut off or inconsistent
      fix: Copy or save it again
    lfs-pointer:
      severity: error
      meaning: The file is a Git LFS pointer
      fix: Run `git lfs pull`
    too-large:
      severity: error
      meaning: A file, archive, tensor or graph is over a limit that the message gives
      fix: Check where the file came from, or use a smaller one
    unsafe-path:
      severity: error
      meaning: An archive or model names a file outside its own folder
      fix: Check where it came from. Export a model as one file
    not-onnx:
      severity: error
      meaning: The model is another kind of file, such as a checkpoint, `.nn` or `.sentis`
      fix: Give the `.onnx` file, or convert the checkpoint
    cannot-write:
      severity: error
      meaning: The output, a report or a temporary file cannot be written
      fix: Check permissions and free space. `TMPDIR` moves the temporary files
    record-not-saved:
      severity: warning
      meaning: A batch wrote the model but not its record, so the next run converts it again
      fix: Check permissions and free space
    passed-over:
      severity: warning, note
      meaning: 'A search of a folder or glob left out something that may be a model: an unreadable folder, a
        broken link, half a checkpoint, or a file that needs a profile'
      fix: Mend it, or name it as an input
    duplicate-output:
      severity: error
      meaning: Two models would be written to one file, or an output would replace an input
      fix: Give `-o` a folder, or a pattern such as `out/{run}/{policy}-{step}.onnx`
    unsupported:
      severity: error
      meaning: The input is sound, but holds something that cannot be reproduced exactly
      fix: Follow the message
    internal-error:
      severity: error
      meaning: A fault in mlagents-bridge
      fix: Run again with `--verbose` and report the traceback
    failed:
      severity: error
      meaning: The job ended for a reason that has no code of its own, such as a stopped batch
      fix: Run it again
