"""What a `checkpoint-N` file may not record: its spaces and its model config.

Each is read from the weights where they show it, and otherwise from the profile, or asked for.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Box, DiscreteSpace, Space, flat_size
from bridge.messages import BLANK
from bridge.profile import Observation, Profile
from bridge.sources.questions import Questions
from bridge.sources.rllib.layers import CONV_FILTERS_FORM
from bridge.sources.rllib.old_network import output_width
from bridge.sources.rllib.saved import AlgorithmFamily, RllibPolicy, as_dict
from bridge.sources.rllib.spaces import space_of

_STOCK_TORCH_WEIGHT = re.compile(
    r"_hidden_layers\.|_logits|_convs\.|_value_branch|_append_free_log_std|lstm\.|advantage_module\.|value_module\."
    r"|action_model\.|(twin_)?q_net\.|log_alpha|target_entropy|post_fc_stack\.|logits_layer\.|value_layer\.|cnn_\d"
    r"|cnns\.|flatten[._]|one_hot[._]|_curiosity_"
)
# The first layer of a network that reads one vector, in torch and in TensorFlow.
_FIRST_TORCH_LAYER = re.compile(r"(action_model\.)?(_hidden_layers\.0|action_0|_logits)\._model\.0\.weight")
_FIRST_TENSORFLOW_LAYER = re.compile(r"[^/]*/(sequential/)?(fc_1|action_1|fc_out)/kernel(:0)?")


def unbounded_box(*shape: int) -> Record:
    """A Box as a pickle would hold it."""
    return Record("Box", (), state={"shape": shape, "low": -np.inf, "high": np.inf})


def config_from_weights(weights: Any, family: AlgorithmFamily) -> dict[str, Any]:
    """The entries of a config that the names of the weights show. Only the number of layers matters, not their size."""
    if not isinstance(weights, Mapping):
        return {}
    names = [str(name) for name in weights]
    if any("/" in name for name in names):
        return _config_from_tensorflow_names(names, family)
    model: dict[str, Any] = {"use_lstm": "lstm.weight_ih_l0" in names and "_logits_branch._model.0.bias" in names}
    if not all(_STOCK_TORCH_WEIGHT.match(name) for name in names):
        model["custom_model"] = "of an unknown name"
    return {"model": model}


def ask_for_model_config(
    saved: RllibPolicy, own_config: Mapping[str, Any], weights: Any, profile: Profile, questions: Questions
) -> None:
    """For a file without its trial's config. `own_config` is what its PolicySpec changed of that."""
    source = profile.source
    own_model = as_dict(own_config.get("policy_model" if saved.family == "sac" else "model"))
    if source.network_config or "fcnet_activation" in own_model or (saved.custom_class and source.factory):
        return
    default = "relu" if saved.family == "sac" else "tanh"
    if "model" in own_config:
        saved.warn(
            "activation-assumed",
            f"Without params.json, the activation is not known, so RLlib's default is taken: {default}. Put that file "
            "beside the checkpoint, or set source.network_config.fcnet_activation.",
        )
        return
    entries = {"fcnet_activation": f"{default}, unless training changed it"}
    if not isinstance(weights, Mapping):
        entries["fcnet_hiddens"] = "[256, 256], unless training changed it; add use_lstm and the like, if it set them"
    if _has_convolutions(weights):
        entries["conv_filters"] = f"null for RLlib's own, or the {CONV_FILTERS_FORM}"
    if saved.model_config.get("use_lstm"):
        entries["lstm_use_prev_action"] = "false, unless training changed it"
    keys = {f"source.network_config.{key}": f"{BLANK}  # {hint}" for key, hint in entries.items()}
    if saved.custom_class:
        keys = {"source.factory": f"{BLANK}  # FILE.py:CLASS, since the weights are those of a custom model"}
    questions.add(
        f"{saved.label} is apart from its trial's params.json, which describes the model. Put that file beside it or "
        "in the folder above, or give what it held.",
        keys,
    )


