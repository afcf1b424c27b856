"""Reading the `checkpoint-N` file of Ray 1 and 2.0, which leaves its config to the trial's folder."""

import contextlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.pickles import read_pickle
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Box, DiscreteSpace, Space
from bridge.errors import InputError, MissingKeyError
from bridge.files import read_text
from bridge.files.tracking import find
from bridge.profile import Profile
from bridge.sources.rllib.encoded import space_of
from bridge.sources.rllib.find import Checkpoint, choose_policy, read_worker
from bridge.sources.rllib.old_files import apply_config, describe_policy, family_of, policy_weights
from bridge.sources.rllib.old_network import edge_weights
from bridge.sources.rllib.saved import Family, Saved, as_dict
from bridge.sources.rllib.space_text import parse_space

_SPEC = ("policy_class", "observation_space", "action_space", "config")


def read_single_file(checkpoint: Checkpoint, profile: Profile) -> Saved:
    file, source = checkpoint.path, profile.source
    worker = read_worker(file)
    names = {str(name): name for name in worker["state"]}
    name = names[choose_policy(list(names), source.policy, checkpoint)]
    state = worker["state"][name]
    wrapped = isinstance(state, dict) and "weights" in state
    weights = state["weights"] if wrapped else state
    stated = _stated_version(file)
    version = stated or ((1, 13) if "policy_specs" in worker else (1, 5) if wrapped else (1, 4))

    params = as_dict(worker.get("policy_config")) or _params(file)
    listed = as_dict(as_dict(params.get("multiagent")).get("policies") if params else None).get(name)
    spec = _spec(listed) | _spec(as_dict(worker.get("policy_specs")).get(name))
    given = _merged(params, as_dict(spec.get("config")))
    if isinstance(spec.get("policy_class"), Record):
        algorithm, family = family_of(spec["policy_class"], str(file))
    else:
        family = _family(weights, state if wrapped else {}, given)
        algorithm = "" if family == "policy-gradient" else family.upper()
    if not params and "model" not in given and not source.network_config:
        raise MissingKeyError(
            f"{file} is apart from its trial's params.json, which holds the activation and the action settings. Put "
            "that file beside it or in the folder above, or give what it held.",
            {"source.network_config": "{fcnet_activation: tanh, fcnet_hiddens: [256, 256]}"},
        )
    config = _merged(_defaults(family, version, weights), given)
    if family == "sac":
        config["policy_model_config"] = {"fcnet_activation": "relu", "post_fcnet_activation": None} | as_dict(
            config.get("policy_model_config", config.get("policy_model"))
        )
        config["model"] = {"custom_model": as_dict(config.get("model")).get("custom_model")}

    texts = {key: spec.get(key) or params.get(key) for key in _SPEC[1:3]}
    observed, acted = (parse_space(text) if isinstance(text, str) else text for text in texts.values())
    sensed = observed or _sensed(profile, weights, file)
    saved = describe_policy(str(file), algorithm, family, config, source, sensed or _box(1), acted or _box(1))
    saved.version = version
    saved.title = f"{'.'.join(map(str, stated or ('1', 'x')))}, {saved.title}"
    saved.weights = policy_weights(saved, weights)
    sensed = sensed or _flat_observation(saved, profile)
    if acted is None or (isinstance(texts["action_space"], str) and profile.actions.low is not None):
        saved.action_space = _unrecorded_action(saved, profile)
    elif isinstance(texts["action_space"], str) and re.search(r"Box\([^\[]", texts["action_space"]):
        saved.warn(
            "bounds-doubted",
            f"params.json gives the action space as {texts['action_space']}, and gym may have printed only its lowest "
            "and highest bound. If the actions had different bounds, give actions.low and actions.high.",
        )
    if not params and source.normalize_actions is None and not isinstance(saved.action_space, DiscreteSpace):
        saved.warn(
            "normalize-actions-assumed",
            f"Without params.json, this Ray's default is taken: normalize_actions is {saved.normalize_actions}. If "
            "training changed that, set source.normalize_actions and source.clip_actions.",
        )
    apply_config(saved, sensed, worker["filters"].get(name), 1e-8 if version < (1, 10) else 1e-6)
    return saved


def _stated_version(file: Path) -> tuple[int, ...] | None:
    for metadata in find(file.parent, "*.tune_metadata"):
        with contextlib.suppress(InputError, LookupError, TypeError):
            if numbers := re.match(r"([012])\.(\d{1,2})\b", read_pickle(metadata)["ray_version"]):
                return int(numbers[1]), int(numbers[2])
    return None


