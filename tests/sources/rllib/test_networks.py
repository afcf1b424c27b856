"""Checkpoints that RLlib saves here, against the actions that it sent to its environment."""

import os
from collections import OrderedDict

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tests.policies import File
from tests.sources.rllib.playing import assert_plays, codes
from tests.sources.rllib.training import BOUNDED, box, image, play_and_save

# isort: split
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule

NESTED = Dict({"b": Tuple([box(2), MultiDiscrete([2, 3])]), "a": Discrete(3), "c": box(3)})
HYBRID = Tuple([Discrete(3), BOUNDED, MultiDiscrete([2, 3])])
NAMED = Dict({"turn": BOUNDED, "fire": Discrete(2), "aim": box(1)})
LSTM = {"use_lstm": True, "lstm_cell_size": 5}
CONV = {"conv_filters": [[4, [3, 2], 2], [5, [4, 3], 1]]}
FILTER = {"observation_filter": "MeanStdFilter"}
CURIOSITY = {"type": "Curiosity", "feature_dim": 4, "sub_exploration": {"type": "StochasticSampling"}}
PRELU = {f"{kind}_activation": "PReLU" for kind in ("fcnet", "conv", "post_fcnet")}
ACTOR = {"policy_model_config": {"fcnet_hiddens": [5, 4], "fcnet_activation": "elu"}}

