"""The new stack's connector pipelines, which stand between the environment and an RLModule."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Space, flat_size, leaves
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.files.tracking import find
from bridge.profile import Source
from bridge.sources.rllib.encoded import read_filter, read_state, space_of
from bridge.sources.rllib.find import CONSTRUCTOR, incomplete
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
    name: str
    options: dict[str, Any]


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
    saved.normalize_actions = saved.clip_actions = False
    for connector in action_connectors:
        if connector.name == "NormalizeAndClipActions":
            saved.normalize_actions = bool(connector.options.get("normalize_actions"))
            saved.clip_actions = bool(connector.options.get("clip_actions"))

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
    if not (folder / CONSTRUCTOR).exists():
        raise incomplete(folder, CONSTRUCTOR)
    spaces, options = read_pickle(folder / CONSTRUCTOR)["ctor_args_and_kwargs"]
    connectors: list[_Connector] = []
    for entry in options["connectors"]:
        has_arguments = isinstance(entry, tuple | list)
        full_name = name_of(entry[0] if has_arguments else entry)
        name = full_name.rpartition(".")[2].lstrip("_")
        if name in known and any(connector.name == name for connector in connectors):
            raise _cannot_rebuild(folder, f"a second {name}")
        if not (has_arguments and full_name.startswith("ray.rllib.connectors.") and name in (*known, *_PLUMBING)):
            raise _cannot_rebuild(folder, f"the connector {name}")
        connectors.append(_Connector(name, entry[2]))
    return spaces, connectors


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
