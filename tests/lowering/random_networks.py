"""Seeded random networks that move data in every way, and whole policies made of them."""

import math
import random

import torch
from torch import nn
from torch.nn import functional as F

from bridge.policy import Continuous, Discrete, Input, Network, Policy
from bridge.policy.network import Cell
from bridge.policy.steps import Affine
from tests import policies
from tests.lowering.harness import Function, trained

LARGEST = 6000
STEPS = []


def step(function):
    """A step takes a random generator and one agent's shape. It gives a module, or None if the shape does not suit."""
    STEPS.append(function)
    return function


def _axis(rng, shape):
    return rng.randint(1, len(shape))


@step
def reshape(rng, shape):
    sizes, left = [], math.prod(shape)
    for _ in range(rng.randint(0, 2)):
        sizes.append(rng.choice([size for size in range(1, left + 1) if left % size == 0][:8]))
        left //= sizes[-1]
    sizes.insert(rng.randint(0, len(sizes)), left)
    return Function(lambda x: x.reshape(-1, *sizes))


@step
def permute(rng, shape):
    order = rng.sample(range(1, len(shape) + 1), len(shape))
    return Function(lambda x: x.permute(0, *order))


@step
def select(rng, shape):
    axis = _axis(rng, shape)
    size = shape[axis - 1]
    index = rng.choice(
        [
            torch.arange(size).flip(0),
            torch.arange(size).roll(rng.randint(1, 3)),
            torch.arange(rng.randrange(size // 2 + 1), size, rng.randint(1, 3)),
            torch.arange(size).repeat_interleave(2),
            torch.arange(size).repeat(2),
            torch.randint(size, (size,)),
        ]
    )
    return Function(lambda x: x.index_select(axis, index))


@step
def pad(rng, shape):
    widths, value = [rng.randint(0, 2) for _ in range(2 * min(len(shape), 2))], rng.choice([0.0, 0.0, 0.5])
    if len(shape) == 3 and rng.random() < 0.4:
        return Function(lambda x: F.pad(x, widths, "replicate"))
    return Function(lambda x: F.pad(x, widths, value=value))


@step
def join(rng, shape):
    axis, other = _axis(rng, shape), _axis(rng, shape)
    extra = rng.choice(
        [torch.tanh, lambda x: x.mean(other, True).expand_as(x), lambda x: x.narrow(other, 0, 1).expand_as(x)]
    )
    return Function(lambda x: torch.cat([x, extra(x)], axis))


@step
def constant(rng, shape):
    values = torch.randn([rng.choice([1, size]) for size in shape])
    operator = rng.choice([torch.add, torch.mul, torch.maximum, lambda x, y: y - x * y])
    return Function(lambda x: operator(x, values))


@step
def widen(rng, shape):
    values, operator = torch.randn(rng.randint(2, 5)), rng.choice([torch.add, torch.mul, torch.minimum])
    return Function(lambda x: operator(x[..., None], values)) if len(shape) < 3 else None


@step
def broadcast(rng, shape):
    first, second = _axis(rng, shape), _axis(rng, shape)
    return Function(
        rng.choice(
            [
                lambda x: x - x.amax(first, True),
                lambda x: x * x.mean(first, True).sigmoid(),
                lambda x: x.mean(first, True) + x.amin(second, True).tanh(),
                lambda x: x / (x.abs().sum(first, True) + 1),
                lambda x: x.softmax(first) * 3,
                lambda x: x.log_softmax(first) / 3,
                lambda x: x.mean(first, True),
                lambda x: x + x.flip(first).tanh(),
            ]
        )
    )


@step
def activation(rng, shape):
    return rng.choice([nn.ReLU(), nn.Tanh(), nn.SiLU(), nn.GELU(), nn.ELU(), nn.Softplus(), nn.LogSigmoid()])


@step
def linear(rng, shape):
    return nn.Linear(shape[-1], rng.choice([1, 3, 8, 16]))


@step
def norm(rng, shape):
    if min(math.prod(shape[1:]), shape[-1]) < 4:
        return None
    batch_norm = nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d
    groups = rng.choice([1, shape[0], math.gcd(shape[0], 2)])
    return rng.choice([nn.LayerNorm(shape[-1], 0.1), nn.GroupNorm(groups, shape[0], 0.1), batch_norm(shape[0])])


def window_fits(shape, padding, spans):
    """Asked beforehand, since torch's Windows build under Wine can crash while it raises its own error."""
    return all(size + 2 * pad >= span for size, pad, span in zip(shape[1:], padding, spans, strict=True))


@step
@step
def convolution(rng, shape):
    if len(shape) == 1 or shape[0] > 32:
        return None
    axes, groups = len(shape) - 1, rng.choice([1, 1, 1, shape[0], math.gcd(shape[0], 2)])
    kernel, padding = ([rng.randint(low, high) for _ in range(axes)] for low, high in ((1, 3), (0, 2)))
    stride, dilation = rng.choice([1, 2, [rng.randint(1, 3) for _ in range(axes)]]), rng.choice([1, 1, 1, 2])
    kind = nn.Conv1d if axes == 1 else nn.Conv2d
    layer = kind(shape[0], groups * rng.choice([1, 1, 2, 4]), kernel, stride, padding, dilation, groups)
    spans = [dilation * (size - 1) + 1 for size in kernel]
    return layer if window_fits(shape, padding, spans) else None


@step
def pool(rng, shape):
    if len(shape) == 1:
        return None
    kind = getattr(nn, f"{rng.choice(['Max', 'Avg'])}Pool{len(shape) - 1}d")
    padding = [rng.randint(0, 1) for _ in shape[1:]]
    kernel, stride, ceil_mode = rng.randint(2, 3), rng.randint(1, 2), rng.random() < 0.3
    overhang = stride - 1 if ceil_mode else 0
    if not window_fits(shape, padding, [kernel - overhang] * len(padding)):
        return None
    return kind(kernel, stride, padding, ceil_mode=ceil_mode)


@step
def resize(rng, shape):
    if len(shape) != 3:
        return None
    size = rng.choice([(2 * shape[1], 2 * shape[2]), (rng.randint(1, 20), rng.randint(1, 20))])
    return rng.choice([nn.Upsample(size), nn.Upsample(size, mode="bilinear"), nn.AdaptiveAvgPool2d(size)])


@step
def attention(rng, shape):
    if len(shape) != 2 or shape[0] > 40:
        return None

    def forward(embed, layer, x):
        absent = (x[:, :, 0] > 0.5) & (torch.arange(shape[0]) > 0) if is_masked else None
        return layer(embed(x).tanh(), src_key_padding_mask=absent)

    is_masked, heads = rng.random() < 0.5, rng.choice([1, 2, 4])
    layer = nn.TransformerEncoderLayer(4 * heads, heads, 8, 0.0, batch_first=True, norm_first=rng.random() < 0.5)
    return Function(forward, nn.Linear(shape[1], 4 * heads), layer)


@step
def product(rng, shape):
    return Function(lambda x: x.tanh() @ x.transpose(-1, -2).sigmoid() / shape[-1]) if len(shape) > 1 else None


@step
def recurrent(rng, shape):
    if len(shape) != 2 or shape[0] > 6:
        return None
    layer = rng.choice([nn.LSTM, nn.GRU])(shape[1], 5, batch_first=True, bidirectional=rng.random() < 0.3)
    return Function(lambda layer, x: layer(x)[0], layer)


def random_network(rng, shape, steps=6):
    """A network that reads `shape`, and the number of values that it gives for one agent."""
    network, x = nn.Sequential(), torch.zeros(2, *shape)
    while len(network) < steps:
        module = rng.choice(STEPS)(rng, tuple(x.shape[1:]))
        y = None if module is None else trained(module).eval()(x).detach()
        if y is not None and y[0].numel() <= LARGEST:
            network.append(module)
            x = y
    return network, x[0].numel()


def random_shape(rng, rank):
    if rank == 1:
        return (rng.choice([1, 12, 60, 128, 360]),)
    if rank == 2:
        return rng.randint(1, 20), rng.randint(1, 9)
    return rng.choice([1, 3, 4]), rng.choice([2, 9, 16, 24]), rng.choice([2, 9, 16, 24])


def random_policy(seed, ranks=(1, 3, 3)):
    """Sensors of these ranks, an embedding now and then, any memory, and hybrid actions with noise."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    inputs, encoders, width = [], [], 0
    for index in range(rng.randint(1, 2)):
        shape = random_shape(rng, rng.choice(ranks))
        image = {"layout": "chw", "pixel_range": (0, 1)} if len(shape) == 3 else {}
        inputs.append(Input(shape, str(index), **image))
        if len(shape) == 1 and rng.random() < 0.2:
            first = Function(lambda table, x: table((x.abs() * 3).clamp(max=6).long()), nn.Embedding(7, 3))
            shape = (*shape, 3)
        else:
            first = nn.Hardtanh(-3, 3)
        encoder, size = random_network(rng, shape, rng.randint(2, 6))
        encoder = nn.Sequential(first, encoder, nn.Flatten()).eval()
        # Scaled so that the features, however faint, show in the actions.
        features = encoder(torch.rand(16, *inputs[-1].shape)).detach()
        spread = features.std(0).mean().clamp(min=0.05)
        encoders.append(nn.Sequential(encoder, Affine(1 / spread, -features.mean(0) / spread)))
        width += size
    heads = [rng.choice([Continuous(2, "head"), Continuous(3, torch.zeros(3))])]
    heads += rng.choice([[], [Discrete((3, 2))], [Discrete((4,))]])
    cells = [
        Cell(policies.linear(8, 8 * gates), policies.linear(8, 8 * gates)) for gates in rng.choice([[], [], [3], [4]])
    ]
    trunk = nn.Sequential(policies.linear(width, 8), nn.Tanh())
    network = Network(encoders, trunk, cells, policies.linear(8, sum(head.width for head in heads)))
    return Policy(inputs=tuple(inputs), network=network, heads=tuple(heads), initial_state=network.initial_state)
