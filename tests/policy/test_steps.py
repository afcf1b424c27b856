"""Each step's torch form, in a written file, against its numpy form."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import UnsupportedError
from bridge.policy import Continuous, Input, Network, Policy
from bridge.policy.steps import Affine, Clip, Flatten, Normalize, OneHot, Permute, Stack, run_numpy
from bridge.policy.weights import Weights


def echo(one, steps):
    """A policy whose actions are what the steps make of its observation."""
    size = run_numpy(steps, np.zeros((1, *one.shape))).size
    policy = Policy(inputs=(one,), network=Network([nn.Identity()]), heads=(Continuous(size),))
    policy = dataclasses.replace(policy, reference=lambda episode: (episode[0].reshape(-1, size), None))
    return policy.with_steps([steps])


@pytest.mark.parametrize("padding", ["zeros", "first"])
@pytest.mark.parametrize("axis", ["new", "first", "last"])
@pytest.mark.parametrize("one", [Input((2, 3)), Input((4, 3, 2), layout="hwc", pixel_range=(0, 1))], ids=str)
def test_a_stack_in_the_file_is_the_stack_in_numpy(one, axis, padding, tmp_path):
    policy = echo(one, [Affine(2.0, 1.0), Stack(3, axis, padding), Clip(-2, 2.5), Flatten()])
    assert bridge.convert(policy, tmp_path / "m.onnx", target="3.0.0").ok  # It is compared with the reference.


def test_stacks_are_oldest_first_and_padded_as_asked():
    episode = np.array([[1.0], [2.0], [3.0]])
    assert Stack(3).numpy(episode).tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert Stack(3, padding="first").numpy(episode).tolist() == [[1, 1, 1], [1, 1, 2], [1, 2, 3]]


def test_later_steps_run_first_and_all_are_listed(tmp_path):
    inner, outer = [Normalize([1, 2], [2, 4], 1.0)], [Permute(0), Affine(3.0)]
    policy = echo(Input((2,)), inner).with_steps([outer])
    assert policy.steps == ((*outer, *inner),)
    assert policy.network([torch.tensor([[0.5, 9.0]])], None, None)[0].tolist() == [[0.25, 1.0]]
    assert bridge.convert(policy, tmp_path / "m.onnx").ok
    assert bridge.convert(echo(Input((2,), categories=(2, 3)), [OneHot((2, 3)), Stack(2)]), tmp_path / "m.onnx").ok


def test_an_mlp_is_rebuilt_and_a_stray_weight_refused():
    original = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4, 1e-3), nn.ELU(), nn.Linear(4, 2))
    arrays = {f"actor.{name}": values.numpy() for name, values in original.state_dict().items()}
    weights = Weights(arrays | {"critic.weight": np.ones(1)}, "model.pt")
    rebuilt = weights.under("actor").mlp("elu", activate_last=False, layer_norm_epsilon=1e-3)
    x = torch.randn(5, 3)
    assert torch.allclose(rebuilt(x), original(x))
    weights.refuse_unused("Toy", "", ignore=["critic."])
    with pytest.raises(UnsupportedError, match=r"critic\.weight"):
        weights.refuse_unused("Toy", "")
