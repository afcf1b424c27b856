"""The new stack's connector pipelines, which stand between the environment and an RLModule."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Space, flat_size, leaves
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.files.tracking import find
from bridge.profile import Source
from bridge.sources.rllib.encoded import read_algorithm_config, read_constructor, read_filter, read_state, space_of
from bridge.sources.rllib.find import incomplete
from bridge.sources.rllib.saved import (
    FlattenObservations,
    FrameStacking,
    Preprocessor,
    PreviousAction,
    RllibPolicy,
    name_of,
)

# These move data about and change none of it.
_PLUMBING = (
    "AddObservationsFromEpisodesToBatch",
    "AddStatesFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "AgentToModuleMapping",
    "BatchIndividualItems",
    "GetActions",
    "ListifyDataForVectorEnv",
    "ModuleToAgentUnmapping",
    "NumpyToTensor",
    "RemoveSingleTsTimeRankFromBatch",
    "TensorToNumpy",
    "UnBatchToIndividualItems",
)
_OBSERVATION_CONNECTORS = ("FlattenObservations", "MeanStdFilter", "FrameStacking", "PrevActionsPrevRewards")
_ACTION_CONNECTORS = ("NormalizeAndClipActions",)
# A filter's state calls the agent of a single-agent environment None.
_LONE_AGENT = "None"


@dataclass(frozen=True)
class _Connector:
    """Before Ray 2.40, a connector's own `options` were not saved, but the space that went into it was."""

    name: str
    options: dict[str, Any]
    input_space: Any = None


class _AgentSpaces(NamedTuple):
    observation: Space
    action: Space


def apply_connectors(saved: RllibPolicy, algorithm: Path, policy: str, source: Source) -> bool:
    """Give `saved` the environment's spaces, its preprocessors and its action settings. False if none were saved."""
    # Without a local env runner, the pipelines are at the top.
    homes = [home for home in (algorithm / "env_runner", algorithm) if find(home, "*_to_*_connector")]
    if not homes:
        return False
    folder = homes[0] / "env_to_module_connector"
    spaces, connectors = _read_pipeline(folder, _OBSERVATION_CONNECTORS)
    _, action_connectors = _read_pipeline(homes[0] / "module_to_env_connector", _ACTION_CONNECTORS)
    _apply_action_settings(saved, action_connectors, algorithm, source)
    connectors = [_with_lost_options(connector, connectors, saved) for connector in connectors]

    names = [connector.name for connector in connectors]
    filters = {}
    if "MeanStdFilter" in names:
        filters = {str(agent): state for agent, state in read_state(folder / "MeanStdFilter", "state").items()}
    agents = _agent_spaces(spaces, saved, multi_agent="AgentToModuleMapping" in names)
    agent = _choose_agent(agents, connectors, saved, policy, source.agent_id, filtered=bool(filters))
    saved.observation_space = agents[agent].observation
    preprocessors: list[Preprocessor] = []
    for connector in connectors:
        if connector.name == "MeanStdFilter":
            preprocessors.append(read_filter(filters[agent], str(folder / connector.name)))
        elif preprocessor := _preprocessor(connector, agent, str(folder)):
            preprocessors.append(preprocessor)
    saved.preprocessors = tuple(preprocessors)
    return True


def _read_pipeline(folder: Path, known: Sequence[str]) -> tuple[Sequence[Any], list[_Connector]]:
    """The spaces that go into a pipeline, and its connectors in running order."""
    _, spaces, pipeline_options = read_constructor(folder)
    is_listed = "connectors" in pipeline_options
    if is_listed:
        entries = pipeline_options["connectors"]
    else:  # Ray 2.38 only has a folder for each.
        entries = [read_constructor(inner) for inner in find(folder, "[!._]*/") + find(folder, "_[A-Z]*/")]
    connectors: list[_Connector] = []
    for entry in entries:
        has_arguments = isinstance(entry, tuple | list)
        full_name = name_of(entry[0] if has_arguments else entry)
        name = full_name.rpartition(".")[2].lstrip("_")
        if name in known and any(connector.name == name for connector in connectors):
            raise _cannot_rebuild(folder, f"a second {name}")
        if not (has_arguments and full_name.startswith("ray.rllib.connectors.") and name in (*known, *_PLUMBING)):
            raise _cannot_rebuild(folder, f"the connector {name}")
        _, arguments, options = entry
        connectors.append(_Connector(name, options, arguments[0] if arguments else None))
    if not is_listed:
        if not connectors:
            raise incomplete(folder, "the folders of its connectors")
        connectors.sort(key=lambda connector: _place_by_input(connector, str(folder)))
    return spaces, connectors


