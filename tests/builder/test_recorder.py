"""Recording a torch module: what it can follow, what it refuses, and when the exporter takes over."""

import sys
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import bridge
from bridge.builder.recorder import aten
from bridge.errors import UnsupportedError
from bridge.lowering.rewrites.table import REWRITES
from bridge.policy import Continuous, Input, Network
from tests.lowering.harness import Function, assert_matches, assert_records, record, run, trained

RAMP = torch.linspace(-1, 1, 6)
TABLE = torch.arange(60.0).view(6, 5, 2)


@pytest.fixture(autouse=True)
def seeded_and_without_the_exporter(monkeypatch, request):
    torch.manual_seed(0)
    if "dynamo" not in request.node.name:
        monkeypatch.setitem(sys.modules, "onnxscript", None)


def script(code):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.script(code)


def write_through_data(x):
    x.data.masked_fill_(x < 0, 1.0)
    x.data[:, 2] += 3
    return x * 2


def write_through_views(x):
    y = x.clone()
    first, second = y.view(-1, 2, 3).unbind(1)
    first.mul_(second)
    y.T[5].tanh_()
    y.detach()[:, ::2].clamp_(min=-0.5)
    return y


def replace_data(x):
    y = x.clone()
    y.data = y.data.tanh()
    return y


def assign_by_masks(x):
    y = x.clone()
    y[x < 0] = 0.25
    y[:, RAMP > 0.5] = x[:, :2]
    y[:, [0, 3]] += 1
    y.view(-1, 2, 3)[x[:, :2] > 1] = torch.tensor([1.0, 2, 3])
    return y


def reuse_a_constant(x):
    scale = torch.ones(6)
    first = x * scale
    scale += 2
    return first + x.tanh() * scale


def fill_a_buffer(x):
    buffer = torch.full((len(x), 8), 7.0)
    torch.add(x[:, :3], 1, out=buffer[:, 2:5])
    buffer[:, 3].zero_()
    return buffer, torch.tanh(x, out=torch.empty(0)), x + F.elu(buffer[:, :1])


def unused_work(x):
    torch.digamma(x) + torch.randn_like(x) + x.mean(0) + x[x > 0].sum()
    assert not torch.isnan(x).any()
    return torch.distributions.Normal(x, 1.0).mean.tanh()


def best(x):
    return x.argmax(1)


def rows(x):
    return torch.arange(len(x))


