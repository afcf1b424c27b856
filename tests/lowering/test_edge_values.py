"""Zeros, infinities and empty rows, which random inputs never hit, give what the original gives."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from bridge.lowering import lower
from tests.lowering.harness import SENTIS, Function, export, faults, operators, record, run
from tests.lowering.test_foreign_graphs import graph

INF = float("inf")
GRID = torch.tensor(list(itertools.product([0.0, 1.0, -2.0, 3.0, 100.0], repeat=4)))
WEIGHT = torch.linspace(-2, 2, 12).view(4, 3)


def assert_same(function, x=GRID, codes=()):
    """As we record it and as torch exports it, wherever that original gives a number."""
    module, shapes = Function(function), [x.shape[1:]]
    expected = module(x).numpy()
    # What torch 2.7 exports gives NaN for attention over no entities, where torch itself gives zeros.
    (exported,) = run(export(module, shapes, batch=len(x))[0], {"obs_0": x.numpy()})
    for (model, findings), is_number in (
        (record(module, shapes), ~np.isnan(expected)),
        (lower(*export(module, shapes), SENTIS), ~np.isnan(expected) & ~np.isnan(exported)),
    ):
        assert faults(model) == []
        assert {finding.code for finding in findings} <= set(codes)
        (got,) = run(model, {"obs_0": x.numpy()})
        # An output's guard ends at -3e38.
        np.testing.assert_allclose(got[is_number], expected[is_number].clip(min=-3e38), rtol=1e-4, atol=1e-5)


def attend(x, mask):
    entities = x.view(-1, 1, 2, 2).tanh()
    return F.scaled_dot_product_attention(entities, entities, entities, mask[:, None, None, :2]).flatten(1)


def direction(x):
    return x / x.norm(dim=1, keepdim=True)


def is_absent(x):
    return x.abs().sum(1, keepdim=True) == 0


EXACT = {
    "small power of zero": lambda x: x.abs() ** 0.05,
    "negative power of zero": lambda x: (x.abs() ** -0.1).clamp(max=1e9),
    "several powers of zero": lambda x: (x ** torch.tensor([0.0, 0.1, -1.0, 3.0])).clamp(max=1e9),
    "computed power": lambda x: (x[:, :2].clamp(max=4) ** x[:, 2:].clamp(max=4)).clamp(max=1e9),
    "small computed power": lambda x: x[:, :2].abs() ** (x[:, 2:].abs() / 100),
    "computed power of constant zero": lambda x: torch.tensor([0.0, 2.0, 0.0, 1.0]) ** (x.abs() / 100),
    "NaN behind a slice": lambda x: torch.where(x[:, :2] > 0, x.log()[:, :2], 7.0),
    "NaN behind a sum": lambda x: torch.where(x.amin(1, True) > 0, (x.log() + x.sqrt()).sum(1, True), 7.0),
    "NaN behind layers": lambda x: F.layer_norm(direction(x) @ WEIGHT, [3], eps=0.1).masked_fill(is_absent(x), 0.0),
    "infinity behind a layer": lambda x: torch.where(x.amax(1, True) < 9, x.exp() @ WEIGHT, 7.0),
    "infinity in the chosen branch": lambda x: (x + (x < 9).float().log()).softmax(1).masked_fill(x[:, :1] > 9, 0.0),
    "epsilon after a shift": lambda x: ((1 - x.clamp(max=1)) + 1e-8).log(),
    "epsilon after a shift and a scale": lambda x: ((x.clamp(min=1) - 1) * 3 + 1e-6).log(),
    "equal to infinity": lambda x: torch.where(1 / x == INF, 7.0, 1 / x),
}
WITH_A_NAN_TEST = {
    "isfinite": lambda x: (
        torch.cat([(1 / x).isfinite(), x.abs().log().isfinite(), (x * 0.8).exp().isfinite()], 1) * 1.0
    ),
    "nan_to_num": lambda x: torch.cat([1 / x, -1 / x, x.exp()], 1).nan_to_num(posinf=5.0, neginf=-7.0),
    "nan_to_num of a logarithm": lambda x: x.abs().log().nan_to_num(neginf=-7.0),
    "nan_to_num by default": lambda x: ((x[:, :2] - 0.5) / x[:, 2:]).nan_to_num() / 1e37,
    "softmax of an empty row": lambda x: x.masked_fill(x == 0, -INF).softmax(1).nan_to_num(),
    "attention by booleans": lambda x: attend(x, x > 0),
    "attention by a finite mask": lambda x: attend(x, (x <= 0) * torch.finfo().min),
}


@pytest.mark.parametrize("name", EXACT)
def test_expression(name):
    assert_same(EXACT[name])


@pytest.mark.parametrize("name", WITH_A_NAN_TEST)
def test_expression_with_a_nan_test(name):
    assert_same(WITH_A_NAN_TEST[name], codes=["nan-test-dropped"])


@pytest.mark.parametrize(
    "mask", [lambda x: torch.zeros_like(x).masked_fill(x <= 0, -INF), lambda x: (x > 0).float().log()]
)
def test_attention_over_no_entities_by_a_float_mask(mask):
    """Only as we record it: what torch exports gives NaN here itself."""
    module = Function(lambda x: attend(x, mask(x)))
    model, findings = record(module, [(4,)])
    assert (faults(model), findings) == ([], [])
    np.testing.assert_allclose(run(model, {"obs_0": GRID.numpy()})[0], module(GRID), atol=1e-5)


def test_infinite_observations_are_replaced():
    def forward(x):
        replaced = [torch.where(x.isfinite(), x, 2.0), torch.where(x.abs() < INF, x, 3.0)]
        return torch.cat([x.nan_to_num(posinf=5.0, neginf=-7.0), *replaced], 1)

    assert_same(forward, torch.tensor([[INF, -INF, 1.0, 0.0]]), ["nan-test-dropped"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 41 // x,
        lambda x: torch.div(torch.tensor([41.0, -47, 55, 61]), x, rounding_mode="trunc"),
        lambda x: torch.remainder(torch.tensor([41.0, -47, 55, 61]), x),
    ],
)
def test_a_constant_over_its_own_factor(function):
    x = torch.tensor([[41.0, 47, 55, 61], [-41, -47, -55, -61], [1, 2, 3, 4]])
    model, _ = record(Function(function), [(4,)])
    assert faults(model) == []
    np.testing.assert_array_equal(run(model, {"obs_0": x.numpy()})[0], function(x))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "mask",
    ["m = Greater(s, zero)", "b = Greater(s, zero)  m = Where(b, zero, low)", "m = Identity(fixed)"],
)
def test_onnx_attention_over_no_entities(mask, causal):
    body = f"s = MatMul(x, pick)  {mask}  y = Attention<is_causal={causal}>(x, x, x, m)"
    constants = {"zero": np.float32(0), "low": np.float32(-INF), "fixed": np.array([[False, False], [True, True]])}
    model = graph(f"(float[N, 1, 2, 2] x) => (float y) {{ {body} }}", 23, pick=np.eye(2, dtype=np.float32), **constants)
    x = GRID.clamp(max=4).view(-1, 1, 2, 2).numpy()
    lowered, findings = lower(model, {"x": (1, 2, 2)}, {"y": (1, 2, 2)}, SENTIS)
    assert (faults(lowered), findings) == ([], [])
    expected = np.nan_to_num(run(model, {"x": x})[0])  # onnxruntime 1.23 gives NaN for the zeros of later releases.
    np.testing.assert_allclose(run(lowered, {"x": x})[0], expected, atol=1e-5)


def test_a_branch_that_cannot_fail_is_left_alone():
    def forward(x):
        hidden = F.gelu(F.layer_norm(x, [4]) @ WEIGHT).log_softmax(1) @ WEIGHT.T
        return hidden.masked_fill(x > 0, 0.0)

    model, _ = record(Function(forward), [(4,)])
    assert "Clip" not in operators(model)


def test_an_infinity_that_a_where_hides_from_its_test_is_named():
    _, findings = record(Function(lambda x: torch.where(x > -1, 1 / x, 0.0).isinf().float()), [(4,)])
    assert [finding.code for finding in findings] == ["infinity-lost"]
