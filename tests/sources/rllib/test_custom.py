"""The user's own models, from a factory or alive, and what is refused by name."""

import copy
import threading
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple

import bridge
from bridge.errors import CheckError, InputError, MissingKeyError, UnsupportedError
from tests.sources.rllib.own_models import (
    Adventurous,
    Contrary,
    DefaultPPOTorchRLModule,
    Doubled,
    Gated,
    Joined,
    Ordered,
    Remembering,
    Secretive,
    Skip,
    SoftCatalog,
)
from tests.sources.rllib.playing import assert_plays, codes
from tests.sources.rllib.training import BOUNDED, box, play_and_save, scramble

# isort: split
from ray.rllib.algorithms.bc.torch.default_bc_torch_rl_module import DefaultBCTorchRLModule
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchCategorical,
    TorchDiagGaussian,
    TorchMultiCategorical,
    TorchMultiDistribution,
    TorchSquashedGaussian,
)
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec

MODELS = Path(__file__).parent / "own_models.py"
PAIR, KEYED = Tuple([box(2), box(3)]), Dict({"gate": box(2), "body": box(3)})
UNSORTED = Dict(OrderedDict(velocity=box(2), goal=box(3)))
LSTM = {"use_lstm": True, "lstm_cell_size": 5}
SKIP = {"custom_model": Skip, "custom_model_config": {"gain": 0.5}}
DQN = {"num_atoms": 1, "dueling": True, "double_q": True, "epsilon": 0.1}

CUSTOM = {
    "dict": ("Gated", "PPO", "new", KEYED, BOUNDED, {"width": 6}, {"module": RLModuleSpec(Gated)}),
    "subclass": (
        "Doubled",
        "PPO",
        "new",
        PAIR,
        BOUNDED,
        LSTM,
        {"module": RLModuleSpec(Doubled), "connectors": lambda: [FlattenObservations(), MeanStdFilter()]},
    ),
    "filtered": (
        "Skip",
        "PPO",
        "old",
        PAIR,
        Tuple([BOUNDED, Discrete(3)]),
        SKIP,
        {"observation_filter": "MeanStdFilter"},
    ),
    "dict in its own order": ("Joined", "PPO", "new", UNSORTED, BOUNDED, {}, {"module": RLModuleSpec(Joined)}),
    "old dict in its own order": (
        "Ordered",
        "PPO",
        "old",
        Dict(OrderedDict(z=box(2), a=box(2))),
        BOUNDED,
        {"custom_model": Ordered},
        {},
    ),
    "catalog": ("SoftCatalog", "PPO", "new", box(3), BOUNDED, {}, {"module": RLModuleSpec(catalog_class=SoftCatalog)}),
    "module and catalog": (
        "Doubled",
        "PPO",
        "new",
        box(3),
        BOUNDED,
        {},
        {"module": RLModuleSpec(Doubled, catalog_class=SoftCatalog)},
    ),
    "in an lstm": ("Skip", "PPO", "old", PAIR, BOUNDED, SKIP | LSTM, {}),
    "in dqn": ("Skip", "DQN", "old", PAIR, Discrete(5), SKIP, {}),
    "recurrent": ("Remembering", "PPO", "old", PAIR, BOUNDED, {"custom_model": Remembering}, {}),
}
REFUSED = {
    "Secretive": ("new", BOUNDED, {}, {"connectors": lambda: [Secretive()]}),
    "earlier rewards": (
        "new",
        Discrete(3),
        {},
        {"connectors": lambda: [PrevActionsPrevRewards(), FlattenObservations()]},
    ),
    "lstm_use_prev_reward": ("old", BOUNDED, {"lstm_use_prev_reward": True, **LSTM}, {}),
    "use_attention": ("old", BOUNDED, {"use_attention": True}, {}),
    "Box of whole numbers": ("old", box(2, low=0, high=3, dtype=np.int32), {}, {}),
}


@pytest.mark.parametrize("name", CUSTOM)
def test_a_custom_model_converts_once_its_class_is_named(name, tmp_path):
    kind, *arguments, settings = CUSTOM[name]
    episode = play_and_save(tmp_path / "saved", *arguments, **settings)
    with pytest.raises(MissingKeyError, match=rf"(?s)custom model.*factory: my_model.py:{kind}"):
        bridge.build(tmp_path / "saved")
    assert_plays(tmp_path / "saved", episode, tmp_path, source={"factory": f"{MODELS}:{kind}"})


def test_a_factory_with_other_weights_is_refused(tmp_path):
    play_and_save(tmp_path, "PPO", "old", PAIR, BOUNDED, SKIP)
    with pytest.raises(InputError, match=r"Unexpected in the file: near\.weight"):
        bridge.build(tmp_path, source={"factory": f"{MODELS}:Remembering"})