def find_observation_space(saved: RllibPolicy, weights: Any, profile: Profile, questions: Questions) -> None:
    """Take the profile's sensors, as Unity3DEnv would, or else one vector as wide as the first layer."""
    sensors, atari_ram = profile.read_sensors, profile.source.atari_ram
    shapes = [sensor.shape for sensor in sensors]
    width = None if saved.custom_class else _input_width(weights)
    structure_matters = any(len(shape) > 1 for shape in shapes) or (atari_ram and (128,) in shapes)
    if structure_matters or (saved.custom_class and sensors):
        space = _space_of_sensors(sensors, by_key=bool(saved.custom_class))
    elif width is not None:
        space = unbounded_box(width)
        _ask_about_atari_ram(saved, width, profile, questions)
    else:
        questions.add(
            f"{saved.label} does not record its observation space, and the weights do not show it.",
            {"observations": f"{BLANK}  # each sensor's shape, as in [{{shape: [3, 84, 84]}}, {{shape: [10]}}]"},
        )
        return
    saved.observation_space = saved.declared_observation_space = space_of(space, saved.label)


def find_atoms(saved: RllibPolicy, profile: Profile, *, action_is_recorded: bool) -> None:
    """Set distributional DQN's `num_atoms`. Their range is lost too, but it cannot change which action is best."""
    if saved.custom_class or "num_atoms" in saved.config:
        return
    width = output_width(saved)
    atoms = 1
    if action_is_recorded:
        atoms = width // flat_size(saved.action_space)
    elif profile.actions.branches and width % math.prod(profile.actions.branches) == 0:
        atoms = width // math.prod(profile.actions.branches)
    for name in ("value_module.V._model.0.bias", "value_module.V.b"):
        if name in saved.weights and len(saved.weights.arrays[name]) > 1:
            atoms = len(saved.weights.arrays[name])
    saved.config = {**saved.config, "num_atoms": max(atoms, 1)}


def find_action_space(saved: RllibPolicy, profile: Profile, questions: Questions) -> None:
    """Take the profile's actions, if they fit the width of the network's output."""
    width = output_width(saved) if saved.weights and not saved.custom_class else None
    space = _space_of_actions(saved, profile, width)
    if space is not None:
        saved.action_space = saved.declared_action_space = space
        return
    reason = f"{saved.label} does not record its action space."
    forms = "{branches: [3, 2]}, or {continuous: 2, low: -1, high: 1}, with your numbers"
    if width is not None:
        reason += (
            f" The network gives {width} values: one for each discrete action, or two for each continuous one, whose "
            "bounds are needed too."
        )
        forms = f"{{branches: [{width}]}}, or branches that add up to that"
        if width % 2 == 0:
            forms += f", or {{continuous: {width // 2}, low: LOW, high: HIGH}}"
    questions.add(reason, {"actions": f"{BLANK}  # {forms}"})


def _config_from_tensorflow_names(names: Sequence[str], family: AlgorithmFamily) -> dict[str, Any]:
    layers = {name.split("/")[-2] for name in names if "/" in name}
    depth = len([layer for layer in layers if re.fullmatch(r"(fc|action)_\d+", layer)])
    q_depth = len(set(re.findall(r"\bhidden_(\d+)", " ".join(names))))
    if family == "dqn" and q_depth:
        depth += 1  # Its last hidden layer is called fc_out.
    model = {
        "fcnet_hiddens": [1] * depth,
        "use_lstm": any("/lstm" in name for name in names),
        "free_log_std": any(name.endswith("/log_std") for name in names),
    }
    if family == "sac":
        return {"policy_model_config": model}
    if family != "dqn":
        return {"model": model}

    noisy = any("_sigma_w" in name for name in names)
    if noisy:
        dueling = any("dueling_" in name for name in names)
    else:  # Unnamed layers: the advantages' output, and the value branch's hidden layers and output.
        unnamed_layers = [layer for layer in layers if layer.startswith("dense")]
        dueling = len(unnamed_layers) >= q_depth + 2
    return {"model": model, "hiddens": [1] * q_depth, "noisy": noisy, "dueling": dueling}


