"""The balancing task as a game that the simulated player can run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge.unity.simulated import task

BEHAVIOR = f"{task.BEHAVIOR_NAME}?team=0"
SENSOR = {"name": f"VectorSensor_size{task.OBSERVATIONS}", "shape": [task.OBSERVATIONS], "dimension_properties": [1]}


class BalanceGame:
    """An agent whose episode ends reports that, and asks for its next decision in the same step.

    With `decides_late`, the end is reported in a step of its own, as in Unity at a Decision Period above 1.
    """

    def __init__(self, agents: int = task.AGENTS, *, decides_late: bool = False) -> None:
        self._agents = agents
        self._decides_late = decides_late
        self._announced = False
        self._random: np.random.Generator | None = None
        self._task = task.BalanceTask(agents)
        self._outcome: task.Outcome | None = None
        self._between_decisions = False

    def reset(self, seed: int, parameters: Mapping[str, float]) -> None:
        # As in Unity, the seed is set once, so each reset begins other episodes.
        self._random = self._random or np.random.default_rng(seed % 2**32)
        self._task = task.BalanceTask(self._agents, self._random, parameters.get("gravity", task.GRAVITY))
        self._outcome = None
        self._between_decisions = False

    def act(self, actions: Mapping[str, Sequence[Any]]) -> None:
        if self._between_decisions:
            return
        rows = [list(action.continuous_actions) for action in actions.get(BEHAVIOR, ())]
        self._outcome = self._task.step(rows or np.zeros((self._agents, task.ACTIONS)))

    def report(self, output: Any) -> None:
        if not self._announced:
            spec = {"num_continuous_actions": task.ACTIONS}
            output.rl_initialization_output.brain_parameters.add(brain_name=BEHAVIOR, action_spec=spec)
            self._announced = True
        agents = output.rl_output.agentInfos[BEHAVIOR].value
        rewards = [0.0] * self._agents
        outcome = self._outcome
        if outcome:
            rewards = np.where(outcome.ended, 0.0, outcome.rewards).tolist()
            if not self._between_decisions:
                self._report_ends(outcome, agents)
                if self._decides_late and outcome.ended.any():
                    self._between_decisions = True
                    return
            self._between_decisions = False
        for index, values in enumerate(self._task.observe().tolist()):
            agents.add(id=index, reward=rewards[index]).observations.add(**SENSOR).float_data.data.extend(values)

    @staticmethod
    def _report_ends(outcome: task.Outcome, agents: Any) -> None:
        for index in np.flatnonzero(outcome.ended).tolist():
            timed_out = bool(outcome.timed_out[index])
            agent = agents.add(id=index, reward=float(outcome.rewards[index]), done=True, max_step_reached=timed_out)
            agent.observations.add(**SENSOR).float_data.data.extend(outcome.observations[index].tolist())
