"""The new stack's connector pipelines, which stand between the environment and an RLModule."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Space, flat_size, leaves
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.files.tracking import find
from bridge.profile import Source
from bridge.sources.rllib.encoded import read_filter, read_state, space_of
from bridge.sources.rllib.find import CONSTRUCTOR, incomplete
from bridge.sources.rllib.saved import Flatten, Frames, PreviousAction, Saved, Step, class_name

# These move data about and change none of it.
_PLUMBING = {
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AddStatesFromEpisodesToBatch"),
    *("AgentToModuleMapping", "BatchIndividualItems", "NumpyToTensor", "GetActions", "TensorToNumpy"),
    *("UnBatchToIndividualItems", "ModuleToAgentUnmapping", "RemoveSingleTsTimeRankFromBatch"),
    "ListifyDataForVectorEnv",
}
_OBSERVING = ("FlattenObservations", "MeanStdFilter", "FrameStacking", "PrevActionsPrevRewards")


@dataclass(frozen=True)
class _Connector:
    name: str
    options: dict[str, Any]


def apply_connectors(saved: Saved, algorithm: Path, policy: str, source: Source) -> bool:
    """Give `saved` the environment's spaces, its steps and its action settings. False if no pipeline was saved."""
    # Without a local env runner, the pipelines are at the top.
    homes = [home for home in (algorithm / "env_runner", algorithm) if find(home, "*_to_*_connector")]
    if not homes:
        return False
    folder = homes[0] / "env_to_module_connector"
    spaces, observing = _pipeline(folder, _OBSERVING)
    _, acting = _pipeline(homes[0] / "module_to_env_connector", ("NormalizeAndClipActions",))
    settings = next((one.options for one in acting if one.name == "NormalizeAndClipActions"), {})
    saved.normalize_actions, saved.clip_actions = (
        bool(settings.get(key)) for key in ("normalize_actions", "clip_actions")
    )

    names = [one.name for one in observing]
    filters = {}
    if "MeanStdFilter" in names:
        filters = {str(agent): state for agent, state in read_state(folder / "MeanStdFilter", "state").items()}
    agents = _agents(spaces, saved, multi_agent="AgentToModuleMapping" in names)
    agent = _choose_agent(agents, observing, saved, policy, source.agent_id, bool(filters))
    saved.observation_space = agents[agent][0]
    steps: list[Step] = []
    for one in observing:
        if one.name == "MeanStdFilter":
            steps.append(read_filter(filters[agent], str(folder / one.name)))
        else:
            steps += _steps(one, agent, folder)
    saved.steps = tuple(steps)
    return True


def _pipeline(folder: Path, known: Sequence[str]) -> tuple[Sequence[Any], list[_Connector]]:
    if not (folder / CONSTRUCTOR).exists():
        raise incomplete(folder, CONSTRUCTOR)
    spaces, options = read_pickle(folder / CONSTRUCTOR)["ctor_args_and_kwargs"]
    connectors: list[_Connector] = []
    for entry in options["connectors"]:
        full = class_name(entry[0] if isinstance(entry, tuple | list) else entry)
        name = full.rpartition(".")[2].lstrip("_")
        stock = full.startswith("ray.rllib.connectors.") and isinstance(entry, tuple | list)
        repeated = name in known and any(one.name == name for one in connectors)
        if not stock or repeated or name not in (*known, *_PLUMBING):
            raise UnsupportedError(
                f"{folder} lists {'a second' if repeated else 'the connector'} {name}, and what that does to "
                "observations or actions cannot be rebuilt. Do its work in the game, copy the policy's folder out of "
                "learner_group/learner/rl_module, and convert that by itself.",
                code="custom-connector",
            )
        connectors.append(_Connector(name, entry[2]))
    return spaces, connectors


