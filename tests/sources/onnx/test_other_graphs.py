"""Graphs of no known form, published files, and files that are not what they should be."""

import shutil

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import InputError, MissingKeyError
from tests.paths import ROOT, SHARED, needs_shared
from tests.policies import File
from tests.sources.onnx.playing import (
    CHOSEN,
    GREEDY,
    assert_close,
    assert_drawn_from,
    convert,
    export,
    normal,
    original,
    play,
)

KNOWN = {"normalizer": "none", "bounds": "none"}


def dense(folder, layer, outputs=("y",), act=lambda layer, x: layer(x), **options):
    return export(
        folder / "m.onnx", act, [layer], {"x": torch.zeros(1, 4, dtype=layer.weight.dtype)}, outputs, **options
    )


def test_meaning_is_never_taken_from_the_width(tmp_path):
    path = dense(tmp_path, layer := nn.Linear(4, 4))
    for actions in ({}, {"continuous": 2}):
        with pytest.raises(MissingKeyError, match="log-stds"):
            convert(path, actions=actions)
    source = {"outputs": "mean_log_std", "squash": "tanh", "normalizer": {"mean": [1, 2, 3, 4], "std": 2}}
    x = normal(5, 4)
    assert_close(convert(path, source)[0](x)[GREEDY], layer((torch.tensor(x) - torch.arange(1, 5)) / 2)[:, :2].tanh())


def test_named_mean_warns_of_a_squash_and_unread_outputs(tmp_path):
    path = dense(tmp_path, nn.Linear(4, 6), ["mu", "log_std", "extra"], lambda layer, x: layer(x).chunk(3, 1))
    file, codes = convert(path, KNOWN)
    assert codes == {"squash-assumed", "outputs-assumed"}
    assert file.shapes["epsilon"] == (2,)


def test_index_with_no_scores_warns_about_masks(tmp_path):
    path = dense(tmp_path, layer := nn.Linear(4, 1), act=lambda layer, x: (layer(x).sigmoid() * 3).long())
    with pytest.raises(MissingKeyError, match="branches"):
        convert(path)
    file, codes = convert(path, actions={"branches": [4]})
    assert "mask-fallback" in codes
    x = normal(30, 4) * 3
    assert file(x)[CHOSEN].tolist() == (layer(torch.tensor(x)).sigmoid() * 3).long().tolist()


def test_unnamed_states_are_asked_for(tmp_path):
    def step(core, x, h, c):
        y, (h, c) = core(x[None], (h, c))
        return y[0, :, :3], h, c

    core, inputs = nn.LSTM(4, 5, 2), {"x": torch.zeros(1, 4), "a": torch.zeros(2, 1, 5), "b": torch.zeros(2, 1, 5)}
    axes = {"x": {0: "n"}, "a": {1: "n"}, "b": {1: "n"}}
    path = export(tmp_path / "m.onnx", step, [core], inputs, ["action", "p", "q"], dynamic_axes=axes)
    with pytest.raises(MissingKeyError, match="may be a recurrent state"):
        convert(path)
    source = KNOWN | {"input_roles": {"a": "state", "b": "state"}}
    assert convert(path, source)[1] == {"state-assumed", "memory-not-reset"}
    file, codes = convert(path, source | {"outputs": ["actions", "state", "state"]})
    assert codes == {"memory-not-reset"}
    steps = normal(5, 3, 4)
    assert_close(play(file, steps, GREEDY), core(torch.tensor(steps))[0][..., :3])


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(("flag", "at_start"), [("is_init", 1.0), ("masks", 0.0)])
def test_an_episode_that_starts_from_another_state_than_zero_is_warned_of(flag, at_start, learned, tmp_path):
    initial = torch.randn(5) * learned

    def step(cell, x, h, given):
        starts = given if at_start else 1 - given
        h = cell(x, starts * initial + (1 - starts) * h)
        return h[:, :2], h

    cell, inputs = nn.GRUCell(4, 5), {"obs": torch.zeros(1, 4), "h_in": torch.zeros(1, 5), flag: torch.zeros(1, 1)}
    file, codes = convert(export(tmp_path / "m.onnx", step, [cell], inputs, ["action", "h_out"]), KNOWN)
    x = normal(1, 4)
    in_training, _ = step(cell, torch.tensor(x), torch.zeros(1, 5), torch.full((1, 1), at_start))
    acts_alike = np.allclose(file(x)[GREEDY], in_training.detach(), atol=1e-5)
    assert (acts_alike, "episode-start-differs" in codes) == (not learned, learned)


