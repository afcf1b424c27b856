"""What a model records, whether it comes from a file or is alive."""

import base64
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bridge.arrays import Array
from bridge.checkpoints.pickles import load_pickle
from bridge.checkpoints.records import Record, class_name
from bridge.checkpoints.spaces import Space, read_space
from bridge.checkpoints.torch_files import load_torch_file, read_torch_file
from bridge.errors import InputError, UnsupportedError
from bridge.policy.weights import Weights
from bridge.sources.sb3.find import WEIGHTS_FILE, is_policy_file, open_model, read_data
from bridge.sources.user_code import strip_compile_prefix

PACKAGES = ("stable_baselines3.", "sb3_contrib.")
ArraysByKey = dict[str, Array]
"""One array for each key of a Dict observation space. Any other space has the one key ""."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SavedModel:
    """An SB3 model as data.

    `policy_class` is a dotted name, empty where none is recorded. `attribute(name)` gives an attribute of the
    algorithm, or None. `copy_submodule(name)` is there only for a live policy.
    """

    label: str
    policy_class: str
    policy_kwargs: Mapping[str, Any]
    observation_space: Space
    action_space: Space
    weights: Weights
    attribute: Callable[[str], Any]
    copy_submodule: Callable[[str], nn.Module] | None = None

    @property
    def is_off_policy(self) -> bool:
        """Whether the algorithm has a replay buffer."""
        return self.attribute("buffer_size") is not None

    @property
    def is_ars(self) -> bool:
        """Whether the algorithm is sb3-contrib's ARS."""
        return self.attribute("n_delta") is not None

    @property
    def is_old_her(self) -> bool:
        """Whether it is from the HER of SB3 up to 1.0, whose one vector is `observation` and then `desired_goal`."""
        return self.attribute("model_class") is not None

    @functools.cached_property
    def last_observation(self) -> ArraysByKey:
        """The last observation that the model saw, as [environments, *shape]."""
        return self.by_key(self.attribute("_last_obs"))

    @functools.cached_property
    def last_raw_observation(self) -> ArraysByKey:
        """The last observation that the model noted from before VecNormalize, as [environments, *shape]."""
        return self.by_key(self.attribute("_last_original_obs"))

    def by_key(self, value: Any) -> ArraysByKey:
        """The arrays in an observation, or in statistics of one, under the keys of the model's inputs."""
        parts = value if isinstance(value, Mapping) else {"": value}
        arrays = {}
        for key, part in parts.items():
            if isinstance(part, np.ndarray) and part.size:
                arrays[str(key)] = part
        if self.is_old_her and "observation" in arrays and "desired_goal" in arrays:
            return {"": np.concatenate([arrays["observation"], arrays["desired_goal"]], -1)}
        return arrays


def read_model(model: Path) -> SavedModel:
    """Read a zip, the folder that it unpacks to, or a file from `policy.save`. No pickled code runs."""
    if is_policy_file(model):
        content = read_torch_file(model)
        return _checked_model(model, "", content["data"], content["state_dict"], content["data"].get)
    read_member = open_model(model)
    data = read_data(read_member, model)

    def attribute(name: str) -> Any:
        value = data.get(name)
        if isinstance(value, dict) and ":serialized:" in value:
            # The readable copy beside it is rounded and shortened.
            return load_pickle(base64.b64decode(value[":serialized:"]), f"{name} in {model}")
        return value

    policy_class = class_name(attribute("policy_class"))
    if "policy" in data and "policy_class" not in data:
        raise _not_torch(model, "Stable Baselines 2, on TensorFlow")
    if policy_class.startswith("sbx."):
        raise _not_torch(model, "SBX, on JAX")
    arrays = load_torch_file(read_member(WEIGHTS_FILE), f"{WEIGHTS_FILE} in {model}")
    return _checked_model(model, policy_class, attribute("policy_kwargs") or {}, arrays, attribute)


def weights_of(arrays: Mapping[Any, Any], label: str) -> Weights:
    """A policy's state dict, without the prefix that `torch.compile` leaves wherever it wrapped a module."""
    return Weights({strip_compile_prefix(str(name)): array for name, array in arrays.items()}, label)


def _checked_model(
    model: Path, policy_class: str, policy_kwargs: Any, arrays: Any, attribute: Callable[[str], Any]
) -> SavedModel:
    def require(name: str, value: Any, expected: type) -> Any:
        if not isinstance(value, expected):
            raise InputError(
                f"{model} has no usable {name}. It is damaged, or was saved with `exclude`. Save it again, whole.",
                code="damaged-file",
            )
        return value

    return SavedModel(
        label=str(model),
        policy_class=policy_class,
        observation_space=read_space(require("observation_space", attribute("observation_space"), Record), str(model)),
        action_space=read_space(require("action_space", attribute("action_space"), Record), str(model)),
        policy_kwargs=require("policy_kwargs", policy_kwargs, dict),
        weights=weights_of(require("weights", arrays, dict), str(model)),
        attribute=attribute,
    )


def _not_torch(model: Path, library: str) -> UnsupportedError:
    return UnsupportedError(f"{model} was saved by {library}. Export it to ONNX there, and convert that file.")
