# Finding codes and what they mean. `python dev.py docs` makes docs/reference/findings.md from this.
- title: Assets and targets
  codes:
    not-an-asset:
      severity: error
      meaning: The file is not a prefab, scene or demo
      fix: Give a `.prefab`, `.unity` or `.demo` file
    binary-asset:
      severity: error
      meaning: The asset is saved in Unity's binary form
      fix: Set Asset Serialization to Force Text, or give a `.demo`
    no-behavior:
      severity: error
      meaning: The asset has no agent, or the demo has no steps
      fix: Give the agent's prefab, or record again
    unknown-behavior:
      severity: error
      meaning: The asset or player has no behavior of that name
      fix: Use one of the names listed
    several-behaviors:
      severity: error
      meaning: The asset has several behaviors, or the model fits several of the player's
      fix: Choose one with `--behavior-name`, or give a prefab with one agent
    unknown-target:
      severity: error
      meaning: The target is not a runtime, a known ML-Agents version or a folder
      fix: Use one of those listed
    not-a-project:
      severity: error
      meaning: The folder is not a Unity project
      fix: Give the folder that holds `Assets` and `Packages`
    target-too-old:
      severity: error
      meaning: ML-Agents packages before 2.0 cannot load the model format
      fix: Upgrade to 2.0.1 or later. Give the Unity package's version, not the Python one's
    target-no-mlagents:
      severity: error, warning
      meaning: The project has no known ML-Agents package. A warning if its runtime can be used as the target
      fix: Add the package, or give a version as the target
    target-near:
      severity: warning
      meaning: There are no results for exactly that version, or it is newer than any that was run; its neighbors
        are checked
      fix: Try the model with `validate --shipped` too
    target-stale-lock:
      severity: warning
      meaning: The project asks for another package version than it has
      fix: Open it in Unity, then run again
    target-no-switch:
      severity: note
      meaning: The project's ML-Agents has no Deterministic Inference box
      fix: 'For greedy actions, convert with `deterministic: true`'
