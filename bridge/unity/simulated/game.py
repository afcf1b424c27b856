"""The balancing task as a game that the simulated player can run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge.unity.simulated import task

BEHAVIOR = f"{task.BEHAVIOR_NAME}?team=0"
_SENSOR = {"name": f"VectorSensor_size{task.OBSERVATIONS}", "shape": [task.OBSERVATIONS], "dimension_properties": [1]}


class BalanceGame:
    """As in Unity, an agent whose episode ends reports that and asks for its next decision in the same step."""

    def __init__(self) -> None:
        self._announced = False
        self.reset(0, {})

    def reset(self, seed: int, parameters: Mapping[str, float]) -> None:
        self._task = task.BalanceTask(seed=seed % 2**32, gravity=parameters.get("gravity", task.GRAVITY))
        self._outcome: task.Outcome | None = None

    def act(self, actions: Mapping[str, Sequence[Any]]) -> None:
        rows = [list(action.continuous_actions) for action in actions.get(BEHAVIOR, ())]
        self._outcome = self._task.step(rows or np.zeros((task.AGENTS, task.ACTIONS)))

    def report(self, output: Any) -> None:
        if not self._announced:
            spec = {"num_continuous_actions": task.ACTIONS}
            output.rl_initialization_output.brain_parameters.add(brain_name=BEHAVIOR, action_spec=spec)
            self._announced = True
        agents = output.rl_output.agentInfos[BEHAVIOR].value
        rewards = [0.0] * task.AGENTS
        if outcome := self._outcome:
            rewards = outcome.rewards.tolist()
            for index in np.flatnonzero(outcome.fell | outcome.timed_out).tolist():
                timed_out = bool(outcome.timed_out[index])
                agent = agents.add(id=index, reward=rewards[index], done=True, max_step_reached=timed_out)
                agent.observations.add(**_SENSOR).float_data.data.extend(outcome.observations[index].tolist())
                rewards[index] = 0.0
        for index, values in enumerate(self._task.observe().tolist()):
            agents.add(id=index, reward=rewards[index]).observations.add(**_SENSOR).float_data.data.extend(values)
