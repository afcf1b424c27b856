"""Fresh exports by TorchRL's `export_onnx_policy`, against the policy itself."""

import warnings

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torchrl import modules
from torchrl.data import OneHot
from torchrl.envs.utils import ExplorationType, set_exploration_type

from tests.sources.onnx.playing import CHOSEN, GREEDY, assert_close, assert_drawn_from, convert, normal, play


def export(folder, policy, example, exploration=ExplorationType.DETERMINISTIC, **options):
    with set_exploration_type(exploration), modules.set_recurrent_mode(False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return modules.export_onnx_policy(policy.eval(), folder / "m.onnx", TensorDict(example), **options)


def run(policy, **values):
    with set_exploration_type(ExplorationType.DETERMINISTIC), modules.set_recurrent_mode(False), torch.no_grad():
        return policy(TensorDict(values, [len(values["observation"])]))


def gaussian_actor(size, key="observation"):
    net = TensorDictModule(nn.Sequential(nn.Linear(size, 4), NormalParamExtractor()), [key], ["loc", "scale"])
    bounds = {"low": torch.tensor([-2.0, 0.0]), "high": torch.tensor([2.0, 1.0])}
    return modules.ProbabilisticActor(
        net, ["loc", "scale"], distribution_class=modules.TanhNormal, distribution_kwargs=bounds
    )


def test_action_is_preferred_to_its_unsquashed_mean(tmp_path):
    policy = gaussian_actor(5)
    file, _ = convert(export(tmp_path, policy, {"observation": torch.zeros(5)}, out_keys=["action", "loc", "scale"]))
    assert_close(file(x := normal(7, 5) * 3)[GREEDY], run(policy, observation=torch.tensor(x))["action"])


def test_sampled_export_keeps_its_distribution(tmp_path):
    policy = gaussian_actor(5)
    file, _ = convert(export(tmp_path, policy, {"observation": torch.zeros(5)}, ExplorationType.RANDOM))
    x, noise = normal(7, 5), normal(7, 2, seed=1)
    step, got = run(policy, observation=torch.tensor(x)), file(x, epsilon=noise)
    assert_close(got[GREEDY], step["action"])
    squashed = np.tanh(step["loc"].numpy() + noise * step["scale"].numpy())
    assert_close(got["continuous_actions"], squashed * [2, 0.5] + [0, 0.5])


@pytest.mark.parametrize(
    ("kind", "states"), [(modules.LSTMModule, ["recurrent_state_h", "recurrent_state_c"]), (modules.GRUModule, ["rs"])]
)
def test_memory(kind, states, tmp_path):
    keys = {"in_keys": ["observation", *states, "is_init"], "out_keys": ["features", *(("next", s) for s in states)]}
    policy = TensorDictSequential(
        kind(input_size=5, hidden_size=6, num_layers=2, **keys), gaussian_actor(6, "features")
    )
    example = {"observation": torch.zeros(5), "is_init": torch.zeros(1, dtype=torch.bool)}
    file, codes = convert(export(tmp_path, policy, example | {name: torch.zeros(2, 6) for name in states}))
    assert codes == {"normalizer-unrecorded", "memory-not-reset"}
    steps, memory = normal(5, 3, 5), {name: torch.zeros(3, 2, 6) for name in states}
    for index, got in enumerate(play(file, steps, GREEDY)):
        step = run(policy, observation=torch.tensor(steps[index]), is_init=torch.full((3, 1), index == 0), **memory)
        memory = {name: step["next", name] for name in states}
        assert_close(got, step["action"])


def test_one_hot_action_from_a_grey_image(tmp_path):
    net = nn.Sequential(nn.Conv2d(1, 2, 3, bias=False), nn.Flatten(-3), nn.Linear(24, 4, bias=False))
    policy = modules.QValueActor(net, spec=OneHot(4))
    file, _ = convert(export(tmp_path, policy, {"observation": torch.zeros(1, 5, 6)}))
    expected = run(policy, observation=torch.tensor(x := normal(20, 1, 5, 6)))["action"].argmax(1)
    assert file(x)[CHOSEN][:, 0].tolist() == expected.tolist()


def test_sampled_one_hot_keeps_its_logits(tmp_path):
    net = TensorDictModule(nn.Linear(5, 4), ["observation"], ["logits"])
    policy = modules.ProbabilisticActor(net, ["logits"], distribution_class=modules.OneHotCategorical)
    file, _ = convert(export(tmp_path, policy, {"observation": torch.zeros(5)}, ExplorationType.RANDOM))
    logits = run(policy, observation=torch.tensor(x := normal(30, 5)))["logits"]
    assert_drawn_from(file, x[:1], logits[0].softmax(0))
    got = file(x, action_masks=np.tile([0, 1, 1, 1], (30, 1)))[CHOSEN][:, 0]
    assert got.tolist() == (logits[:, 1:].argmax(1) + 1).tolist()


def test_masked_categorical(tmp_path):
    net = TensorDictModule(nn.Linear(5, 4), ["observation"], ["logits"])
    keys = {"logits": "logits", "mask": "action_mask"}
    policy = modules.ProbabilisticActor(net, keys, distribution_class=modules.MaskedCategorical)
    example = {"observation": torch.zeros(5), "action_mask": torch.ones(4, dtype=torch.bool)}
    file, codes = convert(export(tmp_path, policy, example, ExplorationType.RANDOM))
    assert codes == {"normalizer-unrecorded"}
    x, masks = normal(30, 5), (normal(30, 4, seed=1) > 0) | np.eye(4, dtype=bool)[0]
    step = run(policy, observation=torch.tensor(x), action_mask=torch.tensor(masks))
    assert file(x, action_masks=masks)[CHOSEN][:, 0].tolist() == step["action"].tolist()
    assert_drawn_from(file, x[:1], step["logits"][0].softmax(0))
