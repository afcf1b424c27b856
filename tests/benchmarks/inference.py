"""The time of one decision in onnxruntime."""

import time

import numpy as np

from tests.policies import File


def seconds_a_decision(models, agents, rounds=30, calls=100):
    """For each model, the best of some rounds taken in turn. Every output is computed, as in Unity."""
    files, best = [File(model) for model in models], [np.inf] * len(models)
    for _ in range(rounds):
        for at, file in enumerate(files):
            feed = {
                name: file.random.standard_normal((agents, *shape), np.float32) for name, shape in file.shapes.items()
            }
            start = time.perf_counter()
            for _ in range(calls):
                file.session.run(None, feed)
            best[at] = min(best[at], (time.perf_counter() - start) / calls)
    return best