def _space_of_actions(saved: RllibPolicy, profile: Profile, width: int | None) -> Space | None:
    """The space of the profile's actions, or None if they do not fit the network's output `width`, where known."""
    actions = profile.actions
    if saved.family == "dqn" and width is not None:
        return DiscreteSpace((width // saved.config.get("num_atoms", 1),), (0,), multi=False)
    if actions.branches:
        return None if actions.continuous else _space_of_branches(actions.branches, width)

    size = actions.continuous
    if width is not None:
        size = 0 if width % 2 else width // 2  # A mean and a log-std for each action.
    if not size or actions.low is None or actions.high is None:
        return None
    low = np.broadcast_to(np.asarray(actions.low, np.float64), size)
    high = np.broadcast_to(np.asarray(actions.high, np.float64), size)
    return Box(low, high, np.dtype(np.float32))


def _space_of_branches(branches: tuple[int, ...], width: int | None) -> DiscreteSpace | None:
    """A MultiDiscrete, or the one Discrete that the branches were flattened into."""
    combinations = math.prod(branches)
    if width == combinations or (width is None and len(branches) == 1):
        return DiscreteSpace((combinations,), (0,), multi=False)
    if width is None or width == sum(branches):
        return DiscreteSpace(branches, (0,) * len(branches), multi=True)
    return None


def _space_of_sensors(sensors: Sequence[Observation], *, by_key: bool) -> Record:
    """A Box for each sensor: alone, in a Tuple or, with `by_key` and a name for each, in a Dict."""
    boxes = []
    for sensor in sensors:
        shape = sensor.shape
        if len(shape) == 3:
            channels, height, width = shape
            shape = (height, width, channels)
        boxes.append(unbounded_box(*shape))
    keys = [sensor.key for sensor in sensors if sensor.key and not sensor.key.isdigit()]
    if by_key and len(set(keys)) == len(sensors):
        return Record("Dict", (), state={"spaces": dict(zip(keys, boxes, strict=True))})
    return boxes[0] if len(boxes) == 1 else Record("Tuple", (), state={"spaces": boxes})


def _has_convolutions(weights: Any) -> bool:
    arrays = weights.values() if isinstance(weights, Mapping) else weights
    return any(getattr(array, "ndim", 0) == 4 for array in arrays)


def _input_width(weights: Any) -> int | None:
    """The width of the observation, as the first layer shows it. None unless the network reads one vector."""
    if _has_convolutions(weights):
        return None
    if not isinstance(weights, Mapping):
        kernels = [array for array in weights if np.ndim(array) == 2]
        return len(kernels[0]) if kernels else None
    if any(re.search(r"logits_layer|post_fc_stack", str(name)) for name in weights):
        return None
    # Sorted, so that a hidden layer comes before the output layer.
    for name in sorted(map(str, weights)):
        if _FIRST_TORCH_LAYER.fullmatch(name):
            return int(weights[name].shape[1])
        if _FIRST_TENSORFLOW_LAYER.fullmatch(name):
            return int(weights[name].shape[0])
    return None


def _ask_about_atari_ram(saved: RllibPolicy, width: int, profile: Profile, questions: Questions) -> None:
    if profile.source.atari_ram is not None:
        return
    sizes = [math.prod(sensor.shape) for sensor in profile.observations or ()]
    doubt = f"{saved.label} does not record its observation space, and RLlib fed any Box of 128 as (x - 128) / 128."
    if width == 128 or 128 in sizes:
        questions.add(doubt, {"source.atari_ram": f"{BLANK}  # true, or false if training had no Box of just 128"})
    elif width > 128 and not sizes:
        fix = "None is assumed. If there was one, list the parts under `observations` and set source.atari_ram."
        saved.warn("atari-ram-rescale", f"{doubt} {fix}")
