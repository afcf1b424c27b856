# Finding codes and what they mean. `python dev.py docs` makes docs/reference/findings.md from this.
- title: Editor
  intro: The [`unity` commands and the Editor's menu](unity.md) report these.
  codes:
    editor-not-found:
      severity: error
      meaning: No Unity Editor for the project was found, or it cannot be started
      fix: Install it with Unity Hub, or name one with `--unity`
    editor-failed:
      severity: error
      meaning: The Editor threw, hung or left no usable report
      fix: Read its log, which the message names
    unity-not-installed:
      severity: error
      meaning: The project does not have the bridge's Unity package
      fix: Run `unity install`
    unity-version:
      severity: error
      meaning: The Unity package does not work with the project's ML-Agents version
      fix: Upgrade ML-Agents, or validate without `--in-engine`
    unity-no-mlagents:
      severity: error, warning, note
      meaning: The project has no ML-Agents. With an engine, only `PolicyRunner` is compiled; without one,
        nothing. `--sample` is refused
      fix: Add `com.unity.ml-agents`
    unity-already-listed:
      severity: note
      meaning: The project's manifest already lists the package, so no copy was made
      fix: Update it there
    unity-file-kept:
      severity: warning
      meaning: An installed file had been changed, and your version was kept as a copy
      fix: Carry your changes over
    unity-import:
      severity: error, warning, note
      meaning: What Unity's importer said of the model. The note says that it is ready for `--in-engine`
      fix: Run `check`, and convert the model
    unity-model-check:
      severity: error, note
      meaning: What ML-Agents' own model check said for an agent
      fix: Run `check` with `--behavior` for the cause
    unity-no-agent:
      severity: error, warning
      meaning: No agent was found to check the model against
      fix: Give `--behavior` or `--behavior-name`. In the Editor, select an agent
    unity-build-failed:
      severity: error
      meaning: The player was not built
      fix: Follow the message and the Editor's log
    unity-no-models:
      severity: note
      meaning: The player was built without models
      fix: For `--shipped` or `--in-engine`, build again with `--model`
    unity-il2cpp:
      severity: note
      meaning: The player was built with IL2CPP, from which ML-Agents cannot reach Python
      fix: Validate with `--shipped`
