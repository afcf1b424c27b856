"""ML-Agents leaves an agent some memory of its last episode, unless it decides in the step in which that ends."""

from bridge.behavior import Behavior
from bridge.findings import Finding

CAUSE = (
    "ML-Agents runs the model once more for an agent that has ended, and keeps that memory unless the agent decides in "
    "the same step."
)
FIX = (
    "Add the component Decide On Episode Begin to the agent (`mlagents-bridge unity install`), call RequestDecision() "
    "in OnEpisodeBegin, or set Decision Period to 1 if training had that. For a frame stack, you can instead stack in "
    "Unity."
)


def check_memory_reset(memory_size: int, agent: Behavior | None) -> list[Finding]:
    """Warn of a model with memory, unless its agent is known to decide as soon as an episode begins.

    A graph cannot tell the extra run from a true first step, so only the game can mend this.
    """
    if not memory_size or (agent and agent.decides_at_start):
        return []
    if agent and agent.decision_period:
        risk = f"At the agent's Decision Period of {agent.decision_period}, episodes will start with stale memory."
    else:
        risk = "Episodes will start with stale memory, unless the agent's Decision Period is 1 (Unity's default is 5)."
    return [Finding("memory-not-reset", "warning", f"{risk} {CAUSE} {FIX}")]
