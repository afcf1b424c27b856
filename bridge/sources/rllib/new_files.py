"""Reading a checkpoint of the new API stack: one RLModule, and the connectors around it if they were saved."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.spaces import Box, leaves
from bridge.errors import InputError, UnsupportedError
from bridge.files.tracking import find
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.sources.rllib.connectors import apply_connectors
from bridge.sources.rllib.encoded import read_filter, read_state, read_state_file, space_of
from bridge.sources.rllib.find import CONSTRUCTOR, Checkpoint, incomplete
from bridge.sources.rllib.saved import Family, Saved, as_dict, class_name

_STOCK = re.compile(r"ray\.rllib\.algorithms\.(\w+)\.")
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("ppo", "appo", "impala", "marwil", "bc"), "policy-gradient"),
    **dict.fromkeys(("sac", "cql", "tqc"), "sac"),
    "dqn": "dqn",
}


def read_new(checkpoint: Checkpoint, name: str, folder: Path, source: Source) -> Saved:
    kind, arguments, options = read_constructor(folder)
    if class_name(kind).endswith("MultiRLModule"):
        raise incomplete(folder, "the folders of its policies")
    if arguments or "action_space" not in options:
        raise UnsupportedError(
            f"{folder} is from the trial period of RLlib's new API stack, before Ray 2.38, whose modules we do not "
            "rebuild. Load it in that Ray, wrap it in a torch module and convert that."
        )
    saved = describe_module(kind, options, read_state(folder, "module_state"), str(folder))
    saved.model |= source.network_config
    if checkpoint.algorithm is None:
        assume_connectors(saved, source)
    elif not apply_connectors(saved, checkpoint.algorithm, name, source):
        _without_connectors(saved, checkpoint.algorithm)
    return saved


def read_constructor(folder: Path) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    if not find(folder, CONSTRUCTOR):
        raise incomplete(folder, CONSTRUCTOR)
    content = read_pickle(folder / CONSTRUCTOR)
    arguments, options = content["ctor_args_and_kwargs"]
    return content["class"], arguments, options


def describe_module(kind: Any, options: Mapping[str, Any], state: Mapping[str, Any], label: str) -> Saved:
    """An RLModule by itself, from its class, its constructor's arguments and its weights."""
    names = [class_name(part) for part in (kind, options.get("catalog_class")) if part is not None]
    stock = _STOCK.match(names[0])
    custom = next((name for name in names if not _STOCK.match(name)), "")
    if stock and not custom and (stock[1] not in _FAMILIES or "Torch" not in names[0]):
        raise UnsupportedError(
            f"{label} holds a {names[0].rpartition('.')[2]}, which we do not rebuild. These are read, with torch: "
            f"{', '.join(name.upper() for name in _FAMILIES)}."
        )
    model = as_dict(options.get("model_config"))
    return Saved(
        label=label,
        title=f"new API stack, {custom.rpartition('.')[2] if custom or not stock else stock[1].upper() + ' module'}",
        stack="new",
        family=_FAMILIES.get(stock[1] if stock else "", "policy-gradient"),
        weights=Weights({name.replace("_orig_mod.", ""): value for name, value in state.items()}, label),
        model=model,
        config=model,
        observation_space=space_of(options["observation_space"], label),
        action_space=space_of(options["action_space"], label),
        module_space=space_of(options["observation_space"], label),
        custom=custom,
        centers_advantages="Rainbow" in names[0],  # DQN's module until Ray 2.40.
    )


def assume_connectors(saved: Saved, source: Source) -> None:
    """What the profile says of the connectors that a lone RLModule has lost, and RLlib's defaults for the rest."""
    bounded = any(isinstance(leaf, Box) for leaf in leaves(saved.action_space).values())
    if bounded and source.normalize_actions is None:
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
    elif isinstance(file := source.observation_filter, Path):
        content = read_state(file, "state") if file.is_dir() else read_state_file(file)
        states = {str(agent): state for agent, state in content.items()}
        agent = source.agent_id or next(iter(states), "")
        if agent not in states or (len(states) > 1 and not source.agent_id):
            raise InputError(f"{file} holds filters for the agents {', '.join(states)}. Name one as source.agent_id.")
        saved.steps = (read_filter(states[agent], str(file)),)


def _without_connectors(saved: Saved, algorithm: Path) -> None:
    """Offline training has no env runner to save, so its config must show that it had only the default connectors."""
    config = as_dict(read_constructor(algorithm)[1][0])
    if any(
        config.get(f"{start}{side}_connector") for start in ("", "_") for side in ("env_to_module", "module_to_env")
    ):
        raise incomplete(algorithm, "env_runner/env_to_module_connector, which holds what training did to observations")
    saved.normalize_actions, saved.clip_actions = bool(config["normalize_actions"]), bool(config["clip_actions"])
