"""Models that have ML-Agents' names already: old ones, broken ones, and our own."""

import json
import re
import shlex
import shutil

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import InputError, MissingKeyError
from bridge.policy import Continuous, Discrete
from tests import command
from tests.paths import SHARED, needs_shared
from tests.policies import File, simple_policy
from tests.sources.onnx.playing import (
    CHOSEN,
    GREEDY,
    assert_close,
    assert_drawn_from,
    convert,
    export,
    normal,
    original,
)

UNITY = SHARED / "unity" / "models" / "2.3.0-exp.3"


def made(folder, act, layers, inputs, outputs, **constants):
    """A model whose constants are int64, which Sentis refuses."""
    constants = {"version_number": [3], "memory_size": [0]} | constants

    def forward(*arguments):
        return *act(*arguments), *map(torch.tensor, constants.values())

    return export(folder / "m.onnx", forward, layers, inputs, [*outputs, *constants], dynamic=True, opset_version=13)


def assert_clean(path):
    assert not bridge.check(path.with_name(f"{path.stem}.out.onnx")).findings


def test_the_line_that_check_suggests_works(tmp_path):
    layer, inputs = nn.Linear(4, 2), {"obs_0": torch.zeros(1, 4)}

    def act(layer, x):
        return [(layer(x) + torch.randn_like(layer(x)) * 0.5).clamp(-3, 3) / 3]

    made(tmp_path, act, [layer], inputs, ["continuous_actions"], continuous_action_output_shape=[2])
    status, report = command.run_json("check", "m.onnx", cwd=tmp_path)
    (line,) = set(re.findall(r"`mlagents-bridge (convert m\.onnx[^`]*)`", json.dumps(report)))
    assert status == 1
    assert command.run(*shlex.split(line), cwd=tmp_path).returncode == 0
    assert not bridge.check(tmp_path / "Fixed.onnx").findings
    x, noise = normal(6, 4) * 5, normal(6, 2, seed=1)
    got, mean = File(tmp_path / "Fixed.onnx")(x, epsilon=noise), layer(torch.tensor(x))
    assert_close(got[GREEDY], mean.clamp(-3, 3) / 3)
    assert_close(got["continuous_actions"], (mean + torch.tensor(noise) * 0.5).clamp(-3, 3) / 3)


def test_stand_in_state_is_dropped(tmp_path):
    inputs, outputs = {"obs_0": torch.zeros(1, 2), "state_ins": torch.zeros(1)}, ["continuous_actions", "state_outs"]
    path = made(tmp_path, lambda x, unused: [x.tanh(), unused], [], inputs, outputs, continuous_action_output_shape=[2])
    assert set(convert(path)[0].shapes) == {"obs_0"}


def test_means_and_log_stds_under_the_name_of_the_actions(tmp_path):
    layer, inputs = nn.Linear(4, 4), {"obs_0": torch.zeros(1, 4)}
    path = made(
        tmp_path, lambda f, x: [f(x)], [layer], inputs, ["continuous_actions"], continuous_action_output_shape=[2]
    )
    with pytest.raises(MissingKeyError, match="mean_log_std"):
        convert(path)
    file, _ = convert(path, {"outputs": "mean_log_std"})
    assert_close(file(x := normal(3, 4))[GREEDY], layer(torch.tensor(x))[:, :2])


def test_format_2_without_a_record_of_its_branches(tmp_path):
    layer, inputs = nn.Linear(4, 5), {"vector_observation": torch.zeros(1, 4)}
    constants = {"version_number": [2], "is_continuous_control": [0], "action_output_shape": [5]}
    path = made(tmp_path, lambda f, x: [f(x)], [layer], inputs, ["action"], **constants)
    with pytest.raises(MissingKeyError, match="branches"):
        convert(path)
    file, _ = convert(path, actions={"branches": [2, 3]}, observations=[{"shape": [1]}, {"shape": [3]}])
    assert_clean(path)
    logits = layer(torch.tensor(x := normal(20, 4)))
    assert file(x[:, :1], x[:, 1:])[CHOSEN][:, 1].tolist() == logits[:, 2:].argmax(1).tolist()


