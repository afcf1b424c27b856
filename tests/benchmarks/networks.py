"""Networks that move data in the ways that are hard to write portably, each at its usual size and at ten times it.

`scale` multiplies the pixels, entities, steps or cells. Each function gives a module and the shape of its one sensor.
"""

import io
import math
import warnings

import torch
from torch import nn
from torch.nn import functional as F

import bridge
from bridge.policy import Continuous, Input, Network, Policy
from tests.lowering.harness import Function


def _side(usual, scale):
    return 4 * round(usual * math.sqrt(scale) / 4)


def _camera(prepare, shape, *layers):
    """`prepare`, then `layers` or a small convolution, and a mean over the image."""
    channels = prepare(torch.zeros(1, *shape)).shape[1]
    trunk = nn.Sequential(*(layers or (nn.Conv2d(channels, 16, 8, 4), nn.ReLU())))
    return Function(lambda trunk, head, x: head(trunk(prepare(x)).mean((2, 3))), trunk, nn.Linear(16, 2)), shape


def _image(scale):
    return 3, _side(84, scale), _side(84, scale)


def flip(scale):
    return _camera(lambda x: x.flip(2), _image(scale))


def mirror(scale):
    return _camera(lambda x: x.flip(3), _image(scale))


def crop(scale):
    return _camera(lambda x: x[:, :, 10:-10, 6:-6], _image(scale))


def bilinear_resize(scale):
    return _camera(lambda x: F.interpolate(x, _side(48, scale), mode="bilinear"), _image(scale))


def nearest_resize(scale):
    return _camera(lambda x: F.interpolate(x, _side(64, scale)), _image(scale))


def permutation(scale):
    channels, height, width = _image(scale)
    return _camera(lambda x: x.view(-1, height, width, channels).permute(0, 3, 1, 2), (channels * height * width,))


def tiled_planes(scale):
    side = _side(32, scale)

    def prepare(x):
        return torch.cat([x[:, 4:].view(-1, 1, side, side), x[:, :4, None, None].expand(-1, -1, side, side)], 1)

    return _camera(prepare, (4 + side * side,), nn.Conv2d(5, 16, 4, 4), nn.ReLU())


def group_norm(scale):
    layers = nn.Conv2d(3, 16, 4, 4), nn.GroupNorm(4, 16), nn.ReLU(), nn.Conv2d(16, 16, 3, 2), nn.GroupNorm(4, 16)
    return _camera(lambda x: x, _image(scale), *layers)


def deep_set(scale):
    def forward(each, head, x):
        entities = x.view(x.shape[0], -1, 8)
        features = each(entities) * (entities[:, :, :1] > 0)
        return head(torch.cat([features.mean(1), features.amax(1)], 1))

    each = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64))
    return Function(forward, each, nn.Linear(128, 2)), (20 * scale * 8,)


def masked_attention(scale):
    def forward(embed, attention, head, x):
        entities = x.view(x.shape[0], -1, 8)
        embedded, absent = embed(entities), entities[:, :, 0] > 2000
        return head(attention(embedded, embedded, embedded, absent, need_weights=False)[0].mean(1))

    layers = nn.Linear(8, 64), nn.MultiheadAttention(64, 4, batch_first=True), nn.Linear(64, 2)
    return Function(forward, *layers), (20 * scale * 8,)


def transformer(scale, entities=20):
    def forward(embed, layers, head, x):
        return head(layers(embed(x.view(x.shape[0], -1, 8))).mean(1))

    layers = nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True) for _ in range(2)))
    return Function(forward, nn.Linear(8, 64), layers, nn.Linear(64, 2)), (entities * scale * 8,)


def _over_a_stack(kind, scale):
    def forward(core, head, x):
        return head(core(x.view(x.shape[0], -1, 6))[0][:, -1])

    return Function(forward, kind(6, 64, batch_first=True), nn.Linear(64, 2)), (20 * scale * 6,)


def lstm_over_a_stack(scale):
    return _over_a_stack(nn.LSTM, scale)


def gru_over_a_stack(scale):
    return _over_a_stack(nn.GRU, scale)


def embedding(scale):
    def forward(table, head, x):
        return head(table(x.abs().clamp(max=99).long()).flatten(1))

    return Function(forward, nn.Embedding(100, 4), nn.Linear(400 * scale * 4, 2)), (400 * scale,)


def nature_cnn(_scale):
    convolutions = (
        nn.Conv2d(3, 32, 8, 4),
        nn.ReLU(),
        nn.Conv2d(32, 64, 4, 2),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3),
        nn.ReLU(),
    )
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 2)), (3, 84, 84)


NETWORKS = (
    *(flip, mirror, crop, bilinear_resize, nearest_resize, permutation, tiled_planes, group_norm),
    *(deep_set, masked_attention, transformer, lstm_over_a_stack, gru_over_a_stack),
)


def convert(module, shape, path):
    """The network as a policy with two continuous actions and no noise."""
    sensed = Input(shape, layout="chw", pixel_range=(0, 1)) if len(shape) == 3 else Input(shape)
    return bridge.convert(Policy(inputs=(sensed,), network=Network([module]), heads=(Continuous(2),)), path)


def export_plainly(module, shape, path):
    """With torch's TorchScript exporter, whose graphs are the leaner. With gradients on, attention is not fused."""
    file, example = io.BytesIO(), (torch.rand(2, *shape),)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": ["obs_0"], "dynamic_axes": {"obs_0": {0: "batch"}}, "opset_version": 17}
        torch.onnx.export(module.eval(), example, file, dynamo=False, **options)
    path.write_bytes(file.getvalue())
