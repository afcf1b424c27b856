"""Reading RL Zoo's config.yml, written here as RL Zoo writes it."""

from collections import OrderedDict

import pytest
import yaml
from gymnasium.wrappers import FlattenObservation

from bridge.sources.sb3.zoo import read_zoo_run


def run_with(folder, newline="\n", **settings):
    config = OrderedDict(sorted(({"gamma": 0.9, "policy": "MlpPolicy"} | settings).items()))
    (folder / "config.yml").write_text(yaml.dump(config), newline=newline)
    return read_zoo_run(folder / "model.zip")


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        (True, True),
        (False, False),
        (None, False),
        (0, False),
        ("{'norm_obs': True, 'norm_reward': False}", True),
        ("dict(norm_obs=False, norm_reward=True)", False),
        ("dict(norm_obs=0)", False),
        ({"norm_obs": None, "norm_reward": True}, False),
        ({"norm_reward": False}, True),
    ],
)
def test_normalize_is_on_where_it_is_for_rl_zoo(normalize, expected, tmp_path):
    assert run_with(tmp_path, normalize=normalize).normalized == expected


ARGUMENTS = {"file": "stats.npz", "scale": 0.5, "layers": ["nn.ReLU"]}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("key", ["env_wrapper", "vec_env_wrapper"])
@pytest.mark.parametrize(
    ("wrappers", "names"),
    [
        (None, ()),
        ([], ()),
        ("rl_zoo3.utils.flatten_dict_observations", ("flatten_dict_observations",)),
        ({"supersuit.frame_skip_v0": ARGUMENTS}, ("frame_skip_v0",)),
        ([{"my.Pack.delay": ARGUMENTS}, "my._Scale", {"my.History": ARGUMENTS}], ("delay", "_Scale", "History")),
        (FlattenObservation, ("FlattenObservation",)),
        ([{FlattenObservation: {}}, "my.clip"], ("FlattenObservation", "clip")),
    ],
)
def test_every_wrapper_is_named_and_none_of_its_arguments(wrappers, names, key, newline, tmp_path):
    assert run_with(tmp_path, newline, **{key: wrappers}).wrappers == names
