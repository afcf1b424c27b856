"""Reading the `checkpoint-N` file of Ray 1 and 2.0. It leaves its config to the trial's folder, or to the profile."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.contents import choose_policy
from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import DiscreteSpace
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.files import link_chain, read_json
from bridge.files.tracking import find
from bridge.profile import Profile
from bridge.sources.questions import Questions
from bridge.sources.rllib.filters import FILTER_EPSILON
from bridge.sources.rllib.find import parse_version, read_worker, too_old
from bridge.sources.rllib.layouts import RllibCheckpoint
from bridge.sources.rllib.old_files import apply_config, describe_policy, family_of, policy_weights
from bridge.sources.rllib.saved import AlgorithmFamily, RllibPolicy, as_dict, plain_config
from bridge.sources.rllib.space_text import parse_space
from bridge.sources.rllib.unrecorded import (
    ask_for_model_config,
    config_from_weights,
    find_action_space,
    find_atoms,
    find_observation_space,
    unbounded_box,
)

_SPEC_FIELDS = ("policy_class", "observation_space", "action_space", "config")
_FILTER_EPSILON_BEFORE_1_10 = 1e-8
# What stood beside the weights until Ray 1.4.
_NOT_WEIGHTS = ("_optimizer_variables", "_exploration_state")


@dataclass(frozen=True, kw_only=True)
class _RecordedPolicy:
    """What the file and its trial's config record of one policy. A space is pickled, printed, or None."""

    algorithm: str
    family: AlgorithmFamily
    version: tuple[int, ...]
    version_text: str
    config: dict[str, Any]  # Whole, with defaults for what is not recorded.
    own_config: dict[str, Any]  # What its PolicySpec changed of the trial's.
    has_trial_config: bool
    observation_space: Any
    action_space: Any
    weights: Any
    observation_filter: Any


def read_single_file(checkpoint: RllibCheckpoint, profile: Profile) -> RllibPolicy:
    """Read one policy. All that neither the file nor the trial's config records is asked for in one error."""
    file = checkpoint.path
    worker = read_worker(file)
    policy_ids = {str(name): name for name in worker["state"]}
    questions = Questions()
    try:
        name = choose_policy(sorted(policy_ids), profile.source.policy, file)
    except MissingKeyError as error:
        questions.add(error.reason, error.keys)
        with contextlib.suppress(InputError):  # Its other policies probably lack the same.
            _read_policy(file, worker, policy_ids[min(policy_ids)], profile, questions)
        raise questions.error() from None
    saved = _read_policy(file, worker, policy_ids[name], profile, questions)
    if saved is None:
        raise questions.error()
    return saved


def _read_policy(
    file: Path, worker: dict[str, Any], name: Any, profile: Profile, questions: Questions
) -> RllibPolicy | None:
    """Read the policy with this id. The result is None if there are `questions` to answer first."""
    recorded = _recorded_policy(file, worker, name)
    action_space = _parsed(recorded.action_space)
    observation_space = _parsed(recorded.observation_space)
    saved = describe_policy(
        str(file),
        recorded.config,
        profile.source,
        algorithm=recorded.algorithm,
        family=recorded.family,
        version=recorded.version,
        observation_space=observation_space or unbounded_box(1),
        action_space=action_space or unbounded_box(1),
    )
    saved.title = f"{recorded.version_text}, {saved.title}"

    if not recorded.has_trial_config:
        ask_for_model_config(saved, recorded.own_config, recorded.weights, profile, questions)
    if observation_space is None:
        find_observation_space(saved, recorded.weights, profile, questions)
    try:
        saved.weights = policy_weights(saved, recorded.weights)
    except InputError:
        if not questions:  # Otherwise their answers may be what it takes.
            raise
    if not recorded.has_trial_config and saved.family == "dqn" and saved.weights:
        find_atoms(saved, profile, action_is_recorded=action_space is not None)
    is_printed = isinstance(recorded.action_space, str)
    if action_space is None or (is_printed and profile.actions.low is not None):
        find_action_space(saved, profile, questions)
    elif is_printed:
        _warn_of_printed_bounds(saved, recorded.action_space)
    if questions:
        return None

    if not recorded.has_trial_config and profile.source.normalize_actions is None:
        _warn_of_default_rescaling(saved)
    epsilon = _FILTER_EPSILON_BEFORE_1_10 if saved.version < (1, 10) else FILTER_EPSILON
    apply_config(saved, recorded.observation_filter, epsilon)
    return saved


