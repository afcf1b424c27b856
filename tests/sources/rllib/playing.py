"""Holds a converted model against an episode that RLlib played."""

import numpy as np

import bridge


def assert_plays(checkpoint, episode, folder, **keys):
    """Converts, and compares the greedy actions at every step and the distribution at the first."""
    result = bridge.convert(checkpoint, folder / "model.onnx", **keys)
    inputs = bridge.build(checkpoint, **keys).policy.inputs
    observations = []
    for one in inputs:
        values = episode[f"obs {one.key}"].reshape(-1, *one.shape)
        values = values.transpose(0, 3, 1, 2) if one.layout == "hwc" else values
        observations.append(values / (one.pixel_range or (0, 1))[1])

    greedy = bridge.Runner(result.output, deterministic=True)
    steps = [greedy.act([values[[step]] for values in observations]) for step in range(len(observations[0]))]
    np.testing.assert_allclose(np.vstack([step.continuous for step in steps]), episode["continuous"], atol=2e-5)
    np.testing.assert_array_equal(np.vstack([step.discrete for step in steps]), episode["discrete"])

    if "sampled continuous" in episode:
        theirs = np.hstack([episode["sampled continuous"], episode["sampled discrete"]])
        drawn = bridge.Runner(result.output, seed=0).act([values[[0] * len(theirs)] for values in observations])
        for ours, column in zip(np.hstack([drawn.continuous, drawn.discrete]).T, theirs.T, strict=True):
            assert distance(ours, column) < 0.07  # Two samples of 2,000 from one distribution pass 9,999 in 10,000.
    return result


def distance(ours, theirs):
    """Kolmogorov and Smirnov's, blind to the rounding of a value that a clip piles up."""
    points = np.concatenate([ours, theirs]) + 1e-5
    shares = [np.searchsorted(np.sort(values), points) / len(values) for values in (ours, theirs)]
    return np.abs(shares[0] - shares[1]).max()


def codes(result):
    return [finding.code for finding in result.findings]
