"""Reading a checkpoint of the new API stack: one RLModule, and the connectors around it if they were saved."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.checkpoints.records import class_name
from bridge.checkpoints.spaces import Box, leaves
from bridge.errors import InputError, UnsupportedError
from bridge.files.tracking import find
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.sources.rllib.agents import LONE_AGENT, choose_agent, read_agents
from bridge.sources.rllib.connectors import read_action_connectors, read_observation_connectors, stateless_preprocessor
from bridge.sources.rllib.filters import read_filter
from bridge.sources.rllib.layouts import RllibCheckpoint, incomplete
from bridge.sources.rllib.saved import (
    STOCK_PACKAGE,
    AlgorithmFamily,
    MeanStdFilter,
    Preprocessor,
    RllibPolicy,
    dotted_name,
    plain_config,
)
from bridge.sources.rllib.spaces import space_of
from bridge.sources.rllib.state_files import read_algorithm_config, read_constructor, read_state, read_state_file
from bridge.sources.user_code import strip_compile_prefix

_STOCK = re.compile(re.escape(STOCK_PACKAGE) + r"(\w+)\.")
# By the name of the algorithm's package in `ray.rllib.algorithms`.
MODULE_FAMILIES: dict[str, AlgorithmFamily] = {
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
    if dotted_name(module_class).endswith("MultiRLModule"):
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
    elif pipelines := _pipelines_folder(checkpoint.algorithm):
        _apply_observation_pipeline(saved, pipelines / "env_to_module_connector", name, source.agent_id)
        _apply_action_pipeline(saved, pipelines / "module_to_env_connector", checkpoint.algorithm, source)
    else:
        _apply_config(saved, checkpoint.algorithm)
    return saved


def describe_module(module_class: Any, options: Mapping[str, Any], state: Mapping[str, Any], label: str) -> RllibPolicy:
    """An RLModule by itself, from its class, its constructor's arguments and its weights."""
    module_name = dotted_name(module_class)
    stock = _STOCK.match(module_name)
    catalog = options.get("catalog_class")
    algorithm, custom_class = "", module_name
    if stock:
        algorithm = stock[1]
        has_stock_catalog = catalog is None or _STOCK.match(dotted_name(catalog))
        custom_class = "" if has_stock_catalog else dotted_name(catalog)
    if not custom_class and (algorithm not in MODULE_FAMILIES or "Torch" not in module_name):
        raise UnsupportedError(
            f"{label} holds a {module_name.rpartition('.')[2]}, which we do not rebuild. These are read, with torch: "
            f"{', '.join(name.upper() for name in MODULE_FAMILIES)}."
        )
    model_config = plain_config(options.get("model_config"))
    network_name = custom_class.rpartition(".")[2] or f"{algorithm.upper()} module"
    return RllibPolicy(
        label=label,
        title=f"new API stack, {network_name}",
        stack="new",
        family=MODULE_FAMILIES.get(algorithm, "policy-gradient"),
        weights=Weights({strip_compile_prefix(name): value for name, value in state.items()}, label),
        model_config=model_config,
        config=model_config,
        observation_space=space_of(options["observation_space"], label),
        action_space=space_of(options["action_space"], label),
        declared_observation_space=space_of(options["observation_space"], label, sort=False),
        declared_action_space=space_of(options["action_space"], label, sort=False),
        module_class=module_name,
        catalog_class=class_name(catalog),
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
    states = _by_agent(content)
    if not agent_id and len(states) == 1:
        (agent_id,) = states
    if agent_id is None or agent_id not in states:
        raise InputError(f"{path} holds filters for the agents {', '.join(states)}. Name one as source.agent_id.")
    return read_filter(states[agent_id], str(path))


def _by_agent(filter_state: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(agent): state for agent, state in filter_state.items()}


def _pipelines_folder(algorithm: Path) -> Path | None:
    """The folder that holds the connector pipelines. Without a local env runner, they are at the top."""
    for folder in (algorithm / "env_runner", algorithm):
        if find(folder, "*_to_*_connector"):
            return folder
    return None


def _apply_observation_pipeline(saved: RllibPolicy, folder: Path, policy: str, agent_id: str | None) -> None:
    """Give `saved` the spaces and the preprocessors of an agent that used it."""
    connectors = read_observation_connectors(folder, saved)
    filters = {}
    if any(connector.name == "MeanStdFilter" for connector in connectors):
        filters = _by_agent(read_state(folder / "MeanStdFilter", "state"))

    agents = read_agents(read_constructor(folder).args, connectors, saved)
    if agent_id is None and [agent.name for agent in agents] == [LONE_AGENT]:
        (agent,) = agents
    else:
        agent = choose_agent(agents, connectors, saved, policy=policy, wanted=agent_id, has_filters=bool(filters))
        saved.action_space = agent.action_space  # Actions are rescaled to the agent's bounds, not the module's.
        taken = "the spaces and the filter" if filters else "the spaces"
        saved.add_fact(f"{taken} are those of the agent {agent.name}")
    saved.observation_space = agent.observation_space

    preprocessors: list[Preprocessor] = []
    for connector in connectors:
        if connector.name == "MeanStdFilter":
            preprocessors.append(read_filter(filters[agent.name], str(folder / connector.name)))
        elif preprocessor := stateless_preprocessor(connector, agent.name, str(folder)):
            preprocessors.append(preprocessor)
    saved.preprocessors = tuple(preprocessors)


def _apply_action_pipeline(saved: RllibPolicy, folder: Path, algorithm: Path, source: Source) -> None:
    """Set whether actions are rescaled and clipped."""
    saved.normalize_actions = saved.clip_actions = False
    for connector in read_action_connectors(folder):
        if connector.name != "NormalizeAndClipActions":
            continue
        settings = connector.options
        if "normalize_actions" not in settings:  # RLlib makes this connector from the Algorithm's config.
            settings = read_algorithm_config(algorithm)
            is_own = not settings.get("add_default_connectors_to_module_to_env_pipeline", True)
            if is_own and source.normalize_actions is None:
                saved.warn(
                    "normalize-actions-assumed",
                    "This Ray does not record the arguments of a NormalizeAndClipActions that you added yourself, so "
                    "those of the config are taken. Set source.normalize_actions and source.clip_actions to yours.",
                )
        saved.normalize_actions = bool(settings["normalize_actions"])
        saved.clip_actions = bool(settings["clip_actions"])


def _apply_config(saved: RllibPolicy, algorithm: Path) -> None:
    """Offline training has no env runner to save, so its config must show that it had only the default connectors."""
    config = read_algorithm_config(algorithm)
    for key in ("env_to_module_connector", "module_to_env_connector"):
        if config.get(key) or config.get(f"_{key}"):
            lacking = "env_runner/env_to_module_connector, which holds what training did to observations"
            raise incomplete(algorithm, lacking)
    saved.normalize_actions = bool(config["normalize_actions"])
    saved.clip_actions = bool(config["clip_actions"])