def _recorded_policy(file: Path, worker: dict[str, Any], name: Any) -> _RecordedPolicy:
    """Gather a policy's settings from the worker's state, the trial's config and the policy's own spec."""
    state = _policy_state(worker["state"][name], file)
    weights = state["weights"]
    observation_filter = worker["filters"].get(name)
    version = _stated_version(file)
    if version:
        version_text = f"{version[0]}.{version[1]}"
    else:
        version = _version_by_layout(worker, worker["state"][name], weights, observation_filter)
        version_text = f"{version[0]}.x"

    trial_config = plain_config(worker.get("policy_config")) or _read_params(file)
    multiagent = as_dict(as_dict(trial_config).get("multiagent"))
    spec = _spec_fields(as_dict(multiagent.get("policies")).get(name))
    spec |= _spec_fields(as_dict(worker.get("policy_specs")).get(name))
    own_config = plain_config(spec.get("config"))
    given = _merged(trial_config or {}, own_config)
    if isinstance(spec.get("policy_class"), Record):
        algorithm, family = family_of(spec["policy_class"], str(file))
    else:
        family = _family_by_state(state, given, file)
        algorithm = "" if family == "policy-gradient" else family.upper()
    if trial_config is None:
        given = _merged(config_from_weights(weights, family), given)

    return _RecordedPolicy(
        algorithm=algorithm,
        family=family,
        version=version,
        version_text=version_text,
        config=_with_defaults(given, family, version, weights),
        own_config=own_config,
        has_trial_config=trial_config is not None,
        observation_space=spec.get("observation_space") or given.get("observation_space"),
        action_space=spec.get("action_space") or given.get("action_space"),
        weights=weights,
        observation_filter=observation_filter,
    )


def _warn_of_printed_bounds(saved: RllibPolicy, printed_space: str) -> None:
    if re.search(r"Box\([^\[]", printed_space):  # Its bounds are numbers, and not arrays.
        saved.warn(
            "bounds-doubted",
            f"params.json gives the action space as {printed_space}, and gym may have printed only its lowest "
            "and highest bound. If the actions had different bounds, give actions.low and actions.high.",
        )


def _warn_of_default_rescaling(saved: RllibPolicy) -> None:
    if not isinstance(saved.action_space, DiscreteSpace):
        saved.warn(
            "normalize-actions-assumed",
            f"Without params.json, this Ray's default is taken: normalize_actions is {saved.normalize_actions}. If "
            "training changed that, set source.normalize_actions and source.clip_actions.",
        )


def _policy_state(state: Any, file: Path) -> dict[str, Any]:
    """A policy's state in the form that it has had since Ray 1.5, with its weights under `weights`."""
    if isinstance(state, np.ndarray):
        raise too_old(file)
    if not isinstance(state, dict):
        return {"weights": state}
    if "weights" in state:
        return state
    if "_state" in state:  # Eager TensorFlow.
        return {"weights": state["_state"]}
    return {"weights": {name: array for name, array in state.items() if name not in _NOT_WEIGHTS}}


def _parsed(space: Any) -> Any:
    return parse_space(space) if isinstance(space, str) else space


def _folders_of(file: Path) -> list[Path]:
    """The folders that a file lies in. Where it or its folder is a link, the one that it was saved in comes first."""
    folders: list[Path] = []
    for place in reversed(link_chain(file.absolute())):
        folders += reversed(link_chain(place.parent))
    return folders