def test_index_is_followed_through_casts_and_clamps(tmp_path):
    def act(layer, x):
        return [torch.stack([part.argmax(1) for part in layer(x).split([3, 2], 1)], 1).float().long().clamp(0, 2)]

    inputs = {"obs_0": torch.zeros(1, 4)}
    path = made(tmp_path, act, [nn.Linear(4, 5)], inputs, ["discrete_actions"], discrete_action_output_shape=[[3, 2]])
    assert not convert(path)[1]


def test_mask_that_the_network_reads_is_reported(tmp_path):
    def act(layer, x, masks):
        return [(layer(torch.cat([x, masks * 3], 1)) + (masks - 1) * 1e8).argmax(1, keepdim=True)]

    inputs = {"obs_0": torch.zeros(1, 4), "action_masks": torch.ones(1, 5)}
    path = made(tmp_path, act, [nn.Linear(9, 5)], inputs, ["discrete_actions"], discrete_action_output_shape=[[5]])
    assert convert(path)[1] == {"mask-differs"}


def test_memory_with_no_output_is_refused(tmp_path):
    inputs = {"obs_0": torch.zeros(1, 2), "recurrent_in": torch.zeros(1, 1, 2)}
    outputs = ["continuous_actions", GREEDY]
    path = made(
        tmp_path, lambda x, m: [x + m[:, 0], x - m[:, 0]], [], inputs, outputs, continuous_action_output_shape=[2]
    )
    with pytest.raises(MissingKeyError, match="do not pair up"):
        convert(path)


class Remembering(nn.Module):
    def forward(self, inputs, state, previous):
        return inputs[0].repeat(1, 2)[:, :6] + previous, None


def test_our_own_output_is_copied(tmp_path):
    policy = simple_policy([Discrete((6,))], network=Remembering(), initial_action=torch.zeros(6))
    bridge.convert(policy, tmp_path / "m.onnx", actions={"branches": [3, 2]})
    convert(tmp_path / "m.onnx")
    assert (tmp_path / "m.out.onnx").read_bytes() == (tmp_path / "m.onnx").read_bytes()


def test_our_own_output_takes_changes(tmp_path):
    path = tmp_path / "m.onnx"
    bridge.convert(simple_policy([Continuous(2, "head", squash=nn.Tanh()), Discrete((3, 2))]), path)
    file, codes = convert(path, observations=[{"shape": [1]}, {"shape": [3]}])
    x, given = normal(30, 4), {"epsilon": normal(30, 12, seed=1), "action_masks": np.tile([1, 0, 1, 1, 1], (30, 1))}
    got = file(x[:, :1], x[:, 1:], **given)
    assert not codes
    expected = File(path)(x, **given)
    for name in ("continuous_actions", GREEDY, CHOSEN):
        assert_close(got[name], expected[name])
    many = np.repeat(x[:1], 4000, 0)
    before, after = File(path)(many)["discrete_actions"], file(many[:, :1], many[:, 1:])["discrete_actions"]
    np.testing.assert_allclose(after.mean(0), before.mean(0), atol=0.06)
    assert "epsilon" not in convert(path, deterministic=True)[0].shapes


def test_our_flattened_branches_are_never_changed_in_silence(tmp_path):
    path, keys = tmp_path / "m.onnx", {"actions": {"branches": [3, 2]}}
    bridge.convert(simple_policy([Discrete((6,))]), path, **keys)
    with pytest.raises(InputError, match="convert the checkpoint"):
        convert(path, deterministic=True)
    bridge.convert(simple_policy([Discrete((6,), samples=False)]), path, **keys)
    assert "mask-differs" in convert(path, deterministic=True)[1]


def copied(path, folder):
    return shutil.copyfile(path, folder / path.name)


@needs_shared
@pytest.mark.parametrize("name", ["mla_forum_recipe", "mla_forum_recipe_float_constants", "mla_forum_recipe_opset9"])
def test_forum_recipe(name, tmp_path):
    path = copied(SHARED / "probes" / "sentis" / f"{name}.onnx", tmp_path)
    file, codes = convert(path)
    assert "greedy-only" in codes
    assert_clean(path)
    # onnxruntime refuses the recipe's Slice at opset 9.
    model = onnx.load(path)
    model.opset_import[0].version = 11
    onnx.save(model, path)
    assert_close(file(x := normal(5, 8))["continuous_actions"], original(path)(obs_0=x)[GREEDY])


