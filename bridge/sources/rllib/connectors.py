"""Reading the new stack's connector pipelines, which stand between the environment and an RLModule."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.checkpoints.spaces import Box, DiscreteSpace, flat_size, leaves
from bridge.errors import UnsupportedError
from bridge.files.tracking import find
from bridge.sources.rllib.layouts import incomplete
from bridge.sources.rllib.saved import (
    FlattenObservations,
    FrameStacking,
    Preprocessor,
    PreviousAction,
    RllibPolicy,
    dotted_name,
)
from bridge.sources.rllib.spaces import space_of
from bridge.sources.rllib.state_files import read_constructor

# These move data about and change none of it.
_PASS_THROUGH = (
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


@dataclass(frozen=True)
class Connector:
    """One connector, by its class's short name, with its keyword arguments as `options`.

    Before Ray 2.40, a connector's own options were not saved, but the space that went into it was.
    """

    name: str
    options: dict[str, Any]
    input_space: Any = None


def read_observation_connectors(folder: Path, saved: RllibPolicy) -> list[Connector]:
    """Read the pipeline from the environment to the module, in running order."""
    pipeline = _read_pipeline(folder, _OBSERVATION_CONNECTORS)
    return [_with_lost_options(connector, pipeline, saved) for connector in pipeline]


def read_action_connectors(folder: Path) -> list[Connector]:
    """Read the pipeline from the module to the environment, in running order."""
    return _read_pipeline(folder, _ACTION_CONNECTORS)


def stateless_preprocessor(connector: Connector, agent: str, label: str) -> Preprocessor | None:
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


def _read_pipeline(folder: Path, known: Sequence[str]) -> list[Connector]:
    pipeline_options = read_constructor(folder).kwargs
    if "connectors" in pipeline_options:
        return _connectors_of(pipeline_options["connectors"], folder, known)

    # Ray 2.38 only has a folder for each, and does not record their order.
    subfolders = find(folder, "[!._]*/") + find(folder, "_[A-Z]*/")
    if not subfolders:
        raise incomplete(folder, "the folders of its connectors")
    connectors = _connectors_of([read_constructor(subfolder) for subfolder in subfolders], folder, known)
    return sorted(connectors, key=lambda connector: _place_by_input(connector, str(folder)))


def _connectors_of(entries: Sequence[Any], folder: Path, known: Sequence[str]) -> list[Connector]:
    """Each entry is a class with its args and kwargs. Only RLlib's `known` connectors may change any data."""
    connectors: list[Connector] = []
    for entry in entries:
        has_arguments = isinstance(entry, tuple | list)
        full_name = dotted_name(entry[0] if has_arguments else entry)
        name = full_name.rpartition(".")[2].lstrip("_")
        if name in known and any(connector.name == name for connector in connectors):
            raise _cannot_rebuild(folder, f"a second {name}")
        is_stock = full_name.startswith("ray.rllib.connectors.") and (name in known or name in _PASS_THROUGH)
        if not (has_arguments and is_stock):
            raise _cannot_rebuild(folder, f"the connector {name}")
        _, args, kwargs = entry
        connectors.append(Connector(name, kwargs, input_space=args[0] if args else None))
    return connectors


def _place_by_input(connector: Connector, label: str) -> tuple[int, int, int]:
    """A key that sorts connectors into running order, since an observation only ever gets wider or flatter.

    Of two with the same input, the filter came first, as it leaves the space as it is; and flattening came last.
    """
    space = space_of(connector.input_space, label)
    structure = 0  # How far the space is from one flat vector: its levels of keys, and its axes.
    for key, leaf in leaves(space).items():
        if key:
            structure += len(key.split("."))
        if isinstance(leaf, DiscreteSpace):
            structure += 2
        else:
            structure += len(leaf.shape)
    ties = {"MeanStdFilter": 0, "FlattenObservations": 2}
    return flat_size(space), -structure, ties.get(connector.name, 1)


def _with_lost_options(connector: Connector, pipeline: list[Connector], saved: RllibPolicy) -> Connector:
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
        options |= _previous_counts(pipeline, saved)
    return Connector(connector.name, options)


def _previous_counts(pipeline: Sequence[Connector], saved: RllibPolicy) -> dict[str, int]:
    """The options of PrevActionsPrevRewards, from the entries that it added to the spaces of later connectors."""
    counts = {}
    for connector in pipeline:
        for key, leaf in leaves(space_of(connector.input_space, saved.label)).items():
            if key.endswith("prev_n_rewards"):
                counts["n_prev_rewards"] = flat_size(leaf)
            elif key.endswith("prev_n_actions"):
                count, remainder = divmod(flat_size(leaf), flat_size(saved.action_space))
                if not remainder:
                    counts["n_prev_actions"] = min(count, counts.get("n_prev_actions", count))
    return counts


def _cannot_rebuild(folder: Path, connector: str) -> UnsupportedError:
    return UnsupportedError(
        f"{folder} lists {connector}, and what that does to observations or actions cannot be rebuilt. Do its work in "
        "the game, copy the policy's folder out of learner_group/learner/rl_module, and convert that by itself.",
        code="custom-connector",
    )
