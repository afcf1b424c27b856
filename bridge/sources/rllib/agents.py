"""Which agent used a policy of the new stack, where spaces and filters are kept by agent id.

Only a pickled function says so, and that is never run. So spaces and names are matched.
"""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Space, flat_size, leaves
from bridge.errors import InputError, MissingKeyError
from bridge.sources.rllib.connectors import Connector, stateless_preprocessor
from bridge.sources.rllib.saved import FlattenObservations, FrameStacking, PreviousAction, RllibPolicy
from bridge.sources.rllib.spaces import space_of

# A filter's state calls the agent of a single-agent environment None.
LONE_AGENT = "None"


class EnvAgent(NamedTuple):
    """One agent of the training environment, with the spaces that the environment has for it."""

    name: str
    observation_space: Space
    action_space: Space


def read_agents(pipeline_args: Sequence[Any], connectors: Sequence[Connector], saved: RllibPolicy) -> list[EnvAgent]:
    """List the agents. The first two arguments of the env-to-module pipeline are the environment's spaces."""
    if len(pipeline_args) < 2 or pipeline_args[0] is None or pipeline_args[1] is None:
        return [EnvAgent(LONE_AGENT, saved.observation_space, saved.action_space)]
    observations = space_of(pipeline_args[0], saved.label)
    actions = space_of(pipeline_args[1], saved.label)
    is_multi_agent = any(connector.name == "AgentToModuleMapping" for connector in connectors)
    if not (is_multi_agent and isinstance(observations, CompositeSpace) and isinstance(actions, CompositeSpace)):
        return [EnvAgent(LONE_AGENT, observations, actions)]
    if observations.is_tuple:
        return [EnvAgent(LONE_AGENT, observations, actions)]
    return [EnvAgent(name, space, actions.spaces[name]) for name, space in observations.spaces.items()]


def choose_agent(
    agents: Sequence[EnvAgent],
    connectors: Sequence[Connector],
    saved: RllibPolicy,
    *,
    policy: str,
    wanted: str | None,
    has_filters: bool,
) -> EnvAgent:
    """Find an agent that used the policy of this name. `wanted` is `source.agent_id`.

    Any of several will do, unless they differ in their spaces or each has a filter of its own.
    """
    fitting = {agent.name: agent for agent in agents if _fits(agent, connectors, saved)}
    if not fitting or (wanted is not None and wanted not in fitting):
        who = "No agent has" if wanted is None else f"source.agent_id is {wanted}, which does not have"
        raise InputError(
            f"{who} the spaces of the policy {policy}. Those that do: {', '.join(fitting) or 'none'}.",
            code="unknown-agent",
        )
    if wanted:
        return fitting[wanted]

    likely = _named_after(policy, fitting) or list(fitting.values())
    distinct_spaces = set()
    for agent in likely:
        distinct_spaces.add((_signature(agent.observation_space), _signature(agent.action_space, with_bounds=True)))
    if len(likely) > 1 and (has_filters or len(distinct_spaces) > 1):
        raise MissingKeyError(
            f"Each agent has its own {'MeanStdFilter' if has_filters else 'spaces'}, and the checkpoint does not say "
            f"which of these used the policy {policy}: {', '.join(agent.name for agent in likely)}.",
            {"source.agent_id": f'"{_nearest_agent(likely, saved, policy).name}"'},
        )
    return likely[0]


def _named_after(policy: str, agents: Mapping[str, EnvAgent]) -> list[EnvAgent]:
    """The agent with the policy's name, or else those whose names start with it, as `Keeper?0` does with `Keeper`."""
    if policy in agents:
        return [agents[policy]]
    starts_with_policy = re.compile(rf"(?i){re.escape(policy)}(?![a-z0-9])")
    return [agent for agent in agents.values() if starts_with_policy.match(agent.name)]


def _fits(agent: EnvAgent, connectors: Sequence[Connector], saved: RllibPolicy) -> bool:
    """Whether the connectors would turn this agent's spaces into the module's."""
    size = flat_size(agent.observation_space)
    for connector in connectors:
        preprocessor = stateless_preprocessor(connector, agent.name, saved.label)
        if isinstance(preprocessor, FlattenObservations) and isinstance(agent.observation_space, CompositeSpace):
            for key, space in agent.observation_space.spaces.items():
                if key in preprocessor.dropped:
                    size -= flat_size(space)
        elif isinstance(preprocessor, PreviousAction):
            size += flat_size(agent.action_space)
        elif isinstance(preprocessor, FrameStacking):
            size *= preprocessor.count
    same_actions = _signature(agent.action_space) == _signature(saved.action_space)
    return same_actions and size == flat_size(saved.observation_space)


def _nearest_agent(agents: Sequence[EnvAgent], saved: RllibPolicy, policy: str) -> EnvAgent:
    """The agent to offer. The example gets pasted, so it must not be agent_0 for policy_1."""
    own_bounds = _signature(saved.action_space, with_bounds=True)

    def likeness(agent: EnvAgent) -> tuple[bool, float]:
        same_bounds = _signature(agent.action_space, with_bounds=True) == own_bounds
        return same_bounds, SequenceMatcher(None, agent.name.lower(), policy.lower()).ratio()

    return max(agents, key=likeness)


def _signature(space: Space, *, with_bounds: bool = False) -> tuple[object, ...]:
    """A hashable value that is equal for spaces of the same keys, kinds and shapes."""
    signature: list[object] = []
    for key, leaf in leaves(space).items():
        shape = leaf.sizes if isinstance(leaf, DiscreteSpace) else leaf.shape
        signature += [key, type(leaf), shape]
        if with_bounds and isinstance(leaf, Box):
            signature += [leaf.low.tobytes(), leaf.high.tobytes()]
    return tuple(signature)
