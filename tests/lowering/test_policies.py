"""Whole policies: random ones, images, attention, both exporters, and what the result costs."""

import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from bridge.errors import InputError, UnsupportedError
from bridge.lowering import lower
from bridge.runtimes import RUNTIMES
from tests.lowering.harness import (
    BARRACUDA,
    SENTIS,
    Function,
    assert_lowers,
    export,
    faults,
    operators,
    run,
    trained,
    weight_count,
)
from tests.lowering.test_operators import ACTIVATIONS


class RandomPolicy(nn.Module):
    """An image and a vector encoder, an optional cell, and masked hybrid actions."""

    def __init__(self, rng):
        super().__init__()
        smooth = [act for act in ACTIVATIONS if not isinstance(act, nn.PReLU | nn.GLU | nn.Hardshrink)]
        self.image = (rng.choice([1, 3, 4]), rng.randint(9, 14), rng.randint(9, 14))
        self.shapes = [self.image, (rng.randint(1, 9),), (8,)]
        self.channel_last, self.cut = rng.random() < 0.5, rng.randint(1, 4)
        self.conv = nn.Sequential(
            rng.choice([nn.Identity(), nn.BatchNorm2d(self.image[0]), nn.ZeroPad2d((0, 1, 1, 0))]),
            nn.Conv2d(self.image[0], 4, rng.randint(1, 3), rng.randint(1, 2), rng.randint(0, 1)),
            rng.choice(smooth),
            rng.choice([nn.Identity(), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.GroupNorm(2, 4)]),
        )
        width = self.conv(torch.zeros(2, *self.image))[0].numel() + self.shapes[1][0]
        norm = rng.choice([nn.Identity(), nn.LayerNorm(8), nn.BatchNorm1d(8)])
        self.trunk = nn.Sequential(nn.Linear(width, 8, bias=rng.random() < 0.8), norm, rng.choice(smooth))
        self.cell = rng.choice([nn.GRUCell(8, 8), nn.LSTMCell(8, 4), nn.GRU(8, 8)])
        self.head = nn.Linear(4 if isinstance(self.cell, nn.LSTMCell) else 8, 7)

    def forward(self, image, vector, memory):
        features = self.conv(image * 2 - 0.5)
        features = features.permute(0, 2, 3, 1) if self.channel_last else features
        x = self.trunk(torch.cat([vector.clamp(-5, 5), features.flatten(1)], 1))
        if isinstance(self.cell, nn.LSTMCell):
            x, cell = self.cell(x, memory.chunk(2, 1))
            memory = torch.cat([x, cell], 1)
        else:
            x = memory = (
                self.cell(x[None], memory[None])[0][0] if isinstance(self.cell, nn.GRU) else self.cell(x, memory)
            )
        mean, logits = self.head(x).split([2, 5], 1)
        mask = (vector[:, :1] > torch.tensor([-1e9, 0, 1, -1, -1e9])).float()
        logits = logits * mask + (mask - 1) * 1e30
        chosen = torch.stack([logits[:, : self.cut].argmax(1), logits[:, self.cut :].argmax(1)], 1)
        return mean.tanh() * 2, mean, chosen, memory[:, None]


@pytest.mark.parametrize("seed", range(20))
def test_random_policy(seed):
    policy = trained(RandomPolicy(random.Random(seed)))
    assert_lowers(
        policy,
        *policy.shapes,
        targets=RUNTIMES,
        scales=(1.0, 1.0, 20.0),
        batch=1 + seed % 3,
        opset=(11, 13, 17, 20)[seed % 4],
    )


def test_dynamo_output():
    def forward(policy, norm, attention, *inputs):
        entities = inputs[2].view(-1, 2, 4)
        pooled = F.adaptive_avg_pool2d(inputs[0], (4, 3)).flatten(1)
        mixed = attention(entities, entities, entities, need_weights=False)[0].flatten(1)
        return *policy(*inputs), F.mish(F.gelu(norm(inputs[2]))), pooled, mixed

    policy = RandomPolicy(random.Random(1))
    module = trained(Function(forward, policy, nn.RMSNorm(8), nn.MultiheadAttention(4, 2, batch_first=True)))
    assert_lowers(module, *policy.shapes, scales=(1.0, 1.0, 3.0), dynamo=True)


def test_image_scaled_channel_last_stays_channel_first():
    mean = torch.randn(30, 40, 3)

    def forward(conv, linear, image):
        scaled = ((image.permute(0, 2, 3, 1) * 255 - mean) / (mean.abs() + 99)).clamp(-5, 5)
        return linear(conv(F.pad(scaled.permute(0, 3, 1, 2), (1, 2, 1, 2))).relu().permute(0, 2, 3, 1).flatten(1))

    model, _ = assert_lowers(Function(forward, nn.Conv2d(3, 2, 4, 4), nn.Linear(160, 2)), (3, 30, 40))
    assert operators(model) == ["Mul", "Add", "Mul", "Clip", "Conv", "Relu", "Reshape", "Gemm", "Max"]


