"""Building the user's own extractor or policy class, which the profile must name."""

import sys
from typing import Any

import numpy as np
import torch
from torch import nn

from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Space
from bridge.errors import InputError, MissingKeyError
from bridge.profile import Source
from bridge.sources.code import imported
from bridge.sources.gym_spaces import gym_space
from bridge.sources.sb3.activations import filled
from bridge.sources.sb3.actor import family_of
from bridge.sources.sb3.saved import Saved, class_name

_TRAINING_ONLY = ("optimizer_class", "optimizer_kwargs", "device")


def build_extractor(saved: Saved, name: str, source: Source) -> nn.Module:
    reference = _factory(saved, "features extractor", name, source)
    weights = saved.weights.under(family_of(saved).extractor(saved.weights))
    with imported(reference) as factory, torch.random.fork_rng(devices=[]):
        options = _arguments(saved.options.get("features_extractor_kwargs") or {}, factory, source)
        return filled(factory(_gym_space(saved.observation_space), *source.args, **options), weights, reference)


def build_policy(saved: Saved, source: Source) -> nn.Module:
    reference = _factory(saved, "policy class", saved.policy_class, source)
    options = {key: value for key, value in saved.options.items() if key not in _TRAINING_ONLY}
    if saved.attribute("use_sde"):  # On-policy algorithms pass it beside `policy_kwargs`.
        options["use_sde"] = True
    spaces = saved.observation_space, saved.action_space
    schedule = [] if saved.attribute("n_delta") else [lambda _: 0.0]  # ARS has no optimizer.
    with imported(reference) as factory, torch.random.fork_rng(devices=[]):
        policy = factory(*map(_gym_space, spaces), *schedule, *source.args, **_arguments(options, factory, source))
        if not hasattr(policy, "predict"):
            raise InputError(f"{reference} is no SB3 policy. Name the class {saved.policy_class} as source.factory.")
        return filled(policy, saved.weights, reference)


def _factory(saved: Saved, what: str, name: str, source: Source) -> str:
    if source.factory:
        return source.factory
    module, _, short = name.rpartition(".")
    file = "train.py" if module == "__main__" else f"{module.replace('.', '/')}.py"
    caution = " That file is run, so its training must stand under `if __name__ == '__main__':`."
    raise MissingKeyError(
        f"{saved.label} has the custom {what} {name.removeprefix('__main__.')}. Its weights are saved, but what it "
        f"does with them is your code, which runs only if you name it.{caution * (module == '__main__')}",
        {"source.factory": f"{file}:{short}"},
    )


def _arguments(options: Any, factory: Any, source: Source) -> dict[str, Any]:
    """The saved arguments, under the profile's. A class among them must be torch.nn's, SB3's or beside `factory`."""

    def revive(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: revive(item, key) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(revive(item, key) for item in value)
        if not isinstance(value, Record):
            return value.copy() if isinstance(value, np.ndarray) else value
        module, _, name = class_name(value).rpartition(".")
        if value.name == "torch.device":
            return torch.device("cpu")
        if module.startswith("torch.nn.modules."):
            home: Any = nn
        elif module == "stable_baselines3.common.torch_layers":
            home = sys.modules.get(module)
        else:
            home = sys.modules.get(getattr(factory, "__module__", ""))
        found = getattr(home, name, None)
        if isinstance(found, type) and issubclass(found, nn.Module):
            return found
        raise MissingKeyError(
            f"The saved argument {key} holds {value.name if value.args else class_name(value)}, which is not rebuilt "
            "from a checkpoint. Give a plain value in its place, or import that class in the file of source.factory.",
            {f"source.kwargs.{key}": "..."},
        )

    return {key: revive(value, key) for key, value in options.items() if key not in source.kwargs} | source.kwargs


def _gym_space(space: Space) -> Any:
    """SB3 before 2.0 used gym, and the user's code has by now imported the one that it needs."""
    return gym_space(space, "gym" if "gym" in sys.modules and "gymnasium" not in sys.modules else "gymnasium")