def _place_by_input(connector: _Connector, label: str) -> tuple[int, int, int]:
    """A key that sorts connectors into running order, since an observation only ever gets wider or flatter.

    Of two with the same input, the filter came first, as it leaves the space as it is; and flattening came last.
    """
    space = space_of(connector.input_space, label)
    structure = 0
    for key, leaf in leaves(space).items():
        structure += len(key.split(".")) if key else 0
        structure += 2 if isinstance(leaf, DiscreteSpace) else len(leaf.shape)
    ties = {"MeanStdFilter": 0, "FlattenObservations": 2}
    return flat_size(space), -structure, ties.get(connector.name, 1)


def _apply_action_settings(saved: RllibPolicy, connectors: list[_Connector], algorithm: Path, source: Source) -> None:
    saved.normalize_actions = saved.clip_actions = False
    for connector in connectors:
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


def _with_lost_options(connector: _Connector, pipeline: list[_Connector], saved: RllibPolicy) -> _Connector:
    """A connector of Ray 2.38 or 2.39, with its options worked out from what it made of the observation."""
    if connector.input_space is None:
        return connector
    options = dict(connector.options)
    module_space = saved.observation_space
    if connector.name == "FlattenObservations":
        is_flat = isinstance(module_space, Box) and len(module_space.shape) == 1
        if not is_flat:  # This policy's agents were not among its `agent_ids`.
            options["agent_ids"] = ["another agent"]
    elif connector.name == "FrameStacking" and isinstance(module_space, Box):
        options["num_frames"] = module_space.shape[-1]  # It only takes observations whose last axis is 1.
    elif connector.name == "PrevActionsPrevRewards":
        for later in pipeline:
            for key, leaf in leaves(space_of(later.input_space, saved.label)).items():
                if key.endswith("prev_n_rewards"):
                    options["n_prev_rewards"] = flat_size(leaf)
                elif key.endswith("prev_n_actions") and flat_size(leaf) % flat_size(saved.action_space) == 0:
                    count = flat_size(leaf) // flat_size(saved.action_space)
                    options["n_prev_actions"] = min(count, options.get("n_prev_actions", count))
    return _Connector(connector.name, options)


def _cannot_rebuild(folder: Path, connector: str) -> UnsupportedError:
    return UnsupportedError(
        f"{folder} lists {connector}, and what that does to observations or actions cannot be rebuilt. Do its work in "
        "the game, copy the policy's folder out of learner_group/learner/rl_module, and convert that by itself.",
        code="custom-connector",
    )


def _preprocessor(connector: _Connector, agent: str, label: str) -> Preprocessor | None:
    """What a connector without state does to this agent's observation, if anything."""
    options = connector.options
    if connector.name == "FlattenObservations":
        if options.get("agent_ids") and agent not in map(str, options["agent_ids"]):
            return None
        return FlattenObservations(tuple(map(str, options.get("keys_to_remove") or ())))
    if connector.name == "FrameStacking":
        return FrameStacking(int(options.get("num_frames", 1)))
    if connector.name == "PrevActionsPrevRewards":
        if options.get("n_prev_rewards", 1) or options.get("n_prev_actions", 1) != 1:
            raise UnsupportedError(
                f"{label} lists PrevActionsPrevRewards with earlier rewards, which ML-Agents never gives a model, or "
                "with other than one earlier action. Train with n_prev_rewards=0 and n_prev_actions=1.",
                code="previous-reward",
            )
        return PreviousAction()
    return None


