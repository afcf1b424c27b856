"""Seeded random policies come out portable, and equal to their torch module."""

import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import bridge
from bridge.checks.portable import portable_faults
from bridge.policy import Continuous, Discrete, Input, Network, Policy, layers, steps
from bridge.policy.network import Cell
from tests.policies import File, linear

ACTIVATIONS = ["tanh", "relu", "elu", "swish", "gelu", "mish", "leaky_relu", "softplus", "selu", "sigmoid"]


def random_input(chance, key):
    """An input, its encoder, and the encoder's width."""
    size = chance.randint(1, 9)
    match chance.choice(["vector", "vector", "index", "image"]):
        case "vector":
            normalize = steps.Normalize(np.arange(size), np.arange(size) + 0.5, chance.choice([None, 5]))
            return Input((size,), key), chance.choice([normalize, nn.Identity()]), size
        case "index":
            return Input((2,), key, categories=(size, 3)), steps.OneHot((size, 3)), size + 3
    conv = layers.Conv(torch.randn(4, 3, 3, 3) / 5, torch.randn(4), 2, chance.choice([(0, 1, 1, 1), (0, 0, 0, 0)]))
    encoder = nn.Sequential(
        steps.Affine(1 / 255, -0.5), steps.Permute(2, 0, 1), conv, nn.ReLU(), steps.Permute(1, 2, 0)
    )
    return Input((7, 6, 3), key, layout="hwc", pixel_range=(0, 255)), encoder, encoder(torch.ones(1, 7, 6, 3)).numel()


def random_head(chance):
    size = chance.randint(1, 3)
    if chance.random() < 0.5:
        return Discrete(tuple(chance.randint(1, 4) + (at == 0) for at in range(size)), samples=chance.random() < 0.8)
    return Continuous(
        size,
        chance.choice(["head", torch.randn(size), None]),
        log_std_range=(-5, 2),
        squash=chance.choice([nn.Tanh(), nn.Identity()]),
        mapping=chance.choice(
            [
                steps.Clip(-1, np.arange(size) + 0.5),
                steps.action_mapping(np.arange(size), 7, rescale=True, clip=False),
                nn.Identity(),
            ]
        ),
    )


def random_policy(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    inputs, encoders, widths = zip(*(random_input(chance, str(at)) for at in range(chance.randint(1, 3))), strict=True)
    heads = tuple(random_head(chance) for _ in range(chance.randint(1, 3)))
    norm = [layers.LayerNorm(torch.randn(12), torch.randn(12), 1e-3)] * (chance.random() < 0.3)
    trunk = nn.Sequential(linear(sum(widths), 12), *norm, layers.activation(chance.choice(ACTIVATIONS)))
    previous = sum(getattr(head, "size", head.width) for head in heads) * (chance.random() < 0.3)
    cells, width = [], 12 + previous
    for gates in chance.choice([[], [], [4], [3], [4, 3]]):
        cells.append(Cell(linear(width, 6 * gates), linear(6, 6 * gates)))
        width = 6
    network = Network(encoders, trunk, cells, linear(width, sum(head.width for head in heads)))
    return Policy(
        inputs=inputs,
        network=network,
        heads=heads,
        initial_state=torch.randn(sum(network.state_sizes)) * chance.randint(0, 1) if cells else None,
        initial_action=torch.rand(previous) if previous else None,
    )


def assert_portable_and_equal(policy, path):
    assert bridge.convert(policy, path).ok
    assert portable_faults(onnx.load(path)) == []
    module, file, draws = bridge.build(policy), File(path), np.random.default_rng(7)
    memory = np.zeros((7, 1, module.memory_size), np.float32)
    for agents in (7, 1, 4):
        observations = module.observations.examples(draws, np.ones(agents))
        others = {name: draws.standard_normal((agents, *shape), np.float32) for name, shape in file.shapes.items()}
        feed = others | {f"obs_{at}": values for at, values in enumerate(observations)}
        feed |= {"action_masks": np.ones_like(feed["action_masks"])} if "action_masks" in feed else {}
        feed |= {"recurrent_in": memory[:agents]} if module.memory_size else {}
        got = file(*observations, **feed)
        wanted = module(**{name: torch.tensor(values) for name, values in feed.items()})
        for name, values in zip(module.output_names, wanted, strict=True):
            np.testing.assert_allclose(got[name], values.numpy(), rtol=1e-4, atol=1e-4, err_msg=name, strict=True)
        memory[:agents] = got.get("recurrent_out", 0)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_policy_is_portable_and_equal_to_its_module(tmp_path, seed):
    assert_portable_and_equal(random_policy(seed), tmp_path / "m.onnx")


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_cell_is_torchs_own(kind):
    own, steps_in = kind(3, 5), torch.randn(4, 2, 3)
    cell = Cell(
        layers.Linear(own.weight_ih_l0.data, own.bias_ih_l0.data),
        layers.Linear(own.weight_hh_l0.data, own.bias_hh_l0.data),
    )
    state = torch.zeros(2, cell.state_size)
    for x, wanted in zip(steps_in, own(steps_in)[0], strict=True):
        output, state = cell(x, state)
        torch.testing.assert_close(output, wanted)
