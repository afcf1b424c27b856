import dataclasses
import errno
import os

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import bridge
from bridge.convert import pipeline
from bridge.policy import Continuous, Discrete, Input, Network
from bridge.policy.layers import Linear
from bridge.policy.network import Cell
from bridge.policy.steps import Clip
from tests.paths import CASES
from tests.policies import linear, simple_policy
from tests.sweeps import PPO


def recurrent_hybrid():
    torch.manual_seed(0)
    network = Network([nn.Identity()], linear(4, 6), [Cell(linear(6, 20), linear(5, 20))], linear(5, 5))
    heads = Continuous(2, torch.zeros(2), mapping=Clip(-1.5, 1.5)), Discrete((3,))
    return simple_policy(heads, network=network, initial_state=network.initial_state)


def scale_a_weight(model):
    weight = next(one for one in model.graph.initializer if len(one.dims) == 2 and one.dims[0] == 6)
    weight.raw_data = (onnx.numpy_helper.to_array(weight) * np.float32(1.002)).tobytes()


def weaken_the_mask(model):
    for one in model.graph.initializer:
        values = onnx.numpy_helper.to_array(one)
        if one.data_type == onnx.TensorProto.FLOAT and (np.abs(values) == np.float32(1e30)).all():
            one.raw_data = (values * 0).tobytes()


def swap_the_outputs(model):
    names = {"continuous_actions": "deterministic_continuous_actions"}
    names |= {value: key for key, value in names.items()}
    for node in model.graph.node:
        node.output[0] = names.get(node.output[0], node.output[0])


def widen_the_clip(model):
    for attribute in (one for node in model.graph.node if node.op_type == "Clip" for one in node.attribute):
        attribute.f *= 1.01


@pytest.mark.parametrize("spoil", [scale_a_weight, weaken_the_mask, swap_the_outputs, widen_the_clip])
def test_a_wrong_graph_is_never_written(tmp_path, monkeypatch, spoil):
    def lower(*arguments, real=pipeline.lower_module):
        model, findings = real(*arguments)
        spoil(model)
        return model, findings

    (tmp_path / "m.onnx").write_text("the last good model")
    monkeypatch.setattr(pipeline, "lower_module", lower)
    with pytest.raises(bridge.CheckError, match="differs from the torch module"):
        bridge.convert(recurrent_hybrid(), tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last good model"]


def test_rounding_in_an_ill_conditioned_network_is_no_mismatch(tmp_path):
    torch.manual_seed(0)
    wide, out = torch.randn(256, 4) * 30, torch.randn(3, 256)
    # The halves cancel, so the scores and actions are all rounding.
    head = nn.Sequential(Linear(torch.cat([wide, wide * 1.0000001])), nn.ReLU(), Linear(torch.cat([out, -out], 1)))
    policy = simple_policy([Continuous(1), Discrete((2,))], network=Network([nn.Identity()], head=head))
    assert bridge.convert(policy, tmp_path / "m.onnx").ok


def test_the_users_own_model_is_the_judge(tmp_path):
    policy = simple_policy([Continuous(2)], [Input((4,))])

    def reference(episode, factor):
        return policy.network([torch.tensor(episode[0])], None, None)[0].numpy() * factor, None

    assert bridge.convert(dataclasses.replace(policy, reference=lambda e: reference(e, 1)), tmp_path / "m.onnx").ok
    with pytest.raises(bridge.CheckError, match="does not act as the original model does"):
        bridge.convert(dataclasses.replace(policy, reference=lambda e: reference(e, 1.01)), tmp_path / "m.onnx")


def test_a_recording_shows_a_forgotten_normalizer(tmp_path):
    case = CASES / "sb3_ppo_vecnormalize"
    with pytest.raises(bridge.CheckError, match="does not act as the recording"):
        bridge.convert(
            case / "model.zip", tmp_path / "m.onnx", recording=case / "reference.npz", source={"vecnormalize": "none"}
        )
    with pytest.raises(bridge.InputError, match="recording .* does not fit"):  # noqa: RUF043
        bridge.convert(PPO, tmp_path / "m.onnx", recording=case / "reference.npz")


def test_the_same_input_gives_the_same_bytes_wherever_it_lies(tmp_path):
    (tmp_path / "renamed").write_bytes(PPO.read_bytes())
    bridge.convert(PPO, tmp_path / "a.onnx")
    bridge.convert(tmp_path / "renamed", tmp_path / "deeper/b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "deeper/b.onnx").read_bytes()


@pytest.mark.parametrize(("step", "number"), [("fsync", errno.ENOSPC), ("replace", errno.EROFS)])
def test_a_full_or_read_only_disk_loses_nothing(tmp_path, monkeypatch, step, number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    (tmp_path / "m.onnx").write_text("the last good model")
    monkeypatch.setattr(os if step == "fsync" else type(tmp_path), step, fail)
    with pytest.raises(bridge.InputError, match=f"Cannot write .*{os.strerror(number)}. Nothing was changed"):
        bridge.convert(PPO, tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last good model"]


def test_the_checkpoint_is_never_overwritten(tmp_path):
    (tmp_path / "model.zip").write_bytes(PPO.read_bytes())
    with pytest.raises(bridge.InputError, match="the checkpoint itself"):
        bridge.convert(tmp_path / "model.zip", tmp_path / "model.zip")


def test_a_key_of_another_framework_is_refused():
    with pytest.raises(bridge.InputError, match=r"source\.squash has no meaning"):
        bridge.build(PPO, source={"squash": "tanh"})


def test_importing_a_job_leaves_its_function_in_place():
    import bridge.check
    import bridge.convert
    import bridge.validate

    assert all(callable(getattr(bridge, name)) for name in bridge.__all__ if name != "__version__")