def _agent_spaces(spaces: Sequence[Any], saved: RllibPolicy, *, multi_agent: bool) -> dict[str, _AgentSpaces]:
    """The environment's spaces, by agent id."""
    if len(spaces) < 2 or spaces[0] is None or spaces[1] is None:
        return {_LONE_AGENT: _AgentSpaces(saved.observation_space, saved.action_space)}
    observation, action = space_of(spaces[0], saved.label), space_of(spaces[1], saved.label)
    if not (multi_agent and isinstance(observation, CompositeSpace) and isinstance(action, CompositeSpace)):
        return {_LONE_AGENT: _AgentSpaces(observation, action)}
    if observation.is_tuple:
        return {_LONE_AGENT: _AgentSpaces(observation, action)}
    return {agent: _AgentSpaces(space, action.spaces[agent]) for agent, space in observation.spaces.items()}


def _choose_agent(
    agents: dict[str, _AgentSpaces],
    connectors: Sequence[_Connector],
    saved: RllibPolicy,
    policy: str,
    wanted: str | None,
    *,
    filtered: bool,
) -> str:
    """An agent that used the policy. Only a pickled function says which did, so spaces and names are matched."""
    if list(agents) == [_LONE_AGENT] and wanted is None:
        return _LONE_AGENT
    fitting = [agent for agent, spaces in agents.items() if _fits(agent, spaces, connectors, saved)]
    if not fitting or wanted not in (None, *fitting):
        who = "No agent has" if wanted is None else f"source.agent_id is {wanted}, which does not have"
        raise InputError(
            f"{who} the spaces of the policy {policy}. Those that do: {', '.join(fitting) or 'none'}.",
            code="unknown-agent",
        )
    if wanted:
        likely = [wanted]
    elif policy in fitting:
        likely = [policy]
    else:
        likely = [agent for agent in fitting if re.match(rf"(?i){re.escape(policy)}(?![a-z0-9])", agent)] or fitting

    distinct = set()
    for agent in likely:
        distinct.add((_signature(agents[agent].observation), _signature(agents[agent].action, with_bounds=True)))
    if len(likely) > 1 and (filtered or len(distinct) > 1):
        raise MissingKeyError(
            f"Each agent has its own {'MeanStdFilter' if filtered else 'spaces'}, and the checkpoint does not say "
            f"which of these used the policy {policy}: {', '.join(likely)}.",
            {"source.agent_id": f'"{_nearest_agent(likely, agents, saved, policy)}"'},
        )
    chosen = likely[0]
    saved.action_space = agents[chosen].action  # Actions are rescaled to the agent's bounds, not the module's.
    saved.add_fact(f"{'the spaces and the filter' if filtered else 'the spaces'} are those of the agent {chosen}")
    return chosen


def _fits(agent: str, spaces: _AgentSpaces, connectors: Sequence[_Connector], saved: RllibPolicy) -> bool:
    """Whether the connectors would turn this agent's spaces into the module's."""
    size = flat_size(spaces.observation)
    for connector in connectors:
        preprocessor = _preprocessor(connector, agent, saved.label)
        if isinstance(preprocessor, FlattenObservations) and isinstance(spaces.observation, CompositeSpace):
            for key, space in spaces.observation.spaces.items():
                if key in preprocessor.dropped:
                    size -= flat_size(space)
        elif isinstance(preprocessor, PreviousAction):
            size += flat_size(spaces.action)
        elif isinstance(preprocessor, FrameStacking):
            size *= preprocessor.count
    return size == flat_size(saved.observation_space) and _signature(spaces.action) == _signature(saved.action_space)


def _nearest_agent(candidates: list[str], agents: dict[str, _AgentSpaces], saved: RllibPolicy, policy: str) -> str:
    """The agent to offer. The example gets pasted, so it must not be agent_0 for policy_1."""
    own_bounds = _signature(saved.action_space, with_bounds=True)

    def likeness(agent: str) -> tuple[bool, float]:
        same_bounds = _signature(agents[agent].action, with_bounds=True) == own_bounds
        return same_bounds, SequenceMatcher(None, agent.lower(), policy.lower()).ratio()

    return max(candidates, key=likeness)


def _signature(space: Space, *, with_bounds: bool = False) -> tuple[object, ...]:
    """A hashable value that is equal for spaces of the same keys, kinds and shapes."""
    signature: list[object] = []
    for key, leaf in leaves(space).items():
        signature += [key, type(leaf), leaf.sizes if isinstance(leaf, DiscreteSpace) else leaf.shape]
        if with_bounds and isinstance(leaf, Box):
            signature += [leaf.low.tobytes(), leaf.high.tobytes()]
    return tuple(signature)
