"""Demos of a model at play, laid out as ML-Agents 3.0.0 writes them: an action is in the record after its own."""

import numpy as np

from bridge.runner import Runner
from bridge.unity import protos
from bridge.unity.simulated.demo_writer import DemoWriter
from tests.unity.simulated.scripted import floats


def noise(random, behavior):
    return [random.uniform(-1, 1, sensor.shape).astype(np.float32) for sensor in behavior.sensors]


def play(model, lengths, *, sampled=False, leftover=None, masks=False, sense=noise, send=None, seed=0):
    """The records of episodes of these `lengths`, in which every decision earns 1.

    After an end, the model runs once more on `leftover(last observations)`, if that is given.
    """
    runner, random = Runner(model, deterministic=not sampled, seed=seed + 1000), np.random.default_rng(seed)
    behavior, records = runner.behavior, []

    def record(observations, action, blocked, **info):
        sent = send(observations) if send else [floats(values) for values in observations]
        info |= {"observations": sent, "action_mask": [] if blocked is None else blocked.tolist()}
        action = {"continuous_actions": action[0], "discrete_actions": action[1]}
        records.append(protos.AgentInfoActionPairProto(agent_info=info, action_info=action))

    for length in lengths:
        action, blocked = ([0] * behavior.continuous, [0] * len(behavior.branches)), None
        for step in range(length):
            observations = sense(random, behavior)
            if masks:
                blocked = np.concatenate([np.arange(size) == random.integers(size) for size in behavior.branches])
            record(observations, action, blocked, reward=float(step > 0))
            batch = [values[None] for values in observations]
            action = [values[0].tolist() for values in runner.act(batch, blocked=blocked)]
        record(sense(random, behavior), action, blocked, reward=1, done=True)
        runner.reset()
        if leftover:
            runner.act(leftover(batch))
    return records


def save(path, records, behavior, name="Agent?team=0"):
    spec = {"num_continuous_actions": behavior.continuous, "discrete_branch_sizes": behavior.branches}
    path.parent.mkdir(exist_ok=True)
    writer = DemoWriter(path, "test", protos.BrainParametersProto(brain_name=name, action_spec=spec))
    for record in records:
        writer.write(record)
    writer.close()
    return path
