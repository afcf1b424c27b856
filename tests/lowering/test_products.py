"""A stack of constant matrices takes the batch on any axis that it does not sum over."""

import pytest
import torch

from tests.lowering.harness import Function, assert_lowers

PRODUCTS = {
    "batch in the rows": lambda x, w: (x.transpose(0, 1) @ w).transpose(0, 1),
    "batch in the columns": lambda x, w: (w.mT @ x.permute(1, 2, 0)).permute(2, 0, 1),
    "one input for all": lambda x, w: (x[:, 0] @ w).transpose(0, 1),
    "several rows each": lambda x, w: (x[:, :2].reshape(-1, 4) @ w).unflatten(1, (-1, 2)).transpose(0, 1),
    "one member": lambda x, w: (x.transpose(0, 1) @ w).tanh()[2],
}


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("name", PRODUCTS)
def test_stacked_weights(name, count):
    weights = torch.randn(count, 4, 5, generator=torch.Generator().manual_seed(0))
    assert_lowers(Function(lambda x: PRODUCTS[name](x, weights)), (count, 4))
