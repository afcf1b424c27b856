"""Simulated games for the environments' tests: one that follows a script, and one with many sensors and masks."""

import json
import sys
from pathlib import Path

import numpy as np

from bridge.unity.simulated.client import Client
from tests.unity.simulated.faulty import program_for
from tests.unity.simulated.scripted import announce, floats, pngs

BEHAVIOR = "Agent?team=0"


def decides(agent, value=0.0, reward=0.0, *, behavior=BEHAVIOR, **more):
    """An agent's request for a decision. Its one sensor holds `value`."""
    return behavior, {"id": agent, "reward": reward, "observations": [floats([value])], **more}


def ends(agent, value=0.0, reward=0.0, **more):
    return decides(agent, value, reward, done=True, **more)


class PlayedBack:
    """Sends one list of reports on each step, and then the last for ever. A reset goes back to the first.

    `received` holds, for each step, the action that each deciding agent got, by its id.
    """

    def __init__(self, *steps, continuous=1, branches=()):
        self.steps, self.actions = steps, (continuous, branches)
        self.received, self.resets, self._announced = [], 0, set()

    def reset(self, seed, parameters):
        self.seed, self.parameters, self._step = seed, dict(parameters), 0
        self.resets += 1

    def report(self, output):
        for behavior, info in self._reports():
            if behavior not in self._announced:
                self._announced.add(behavior)
                announce(output, behavior, *self.actions)
            output.rl_output.agentInfos[behavior].value.add(**info)

    def act(self, actions):
        waiting = {behavior: list(sent) for behavior, sent in actions.items()}
        self.received.append({})
        for behavior, info in self._reports():
            if not info.get("done"):
                action = waiting[behavior].pop(0)
                self.received[-1][info["id"]] = [*action.continuous_actions, *action.discrete_actions]
        assert not any(waiting.values())
        self._step += 1

    def _reports(self):
        return self.steps[min(self._step, len(self.steps) - 1)]


def image(picture, version, *, png):
    """Bytes [C, H, W] as that version of the Unity package sends them."""
    channels, height, width = picture.shape
    shape, properties = (channels, height, width), (1, 2, 2)
    if version < "3":
        shape, properties = (height, width, channels), (2, 2, 1)
    if png:
        padding = np.zeros((-channels % 3, height, width), np.uint8)
        return pngs(np.concatenate([picture, padding]), shape, properties, [*range(channels), *[-1] * len(padding)])
    return floats((picture.transpose(1, 2, 0) if version < "4.0.1" else picture) / 255, shape, properties)


class SensorGame:
    """Agents with random sensors of these `shapes`, random masks, and episodes of four decisions.

    An image of three channels is sent as a PNG, and any other as floats. `sent` holds, for the latest decision, what
    a model in the game would be given by each sensor, and `allowed` the masks.
    """

    def __init__(self, shapes, continuous=0, branches=(), agents=2, version="4.0.0", masks=True):
        self.shapes, self.continuous, self.branches = shapes, continuous, branches
        self.agents, self.version, self.masks = agents, version, masks
        self._random, self._announced, self.forbidden_actions = None, False, 0

    def reset(self, seed, parameters):
        self._random, self._step = self._random or np.random.default_rng(seed), 0

    def act(self, actions):
        self._step += 1
        starts = np.cumsum([0, *self.branches])[:-1]
        for allowed, action in zip(self.allowed, actions[BEHAVIOR], strict=True):
            assert (len(action.continuous_actions), len(action.discrete_actions)) == (self.continuous, len(starts))
            self.forbidden_actions += not allowed[starts + np.array(action.discrete_actions, int)].all()

    def report(self, output):
        if not self._announced:
            announce(output, BEHAVIOR, self.continuous, self.branches)
            self._announced = True
        infos = output.rl_output.agentInfos[BEHAVIOR].value
        has_ended = self._step > 0 and self._step % 4 == 0
        if has_ended:
            for agent, observations in enumerate(self._observe()):
                infos.add(id=agent, done=True, reward=1, observations=observations)
            self.last_of_episode = self.sent
        self.allowed = np.ones((self.agents, sum(self.branches)), bool)
        for agent, observations in enumerate(self._observe()):
            if self.masks and self.branches:
                self.allowed[agent, self._random.integers(sum(self.branches))] = False
            forbidden = (~self.allowed[agent]).tolist()
            infos.add(id=agent, reward=min(1, self._step % 4), observations=observations, action_mask=forbidden)

    def _observe(self):
        self.sent, observations = [], [[] for _ in range(self.agents)]
        for shape in self.shapes:
            if len(shape) == 3:
                pictures = self._random.integers(0, 256, (self.agents, *shape), np.uint8)
                self.sent.append((pictures / 255).astype(np.float32))
                sensors = [image(picture, self.version, png=shape[0] == 3) for picture in pictures]
            else:
                self.sent.append(self._random.normal(size=(self.agents, *shape)).astype(np.float32))
                sensors = list(map(floats, self.sent[-1]))
            for own, sensor in zip(observations, sensors, strict=True):
                own.append(sensor)
        return observations


def build(folder, **game):
    """A program in `folder` that plays a `SensorGame` with these arguments."""
    (folder / "game.json").write_text(json.dumps(game))
    return program_for(folder / "Game", __name__, folder / "game.json")


if __name__ == "__main__":
    port = int(sys.argv[sys.argv.index("--mlagents-port") + 1])
    Client(port).play(SensorGame(**json.loads(Path(sys.argv[1]).read_text())))
