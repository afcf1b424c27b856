"""Games written for one test, and a player for them on a thread, which stands where the Editor would."""

import contextlib
import io
import socket
import threading
import time
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from bridge.unity.player.envs import PNG
from bridge.unity.simulated.client import Client


def floats(values, shape=None, properties=(), name=""):
    """An uncompressed observation; `values` go on the wire in their own order."""
    values = np.asarray(values, np.float32)
    data = {"data": values.ravel().tolist()}
    return {"shape": shape or values.shape, "float_data": data, "dimension_properties": properties, "name": name}


def pngs(planes, shape, properties=(), mapping=()):
    """A compressed observation from bytes [3 * n, H, W]."""
    data = io.BytesIO()
    for start in range(0, len(planes), 3):
        file = io.BytesIO()
        Image.fromarray(planes[start : start + 3].transpose(1, 2, 0)).save(file, "PNG")
        data.write(file.getvalue())
    return {
        "shape": shape,
        "compression_type": PNG,
        "compressed_data": data.getvalue(),
        "compressed_channel_mapping": mapping,
        "dimension_properties": properties,
    }


def announce(output, behavior, continuous, branches):
    spec = {
        "num_continuous_actions": continuous,
        "num_discrete_actions": len(branches),
        "discrete_branch_sizes": branches,
    }
    output.rl_initialization_output.brain_parameters.add(brain_name=behavior, action_spec=spec)


@dataclass
class Team:
    """Agent i plays episodes of `lengths[i]` decisions (None: endless), from step `start` on.

    Every decision earns `reward`, and the end of an episode `group_reward`. The agent then decides again in the same
    step or, if it `rests`, in the next.
    """

    name: str = "Agent?team=0"
    observations: tuple = (floats([1.0]),)
    continuous: int = 1
    branches: tuple = ()
    lengths: tuple = (3,)
    reward: float = 1.0
    group_reward: float = 0.0
    forbidden: tuple = ()
    start: int = 0
    rests: bool = False
    received: dict = field(default_factory=dict)


class ScriptedGame:
    """Each team's `received` collects, by agent, every action that it got: the floats, then the indices."""

    def __init__(self, *teams):
        self.teams, self._announced = teams, set()

    def reset(self, seed, parameters):
        self.seed, self.parameters = seed, dict(parameters)
        self._step, self._decisions, self._deciding = 0, {}, {}

    def act(self, actions):
        self._step += 1
        for team in self.teams:
            for agent, action in zip(self._deciding.pop(team.name, ()), actions.get(team.name, ()), strict=False):
                team.received.setdefault(agent, []).append([*action.continuous_actions, *action.discrete_actions])

    def report(self, output):
        for team in self.teams:
            if self._step < team.start:
                continue
            if team.name not in self._announced:
                self._announced.add(team.name)
                announce(output, team.name, team.continuous, team.branches)
            # The order changes from step to step, as it may in Unity, so rows cannot stand for agents.
            agents = list(range(len(team.lengths)))[:: -1 if self._step % 2 else 1]
            for agent in agents:
                self._report(team, agent, output.rl_output.agentInfos[team.name].value)

    def _report(self, team, agent, infos):
        made = self._decisions.pop((team.name, agent), 0)
        common = {"id": agent, "observations": team.observations}
        if made == team.lengths[agent]:
            infos.add(**common, done=True, reward=team.reward, group_reward=team.group_reward, group_id=1)
            if team.rests:
                return
            made = 0
        infos.add(**common, reward=team.reward * bool(made), action_mask=team.forbidden)
        self._decisions[team.name, agent] = made + 1
        self._deciding.setdefault(team.name, []).append(agent)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def editor(game, probe=None, client=Client, **versions):
    """Yields a port, and presses Play once we listen there."""
    port, over = free_port(), threading.Event()

    def press_play():
        while not over.is_set():
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    return client(port, **versions).play(game, probe)
            time.sleep(0.005)
        return None

    thread = threading.Thread(target=press_play, daemon=True)
    thread.start()
    try:
        yield port
    finally:
        over.set()
        thread.join(30)
    assert not thread.is_alive(), "the Editor was not told to leave Play mode"
