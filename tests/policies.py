"""Small policies with random weights, and a way to run a written file that shares nothing with the product."""

import numpy as np
import onnxruntime
import torch
from torch import nn

from bridge.policy import Continuous, Input, Network, Policy
from bridge.policy.layers import Linear


def linear(inputs, outputs):
    return Linear(torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs) / 2)


def simple_policy(heads=None, inputs=None, network=None, **more):
    heads = tuple(heads or [Continuous(2, torch.tensor([-1.0, 0.5]))])
    inputs = tuple(inputs or [Input((4,))])
    size, width = sum(one.size for one in inputs), sum(head.width for head in heads)
    head = nn.Sequential(linear(size, 16), nn.Tanh(), linear(16, width))
    return Policy(
        inputs=inputs, network=network or Network([nn.Identity() for _ in inputs], head=head), heads=heads, **more
    )


def echo_policy(inputs):
    """Its actions are its inputs, flattened and joined, so they show what the network was given."""
    network = Network([nn.Identity() for _ in inputs])
    return Policy(inputs=tuple(inputs), network=network, heads=(Continuous(sum(one.size for one in inputs)),))


class File:
    """Inputs that are left out are filled as Unity fills them for a new agent."""

    def __init__(self, path, seed=0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.shapes = {value.name: tuple(value.shape[1:]) for value in self.session.get_inputs()}
        self.random = np.random.default_rng(seed)

    def __call__(self, *observations, **given):
        feed = {f"obs_{index}": values for index, values in enumerate(observations)} | given
        rows = len(observations[0])
        fills = {"action_masks": np.ones, "recurrent_in": np.zeros, "epsilon": self.random.standard_normal}
        feed |= {name: fills[name]((rows, *shape)) for name, shape in self.shapes.items() if name not in feed}
        outputs = self.session.run(None, {name: np.asarray(values, np.float32) for name, values in feed.items()})
        return {value.name: output for value, output in zip(self.session.get_outputs(), outputs, strict=True)}