# Algorithm, observation space, action space, model config, other settings.
NEW = {
    "layer norm": (
        "PPO",
        box(5),
        BOUNDED,
        {"fcnet_use_layernorm": True, "head_fcnet_use_layernorm": True, "head_fcnet_hiddens": [4, 4]},
        {},
    ),
    "prelu": (
        "PPO",
        box(3),
        BOUNDED,
        {"fcnet_use_layernorm": True, "head_fcnet_hiddens": [4], "head_fcnet_activation": "PReLU", **PRELU},
        {},
    ),
    "prelu convolutions": ("PPO", image(7, 6, 3), BOUNDED, CONV | PRELU, {}),
    "many layers": ("PPO", box(3), BOUNDED, {"fcnet_hiddens": [4] * 7, "fcnet_activation": torch.nn.Softsign}, {}),
    "no activation": ("IMPALA", box(3), BOUNDED, {"fcnet_activation": None, "log_std_clip_param": 0.1}, {}),
    "free log std": ("APPO", box(3), box(2), {"free_log_std": True, "log_std_clip_param": 0.05}, {}),
    "clipped": ("PPO", box(3), BOUNDED, {}, {"normalize_actions": False, "clip_actions": True}),
    "half bounded": ("PPO", box(3), box(2, low=0), {}, {"clip_actions": True}),
    "hybrid": ("PPO", box(3), HYBRID, {"log_std_clip_param": 0.01}, {}),
    "named actions": ("PPO", box(3), NAMED, LSTM, {}),
    "flattened then filtered": (
        "PPO",
        NESTED,
        BOUNDED,
        {},
        {"connectors": lambda: [FlattenObservations(), MeanStdFilter(clip_by_value=1.0)]},
    ),
    "filtered then flattened": (
        "PPO",
        box(2, 3),
        BOUNDED,
        {},
        {"connectors": lambda: [MeanStdFilter(de_mean_to_zero=False), FlattenObservations()]},
    ),
    "dropped key": (
        "PPO",
        NESTED,
        BOUNDED,
        {},
        {"connectors": lambda: [FlattenObservations(NESTED, keys_to_remove=["a"])]},
    ),
    "empty box": ("PPO", Tuple([box(3), box(0)]), BOUNDED, {}, {"connectors": lambda: [FlattenObservations()]}),
    "lone choice": ("PPO", Discrete(5), BOUNDED, {}, {"connectors": lambda: [FlattenObservations()]}),
    "previous action": (
        "PPO",
        box(3),
        Discrete(4),
        LSTM,
        {"connectors": lambda: [PrevActionsPrevRewards(n_prev_rewards=0), FlattenObservations()]},
    ),
    "frames": ("PPO", image(6, 5, 1), BOUNDED, CONV, {"connectors": lambda: [FrameStackingEnvToModule(num_frames=3)]}),
    "valid padding": (
        "PPO",
        image(9, 8, 2),
        BOUNDED,
        {"conv_filters": [[3, 3, [2, 1], "valid"], [4, 2, 2]], **LSTM},
        {},
    ),
    "cropping stride": ("PPO", image(12, 11, 1), BOUNDED, {"conv_filters": [[3, 1, 4]], "conv_activation": "tanh"}, {}),
    "default filters": ("PPO", image(10, 10, 3), BOUNDED, {}, {"connectors": lambda: [MeanStdFilter()]}),
    "sac": ("SAC", box(4), BOUNDED, {"head_fcnet_hiddens": [3]}, {}),
    "discrete sac": ("SAC", box(4), Discrete(4), {}, {}),
    "tqc": ("TQC", box(4), BOUNDED, {}, {}),
    "dqn": ("DQN", box(4), Discrete(6), LSTM, {}),
    "distributional": ("DQN", box(4), Discrete(6), {"head_fcnet_hiddens": [5]}, {"num_atoms": 5, "v_min": -2.0}),
}
OLD = {
    "post layers": ("PPO", NESTED, HYBRID, {"post_fcnet_hiddens": [4], "fcnet_activation": "swish"}, FILTER),
    "prelu": ("PPO", Tuple([box(3), image(7, 6, 3)]), BOUNDED, {"post_fcnet_hiddens": [5], **CONV, **PRELU}, {}),
    "only post layers": ("IMPALA", box(3), NAMED, {"fcnet_hiddens": [], "post_fcnet_hiddens": [4]}, {}),
    "no final linear": ("APPO", box(3), BOUNDED, {"no_final_linear": True}, {"normalize_actions": False}),
    "free log std": ("PPO", box(3), BOUNDED, {"free_log_std": True}, {}),
    "free log std in a tuple": ("PPO", box(3), Tuple([BOUNDED, box(1)]), {"free_log_std": True}, {}),
    "half bounded": ("PPO", box(3), box(2, low=0), {}, {"clip_actions": True}),
    "lone choice": ("PPO", MultiDiscrete([3, 4]), BOUNDED, {}, FILTER),
    "empty boxes": ("PPO", Tuple([box(0), box(3)]), Tuple([box(0), Discrete(3)]), {}, FILTER),
    "unsorted dict with a table": ("PPO", Dict(OrderedDict(z=box(2, 2), a=box(2, 2))), BOUNDED, {}, {}),
    "switches": ("PPO", Tuple([MultiBinary(3), box(2)]), BOUNDED, {}, {}),
    "table": ("PPO", box(3, 2), BOUNDED, {}, FILTER),
    "128 values": ("PPO", box(128, low=0, high=255), BOUNDED, {}, FILTER),
    "128 values, no preprocessor": ("PPO", box(128), BOUNDED, {}, {"preprocessor_pref": None}),
    "no preprocessors": (
        "PPO",
        NESTED,
        BOUNDED,
        {"_disable_preprocessor_api": True},
        {"_disable_preprocessor_api": True},
    ),
    "previous action": ("PPO", box(3), BOUNDED, {"lstm_use_prev_action": True, **LSTM}, {}),
    "vision": ("PPO", image(7, 6, 3), BOUNDED, {"post_fcnet_hiddens": [5, 4], **CONV}, {}),
    "default filters": ("PPO", box(42, 42, 1, low=0, high=255, dtype=np.uint8), Discrete(5), {}, {}),
    "vision and lstm": ("PPO", image(9, 8, 2), BOUNDED, CONV | LSTM, {}),
    "image and vectors": (
        "PPO",
        Tuple([box(3), image(9, 8, 2), box(2, 2)]),
        BOUNDED,
        {"post_fcnet_hiddens": [5], **CONV},
        FILTER,
    ),
    "image, vector and lstm": ("PPO", Dict({"eye": image(9, 8, 2), "arm": box(3)}), BOUNDED, CONV | LSTM, {}),
    "sac": ("SAC", Tuple([box(2), box(3)]), BOUNDED, {}, ACTOR),
    "sac unsquashed": ("SAC", box(4), BOUNDED, {}, {"normalize_actions": False, **ACTOR}),
    "discrete sac": ("SAC", image(7, 6, 3), Discrete(4), CONV, ACTOR),
    "distributional": ("DQN", box(4), Discrete(6), {}, {"num_atoms": 5}),
    "noisy": ("DQN", box(4), Discrete(6), {}, {"num_atoms": 3, "noisy": True, "dueling": False}),
    "no q layers": ("DQN", box(4), Discrete(6), {}, {"hiddens": [], "dueling": False}),
    "dqn vision": ("DQN", image(7, 6, 3), Discrete(6), CONV, {}),
    "curiosity": ("PPO", box(4), MultiDiscrete([3, 2]), {}, {"exploration_config": CURIOSITY}),
    "parameter noise": ("DQN", box(4), Discrete(6), {}, {"exploration_config": {"type": "ParameterNoise"}}),
}


