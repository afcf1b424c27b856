"""What a step of each environment costs, against a bare mlagents-envs loop on the same simulated player.

Every loop keeps the balls up with one matrix product, so that the player has the same work. Start-up is left out.
"""

import statistics
import time

import numpy as np

from bridge import envs
from bridge.unity import simulated
from tests.benchmarks.validation_loop import bare_seconds
from tests.validate.models import BALANCING

# Many short rounds in turn, so that a change in the machine's load meets all loops alike.
STEPS = 600
ROUNDS = 9


def measure(clock=time.perf_counter):
    """For each function of `bridge.envs`, the median seconds of one of its steps, and of the bare loop's."""
    loops = {"make": _single, "make_vector": _vector, "make_sb3": _sb3, "make_parallel": _parallel}
    ours = {name: [] for name in loops}
    bare = {1: [], 12: []}
    for _ in range(ROUNDS):
        for agents, seconds in bare.items():
            seconds.append(bare_seconds(STEPS, clock, ["--agents", str(agents)]))
        for name, loop in loops.items():
            with getattr(envs, name)(simulated.BUILD) as env:
                first = env.reset()
                start = clock()
                loop(env, first)
                ours[name].append(clock() - start)
    medians = {}
    for name, seconds in ours.items():
        agents = 1 if name == "make" else 12
        medians[name] = statistics.median(seconds) / STEPS, statistics.median(bare[agents]) / STEPS
    return medians


def _single(env, first):
    observation, _ = first
    for _ in range(STEPS):
        observation, _, terminated, truncated, _ = env.step(observation @ BALANCING)
        if terminated or truncated:
            observation, _ = env.reset()


def _vector(env, first):
    observations, _ = first
    for _ in range(STEPS):
        observations = env.step(observations @ BALANCING)[0]


def _sb3(env, observations):
    for _ in range(STEPS):
        observations = env.step(observations @ BALANCING)[0]


def _parallel(env, first):
    observations, _ = first
    for _ in range(STEPS):
        actions = np.array([observations[agent] for agent in env.agents]) @ BALANCING
        observations = env.step(dict(zip(env.agents, actions, strict=True)))[0]
        if not env.agents:
            observations, _ = env.reset()


if __name__ == "__main__":
    for name, (own, bare) in measure().items():
        print(f"{name}: {own * 1e6:.0f} µs a step, bare loop {bare * 1e6:.0f} µs, ratio {own / bare:.2f}")