def test_mask_of_entities_is_not_held_at_one(tmp_path):
    inputs = {"x": torch.zeros(1, 4), "mask": torch.ones(1, 4)}
    path = export(tmp_path / "m.onnx", lambda layer, x, m: layer(x * m), [nn.Linear(4, 2)], inputs, ["action"])
    with pytest.raises(MissingKeyError, match="input_roles"):
        convert(path)
    assert set(convert(path, {"input_roles": {"mask": "observation"}})[0].shapes) == {"obs_0", "obs_1"}


def test_layout_is_read_from_the_convolution(tmp_path):
    net, inputs = nn.Sequential(nn.Conv2d(8, 2, 3), nn.Flatten()), {"x": torch.zeros(1, 8, 4, 3)}
    file, codes = convert(export(tmp_path / "m.onnx", lambda net, x: net(x - 0.5), [net], inputs, ["action"]), KNOWN)
    assert codes == {"pixel-range-assumed"}
    assert_close(file(x := normal(2, 8, 4, 3))[GREEDY], net(torch.tensor(x) - 0.5))
    flat = export(tmp_path / "flat.onnx", lambda f, x: f(x.flatten(1)), [nn.Linear(96, 2)], inputs, ["action"])
    assert "layout-assumed" in convert(flat)[1]


def test_noise_inside_the_network_is_refused(tmp_path):
    path = dense(tmp_path, nn.Linear(4, 2), ["action"], lambda layer, x: layer(x + torch.randn_like(x)))
    with pytest.raises(InputError) as caught:
        convert(path)
    assert caught.value.code == "random-operator"


def test_sampling_is_not_lost_behind_arithmetic(tmp_path):
    path = dense(tmp_path, nn.Linear(4, 3), ["action"], lambda layer, x: layer(x).softmax(1).multinomial(1) - 1.0)
    with pytest.raises(InputError) as caught:
        convert(path)
    assert caught.value.code == "random-operator"


@pytest.mark.parametrize("scale", [1.0, 0.7, -1.0])
def test_only_true_gumbel_noise_is_a_categorical_draw(scale, tmp_path):
    def act(layer, x):
        return (layer(x) - scale * (-torch.rand_like(layer(x)).log()).log()).argmax(1)

    path, x = dense(tmp_path, layer := nn.Linear(4, 3), ["action"], act), normal(1, 4)
    if scale == 1:
        assert_drawn_from(convert(path)[0], x, layer(torch.tensor(x))[0].softmax(0).detach())
    else:
        with pytest.raises(InputError, match="samples in a way"):
            convert(path)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_weights_of_other_precisions(tmp_path, dtype):
    layer = nn.Linear(4, 2).to(dtype)
    file, codes = convert(dense(tmp_path, layer, ["action"], lambda layer, x: layer(x).tanh()))
    assert_close(file(x := normal(5, 4))[GREEDY], layer.double()(torch.tensor(x).double()).tanh())
    assert "not-compared" not in codes


def test_nan_weights_are_named(tmp_path):
    layer = nn.Linear(4, 2)
    layer.weight.data[0, 0] = torch.nan
    with pytest.raises(InputError, match=r"holds NaN in .*weight: training diverged"):
        convert(dense(tmp_path, layer, ["action"]))


@pytest.mark.parametrize("way", ["beside", "parent", "absolute", "link"])
def test_side_weights_come_only_from_the_models_folder(way, tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = dense(folder, layer := nn.Linear(4, 2), ["action"])
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    if way == "beside":
        assert_close(convert(path)[0](x := normal(3, 4))[GREEDY], layer(torch.tensor(x)))
        return
    outside = (folder / "w.bin").rename(tmp_path / "w.bin")
    if way == "link":
        (folder / "w.bin").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = {"parent": "../w.bin", "absolute": str(outside), "link": "w.bin"}[way]
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError) as caught:
        convert(path)
    assert caught.value.code == "unsafe-path"