@pytest.mark.parametrize(("stack", "name"), [*(("new", name) for name in NEW), *(("old", name) for name in OLD)])
def test_the_model_acts_as_rllib_does(stack, name, tmp_path):
    algorithm, observed, acted, model, settings = (NEW if stack == "new" else OLD)[name]
    episode = play_and_save(tmp_path / "saved", algorithm, stack, observed, acted, model, **settings)
    assert_plays(tmp_path / "saved", episode, tmp_path, target="3.0.0")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RLLIB_SEEDS", "6"))))
def test_a_random_configuration_acts_as_rllib_does(seed, tmp_path):
    random, stack = np.random.default_rng(seed), ("new", "old")[seed % 2]

    def pick(*options):
        return options[random.integers(len(options))]

    def widths(least):
        return random.integers(3, 9, random.integers(least, 3)).tolist()

    head = "head_fcnet" if stack == "new" else "post_fcnet"
    model = {"fcnet_hiddens": widths(1), f"{head}_hiddens": widths(0), "vf_share_layers": pick(True, False)}
    model |= {f"{kind}_activation": pick("relu", "tanh", "elu", "swish", "GELU", "linear") for kind in ("fcnet", head)}
    settings = {"normalize_actions": pick(True, False), "clip_actions": pick(True, False)}
    filtered = pick(True, False)
    if stack == "new":
        settings["connectors"] = lambda: [FlattenObservations(), *[MeanStdFilter()] * filtered]
    elif filtered:
        settings |= FILTER
    spaces = pick(box(4), NESTED, Tuple([box(2), box(5)])), pick(BOUNDED, HYBRID, NAMED, MultiDiscrete([3, 2, 4]))
    algorithm = pick("PPO", "APPO", "IMPALA")
    episode = play_and_save(tmp_path / "saved", algorithm, stack, *spaces, model | pick({}, LSTM), **settings)
    assert_plays(tmp_path / "saved", episode, tmp_path)


def test_an_ordered_dict_keeps_its_order_on_the_old_stack(tmp_path):
    class Ordered(Dict):
        def sample(self):
            return OrderedDict(super().sample())

    space = Ordered(OrderedDict(z=box(2), a=box(3)))
    episode = play_and_save(tmp_path / "saved", "PPO", "old", space, BOUNDED, **FILTER)
    assert codes(assert_plays(tmp_path / "saved", episode, tmp_path)) == []


def test_an_unsorted_dict_of_equal_sizes_is_warned_about(tmp_path):
    episode = play_and_save(tmp_path / "saved", "PPO", "old", Dict(OrderedDict(z=box(2), a=box(2))), BOUNDED)
    assert codes(assert_plays(tmp_path / "saved", episode, tmp_path)) == ["dict-order-assumed"]


class Steady(Box):
    """Most values never change, so a filter divides them by 1e-6."""

    def sample(self):
        return np.concatenate([super().sample()[:2], np.ones(10, np.float32)])


@pytest.mark.parametrize("stack", ["old", "new"])
def test_constant_observations_of_the_users_own_space_give_finite_actions(stack, tmp_path):
    settings = FILTER if stack == "old" else {"connectors": lambda: [MeanStdFilter()]}
    spaces = Steady(-np.inf, np.inf, (12,)), box(6)
    episode = play_and_save(tmp_path / "saved", "PPO", stack, *spaces, {"fcnet_activation": "relu"}, **settings)
    result = assert_plays(tmp_path / "saved", episode, tmp_path)
    assert np.isfinite(File(result.output)(np.random.default_rng(0).normal(size=(20, 12)))["continuous_actions"]).all()
