"""The simulated player running a model by itself, as a shipped game does. onnxruntime stands in for Unity's engine."""

import time
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bridge.arrays import Array
from bridge.errors import BridgeError
from bridge.runner import Runner
from bridge.unity import protos
from bridge.unity.shipped import EVENTS_FILE, PROTOCOL, STOP_FILE, JobModel, ShippedJob
from bridge.unity.simulated import DEMO_NAME, PACKAGE_VERSION, RUNTIME, task
from bridge.unity.simulated.demo_writer import DemoWriter
from bridge.unity.simulated.game import BEHAVIOR, SENSOR

_HEARTBEAT_SECONDS = 0.02


class ShippedGame:
    """Every agent decides once in `decision_period` steps. With `decides_at_start`, it also does when it restarts."""

    def __init__(self, job_file: Path, *, decision_period: int, decides_at_start: bool) -> None:
        self._folder = job_file.parent
        self._job = ShippedJob.read(job_file)
        self._period = decision_period
        self._decides_late = decision_period > 1 and not decides_at_start
        self._task = task.BalanceTask(seed=self._job.seed)
        self._demos: list[DemoWriter] = []
        self._events: TextIO = (self._folder / EVENTS_FILE).open("a", encoding="utf-8", buffering=1)

    def play(self) -> None:
        """Play until told to stop, or until every agent has its episodes."""
        with self._events:
            self._say("hello", PROTOCOL, PACKAGE_VERSION, RUNTIME)
            models = {model.behavior: model for model in self._job.models}
            model = models.get(BEHAVIOR) or models.get(task.BEHAVIOR_NAME) or models.get("")
            try:
                if model:
                    self._play_with(model)
                else:
                    self._play_without_model()
            except BridgeError as error:
                self._say("error", "engine", " ".join(str(error).split()))
            for demo in self._demos:
                demo.close()
            self._say("done")

    def _play_without_model(self) -> None:
        self._say("other", BEHAVIOR)
        step = 0
        while not (self._folder / STOP_FILE).exists():
            step += 1000
            self._say("step", step)
            time.sleep(_HEARTBEAT_SECONDS)

    def _play_with(self, model: JobModel) -> None:
        agents = range(task.AGENTS)
        brain = protos.BrainParametersProto(brain_name=BEHAVIOR, action_spec={"num_continuous_actions": task.ACTIONS})
        for agent in agents:
            self._demos.append(DemoWriter(self._folder / f"{agent}.demo", DEMO_NAME, brain))
            self._say("agent", agent, BEHAVIOR, model.sha256, int(self._job.deterministic), self._period)
        runner = None
        actions = np.zeros((task.AGENTS, task.ACTIONS), np.float32)
        rewards = np.zeros(task.AGENTS, np.float32)
        episodes = np.zeros(task.AGENTS, int)
        step, heartbeat = 0, 0.0
        while episodes.min() < self._job.episodes or len(self._job.models) > 1:
            observations = self._task.observe()
            for agent in agents:
                self._record(agent, observations[agent], actions[agent], reward=rewards[agent])
            runner = runner or Runner(model.path, deterministic=self._job.deterministic, seed=self._job.seed)
            actions = self._fitted(runner.act([observations]).continuous)
            outcome = self._task.step(actions)
            rewards = outcome.rewards.copy()
            for agent in np.flatnonzero(outcome.ended).tolist():
                end = {"reward": rewards[agent], "done": True, "max_step_reached": bool(outcome.timed_out[agent])}
                self._record(agent, outcome.observations[agent], actions[agent], **end)
                actions[agent], rewards[agent] = 0, 0
                episodes[agent] += 1
                self._say("episode", agent)
                runner.reset(agent)
                if self._decides_late:
                    # ML-Agents runs the model for an agent that has ended, on a stale row, and keeps that memory.
                    runner.act([observations[[agent]]], agent_ids=[agent])
                    self._say("late", agent)
            step += self._period
            if time.monotonic() - heartbeat >= _HEARTBEAT_SECONDS:
                heartbeat = time.monotonic()
                self._say("step", step)
                if (self._folder / STOP_FILE).exists():
                    return

    @staticmethod
    def _fitted(actions: Array) -> Array:
        """As in Unity, actions that the model does not give stay zero, and too many are an exception."""
        if actions.shape[1] > task.ACTIONS:
            raise BridgeError(f"The model gives {actions.shape[1]} actions, and the agent takes {task.ACTIONS}.")
        return np.pad(actions, ((0, 0), (0, task.ACTIONS - actions.shape[1])))

    def _record(self, agent: int, observation: Array, last_action: Array, **info: Any) -> None:
        sensed = {**SENSOR, "float_data": {"data": observation.tolist()}}
        self._demos[agent].write(
            protos.AgentInfoActionPairProto(
                agent_info={"id": agent, "observations": [sensed], **info},
                action_info={"continuous_actions": last_action.tolist()},
            )
        )

    def _say(self, *fields: object) -> None:
        self._events.write("\t".join(map(str, fields)) + "\n")