def test_a_module_that_is_built_without_its_catalog_is_refused(tmp_path):
    spec = RLModuleSpec(catalog_class=SoftCatalog)
    play_and_save(tmp_path / "saved", "PPO", "new", box(3), BOUNDED, module=spec)
    (tmp_path / "make.py").write_text(
        f"from {DefaultPPOTorchRLModule.__module__} import *\n"
        "def make(**options): return DefaultPPOTorchRLModule(**options)"
    )
    with pytest.raises(InputError, match="trained with the catalog SoftCatalog"):
        bridge.build(tmp_path / "saved", source={"factory": f"{tmp_path}/make.py:make"})


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_rebuilt_is_refused_by_name(name, tmp_path):
    stack, acted, model, settings = REFUSED[name]
    play_and_save(tmp_path, "PPO", stack, box(3), acted, model, **settings)
    with pytest.raises(UnsupportedError, match=name):
        bridge.build(tmp_path)


def module(kind, observed, acted, **model):
    built = kind(observation_space=observed, action_space=acted, model_config={"fcnet_hiddens": [7, 6], **model})
    built.set_state(scramble(built.get_state()))
    return built


LIVE = {
    "lstm": lambda: module(DefaultPPOTorchRLModule, box(4), Tuple([MultiDiscrete([3, 2]), BOUNDED]), **LSTM),
    "sac": lambda: module(DefaultSACTorchRLModule, box(4), BOUNDED, twin_q=False),
    "dqn": lambda: module(DefaultDQNTorchRLModule, box(4), Discrete(5), **DQN),
    "bc": lambda: module(DefaultBCTorchRLModule, box(4), BOUNDED, head_fcnet_hiddens=[3]),
    "own": lambda: module(Gated, KEYED, BOUNDED, width=5),
    "dict in its own order": lambda: module(Joined, UNSORTED, BOUNDED),
    "lock and open bound": lambda: module(Gated, KEYED, BOUNDED, width=5, lock=threading.Lock()),
    "subclass": lambda: module(Doubled, box(4), Dict({"b": BOUNDED, "a": Discrete(3)}), **LSTM),
}


@pytest.mark.parametrize("name", LIVE)
def test_a_live_module_converts_and_is_left_as_it_was(name, tmp_path):
    live = LIVE[name]().train()
    before, numbers = copy.deepcopy(live.state_dict()), torch.get_rng_state()
    result = bridge.convert(live, tmp_path / "model.onnx")
    assert "filter-unrecorded" in codes(result)
    assert bridge.build(live).policy.reference is not None
    assert all(part.training for part in live.modules()) and torch.equal(torch.get_rng_state(), numbers)
    torch.testing.assert_close(live.state_dict(), before, rtol=0, atol=0)


def test_a_stock_module_that_was_tampered_with_fails_its_parity_check(tmp_path):
    live = module(DefaultPPOTorchRLModule, box(4), BOUNDED)
    live.encoder.encoder.net.mlp[1] = torch.nn.ReLU()
    with pytest.raises(CheckError, match="the original model"):
        bridge.convert(live, tmp_path / "model.onnx")


def test_a_multi_module_needs_a_policy():
    def spec(size):
        return RLModuleSpec(DefaultPPOTorchRLModule, box(size), Discrete(2), model_config={"fcnet_hiddens": [3]})

    live = MultiRLModuleSpec(rl_module_specs={"left": spec(3), "right": spec(5)}).build()
    with pytest.raises(MissingKeyError, match="left, right"):
        bridge.build(live)
    assert bridge.build(live, policy="right").policy.inputs[0].shape == (5,)


class Narrow(TorchDiagGaussian):
    @classmethod
    def from_logits(cls, logits, **kwargs):
        mean, log_std = logits.chunk(2, -1)
        return cls(mean, log_std.exp() / 10)


def beside_a_choice(child):
    return TorchMultiDistribution.get_partial_dist_cls(
        child_distribution_cls_struct=(TorchCategorical, child), input_lens=(2, 2)
    )


HYBRID = Tuple([Discrete(2), box(1)])
COLD = TorchMultiCategorical.get_partial_dist_cls(input_lens=[2, 2], temperatures=[0.1, 0.1])
# By words of the refusal: the action space, and the distributions of inference and of exploration.
OTHER_SAMPLES = {
    "low=0": (BOUNDED, TorchSquashedGaussian.get_partial_dist_cls(low=0.0), None),
    "temperatures=": (MultiDiscrete([2, 2]), COLD, None),
    "TorchSquashedGaussian inside": (HYBRID, beside_a_choice(TorchSquashedGaussian), None),
    "Narrow,": (HYBRID, beside_a_choice(Narrow), None),
    "Narrow, which": (BOUNDED, TorchDiagGaussian, Narrow),
    "TorchSquashedGaussian in training": (BOUNDED, TorchDiagGaussian, TorchSquashedGaussian),
}