VECTOR = {
    **{one.__name__: one for one in (write_through_data, write_through_views, replace_data, assign_by_masks)},
    **{one.__name__: one for one in (reuse_a_constant, fill_a_buffer, unused_work)},
    "index by rows": lambda x: (x[rows(x), best(-x)][:, None], x.view(-1, 3, 2)[rows(x), best(x[:, :3])]),
    "index a table": lambda x: (
        TABLE[best(x), -best(x[:, :5])],
        TABLE[best(x), :, best(x[:, :2])],
        TABLE[:, best(x[:, :5])].transpose(0, 1),
    ),
    "index add": lambda x: x.index_add(1, torch.tensor([0, 2, 0]), x[:, 3:].tanh()),
    "scatter": lambda x: (x.scatter(1, best(x)[:, None], -x), x.scatter(1, torch.ones(len(x), 1).long(), 2.0)),
    "sorting": lambda x: (x.sort(1)[0], x.argsort(1, descending=True), x.topk(2, largest=False)[0]),
    "extremes": lambda x: (
        *x.max(1, keepdim=True),
        *x.min(1, keepdim=True),
        torch.max(x, RAMP),
        *x.aminmax(dim=1, keepdim=True),
    ),
    "spread": lambda x: torch.stack(
        [x.var(1), x.std(1, unbiased=False), *torch.var_mean(x, 1), *torch.std_mean(x, 1)], 1
    ),
    "norms": lambda x: torch.stack(
        [x.norm(p, 1) for p in (0, 1, 2, 3, float("inf"))] + [F.cosine_similarity(x, RAMP[None])], 1
    ),
    "booleans": lambda x: tuple(
        y.float()
        for y in (
            (x > 0) + (x > -1),
            (x > 0).sum(1, keepdim=True),
            (x > 1).any(1, True),
            (x > -1).all(1, True),
            torch.logical_xor(x.relu(), RAMP),
            x.isinf(),
            x.isclose(RAMP, 0.3, 0.5),
            x.isclose(RAMP * torch.inf),
        )
    ),
    "logarithms": lambda x: (
        x.abs().log1p(),
        x.tanh().expm1(),
        (x.abs() + 1).log2(),
        (x.abs() + 1).log10(),
        x.tanh().exp2(),
        F.logsigmoid(x),
        x.tanh().div(3).add(0.5).logit(),
        torch.logaddexp(x, RAMP),
        torch.logaddexp2(x, RAMP),
    ),
    "division": lambda x: (
        x // 0.7,
        x.div(0.7, rounding_mode="trunc"),
        x.floor() % 3,
        x.trunc(),
        x.frac(),
        x.round(decimals=1),
    ),
    "blends": lambda x: (
        x.lerp(RAMP, 0.3),
        x.addcmul(x.tanh(), RAMP, value=2),
        x.clamp(RAMP - 1, RAMP),
        torch.atan2(x, x.flip(1)),
        x.hypot(RAMP),
    ),
    "activations": lambda x: (
        F.threshold(x, 0.1, 2.0),
        F.rrelu(x),
        F.softplus(x, 1, 2),
        F.softmin(x, 1),
        F.celu(x.clone(), 0.5, inplace=True),
        F.alpha_dropout(x),
    ),
    "products": lambda x: (
        x @ RAMP[:, None],
        (x @ RAMP)[:, None],
        torch.linalg.cross(x[:, :3], x[:, 3:]) / 99,
        torch.cdist(x, TABLE.view(10, 6)),
    ),
    "matrices": lambda x: (
        x.view(-1, 2, 3).tril(),
        x.diag_embed(),
        x.view(-1, 2, 3).diagonal(0, 1, 2),
        x.unfold(1, 3, 2),
        x.repeat_interleave(2, 1),
        x.diff(),
    ),
    "rare operators": lambda x: (
        (x.long() << 1).float(),
        x.masked_scatter(RAMP > 0, x[:, :3]),
        F.embedding(best(x), TABLE[:, 0].clone(), max_norm=9.0),
        torch.distributions.Bernoulli(logits=x).mode,
    ),
    "several results by out": lambda x: (
        *torch.max(x, 1, keepdim=True, out=(torch.empty(0), torch.empty(0).long())),
        *torch.sort(x, 1, out=(torch.empty(0), torch.empty(0).long())),
    ),
    "converted before the sum": lambda x: (x.cumsum(1, dtype=torch.long).float(), x.sum(1, True, dtype=torch.long) / 2),
    "circular padding": lambda x: F.pad(x[:, None], (2, 1), "circular"),
    "half precision": lambda x: x.clamp(-9, 9).round().to(torch.bfloat16).float(),
}

IMAGE = {
    "nearest": lambda x: (F.interpolate(x, (7, 13)), F.interpolate(x, scale_factor=0.7, mode="nearest-exact")),
    "bilinear": lambda x: (
        F.interpolate(x, scale_factor=(1.3, 0.6), mode="bilinear"),
        F.interpolate(x, (4, 5), mode="bilinear", align_corners=True),
        F.interpolate(x, (4, 3), mode="bilinear", antialias=True),
    ),
    "bicubic": lambda x: F.interpolate(x, (12, 5), mode="bicubic"),
    "linear": lambda x: F.interpolate(x[:, 0], 5, mode="linear"),
    "adaptive pools": lambda x: (F.interpolate(x, (4, 3), mode="area"), F.adaptive_max_pool2d(x, (4, 3))),
    "pools of rows": lambda x: (F.adaptive_max_pool1d(x[:, 0], 2), F.max_pool1d(x[:, 0, 0], 2), F.lp_pool2d(x, 2, 2)),
    "patches": lambda x: F.unfold(x, 3, padding=1, stride=2),
    "local response": lambda x: F.local_response_norm(x, 2),
    "channel-last memory": lambda x: x.contiguous(memory_format=torch.channels_last).relu().flatten(1),
}


@pytest.mark.parametrize("name", VECTOR)
def test_expression(name):
    _, findings = assert_records(Function(VECTOR[name]), (6,))
    assert findings == []


@pytest.mark.parametrize("name", IMAGE)
def test_image_expression(name):
    assert_records(Function(IMAGE[name]), (3, 9, 8))


