"""A file costs what its network does, and random networks come out portable."""

import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import bridge
from bridge.lowering.cost import DecisionCost, decision_cost
from bridge.runtimes import RUNTIMES
from tests.benchmarks import networks
from tests.lowering.harness import Function, assert_lowers, assert_records, export, faults, operators, weight_count
from tests.lowering.random_networks import random_network, random_policy, random_shape


@pytest.mark.parametrize("seed", range(60))
def test_random_network(seed):
    rng = random.Random(seed)
    shape = random_shape(rng, rng.randint(1, 3))
    assert_records(random_network(rng, shape)[0], shape, scales=(1.0, 1.0), tolerance=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_random_policy(tmp_path, seed):
    assert faults(onnx.load(bridge.convert(random_policy(seed), tmp_path / "m.onnx").output)) == []


@pytest.mark.parametrize("network", networks.NETWORKS, ids=lambda network: network.__name__)
def test_a_network_costs_what_it_does_in_torch(network):
    module, shape = network(1)
    model, findings = assert_records(module, shape, targets=RUNTIMES, scales=(1.0,))
    assert findings == []
    # With gradients, and without oneDNN, torch's counter sees every product but those of its attention kernel.
    without_fusion = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    with without_fusion, torch.backends.mkldnn.flags(False, allow_tf32=None), FlopCounterMode(display=False) as counter:
        module.train()(torch.rand(1, *shape))
    # A recurrent layer's zero state gets its batch axis from a Gemm, with one multiplication for each unit.
    units = sum(layer.hidden_size for layer in module.modules() if isinstance(layer, nn.RNNBase))
    assert decision_cost(model).multiplications <= counter.get_total_flops() / 2 + units
    assert weight_count(model) <= 1.1 * sum(weight.numel() for weight in module.parameters()) + 500
    assert len(model.graph.node) < (16 * 20 if "stack" in network.__name__ else 120)


def test_an_embedding_grows_with_its_cells_and_is_named(tmp_path):
    results = [networks.convert(*networks.embedding(scale), tmp_path / f"{scale}.onnx") for scale in (1, 3)]
    small, large = (decision_cost(onnx.load(result.output)) for result in results)
    assert large.nodes == small.nodes
    assert large.multiplications <= 3 * small.multiplications
    assert large.values <= 3 * small.values
    (finding,) = results[1].findings
    assert (finding.code, finding.severity) == ("costly-layer", "warning")
    assert "embedding in layer 'encoders.0.layers.0'" in finding.message


def test_a_costly_layer_of_an_onnx_file_is_named(tmp_path):
    module, shape = networks.embedding(3)
    onnx.save(export(module, [shape])[0], tmp_path / "in.onnx")
    result = bridge.convert(tmp_path / "in.onnx", tmp_path / "m.onnx", source={"outputs": "actions"})
    (message,) = [finding.message for finding in result.findings if finding.code == "costly-layer"]
    assert "Gather in layer '/layers.0/Gather'" in message


def test_convert_says_what_a_decision_costs(tmp_path):
    result = networks.convert(nn.Sequential(nn.Linear(8, 100), nn.Tanh(), nn.Linear(100, 2)), (8,), tmp_path / "m.onnx")
    # Two layers, their activation, and a guard for each of the two outputs.
    assert decision_cost(onnx.load(result.output)) == DecisionCost(8 * 100 + 100 * 2, 100 + 100 + 2 + 2 + 2, 5)
    assert "1,000 multiplications" in result.facts[-1]


def test_a_narrow_step_between_dense_layers_is_guarded():
    model, _ = assert_records(nn.Sequential(nn.Linear(50, 1), nn.Linear(1, 50)), (50,))
    assert operators(model) == ["Gemm", "Max", "Gemm", "Max"]


@pytest.mark.parametrize("shape", [(1, 7, 1), (1, 1, 7), (7, 1, 1), (1, 1, 1)])
def test_a_reshape_that_barracuda_would_drop(shape):
    network = Function(lambda conv, x: conv(x.view(-1, *shape)), nn.Conv2d(shape[0], 2, 1))
    assert_lowers(network, (int(np.prod(shape)),))


@pytest.mark.parametrize(("width", "kernel", "stride", "padding"), [(2, 3, 2, 1), (1, 3, 1, 1), (1, 3, 2, 2)])
def test_a_kernel_column_that_meets_only_padding(width, kernel, stride, padding):
    assert_lowers(nn.Conv2d(3, 4, kernel, stride, padding), (3, 5, width))


@pytest.mark.parametrize(("pool", "shape"), [(nn.MaxPool2d(3, 1, (1, 0)), (2, 5, 6)), (nn.MaxPool1d(3, 1, 1), (2, 6))])
def test_a_max_pool_is_padded_alike_at_the_top_and_the_left(pool, shape):
    """Barracuda swaps the two."""
    model, _ = assert_lowers(pool, shape)
    pads = [one.ints for node in model.graph.node for one in node.attribute if one.name == "pads"]
    assert [top - left for top, left, _, _ in pads] == ([0] if len(shape) == 2 else [])


def test_log_sigmoid_does_not_underflow():
    assert_lowers(Function(F.logsigmoid), (6,), scales=(1.0, 1000.0))