def with_distributions(words):
    acted, inference, exploration = OTHER_SAMPLES[words]

    class Own(Gated):
        def get_inference_action_dist_cls(self):
            return inference

        def get_exploration_action_dist_cls(self):
            return exploration or inference

    return module(Own, KEYED, acted, width=5)


@pytest.mark.parametrize("words", OTHER_SAMPLES)
def test_a_distribution_that_samples_in_another_way_is_refused(words):
    with pytest.raises(UnsupportedError, match=words):
        bridge.build(with_distributions(words))


@pytest.mark.parametrize("words", ["temperatures=", "Narrow, which", "TorchSquashedGaussian in training"])
def test_other_samples_do_not_matter_to_a_deterministic_model(tmp_path, words):
    """A live module's conversion is compared with RLlib's own greedy action."""
    result = bridge.convert(with_distributions(words), tmp_path / "m.onnx", deterministic=True)
    assert result.ok and "exploration-left-out" not in {finding.code for finding in result.findings}


@pytest.mark.parametrize("words", ["low=0", "TorchSquashedGaussian inside"])
def test_another_greedy_action_is_refused_for_a_deterministic_model_too(words):
    with pytest.raises(UnsupportedError, match=words):
        bridge.build(with_distributions(words), deterministic=True)


def test_a_saved_module_that_explores_with_other_parameters_is_warned_of(tmp_path):
    play_and_save(tmp_path, "PPO", "new", KEYED, BOUNDED, {"width": 6}, module=RLModuleSpec(Adventurous))
    source = {"factory": f"{MODELS}:Adventurous"}
    (finding,) = bridge.build(tmp_path, source=source).policy.findings
    assert finding.code == "exploration-left-out"
    assert "Adventurous.forward_exploration gives another distribution" in finding.message
    assert not bridge.build(tmp_path, source=source, deterministic=True).policy.findings


# By name: what exploration returns, from inference's logits and the step; and words of the warning, if one is due.
EXPLORATIONS = {
    "same": (lambda logits, t: {"action_dist_inputs": logits, "vf_preds": logits[:, 0]}, None),
    "same odds": (lambda logits, t: {"action_dist_inputs": logits.log_softmax(1)}, None),
    "temperature": (lambda logits, t: {"action_dist_inputs": logits / 2}, "another distribution"),
    "annealed": (lambda logits, t: {"action_dist_inputs": logits / (1 + 0.99**t)}, "another distribution"),
    "noise": (lambda logits, t: {"action_dist_inputs": logits + torch.randn_like(logits)}, "another distribution"),
    "own actions": (lambda logits, t: {"action_dist_inputs": logits, "actions": logits.argmax(1)}, "its own actions"),
    "fails": (lambda logits, t: {}["critic"], "could not be compared"),
}


@pytest.mark.parametrize("name", EXPLORATIONS)
def test_exploration_is_warned_of_only_where_it_differs_from_inference(name):
    explore, words = EXPLORATIONS[name]

    class Own(Gated):
        def _forward_exploration(self, batch, t, **kwargs):
            return explore(self._forward(batch)["action_dist_inputs"], t)

    findings = bridge.build(module(Own, KEYED, Discrete(4), width=5)).policy.findings
    messages = [finding.message for finding in findings if finding.code == "exploration-left-out"]
    assert [words in message for message in messages] == ([True] if words else [])


def test_arguments_for_a_live_module_are_warned_of():
    live = module(Gated, KEYED, BOUNDED, width=5)
    assert "arguments-unused" not in codes(bridge.build(live).policy)
    assert "arguments-unused" in codes(bridge.build(live, source={"args": [3]}).policy)


def test_a_saved_dqn_module_that_does_not_take_its_best_q_value_is_refused(tmp_path):
    play_and_save(tmp_path, "DQN", "new", box(3), Discrete(4), module=RLModuleSpec(Contrary))
    with pytest.raises(UnsupportedError, match=r"Contrary\.forward_inference takes other actions"):
        bridge.build(tmp_path, source={"factory": f"{MODELS}:Contrary"})


@pytest.mark.parametrize(
    ("stock", "acted", "model"),
    [(DefaultSACTorchRLModule, BOUNDED, {"twin_q": False}), (DefaultDQNTorchRLModule, Discrete(5), DQN)],
)
def test_a_subclass_with_rllibs_own_passes_is_not_warned_of(stock, acted, model):
    class Own(stock):
        pass

    assert "exploration-left-out" not in codes(bridge.build(module(Own, box(4), acted, **model)).policy)