class Attention(nn.Module):
    def forward(self, x):
        rows = x.reshape(-1, 80, 48)
        return ((rows @ rows.transpose(1, 2) / 48).softmax(2) @ rows).mean(1)[:, :2]


def test_attention_converts_for_every_runtime(tmp_path):
    path = export(tmp_path / "m.onnx", lambda f, x: f(x), [Attention()], {"x": torch.zeros(1, 3840)}, ["action"])
    result = bridge.convert(path, tmp_path / "out.onnx")
    assert len(result.runtimes) == 7
    assert_close(File(result.output)(x := normal(3, 3840))[GREEDY], Attention()(torch.tensor(x)))


def test_unknown_operator_names_its_layer(tmp_path):
    path = dense(tmp_path, nn.Linear(4, 4), ["action"], lambda layer, x: layer(x).reshape(-1, 2, 2).det())
    with pytest.raises(InputError, match="Det in layer '/Det' has no portable form"):
        convert(path)


def test_example_profile(tmp_path):
    result = bridge.convert(ROOT / "configs" / "onnx.yaml", tmp_path / "m.onnx")
    assert not result.findings
    x = normal(5, 8) * 3
    output = original(result.checkpoint)(obs=x, state_ins=np.ones(1, np.float32))["output"]
    assert_close(File(result.output)(x)[GREEDY], output[:, :2].clip(-1, 1))


@needs_shared
def test_published_gaussian(tmp_path):
    path = shutil.copyfile(SHARED / "public" / "onnx_rllib_gaussian" / "model.onnx", tmp_path / "m.onnx")
    expected = original(path)(obs=(x := normal(7, 48)), state_ins=np.ones(1, np.float32))["output"]
    assert_close(convert(path, actions={"continuous": 2})[0](x)[GREEDY], expected[:, :2])


@needs_shared
@pytest.mark.parametrize(
    ("name", "states"), [("ibc_0", ["state_ins", "seq_lens"]), ("recurrent_ibc_0", ["state_in_0", "state_in_1"])]
)
def test_published_lstm(name, states, tmp_path):
    path = shutil.copyfile(SHARED / "public" / "onnx_rllib_lstm" / f"{name}.onnx", tmp_path / "m.onnx")
    (file, _), run, steps = convert(path, actions={"branches": [7]}), original(path), normal(8, 4, 116)
    feed = {"seq_lens": np.ones(4, np.float32)} | {name: np.zeros((4, 128), np.float32) for name in states}
    for x, chosen, memory in zip(
        steps, play(file, steps[:, :3], CHOSEN), play(file, steps, "recurrent_out"), strict=True
    ):
        logits, *after = run(obs=x, **feed).values()
        feed |= dict(zip(states, after, strict=True))
        assert chosen[:, 0].tolist() == logits[:3].argmax(1).tolist()
        assert_close(memory[:, 0], np.concatenate(after, 1))


@pytest.mark.parametrize(
    ("answers", "branches"),
    [
        ({"outputs": {"y": "mean_log_std"}, "squash": "tanh"}, []),
        ({"outputs": {"y": "logits"}, "squash": "none"}, [4]),
    ],
)
def test_unnamed_outputs_and_states_are_asked_for_in_one_round(answers, branches, tmp_path):
    def step(cell, x, a):
        return cell(x, a)[:, :4], cell(x, a)

    inputs = {"x": torch.zeros(1, 3), "a": torch.zeros(1, 5)}
    path = export(tmp_path / "m.onnx", step, [nn.GRUCell(3, 5)], inputs, ["y", "z"])
    with pytest.raises(MissingKeyError) as asked:
        convert(path)
    assert set(asked.value.keys) == {"source.input_roles", "source.outputs", "source.squash", "actions.branches"}
    file, _ = convert(path, answers | {"input_roles": {"a": "state"}}, actions={"branches": branches})
    assert "recurrent_in" in file.shapes