def _stated_version(file: Path) -> tuple[int, ...] | None:
    files = []
    for folder in _folders_of(file):
        files += find(folder, "*.tune_metadata")
    for metadata in files:
        with contextlib.suppress(InputError, LookupError, TypeError):
            version = parse_version(read_pickle(metadata)["ray_version"])
            if version is not None and version <= (2, 0):
                return version
    return None


def _version_by_layout(worker: Mapping[str, Any], state: Any, weights: Any, filtering: Any) -> tuple[int, ...]:
    """The latest Ray that saves all of this in this way."""
    if "policy_config" in worker:
        return 2, 0
    if "policy_specs" in worker:
        attributes = as_dict(filtering)
        if "rs" in attributes and "no_preprocessor" not in attributes:
            return 1, 9
        return 1, 13
    if isinstance(state, dict) and "weights" in state:
        return 1, 5
    if isinstance(weights, dict) and any("action_out" in str(name) for name in weights):
        return 1, 2
    return 1, 4


def _read_params(file: Path) -> dict[str, Any] | None:
    """The trial's config. The pickle is better: the JSON has spaces and classes only as text."""
    folders = []
    for folder in _folders_of(file):
        folders += [folder, folder.parent]
    for folder in folders:
        json_files = find(folder, "params.json")
        for found in find(folder, "params.pkl"):
            try:
                return plain_config(read_pickle(found))
            except InputError:
                if not json_files:
                    raise
        for found in json_files:
            return plain_config(read_json(found))
    return None


def _spec_fields(spec: Any) -> dict[str, Any]:
    """The fields that are set in a PolicySpec, which has been a tuple, a named tuple and an object."""
    if isinstance(spec, Record) and spec.args:
        spec = spec.args
    fields = {}
    if isinstance(spec, list | tuple):
        fields = dict(zip(_SPEC_FIELDS, spec, strict=True))
    elif isinstance(spec, Record | dict):
        fields = as_dict(spec)
    return {key: value for key, value in fields.items() if value is not None}


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = _merged(base[key], value)
        merged[key] = value
    return merged


def _family_by_state(state: Mapping[str, Any], config: Mapping[str, Any], file: Path) -> AlgorithmFamily:
    """Tell the algorithm's family, which is not recorded, from the weights' names, the exploration and the config."""
    weights = state["weights"]
    names = " ".join(map(str, weights)) if isinstance(weights, dict) else ""
    if "actor_hidden_0" in names or "actor_out" in names or "policy_model.action_" in names:
        raise UnsupportedError(
            f"{file} holds a DDPG or TD3 policy, which we do not rebuild. Wrap its actor in a torch module, or export "
            "it to ONNX, and convert that.",
            code="custom-policy",
        )
    ends_in_scalar = not names and np.ndim(weights[-1]) == 0  # In the list that `tf2` saves, that is log_alpha.
    if "log_alpha" in names or "action_out" in names or ends_in_scalar:
        return "sac"
    if "cur_epsilon" in as_dict(state.get("_exploration_state")) or "dueling" in config or "hiddens" in config:
        return "dqn"
    if re.search(r"advantage_module|\bhidden_0", names):
        return "dqn"
    return "policy-gradient"


def _with_defaults(
    given: Mapping[str, Any], family: AlgorithmFamily, version: tuple[int, ...], weights: Any
) -> dict[str, Any]:
    """The whole config, from the keys that training set. Ray 1.5 went from clipping actions to rescaling them."""
    has_q_layers = not isinstance(weights, dict) or any("hidden_0" in str(name) for name in weights)
    defaults = {
        "normalize_actions": version >= (1, 5) or family == "sac",
        "clip_actions": version < (1, 5),
        "hiddens": [256] if has_q_layers else [],
        "dueling": True,
    }
    config = _merged(defaults, given)
    if family == "sac":
        # In Ray 2.0 both keys may be there, and the one that is not in use holds -1.
        actor = {"fcnet_activation": "relu", "post_fcnet_activation": None}
        for key in ("policy_model_config", "policy_model"):
            if isinstance(config.get(key), dict):
                actor |= config[key]
        config["policy_model_config"] = actor
    return config