LAYERS = {
    "bilinear": lambda: nn.Bilinear(6, 6, 3),
    "projected LSTM": lambda: nn.LSTM(6, 4, proj_size=2),
    "ReLU RNN": lambda: nn.RNN(6, 4, nonlinearity="relu"),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_layer(name):
    def forward(layer, x):
        return layer(x, x.tanh()) if isinstance(layer, nn.Bilinear) else layer(torch.stack([x, -x]))[0][-1]

    assert_records(Function(forward, LAYERS[name]()), (6,), scales=(1.0, 3.0))


class Entities(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **settings)

    def forward(self, x):
        absent = (x[:, :, 0] > 0.5) & (torch.arange(5) > 0)
        mixed, weights = self.attention(x, x, x, key_padding_mask=absent)
        return self.layer(mixed, src_key_padding_mask=absent), weights


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_stock_attention(settings, scripted):
    module = trained(Entities(**settings)).eval()
    assert_records(script(module) if scripted else module, (5, 8), scales=(1.0, 1.0, 2.0))


def test_a_padded_encoder_acts_as_it_did_in_training(tmp_path):
    """Without gradients, torch would take a fused path that zeroes the padded entities."""
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), 2)

    def forward(encoder, x):
        x = x.view(-1, 3, 4)
        return encoder(x, src_key_padding_mask=(x[:, :1, 0] > 0) & (torch.arange(3) > 1)).mean(1)

    network, x = Function(forward, encoder), torch.randn(5, 12)
    policy = bridge.Policy(inputs=(Input((12,)),), network=Network([network]), heads=(Continuous(4),))
    assert bridge.convert(policy, tmp_path / "m.onnx").ok
    got = run(onnx.load(tmp_path / "m.onnx"), {"obs_0": x.numpy()})[-1]
    np.testing.assert_allclose(got, network.train()(x).detach(), atol=1e-4)


def test_attention_over_no_entities_gives_zeros():
    def forward(x):
        return F.scaled_dot_product_attention(x, x, x, (x[:, None, :, 0] > 0))

    model, _ = assert_records(Function(forward), (2, 4), scales=(1.0, 1.0, 1.0))
    assert not run(model, {"obs_0": -np.ones((1, 2, 4), np.float32)})[0].any()


def asserts(x):
    assert not torch.isnan(x).any(), "NaN"
    return torch.sigmoid(x * 2 + 1) * x + x.tanh()


def branches(x):
    if bool((x == 12345).any()):
        return -x
    return x.tanh()


def reads_a_number(x):
    return x * float(x[0, 0])


def test_torchscript_that_has_run_before_and_checks_its_input():
    function = script(asserts)
    with torch.no_grad():
        for _ in range(5):  # By now torch has optimized it.
            function(torch.rand(2, 6))
    assert_records(Function(function), (6,))


@pytest.mark.parametrize("function", [branches, reads_a_number])
def test_torchscript_that_depends_on_the_data_is_refused_with_its_line(function):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(UnsupportedError, match=rf"test_recorder.py, line {line}\) branches on the observations"):
        record(Function(script(function)), [(6,)])


@pytest.mark.parametrize(
    ("function", "code", "words"),
    [
        (lambda x: x - x.mean(0), "mixes-agents", "mean in layer"),
        (lambda x: x.flip(0), "mixes-agents", "out_0"),
        (lambda x: F.batch_norm(x, None, None, training=True), "mixes-agents", "eval"),
        (lambda x: x + torch.randn(4), "random-operator", "randn in layer"),
        (lambda x: F.dropout(x, 0.5, training=True), "random-operator", "eval"),
        (lambda x: torch.from_numpy(np.tanh(x.numpy())), "constant-action", "numpy"),
        (lambda x: x * len(x[x > 0]), "unsupported-operator", "shape depends"),
        (lambda x: F.one_hot(x.argmax(1)).float(), "unsupported-operator", "num_classes"),
        (lambda x: ((x > 0) & 2).float(), "unsupported-operator", "bits of integers"),
        (lambda x: (-1.0) ** x.round(), "unsupported-operator", "negative number"),
        (lambda x: x.view(torch.int32).float(), "unsupported-operator", "view in layer"),
        (lambda x: x.digamma(), "unsupported-operator", r"digamma in layer .*test_recorder.py, line \d+.*onnxscript"),
    ],
)
def test_refusal(function, code, words):
    with pytest.raises(UnsupportedError, match=words) as caught:
        record(Function(function), [(4,)])
    assert caught.value.code == code


def test_a_refusal_names_the_layer():
    network = nn.Sequential(nn.Identity(), nn.Sequential(nn.ConvTranspose1d(2, 2, 2)))
    with pytest.raises(UnsupportedError, match=r"in layer '.*1\.0'"):
        record(network, [(2, 3)])


def test_a_fault_in_a_rewrite_is_not_blamed_on_the_network(monkeypatch):
    monkeypatch.setitem(REWRITES, "Tanh", lambda call: {}["planted"])
    with pytest.raises(KeyError):
        record(nn.Tanh(), [(4,)])


def test_dynamo_takes_over_for_an_unknown_operator(monkeypatch):
    monkeypatch.delitem(aten._REWRITES, "tanh")
    module = Function(lambda x: write_through_views(x).tanh())
    model, findings = record(module, [(6,)])
    assert [(finding.code, finding.severity) for finding in findings] == [("dynamo-exporter-used", "note")]
    assert_matches(model, module, [(6,)])