@pytest.mark.parametrize("channel_last", [False, True])
def test_frames_in_flat_memory_need_no_large_matrix(channel_last):
    def forward(conv, image, memory):
        newest = image.permute(0, 2, 3, 1) if channel_last else image
        frames = [frame.reshape(newest.shape) for frame in memory[:, 0, 5:].chunk(2, 1)] + [newest]
        stack = torch.cat(frames, 3).permute(0, 3, 1, 2) if channel_last else torch.cat(frames, 1)
        return conv(stack).flatten(1), torch.cat([frame.flatten(1) for frame in frames[1:]], 1)[:, None]

    model, _ = assert_lowers(Function(forward, nn.Conv2d(9, 2, 8, 8)), (3, 84, 84), (1, 5 + 6 * 84 * 84))
    assert weight_count(model) < 100_000
    assert len(model.graph.node) < 50


@pytest.mark.parametrize("seed", range(12))
def test_random_rearrangement_of_an_image(seed):
    rng = random.Random(seed)
    shape = (rng.randint(1, 6), rng.randint(20, 50), rng.randint(20, 50))
    crop = [slice(rng.randint(0, size // 3), rng.randint(size // 2 + 1, size), rng.randint(1, 3)) for size in shape]
    order, flipped = rng.sample([1, 2, 3], 3), rng.randint(1, 3)
    model, _ = assert_lowers(Function(lambda x: x[(..., *crop)].permute(0, *order).flip(flipped).flatten(1)), shape)
    assert weight_count(model) < 50_000


def attention(width):
    return Function(lambda layer, x: layer(x, x, x)[0].mean(1), nn.MultiheadAttention(width, 4, batch_first=True))


def test_attention_needs_no_warning_and_no_target():
    flat = Function(lambda layer, x: layer(x.view(-1, 20, 32)), attention(32))
    model, findings = assert_lowers(flat, (640,), targets=RUNTIMES, scales=(1.0, 1.0, 3.0))
    assert findings == []
    assert operators(model).count("MatMul") == 2


def test_buffer_order_follows_the_target():
    source = export(Function(lambda x: x.flatten(1)), [(2, 3)])
    sensed = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    as_barracuda_fills_it = np.ascontiguousarray(sensed.reshape(2, 3, 2).transpose(0, 2, 1))
    for targets, fed in ((SENTIS, sensed), (BARRACUDA, as_barracuda_fills_it)):
        model, _ = lower(*source, targets)
        assert faults(model) == []
        np.testing.assert_array_equal(run(model, {"obs_0": fed})[0], sensed.reshape(2, 6))
    with pytest.raises(InputError, match="--target") as caught:
        lower(*source, RUNTIMES)
    assert caught.value.code == "target-needed"


def test_needless_steps_are_folded_and_shared():
    def forward(actor, critic, x):
        critic(x)
        first, second = (
            torch.minimum(torch.maximum(actor(x * 1 + 0), -torch.ones(2)), torch.ones(2)) for _ in range(2)
        )
        return -1 + (first + 1) * 2 / 2, second

    model, _ = assert_lowers(Function(forward, nn.Linear(8, 2), nn.Linear(8, 1)), (8,))
    assert operators(model) == ["Gemm", "Clip", "Max", "Max"]


def test_bytes_do_not_depend_on_how_the_source_was_traced():
    policy = RandomPolicy(random.Random(3))
    sources = [export(policy, policy.shapes, batch=batch) for batch in (2, 3)]
    sources[0][0].doc_string = sources[0][0].graph.node[0].doc_string = "C:/Users/me/train.py"
    before = sources[0][0].SerializeToString()
    first, second = (lower(*source, RUNTIMES)[0].SerializeToString() for source in sources)
    assert first == second
    assert sources[0][0].SerializeToString() == before
    assert onnx.load_from_string(first).ir_version == 4


@pytest.mark.parametrize(
    ("function", "code", "words"),
    [
        (lambda x: x - x.mean(0), "mixes-agents", "ReduceMean"),
        (lambda x: x.flip(0), "mixes-agents", "out_0"),
        (lambda x: x * torch.arange(2.0)[:, None], "mixes-agents", "Mul"),
        (lambda x: x + x[:1], "mixes-agents", "Add"),
        (lambda x: x + torch.randn_like(x), "random-operator", "RandomNormalLike"),
        (lambda x: F.dropout(x, 0.5, training=True), "random-operator", "eval"),
        (lambda x: torch.from_numpy(np.tanh(x.numpy())), "constant-action", "numpy"),
        (lambda x: torch.det(x.view(-1, 2, 2))[:, None], "unsupported-operator", "Det in layer"),
        (lambda x: x.long(), "unsupported-operator", "Clamp"),
    ],
)
def test_refusal(function, code, words):
    with pytest.raises(UnsupportedError, match=words) as caught:
        lower(*export(Function(function), [(4,)]), RUNTIMES)
    assert caught.value.code == code
