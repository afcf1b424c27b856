"""Holds a converted model against an episode that RLlib played."""

import numpy as np

import bridge


def assert_plays(checkpoint, episode, folder, **keys):
    """Converts, and compares the greedy actions at every step and the distribution at the first."""
    result = bridge.convert(checkpoint, folder / "model.onnx", **keys)
    inputs = bridge.build(checkpoint, **keys).policy.inputs
    observations, masks = [], None
    for one in inputs:
        values = episode[f"obs {one.key}"].reshape(-1, *one.shape)
        if one.action_mask and len(result.behavior.sensors) < len(inputs):
            masks = values
            continue
        values = values.transpose(0, 3, 1, 2) if one.layout == "hwc" else values
        observations.append(values / (one.pixel_range or (0, 1))[1])

    def act(runner, rows):
        return runner.act([values[rows] for values in observations], None if masks is None else masks[rows])

    greedy = bridge.Runner(result.output, deterministic=True)
    steps = [act(greedy, [step]) for step in range(len(observations[0]))]
    np.testing.assert_allclose(np.vstack([step.continuous for step in steps]), episode["continuous"], atol=2e-5)
    np.testing.assert_array_equal(np.vstack([step.discrete for step in steps]), episode["discrete"])

    if "sampled continuous" in episode:
        theirs = np.hstack([episode["sampled continuous"], episode["sampled discrete"]])
        drawn = act(bridge.Runner(result.output, seed=0), [0] * len(theirs))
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
