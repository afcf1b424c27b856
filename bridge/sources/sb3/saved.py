"""What a model records, whether it comes from a file or is alive."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bridge.arrays import Array
from bridge.checkpoints.pickles import load_pickle
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Space, read_space
from bridge.checkpoints.torch_files import load_torch_file, read_torch_file
from bridge.errors import InputError, UnsupportedError
from bridge.policy.weights import Weights
from bridge.sources.sb3.find import WEIGHTS, is_policy_file, open_model, read_data

PACKAGES = ("stable_baselines3.", "sb3_contrib.")
Batch = dict[str, Array]
"""One observation from each environment, by key; "" where the space is no Dict."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Saved:
    """`policy_class` is a dotted name, empty where none is recorded. `options` is `policy_kwargs`.

    `attribute(name)` gives an attribute of the algorithm, or None. `own(name)` copies a submodule of a live policy.
    """

    label: str
    policy_class: str
    options: Mapping[str, Any]
    observation_space: Space
    action_space: Space
    weights: Weights
    attribute: Callable[[str], Any]
    own: Callable[[str], nn.Module] | None = None

    @property
    def is_old_her(self) -> bool:
        """Up to 1.0, HER wrapped a model whose one vector is `observation` and then `desired_goal`."""
        return self.attribute("model_class") is not None

    def batch(self, value: Any) -> Batch:
        parts = value if isinstance(value, Mapping) else {"": value}
        parts = {str(key): part for key, part in parts.items() if isinstance(part, np.ndarray) and part.size}
        if self.is_old_her and {"observation", "desired_goal"} <= set(parts):
            return {"": np.concatenate([parts["observation"], parts["desired_goal"]], -1)}
        return parts


def read_model(model: Path) -> Saved:
    if is_policy_file(model):
        content = read_torch_file(model)
        return _saved(model, "", content["data"], content["state_dict"], content["data"].get)
    read = open_model(model)
    data = read_data(read, model)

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
    arrays = load_torch_file(read(WEIGHTS), f"{WEIGHTS} in {model}")
    return _saved(model, policy_class, attribute("policy_kwargs") or {}, arrays, attribute)


def class_name(value: Any) -> str:
    """The dotted name of a class or function: live, pickled by name, or pickled by value from a training script."""
    if not isinstance(value, Record):
        return f"{value.__module__}.{value.__name__}" if isinstance(value, type) else ""
    if value.args is None:
        return value.name
    by_value = value.short_name == "_make_skeleton_class" and len(value.args) > 1 and isinstance(value.args[1], str)
    if value.short_name == "_rehydrate_skeleton_class":  # cloudpickle before 1.3
        inner = value.args[0]
        by_value = isinstance(inner, Record) and inner.short_name == "_make_skeleton_class"
        return class_name(inner) if by_value else "__main__.a class"
    return f"__main__.{value.args[1] if by_value else '<function>'}"


def _saved(model: Path, policy_class: str, options: Any, arrays: Any, attribute: Callable[[str], Any]) -> Saved:
    spaces = {name: attribute(name) for name in ("observation_space", "action_space")}
    for name, value in {**spaces, "policy_kwargs": options, "weights": arrays}.items():
        if not isinstance(value, Record if name in spaces else dict):
            raise InputError(
                f"{model} has no usable {name}. It is damaged, or was saved with `exclude`. Save it again, whole.",
                code="damaged-file",
            )
    observation_space, action_space = (read_space(space, str(model)) for space in spaces.values())
    return Saved(
        label=str(model),
        policy_class=policy_class,
        options=options,
        observation_space=observation_space,
        action_space=action_space,
        weights=weights_of(arrays, str(model)),
        attribute=attribute,
    )


def weights_of(arrays: Mapping[Any, Any], label: str) -> Weights:
    """`torch.compile` leaves its prefix wherever it wrapped a module."""
    return Weights({str(name).replace("_orig_mod.", ""): array for name, array in arrays.items()}, label)


def _not_torch(model: Path, library: str) -> UnsupportedError:
    return UnsupportedError(f"{model} was saved by {library}. Export it to ONNX there, and convert that file.")
