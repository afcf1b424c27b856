"""Reading the `checkpoint-N` file of Ray 1 and 2.0, which leaves its config to the trial's folder."""

import contextlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.contents import choose_policy
from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Box, DiscreteSpace, Space
from bridge.errors import InputError, MissingKeyError
from bridge.files import read_json
from bridge.files.tracking import find
from bridge.profile import Profile
from bridge.sources.rllib.encoded import FILTER_EPSILON, space_of
from bridge.sources.rllib.find import RllibCheckpoint, read_worker
from bridge.sources.rllib.old_files import apply_config, describe_policy, family_of, policy_weights
from bridge.sources.rllib.old_network import input_width, output_width
from bridge.sources.rllib.saved import AlgorithmFamily, RllibPolicy, as_dict
from bridge.sources.rllib.space_text import parse_space

_SPEC_FIELDS = ("policy_class", "observation_space", "action_space", "config")
_FILTER_EPSILON_BEFORE_1_10 = 1e-8


def read_single_file(checkpoint: RllibCheckpoint, profile: Profile) -> RllibPolicy:
    """Read one policy. What neither the file nor the trial's config records is taken from the profile."""
    file, source = checkpoint.path, profile.source
    worker = read_worker(file)
    policy_ids = {str(name): name for name in worker["state"]}
    name = policy_ids[choose_policy(sorted(policy_ids), source.policy, file)]
    state = worker["state"][name]
    stated_version = _stated_version(file)
    version = stated_version or _version_by_layout(worker, state)
    if not (isinstance(state, dict) and "weights" in state):
        state = {"weights": state}

    params = as_dict(worker.get("policy_config")) or _read_params(file)
    listed = as_dict(as_dict(params.get("multiagent")).get("policies")).get(name)
    spec = _spec_fields(listed) | _spec_fields(as_dict(worker.get("policy_specs")).get(name))
    given = _merged(params, as_dict(spec.get("config")))
    if isinstance(spec.get("policy_class"), Record):
        algorithm, family = family_of(spec["policy_class"], str(file))
    else:
        family = _family_by_state(state, given)
        algorithm = "" if family == "policy-gradient" else family.upper()
    if not params and "model" not in given and not source.network_config:
        raise MissingKeyError(
            f"{file} is apart from its trial's params.json, which holds the activation and the action settings. Put "
            "that file beside it or in the folder above, or give what it held.",
            {"source.network_config": "{fcnet_activation: tanh, fcnet_hiddens: [256, 256]}"},
        )
    config = _with_defaults(given, family, version, state["weights"])

    observation_space = _parsed(spec.get("observation_space") or params.get("observation_space"))
    observation_space = observation_space or _space_of_sensors(profile, state["weights"], file)
    action_entry = spec.get("action_space") or params.get("action_space")
    action_space = _parsed(action_entry)
    # A space that is not recorded is worked out from the weights, below.
    saved = describe_policy(
        str(file), algorithm, family, config, source, observation_space or _box(1), action_space or _box(1)
    )
    saved.version = version
    saved.title = f"{'.'.join(map(str, stated_version or ('1', 'x')))}, {saved.title}"
    saved.weights = policy_weights(saved, state["weights"])
    observation_space = observation_space or _flat_observation(saved, profile)
    if action_space is None or (isinstance(action_entry, str) and profile.actions.low is not None):
        saved.action_space = _unrecorded_action(saved, profile)
    elif isinstance(action_entry, str) and re.search(r"Box\([^\[]", action_entry):
        saved.warn(
            "bounds-doubted",
            f"params.json gives the action space as {action_entry}, and gym may have printed only its lowest "
            "and highest bound. If the actions had different bounds, give actions.low and actions.high.",
        )
    if not params and source.normalize_actions is None and not isinstance(saved.action_space, DiscreteSpace):
        saved.warn(
            "normalize-actions-assumed",
            f"Without params.json, this Ray's default is taken: normalize_actions is {saved.normalize_actions}. If "
            "training changed that, set source.normalize_actions and source.clip_actions.",
        )
    epsilon = _FILTER_EPSILON_BEFORE_1_10 if version < (1, 10) else FILTER_EPSILON
    apply_config(saved, observation_space, worker["filters"].get(name), epsilon)
    return saved


def _parsed(space: Any) -> Any:
    return parse_space(space) if isinstance(space, str) else space


def _version_by_layout(worker: Mapping[str, Any], state: Any) -> tuple[int, ...]:
    """The latest Ray 1 that saves a policy's state in this way."""
    if "policy_specs" in worker:
        return 1, 13
    if isinstance(state, dict) and "weights" in state:
        return 1, 5
    return 1, 4