def _params(file: Path) -> dict[str, Any]:
    """The trial's config. The pickle is better: the JSON has spaces and classes only as text."""
    for folder in list(file.absolute().parents)[:2]:
        for found in find(folder, "params.pkl"):
            return as_dict(read_pickle(found))
        for found in find(folder, "params.json"):
            try:
                return dict(json.loads(read_text(found)))
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(f"{found} is cut off or damaged. Copy it again.", code="damaged-file") from error
    return {}


def _spec(value: Any) -> dict[str, Any]:
    """A PolicySpec has been a tuple, a named tuple and an object."""
    if isinstance(value, Record) and value.args:
        value = value.args
    fields = dict(zip(_SPEC, value, strict=True)) if isinstance(value, list | tuple) else {}
    fields = as_dict(value) if isinstance(value, Record | dict) else fields
    return {key: part for key, part in fields.items() if part is not None}


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = [key for key in over if isinstance(base.get(key), dict) and isinstance(over[key], dict)]
    return {**base, **over, **{key: _merged(base[key], over[key]) for key in both}}


def _family(weights: Any, state: Mapping[str, Any], config: Mapping[str, Any]) -> Family:
    """The algorithm is not recorded, but it leaves its mark on the weights and the exploration."""
    names = " ".join(map(str, weights)) if isinstance(weights, dict) else ""
    if "log_alpha" in names or (not names and np.ndim(weights[-1]) == 0):
        return "sac"
    greedy = "cur_epsilon" in as_dict(state.get("_exploration_state")) or "dueling" in config or "hiddens" in config
    return "dqn" if greedy or re.search(r"advantage_module|\bhidden_0", names) else "policy-gradient"


def _defaults(family: Family, version: tuple[int, ...], weights: Any) -> dict[str, Any]:
    """Ray 1.5 went from clipping actions to rescaling them."""
    headless = isinstance(weights, dict) and not any("hidden_0" in str(name) for name in weights)
    return {
        "normalize_actions": version >= (1, 5) or family == "sac",
        "clip_actions": version < (1, 5),
        "hiddens": [] if headless else [256],
        "dueling": True,
    }


def _box(*shape: int) -> Record:
    return Record("Box", (), state={"shape": shape, "low": -np.inf, "high": np.inf})


def _sensed(profile: Profile, weights: Any, file: Path) -> Record | None:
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


def _flat_observation(saved: Saved, profile: Profile) -> Record:
    """One vector, as wide as the first layer."""
    first, _ = edge_weights(saved)
    if first is None:
        raise MissingKeyError(
            f"{saved.label} does not record its observation space, and the weights do not show it.",
            {"observations": "[{shape: [20, 23]}, {shape: [10]}]"},
        )
    width, sizes = first.shape[1], [math.prod(one.shape) for one in profile.observations or ()]
    doubt = f"{saved.label} does not record its observation space, and RLlib fed any Box of 128 as (x - 128) / 128."
    if profile.source.atari_ram is None and 128 in (width, *sizes):
        raise MissingKeyError(doubt, {"source.atari_ram": "true  # false if training had no Box of just 128"})
    if profile.source.atari_ram is None and width > 128 and not sizes:
        fix = "None is assumed. If there was one, list the parts under `observations` and set source.atari_ram."
        saved.warn("atari-ram-rescale", f"{doubt} {fix}")
    saved.observation_space = space_of(_box(width), saved.label)
    return _box(width)


def _unrecorded_action(saved: Saved, profile: Profile) -> Space:
    _, width = edge_weights(saved)
    actions, branches = profile.actions, profile.actions.branches or ()
    if saved.family == "dqn" or (not actions.continuous and branches and math.prod(branches) == width):
        return DiscreteSpace((width // saved.config.get("num_atoms", 1),), (0,), False)
    if not actions.continuous and branches and sum(branches) == width:
        return DiscreteSpace(branches, (0,) * len(branches), True)
    if not branches and actions.low is not None and actions.high is not None and width % 2 == 0:
        low, high = (np.broadcast_to(np.asarray(end, np.float64), width // 2) for end in (actions.low, actions.high))
        return Box(low, high, np.dtype(np.float32))
    raise MissingKeyError(
        f"{saved.label} does not record its action space. The network gives {width} values: one "
        "for each discrete action, or two for each continuous one, whose bounds are needed too.",
        {"actions": f"{{branches: [{width}]}}  # or {{continuous: {width // 2}, low: -1, high: 1}}"},
    )
