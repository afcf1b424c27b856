"""Reading a checkpoint of the new API stack: one RLModule, and the connectors around it if they were saved."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.checkpoints.records import class_name
from bridge.checkpoints.spaces import Box, leaves
from bridge.errors import InputError, UnsupportedError
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.sources.rllib.connectors import apply_connectors
from bridge.sources.rllib.encoded import (
    read_algorithm_config,
    read_constructor,
    read_filter,
    read_state,
    read_state_file,
    space_of,
)
from bridge.sources.rllib.find import RllibCheckpoint, incomplete
from bridge.sources.rllib.saved import AlgorithmFamily, MeanStdFilter, RllibPolicy, name_of, plain_config
from bridge.sources.user_code import strip_compile_prefix

_STOCK = re.compile(r"ray\.rllib\.algorithms\.(\w+)\.")
_FAMILIES: dict[str, AlgorithmFamily] = {
    "ppo": "policy-gradient",
    "appo": "policy-gradient",
    "impala": "policy-gradient",
    "marwil": "policy-gradient",
    "bc": "policy-gradient",
    "sac": "sac",
    "cql": "sac",
    "tqc": "sac",
    "dqn": "dqn",
}


def read_new(checkpoint: RllibCheckpoint, name: str, folder: Path, source: Source) -> RllibPolicy:
    """Read the policy `name`, whose RLModule is in `folder`."""
    module_class, _, options = read_constructor(folder)
    if name_of(module_class).endswith("MultiRLModule"):
        raise incomplete(folder, "the folders of its policies")
    if "action_space" not in options:  # Ray 2.38 has a positional config beside these.
        raise UnsupportedError(
            f"{folder} is from the trial period of RLlib's new API stack, before Ray 2.38, whose modules we do not "
            "rebuild. Load it in that Ray, wrap it in a torch module and convert that."
        )
    saved = describe_module(module_class, options, read_state(folder, "module_state"), str(folder))
    saved.model_config |= source.network_config
    if checkpoint.algorithm is None:
        assume_connectors(saved, source)
    elif not apply_connectors(saved, checkpoint.algorithm, name, source):
        _without_connectors(saved, checkpoint.algorithm)
    return saved


def describe_module(module_class: Any, options: Mapping[str, Any], state: Mapping[str, Any], label: str) -> RllibPolicy:
    """An RLModule by itself, from its class, its constructor's arguments and its weights."""
    module_name = name_of(module_class)
    stock = _STOCK.match(module_name)
    algorithm = stock[1] if stock else ""
    custom_class = "" if stock else module_name
    if stock and options.get("catalog_class") is not None and not _STOCK.match(name_of(options["catalog_class"])):
        custom_class = name_of(options["catalog_class"])
    if not custom_class and (algorithm not in _FAMILIES or "Torch" not in module_name):
        raise UnsupportedError(
            f"{label} holds a {module_name.rpartition('.')[2]}, which we do not rebuild. These are read, with torch: "
            f"{', '.join(name.upper() for name in _FAMILIES)}."
        )
    model_config = plain_config(options.get("model_config"))
    return RllibPolicy(
        label=label,
        title=f"new API stack, {custom_class.rpartition('.')[2] or algorithm.upper() + ' module'}",
        stack="new",
        family=_FAMILIES.get(algorithm, "policy-gradient"),
        weights=Weights({strip_compile_prefix(name): value for name, value in state.items()}, label),
        model_config=model_config,
        config=model_config,
        observation_space=space_of(options["observation_space"], label),
        action_space=space_of(options["action_space"], label),
        declared_observation_space=space_of(options["observation_space"], label, sort=False),
        declared_action_space=space_of(options["action_space"], label, sort=False),
        module_class=module_name,
        catalog_class=class_name(options.get("catalog_class")),
        samples=algorithm != "dqn",
        custom_class=custom_class,
        centers_advantages="Rainbow" in module_name,  # DQN's module until Ray 2.40.
    )


def assume_connectors(saved: RllibPolicy, source: Source) -> None:
    """What the profile says of the connectors that a lone RLModule has lost, and RLlib's defaults for the rest."""
    is_continuous = any(isinstance(leaf, Box) for leaf in leaves(saved.action_space).values())
    if is_continuous and source.normalize_actions is None:
        saved.warn(
            "normalize-actions-assumed",
            "An RLModule by itself does not record `normalize_actions`, so RLlib's default is taken: actions are "
            "rescaled from -1..1 to their bounds. If training turned it off, set source.normalize_actions to false.",
        )
    if source.observation_filter is None:
        saved.warn(
            "filter-unrecorded",
            "An RLModule by itself has lost its connectors, so no observation filter is applied. If training had a "
            "MeanStdFilter, convert the Algorithm's checkpoint, or name the filter's state.pkl as "
            "source.observation_filter. If it had none, set that key to `none`.",
        )
    elif isinstance(source.observation_filter, Path):
        saved.preprocessors = (_read_named_filter(source.observation_filter, source.agent_id),)


def _read_named_filter(path: Path, agent_id: str | None) -> MeanStdFilter:
    content = read_state(path, "state") if path.is_dir() else read_state_file(path)
    states = {str(agent): state for agent, state in content.items()}
    if not agent_id and len(states) == 1:
        (agent_id,) = states
    if agent_id is None or agent_id not in states:
        raise InputError(f"{path} holds filters for the agents {', '.join(states)}. Name one as source.agent_id.")
    return read_filter(states[agent_id], str(path))


def _without_connectors(saved: RllibPolicy, algorithm: Path) -> None:
    """Offline training has no env runner to save, so its config must show that it had only the default connectors."""
    config = read_algorithm_config(algorithm)
    for key in ("env_to_module_connector", "module_to_env_connector"):
        if config.get(key) or config.get(f"_{key}"):
            lacking = "env_runner/env_to_module_connector, which holds what training did to observations"
            raise incomplete(algorithm, lacking)
    saved.normalize_actions = bool(config["normalize_actions"])
    saved.clip_actions = bool(config["clip_actions"])