def _stated_version(file: Path) -> tuple[int, ...] | None:
    for metadata in find(file.parent, "*.tune_metadata"):
        with contextlib.suppress(InputError, LookupError, TypeError):
            if numbers := re.match(r"([012])\.(\d{1,2})\b", read_pickle(metadata)["ray_version"]):
                return int(numbers[1]), int(numbers[2])
    return None


def _read_params(file: Path) -> dict[str, Any]:
    """The trial's config. The pickle is better: the JSON has spaces and classes only as text."""
    for folder in list(file.absolute().parents)[:2]:
        for found in find(folder, "params.pkl"):
            return as_dict(read_pickle(found))
        for found in find(folder, "params.json"):
            return as_dict(read_json(found))
    return {}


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


def _family_by_state(state: Mapping[str, Any], config: Mapping[str, Any]) -> AlgorithmFamily:
    """The algorithm is not recorded, but it leaves its mark on the weights and the exploration."""
    weights = state["weights"]
    names = " ".join(map(str, weights)) if isinstance(weights, dict) else ""
    if "log_alpha" in names or (not names and np.ndim(weights[-1]) == 0):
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
        actor = as_dict(config.get("policy_model_config", config.get("policy_model")))
        config["policy_model_config"] = {"fcnet_activation": "relu", "post_fcnet_activation": None} | actor
        config["model"] = {"custom_model": as_dict(config.get("model")).get("custom_model")}
    return config


def _box(*shape: int) -> Record:
    return Record("Box", (), state={"shape": shape, "low": -np.inf, "high": np.inf})


def _space_of_sensors(profile: Profile, weights: Any, file: Path) -> Record | None:
    """The profile's sensors as a space, as Unity3DEnv made one. None where only their total size matters."""
    shapes = [one.shape for one in profile.read_sensors]
    if any(len(shape) > 1 or (shape == (128,) and profile.source.atari_ram) for shape in shapes):
        boxes = [_box(*shape[1:], shape[0]) if len(shape) == 3 else _box(*shape) for shape in shapes]
        return boxes[0] if len(boxes) == 1 else Record("Tuple", (), state={"spaces": boxes})
    if any(getattr(array, "ndim", 0) == 4 for array in (weights.values() if isinstance(weights, dict) else weights)):
        raise MissingKeyError(
            f"{file} has convolutions, and does not record its observation space.",
            {"observations": "[{shape: [3, 84, 84]}]"},
        )
    return None


def _flat_observation(saved: RllibPolicy, profile: Profile) -> Record:
    """One vector, as wide as the first layer."""
    width = input_width(saved)
    if width is None:
        raise MissingKeyError(
            f"{saved.label} does not record its observation space, and the weights do not show it.",
            {"observations": "[{shape: [20, 23]}, {shape: [10]}]"},
        )
    sizes = [math.prod(one.shape) for one in profile.observations or ()]
    doubt = f"{saved.label} does not record its observation space, and RLlib fed any Box of 128 as (x - 128) / 128."
    if profile.source.atari_ram is None and 128 in (width, *sizes):
        raise MissingKeyError(doubt, {"source.atari_ram": "true  # false if training had no Box of just 128"})
    if profile.source.atari_ram is None and width > 128 and not sizes:
        fix = "None is assumed. If there was one, list the parts under `observations` and set source.atari_ram."
        saved.warn("atari-ram-rescale", f"{doubt} {fix}")
    saved.observation_space = space_of(_box(width), saved.label)
    return _box(width)


def _unrecorded_action(saved: RllibPolicy, profile: Profile) -> Space:
    width = output_width(saved)
    actions, branches = profile.actions, profile.actions.branches or ()
    if saved.family == "dqn" or (not actions.continuous and branches and math.prod(branches) == width):
        return DiscreteSpace((width // saved.config.get("num_atoms", 1),), (0,), multi=False)
    if not actions.continuous and branches and sum(branches) == width:
        return DiscreteSpace(branches, (0,) * len(branches), multi=True)
    if not branches and actions.low is not None and actions.high is not None and width % 2 == 0:
        low, high = (np.broadcast_to(np.asarray(end, np.float64), width // 2) for end in (actions.low, actions.high))
        return Box(low, high, np.dtype(np.float32))
    raise MissingKeyError(
        f"{saved.label} does not record its action space. The network gives {width} values: one "
        "for each discrete action, or two for each continuous one, whose bounds are needed too.",
        {"actions": f"{{branches: [{width}]}}  # or {{continuous: {width // 2}, low: -1, high: 1}}"},
    )
