"""Each kind of layer and expression comes out portable and equal to torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.lowering.harness import Function, assert_lowers, trained

RAMP = torch.linspace(-1, 1, 6)
INF = float("inf")


def assign(x):
    result = torch.zeros_like(x)
    result[:, 1:3] = x[:, 4:].tanh()
    result[:, 5] = 2.0
    return result


def masked_max(x):
    """As in a pool over entities, of which there may be none."""
    return x.masked_fill(x < 1, -INF).amax(1, keepdim=True)


def best(x):
    return x.argmax(1, keepdim=True)


VECTOR = {
    "constants first": lambda x: (RAMP - x, 2 / (x.abs() + 1), 3 * torch.sigmoid(x), RAMP * torch.sigmoid(x)),
    "sigmoid products": lambda x: (x.sigmoid() * x.sigmoid(), F.silu(x) + x.sigmoid(), x.sigmoid() * (-x).sigmoid()),
    "same output twice": lambda x: (x.tanh(), x.tanh(), x.tanh() * 2),
    "input as output": lambda x: x,
    "clamps": lambda x: (
        x.clamp(min=0.1),
        x.clamp(max=0.2),
        x.clamp(-INF, INF),
        x.clamp(2, 1),
        x.clamp(0, 1).clamp(2, 3),
    ),
    "vector bounds": lambda x: torch.minimum(torch.maximum(x, RAMP), torch.tensor([INF, 1, 2, 3, INF, 1])),
    "fixed column": lambda x: torch.cat([x[:, :2], torch.full_like(x[:, :1], 0.5), x[:, 2:3] * 0 + 3], 1),
    "mask": lambda x: x * (x > 0) + ((x > 0).float() - 1) * 1e30,
    "masked fill": lambda x: x.masked_fill(x < x.mean(1, keepdim=True), -INF).softmax(1),
    "winner": lambda x: torch.sign(x - x.amax(1, keepdim=True)) + 1,
    "branches": lambda x: torch.cat([best(x[:, :2]), best(x[:, 2:3]), best(x[:, 3:]), best(x[:, :2])], 1),
    "constant branch": lambda x: torch.cat([best(x), torch.zeros_like(best(x)), torch.ones_like(best(x)) * 2], 1),
    "ties go first": lambda x: (best(x.clamp(max=0)), best(x.clamp(max=0)).float(), x.argmin(1, keepdim=True)),
    "index arithmetic": lambda x: torch.cat([best(x) // 3, best(x) % 3, best(x) + 1, (x[:, :1] > 0).long()], 1),
    "one hot": lambda x: F.one_hot(x.argmax(1), 6).float(),
    "scatter": lambda x: torch.zeros_like(x).scatter(1, best(x), 1.0),
    "scatter to some rows": lambda x: (
        x.view(-1, 2, 3).scatter(2, best(x[:, :3])[:, None], 7.0),
        x.view(-1, 3, 2).scatter(2, (x[:, :2, None] > 0).long(), 7.0),
    ),
    "table of masks": lambda x: (x + torch.tensor([0.0, -INF])[(x < x.mean(1, keepdim=True)).long()]).softmax(1),
    "infinite where masked": lambda x: (
        torch.where(masked_max(x).isinf(), 0.0, masked_max(x)),
        (masked_max(x) / 8).isinf().float(),
        masked_max(x).nan_to_num(neginf=0.0),
    ),
    "gather": lambda x: (x.gather(1, best(-x)), RAMP[best(x)], RAMP[-best(x)]),
    "top k": lambda x: tuple(x.topk(3)),
    "selection": lambda x: (x[:, [5, 0, 3, 3, 1, 4, 2]], x.flip(1), x[:, ::2], x.roll(2, 1), x.repeat(1, 2)),
    "chunks": lambda x: (*x.chunk(4, 1), *x.split([1, 5], 1), torch.stack(x.unbind(1)[::-1], 1)),
    "assignment": assign,
    "padding": lambda x: (F.pad(x, (1, 2), value=3.0), F.pad(x, (-1, 2)).exp().clamp(max=9)),
    "logic": lambda x: ((x > 0) & (x <= 1) | (x == RAMP) ^ ~(x >= -1), x.relu().bool().float(), x != 0),
    "unsafe branches": lambda x: (
        torch.where(x > 0, x.log(), x),
        torch.where(x > 20, x, (1 + x.exp()).log()),
        torch.where(x.relu() > 0, x / x.relu(), x.sin()),
    ),
    "rounding": lambda x: (x.round(), x.ceil(), x.long().float(), ((x * 4).floor() / 2).round(), x.floor().fmod(7)),
    "whole quotients": lambda x: torch.floor(x.floor() * 41 / torch.tensor([41.0, 47, 55, 61, 82, 83])),
    "powers": lambda x: (x**2, x**3, x.abs() ** 0.5, (x.abs() + 1) ** -1.7, 2 ** x.tanh(), x ** torch.arange(6.0) / 99),
    "trigonometry": lambda x: (x.sin(), x.cos(), x.atan(), (x.tanh() * 0.9).asin(), (x.tanh() * 0.9).acos()),
    "reductions": lambda x: torch.stack(
        [x.sum(1), x.amin(1), x.norm(dim=1), x.logsumexp(1), x.std(1), x.tanh().prod(1)], 1
    ),
    "softmax": lambda x: (
        x.softmax(1),
        x.log_softmax(-1),
        x.view(-1, 2, 3).softmax(1),
        x.view(-1, 2, 3).log_softmax(2),
    ),
    "cumulative": lambda x: x.cumsum(1),
    "normalize": lambda x: F.normalize(x),
    "outer product": lambda x: torch.einsum("bi,bj->bij", x.tanh(), x.cos()).flatten(1),
    "einsum": lambda x: torch.einsum("...i,ji", x, torch.outer(RAMP[:4], RAMP)),
    "weights first": lambda x: (torch.outer(RAMP[:4], RAMP) @ x.T).T,
    "along the batch and back": lambda x: torch.cat([x, -x]).relu().view(2, -1, 6).transpose(0, 1).flatten(1),
    "float64": lambda x: (x.double() @ torch.outer(RAMP, RAMP).double()).float(),
}

ACTIVATIONS = [
    *(nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.SELU(), nn.CELU(0.6), nn.GELU(), nn.GELU("tanh")),
    *(nn.SiLU(), nn.Mish(), nn.Softplus(), nn.Softplus(2.0), nn.Softsign(), nn.Hardsigmoid(), nn.Hardswish()),
    *(nn.Hardtanh(), nn.PReLU(6), nn.Tanhshrink(), nn.Softshrink(), nn.Hardshrink(), nn.GLU(), nn.Dropout()),
]

LAYERS = {
    "layer norm": (lambda: nn.LayerNorm(6), (6,)),
    "layer norm of entities": (lambda: nn.LayerNorm(24), (20, 24)),
    "layer norm of an image": (lambda: nn.LayerNorm((3, 5, 4)), (3, 5, 4)),
    "batch norm": (lambda: nn.BatchNorm1d(6), (6,)),
    "batch norm then padding": (lambda: nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 2, 3, padding=1)), (3, 6, 7)),
    "group norm": (lambda: nn.GroupNorm(2, 6), (6, 12, 11)),
    "instance norm": (lambda: nn.InstanceNorm2d(12, affine=True), (12, 9, 8)),
    "no bias": (lambda: nn.Linear(6, 3, bias=False), (6,)),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)), (6,)),
    "entities": (lambda: nn.Sequential(nn.Linear(7, 32), nn.ReLU(), nn.Linear(32, 9)), (20, 7)),
    "two entities": (lambda: nn.Linear(70, 90), (2, 70)),
    "conv": (lambda: nn.Sequential(nn.Conv2d(3, 4, (3, 2), 2, (1, 0)), nn.Conv2d(4, 2, 2, padding="same")), (3, 9, 8)),
    "conv 1d": (lambda: nn.Sequential(nn.Conv1d(4, 5, 3, 2, 1), nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2)), (4, 30)),
    "grouped": (lambda: nn.Conv2d(4, 6, 3, groups=2, dilation=(2, 1), bias=False), (4, 9, 8)),
    "uneven strides": (lambda: nn.Sequential(nn.Conv2d(3, 8, 3, (2, 3)), nn.ReLU(), nn.Conv2d(8, 2, 2)), (3, 40, 50)),
    "reflected padding": (lambda: nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect"), (3, 40, 30)),
    "zero padding": (lambda: nn.Sequential(nn.ZeroPad2d((1, 2, 0, 3)), nn.Conv2d(3, 2, 4, 2)), (3, 20, 20)),
    "padding then pool": (lambda: nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(2)), (3, 20, 20)),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1), (2, 8, 9)),
    "max pool ceil": (lambda: nn.MaxPool2d(2, ceil_mode=True), (2, 7, 8)),
    "max pool oblong": (lambda: nn.MaxPool2d((2, 3), (1, 2), 1, (1, 2)), (4, 20, 21)),
    "average pool": (lambda: nn.AvgPool2d(2), (2, 7, 8)),
    "average pool padded": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 8, 9)),
    "average pool uncounted": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), (2, 8, 9)),
    "adaptive average": (lambda: nn.Sequential(nn.AdaptiveAvgPool2d((4, 2)), nn.AdaptiveAvgPool2d(1)), (3, 8, 8)),
    "adaptive max": (lambda: nn.AdaptiveMaxPool2d(1), (16, 5, 7)),
    "nearest": (lambda: nn.Upsample(scale_factor=2), (3, 20, 15)),
    "bilinear": (lambda: nn.Upsample((8, 9), mode="bilinear"), (3, 20, 15)),
    "pixel shuffle": (
        lambda: nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 4, 1), nn.PixelShuffle(2)),
        (3, 16, 12),
    ),
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", VECTOR)
def test_expression(name, batch):
    assert_lowers(Function(VECTOR[name]), (6,), batch=batch)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activation(activation):
    assert_lowers(trained(activation), (6,))


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    make, shape = LAYERS[name]
    assert_lowers(trained(make()), shape)


def test_a_group_of_constant_channels():
    def forward(conv, x):
        return conv(torch.cat([x, torch.ones_like(x), torch.zeros_like(x)], 1))

    assert_lowers(Function(forward, nn.Conv2d(6, 6, 2, padding=1, groups=3)), (2, 3, 4))


def test_embedding_by_an_observed_index():
    assert_lowers(Function(lambda table, x: table(x.abs().clamp(max=4).long()), nn.Embedding(5, 3)), (2,))


def step(rnn, x, memory):
    state = memory.view(-1, memory.shape[1] // 4, 4).transpose(0, 1).contiguous()
    output, state = rnn(x.view(x.shape[0], -1, 3), state.chunk(2) if isinstance(rnn, nn.LSTM) else state)
    state = torch.cat(state) if isinstance(rnn, nn.LSTM) else state
    return output.flatten(1), state.transpose(0, 1).flatten(1)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(
    ("layers", "steps", "both_ways", "batch"), [(1, 1, False, 1), (2, 1, False, 2), (1, 3, True, 2)]
)
def test_recurrent_layer(kind, layers, steps, both_ways, batch):
    rnn = kind(3, 4, layers, batch_first=True, bidirectional=both_ways)
    memory = 4 * layers * (1 + both_ways) * (1 + (kind is nn.LSTM))
    assert_lowers(Function(step, rnn), (3 * steps,), (memory,), batch=batch)


def test_cells():
    def cells(lstm, gru, x, h):
        return (*lstm(x, (h, -h)), gru(x, h), gru(x))

    assert_lowers(Function(cells, nn.LSTMCell(3, 4), nn.GRUCell(3, 4)), (3,), (4,))