@needs_shared
def test_unitys_format_2_branches(tmp_path):
    path = copied(UNITY / "discrete1vis0vec_2_3action_v1_0.onnx", tmp_path)
    file, _ = convert(path)
    x, masks = np.abs(normal(6, 3, 20, 21)) / 4, np.float32([[1, 1, 0, 1, 1], [0, 1, 1, 1, 0]] * 3)
    shares = np.exp(original(path)(visual_observation_0=x, action_masks=masks)["action"])
    expected = np.stack([shares[:, :2].argmax(1), shares[:, 2:].argmax(1)], 1)
    assert file(x, action_masks=masks)[CHOSEN].tolist() == expected.tolist()


@needs_shared
def test_unitys_format_2_hybrid(tmp_path):
    path = copied(UNITY / "hybrid0vis53vec_3c_2daction_v1_0.onnx", tmp_path)
    file, _ = convert(path)
    x = np.repeat(normal(1, 53) * 10, 4000, 0)
    drawn, got = original(path)(vector_observation=x, action_masks=np.ones((4000, 2), np.float32)), file(x)
    for statistic in (np.mean, np.std):
        expected = statistic(drawn["continuous_actions"], 0)
        np.testing.assert_allclose(statistic(got["continuous_actions"], 0), expected, atol=0.1)
    assert_drawn_from(file, x[:1], np.exp(drawn["discrete_actions"][0]))


@needs_shared
@pytest.mark.parametrize(
    "path",
    [
        UNITY / "continuous2vis8vec2action_v1_0.onnx",
        UNITY / "hybrid0vis8vec_2c_2_3d_v2_0.onnx",
        UNITY.parent / "deterContinuous2vis8vec2action_v2_0.onnx",
        SHARED / "public" / "onnx_mlagents_legacy" / "BadChessPlayer-704.onnx",
    ],
    ids=lambda path: path.stem,
)
def test_published_models_become_clean(path, tmp_path):
    assert convert(path := copied(path, tmp_path))[1] <= {"sensor-order-assumed", "memory-not-reset"}
    assert bridge.check(path.with_name(f"{path.stem}.out.onnx")).ok


def with_empty_inputs(folder, names):
    """A sampling model with masks and an empty memory. `names` gives the size of each sensor, 4 in all."""
    layer = nn.Linear(4, 5)

    def act(layer, *inputs):
        *sensors, masks = inputs
        mean, logits = layer(torch.cat([(x - 0.5).clamp(-5, 5) for x in sensors], 1)).split([2, 3], 1)
        return [mean + torch.randn_like(mean), (logits + (masks - 1) * 1e8).argmax(1, keepdim=True)]

    inputs = {name: torch.zeros(1, size) for name, size in names.items()} | {"action_masks": torch.ones(1, 3)}
    sizes = {"continuous_action_output_shape": [2], "discrete_action_output_shape": [[3]]}
    path = made(folder, act, [layer], inputs, ["continuous_actions", "discrete_actions"], **sizes)
    model = onnx.load(path)
    model.graph.input.append(onnx.helper.make_tensor_value_info("recurrent_in", onnx.TensorProto.FLOAT, ["n", 1, 0]))
    onnx.save(model, path)
    return path, layer


@pytest.mark.parametrize(
    ("sensors", "expected"),
    [({"obs_0": 4}, set()), ({"obs_0": 4, "obs_1": 0}, set()), ({"obs_0": 0, "obs_1": 4}, {"sensor-order-assumed"})],
)
def test_inputs_of_no_values_are_left_out_and_the_original_is_still_compared(sensors, expected, tmp_path):
    path, layer = with_empty_inputs(tmp_path, sensors)
    file, codes = convert(path)
    assert codes == expected
    assert set(file.shapes) == {"obs_0", "action_masks", "epsilon"}
    x = normal(6, 4)
    assert_close(file(x)[GREEDY], layer(torch.tensor(x) - 0.5)[:, :2])


def test_the_contracts_own_names_need_no_explaining(tmp_path):
    path, _ = with_empty_inputs(tmp_path, {"obs_0": 4})
    assert bridge.build(path).policy.facts == ()
