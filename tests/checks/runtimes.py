"""The runtimes' names, in the table's order, and which of them a finding affects."""

from bridge.runtimes import RUNTIMES

ALL = [runtime.name for runtime in RUNTIMES]
B2, B3, S12, S210, S213, E22, E24 = ALL
BARRACUDA = [B2, B3]
SENTIS = [S12, S210, S213, E22, E24]
UNTIL_2_2 = [S12, S210, S213, E22]
# ML-Agents 3.0.0 changed how a model is loaded.
BEFORE_3_0 = [B2, B3, S12]
FROM_3_0 = [S210, S213, E22, E24]
# Those on which Behavior Parameters has the Deterministic Inference box.
WITH_BOX = [B3, *SENTIS]


def affected(findings, code, severity=None):
    """The runtimes that have a finding with this code, and with this severity if one is given."""
    names = set()
    for finding in findings:
        if finding.code == code and severity in (None, finding.severity):
            names.update(finding.runtimes)
    return [name for name in ALL if name in names]
