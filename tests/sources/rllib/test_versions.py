"""Checkpoints of other Ray versions and of TensorFlow, recorded by the record*.py scripts."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.spaces import leaves, read_space
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.sources.rllib.space_text import parse_space
from tests.paths import SHARED, needs_shared
from tests.sources.rllib.playing import assert_plays, codes

ARCHIVES = sorted((Path(__file__).parent / "recorded").glob("*.zip"))
RECORDED = [
    f"{file.stem}/{name[:-4]}"
    for file in ARCHIVES
    for name in zipfile.ZipFile(file).namelist()
    if name.endswith(".npz")
]
RAY_1 = "ray-1.13.0-tf"
EARLY_RAY = "ray-1.2.0"
BOUNDS = {"low": [-1, 0.5], "high": [3, 0.75]}
SOCCER = SHARED / "public" / "rllib1_soccer_small"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    for file in ARCHIVES:
        shutil.unpack_archive(file, folder / file.stem)
    return folder


@pytest.fixture
def trial(recorded, tmp_path):
    def copy(name, *removed):
        folder = Path(
            shutil.copytree(recorded / RAY_1 / name, tmp_path / name, ignore=shutil.ignore_patterns(*removed))
        )
        return folder, np.load(recorded / RAY_1 / f"{name}.npz")

    return copy


@pytest.mark.parametrize("name", sorted(RECORDED))
def test_the_model_acts_as_that_ray_did(recorded, name, tmp_path):
    episode, keys = np.load(recorded / f"{name}.npz"), {}
    if name.startswith(EARLY_RAY) and episode["continuous"].size:  # It records no spaces.
        keys = {"actions": BOUNDS}
    assert_plays(recorded / name, episode, tmp_path, target="3.0.0", **keys)


@pytest.mark.parametrize("version", ["2.38.0", "2.39.0"])
def test_previous_rewards_are_noticed_where_the_connector_does_not_record_them(recorded, version):
    with pytest.raises(UnsupportedError, match="earlier rewards"):
        bridge.build(recorded / f"ray-{version}-torch/refused_rewards")


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_file_of_an_older_python_is_recognized(trial, protocol, tmp_path):
    folder, episode = trial("filter")
    file = next(folder.glob("*/checkpoint-0"))
    file.write_bytes(pickle.dumps({"worker": read_pickle(file)["worker"]}, protocol))
    assert_plays(file, episode, tmp_path)


class DefaultConfig(dict):
    pass


def test_the_config_of_ray_2_0_is_read_from_a_subclass_of_dict(trial, tmp_path):
    folder, episode = trial("filter", "params.pkl", "*.tune_metadata")
    config = DefaultConfig(json.loads((folder / "params.json").read_text()))
    config["model"] = DefaultConfig(config["model"])
    (folder / "params.json").unlink()
    file = next(folder.glob("*/checkpoint-0"))
    entry = pickle.dumps("policy_config", 2)[2:-1] + pickle.dumps(config, 2)[2:-1]
    file.write_bytes(pickle.dumps({"worker": read_pickle(file)["worker"][:-1] + entry + pickle.SETITEM + pickle.STOP}))
    assert codes(assert_plays(folder, episode, tmp_path)) == []


def test_all_that_a_bare_file_lacks_is_asked_for_at_once(recorded, tmp_path):
    file = shutil.copy(next((recorded / f"{EARLY_RAY}-tf/ppo").glob("*/checkpoint-0")), tmp_path)
    with pytest.raises(MissingKeyError, match=r"(?s)gives 4 values.*fcnet_activation: \.\.\.") as caught:
        bridge.build(file)
    assert list(caught.value.keys) == ["source.network_config.fcnet_activation", "actions"]
    episode = np.load(recorded / f"{EARLY_RAY}-tf/ppo.npz")
    assert_plays(file, episode, tmp_path, actions=BOUNDS, source={"network_config": {"fcnet_activation": "relu"}})


@pytest.mark.parametrize("name", ["lstm", "sac", "single_dqn"])
def test_the_weights_show_the_rest_of_a_lost_config(trial, name, tmp_path):
    folder, episode = trial(name, "params.*")
    with pytest.raises(MissingKeyError) as caught:
        bridge.build(folder)
    answers = {"fcnet_activation": "relu" if name == "sac" else "tanh", "lstm_use_prev_action": True}
    asked = [key.removeprefix("source.network_config.") for key in caught.value.keys]
    assert_plays(folder, episode, tmp_path, source={"network_config": {key: answers[key] for key in asked}})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"worker": pickle.dumps({"filters": {}, "state": {"default": np.ones(9)}})}, "early Ray 0.x"),
        ({"evaluator": b""}, "early Ray 0.x"),
        ({"weights": np.ones(9), "episodes_so_far": 3, "filter": None}, "ES or ARS"),
    ],
)
def test_a_sound_file_that_we_do_not_read_is_not_called_damaged(content, words, tmp_path):
    (tmp_path / "checkpoint-1").write_bytes(pickle.dumps(content | {"padding": bytes(64)}, 3))
    with pytest.raises(UnsupportedError, match=words):
        bridge.build(tmp_path / "checkpoint-1")


def test_a_file_apart_from_its_params_asks_for_the_activation(trial, tmp_path):
    folder, episode = trial("filter", "params.*")
    file = next(folder.glob("*/checkpoint-0")).rename(tmp_path / "renamed")
    with pytest.raises(MissingKeyError, match=r"params\.json") as caught:
        bridge.build(file)
    assert list(caught.value.keys) == ["source.network_config.fcnet_activation"]
    model = {"fcnet_activation": "relu"}
    assert codes(assert_plays(file, episode, tmp_path, source={"network_config": model})) == [
        "normalize-actions-assumed"
    ]


def without_specs(folder, episode):
    """Before Ray 1.6, only params.json could hold the spaces."""
    file = next(folder.glob("*/checkpoint-0"))
    file.write_bytes(file.read_bytes().replace(b"policy_specs", b"policy_xxxxx"))
    return folder, episode


@pytest.mark.parametrize("name", ["unity", "filter", "sac", "lstm", "mixed", "single_dqn"])
def test_params_json_is_enough(trial, name, tmp_path):
    assert_plays(*without_specs(*trial(name, "params.pkl")), tmp_path)


def test_an_unrecorded_action_space_is_asked_for(trial, tmp_path):
    folder, episode = without_specs(*trial("single_agent"))
    with pytest.raises(MissingKeyError, match=r"(?s)gives 4 values.*continuous: 2"):
        bridge.build(folder)
    assert_plays(folder, episode, tmp_path, actions=BOUNDS)


def test_params_of_another_run_are_noticed(trial):
    folder, _ = trial("unity", "params.pkl")
    (folder / "params.json").write_text(json.dumps({"model": {"fcnet_hiddens": [7]}}))
    with pytest.raises(InputError, match="fc_2"):
        bridge.build(folder)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Box(-1.0, 1.0, (2,), float32)", {"": [[-1, -1], [1, 1]]}),
        ("Box([-1.   0.5], [3.e+00 inf], (2,), float32)", {"": [[-1, 0.5], [3, np.inf]]}),
        ("Tuple(Discrete(3), MultiDiscrete([3 3\n 12]))", {"0": [3], "1": [3, 3, 12]}),
        ("Dict(a:Box(0, 255, (1,), uint8), b:Dict(c:Discrete(2)))", {"a": [[0], [255]], "b.c": [2]}),
    ],
)
def test_a_printed_space_is_read(text, expected):
    found = leaves(read_space(parse_space(text), "text"))
    ends = {key: getattr(leaf, "sizes", None) or [leaf.low, leaf.high] for key, leaf in found.items()}
    assert {key: np.array(value).tolist() for key, value in ends.items()} == expected


@pytest.mark.parametrize("text", ["Box(8,)", "Tuple(Box(8,), Discrete(2))", "<Repeated object at 0x1>"])
def test_a_printed_space_that_is_not_whole_is_not_guessed(text):
    assert parse_space(text) is None


@needs_shared
def test_the_published_soccer_policy_takes_one_sensor_or_two(tmp_path):
    with pytest.raises(MissingKeyError, match="blue_team, yellow_team"):
        bridge.build(SOCCER)
    whole = bridge.convert(SOCCER, tmp_path / "whole.onnx", policy="blue_team")
    parts = bridge.convert(
        SOCCER, tmp_path / "parts.onnx", policy="blue_team", observations=[{"shape": [264]}, {"shape": [72]}]
    )
    assert whole.behavior.branches == parts.behavior.branches == (3, 3, 3)
    x = np.random.default_rng(0).random((64, 336), np.float32)
    chosen = bridge.Runner(whole.output, deterministic=True).act([x]).discrete
    assert len(np.unique(chosen, axis=0)) > 1
    np.testing.assert_array_equal(
        bridge.Runner(parts.output, deterministic=True).act([x[:, :264], x[:, 264:]]).discrete, chosen
    )


@needs_shared
def test_the_published_pendulum_policy_converts(tmp_path):
    result = bridge.convert(SHARED / "public" / "rllib2_newstack_pendulum", tmp_path / "model.onnx")
    assert (result.behavior.sensors[0].shape, result.behavior.continuous, codes(result)) == ((3,), 1, [])


@pytest.mark.parametrize("inner", ["*/checkpoint-0", "checkpoint_*"])
def test_a_link_finds_the_params_of_its_target(inner, trial, tmp_path):
    folder, episode = trial("filter")
    (tmp_path / "latest").symlink_to(next(folder.glob(inner)))
    assert_plays(tmp_path / "latest", episode, tmp_path)