def _steps(connector: _Connector, agent: str, folder: Path) -> list[Step]:
    options = connector.options
    if connector.name == "FlattenObservations":
        if options.get("agent_ids") and agent not in map(str, options["agent_ids"]):
            return []
        return [Flatten(tuple(map(str, options.get("keys_to_remove") or ())))]
    if connector.name == "FrameStacking":
        return [Frames(int(options.get("num_frames", 1)))]
    if connector.name != "PrevActionsPrevRewards":
        return []
    if options.get("n_prev_rewards", 1) or options.get("n_prev_actions", 1) != 1:
        raise UnsupportedError(
            f"{folder} lists PrevActionsPrevRewards with earlier rewards, which ML-Agents never gives a model, or with "
            "other than one earlier action. Train with n_prev_rewards=0 and n_prev_actions=1.",
            code="previous-reward",
        )
    return [PreviousAction()]


def _agents(spaces: Sequence[Any], saved: Saved, multi_agent: bool) -> dict[str, tuple[Space, Space]]:
    """Each agent's observation and action space. A lone agent is called None, as in the filter's state."""
    if len(spaces) < 2 or spaces[0] is None or spaces[1] is None:
        return {"None": (saved.observation_space, saved.action_space)}
    observed, acted = (space_of(space, saved.label) for space in spaces[:2])
    if (
        multi_agent
        and isinstance(observed, CompositeSpace)
        and isinstance(acted, CompositeSpace)
        and not observed.is_tuple
    ):
        return {agent: (space, acted.spaces[agent]) for agent, space in observed.spaces.items()}
    return {"None": (observed, acted)}


def _choose_agent(
    agents: dict[str, tuple[Space, Space]],
    connectors: Sequence[_Connector],
    saved: Saved,
    policy: str,
    wanted: str | None,
    filtered: bool,
) -> str:
    """Only a pickled function says which agents used a policy, so they are matched by their spaces and names."""
    if list(agents) == ["None"] and wanted is None:
        return "None"

    def fits(agent: str) -> bool:
        observed, acted = agents[agent]
        size = flat_size(observed)
        for step in (step for one in connectors for step in _steps(one, agent, Path(saved.label))):
            if isinstance(step, Flatten) and isinstance(observed, CompositeSpace):
                size -= sum(flat_size(observed.spaces[key]) for key in step.dropped if key in observed.spaces)
            size += flat_size(acted) if isinstance(step, PreviousAction) else 0
            size *= step.count if isinstance(step, Frames) else 1
        return size == flat_size(saved.observation_space) and _form(acted, False) == _form(saved.action_space, False)

    fitting = [agent for agent in agents if fits(agent)]
    if not fitting or wanted not in (None, *fitting):
        who = "No agent has" if wanted is None else f"source.agent_id is {wanted}, which does not have"
        raise InputError(
            f"{who} the spaces of the policy {policy}. Those that do: {', '.join(fitting) or 'none'}.",
            code="unknown-agent",
        )
    named = [agent for agent in fitting if re.match(rf"(?i){re.escape(policy)}(?![a-z0-9])", agent)]
    likely = [wanted] if wanted else [policy] if policy in fitting else named or fitting
    forms = {(_form(agents[agent][0], False), _form(agents[agent][1], True)) for agent in likely}
    if len(likely) > 1 and (filtered or len(forms) > 1):
        # The example gets pasted, so it must not offer agent_0 for policy_1.
        bounds = _form(saved.action_space, True)
        alike = max(likely, key=lambda agent: (_form(agents[agent][1], True) == bounds, _likeness(agent, policy)))
        raise MissingKeyError(
            f"Each agent has its own {'MeanStdFilter' if filtered else 'spaces'}, and the checkpoint does not say "
            f"which of these used the policy {policy}: {', '.join(likely)}.",
            {"source.agent_id": f'"{alike}"'},
        )
    saved.action_space = agents[likely[0]][1]  # Actions are rescaled to the agent's bounds, not the module's.
    saved.facts.append(f"the spaces{' and the filter' * filtered} are those of the agent {likely[0]}")
    return likely[0]


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first.lower(), second.lower()).ratio()


def _form(space: Space, with_bounds: bool) -> tuple[object, ...]:
    return tuple(
        (
            key,
            leaf.sizes if isinstance(leaf, DiscreteSpace) else leaf.shape,
            np.array([leaf.low, leaf.high]).tobytes() if with_bounds and isinstance(leaf, Box) else type(leaf),
        )
        for key, leaf in leaves(space).items()
    )
