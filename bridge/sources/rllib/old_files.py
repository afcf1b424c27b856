"""Reading a policy of the old API stack, from the `policy_state.pkl` of Ray 2."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import CompositeSpace, DiscreteSpace, Space, flat_size, leaves
from bridge.errors import MissingKeyError, UnsupportedError
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.sources.rllib.filters import FILTER_EPSILON, read_filter
from bridge.sources.rllib.find import parse_version, ray_version
from bridge.sources.rllib.layouts import RllibCheckpoint, incomplete, state_file
from bridge.sources.rllib.masks import is_masking_example
from bridge.sources.rllib.saved import (
    LATEST_VERSION,
    AlgorithmFamily,
    AtariRamPreprocessor,
    FlattenObservations,
    Preprocessor,
    RllibPolicy,
    as_dict,
    dotted_name,
    plain_config,
)
from bridge.sources.rllib.spaces import space_of
from bridge.sources.rllib.state_files import read_algorithm_state, read_state_file
from bridge.sources.rllib.tensorflow import to_torch_weights

_POLICY = re.compile(r"(?:Async)?([A-Za-z0-9]+?)(?:Torch|TF[12]?)Policy(?:_eager|_traced)*")
_FAMILIES: dict[str, AlgorithmFamily] = {
    "PPO": "policy-gradient",
    "APPO": "policy-gradient",
    "IMPALA": "policy-gradient",
    "VTRACE": "policy-gradient",
    "A3C": "policy-gradient",
    "A2C": "policy-gradient",
    "PG": "policy-gradient",
    "MARWIL": "policy-gradient",
    "BC": "policy-gradient",
    "SAC": "sac",
    "CQL": "sac",
    "DQN": "dqn",
    "SIMPLEQ": "dqn",
}
_FILTERS = ("MeanStdObservationFilterAgentConnector", "ConcurrentMeanStdObservationFilterAgentConnector")
# These change neither the observation that the network reads nor the action.
_PASS_THROUGH = (
    "ClipRewardAgentConnector",
    "ConvertToNumpyConnector",
    "EnvSamplingAgentConnector",
    "ImmutableActionsConnector",
    "StateBufferConnector",
    "ViewRequirementAgentConnector",
)
# By config key: what it turns on, and the finding code.
_REFUSED = {
    "custom_action_dist": ("a custom action distribution", "custom-policy"),
    "custom_preprocessor": ("a custom preprocessor", "custom-policy"),
    "use_attention": ("attention", "unsupported-attention"),
    "_use_beta_distribution": ("a Beta distribution", "unsupported"),
    "_enable_new_api_stack": ("the trial version of the new API stack", "unsupported"),
    "_enable_rl_module_api": ("the trial version of the new API stack", "unsupported"),
}


def read_old(checkpoint: RllibCheckpoint, name: str, file: Path, source: Source) -> RllibPolicy:
    """Read the policy `name` from its state file."""
    if not file.exists():
        raise incomplete(file.parent, file.name)
    state = read_state_file(file)
    spec, label = state["policy_spec"], str(file)
    config = plain_config(spec["config"])
    algorithm, family = family_of(spec["policy_class"], label)
    version = parse_version(ray_version(checkpoint)) or LATEST_VERSION
    saved = describe_policy(
        label,
        config,
        source,
        algorithm=algorithm,
        family=family,
        version=version,
        observation_space=spec["observation_space"],
        action_space=spec["action_space"],
    )
    pipelines = state.get("connector_configs") or {}
    connectors = []
    for side in ("agent", "action"):
        if pipelines.get(side):
            connectors += pipelines[side][1]
    if connectors:
        _apply_connectors(saved, connectors)
    else:
        filtering = _worker_filter(checkpoint, name, config, source, label)
        apply_config(saved, filtering)
    saved.weights = policy_weights(saved, state["weights"])
    return saved


def family_of(policy_class: Any, label: str) -> tuple[str, AlgorithmFamily]:
    """The algorithm's name and family. RLlib builds some of its policy classes at run time, so only names tell."""
    module, _, name = dotted_name(policy_class).rpartition(".")
    stock = _POLICY.fullmatch(name)
    by_value = isinstance(policy_class, Record) and policy_class.args is not None
    could_be_rllibs = by_value or not module or "ray.rllib." in module
    if not could_be_rllibs or stock is None or stock[1].upper() not in _FAMILIES:
        raise UnsupportedError(
            f"{label} holds a {name}, which we do not rebuild. These are read: PPO, APPO, IMPALA, A2C, A3C, PG, "
            "MARWIL, BC, SAC, CQL and DQN. Wrap its model in a torch module and convert that.",
            code="custom-policy",
        )
    return stock[1], _FAMILIES[stock[1].upper()]


def describe_policy(
    label: str,
    config: dict[str, Any],
    source: Source,
    *,
    algorithm: str,
    family: AlgorithmFamily,
    version: tuple[int, ...],
    observation_space: Any,
    action_space: Any,
) -> RllibPolicy:
    """A policy from its config and its spaces as they were saved, as yet without weights and preprocessors."""
    model = as_dict(config.get("model"))
    if family == "sac":
        model = _sac_actor_config(config, version, label)
    model |= source.network_config
    _refuse_unsupported(config, model, label)
    return RllibPolicy(
        label=label,
        title=f"old API stack, {algorithm}".rstrip(", "),
        stack="old",
        family=family,
        weights=Weights({}, label),
        model_config=model,
        config=config,
        observation_space=space_of(observation_space, label),
        action_space=space_of(action_space, label),
        declared_observation_space=space_of(observation_space, label, sort=False),
        declared_action_space=space_of(action_space, label, sort=False),
        version=version,
        normalize_actions=bool(config["normalize_actions"]),
        clip_actions=bool(config["clip_actions"]),
        custom_class=dotted_name(model["custom_model"]) if model.get("custom_model") else "",
    )


def policy_weights(saved: RllibPolicy, weights: Any) -> Weights:
    """The weights under torch's names."""
    saved.tensorflow = not isinstance(weights, Mapping) or any("/" in str(name) for name in weights)
    if saved.tensorflow and saved.custom_class and not is_masking_example(saved):
        raise UnsupportedError(
            f"{saved.label} has the custom TensorFlow model {saved.custom_class}, which cannot be rebuilt. Export "
            "it to ONNX with RLlib and convert that.",
            code="custom-policy",
        )
    if not saved.tensorflow:
        return Weights({_current_name(str(name)): array for name, array in weights.items()}, saved.label)
    saved.title += ", TensorFlow"
    return Weights(to_torch_weights(saved, weights), saved.label)


def apply_config(saved: RllibPolicy, filtering: Any, epsilon: float = FILTER_EPSILON) -> None:
    """Do what a rollout worker does where there are no connectors. `filtering` is its pickled filter, if any."""
    if saved.normalize_actions and saved.version >= (1, 5):
        saved.clip_actions = False
    preprocessors = []
    if _has_preprocessors(saved):
        preprocessors = _default_preprocessors(saved)
    if isinstance(filtering, Record):
        name = filtering.class_name
        if not (name.startswith("ray.rllib.") and name.endswith(("NoFilter", "MeanStdFilter"))):
            raise UnsupportedError(
                f"{saved.label} has the custom observation filter {name}, which cannot be rebuilt. Train without it.",
                code="custom-connector",
            )
        if name.endswith("MeanStdFilter"):
            preprocessors.append(read_filter(as_dict(filtering), saved.label, epsilon))
    saved.preprocessors = tuple(preprocessors)


def _sac_actor_config(config: Mapping[str, Any], version: tuple[int, ...], label: str) -> dict[str, Any]:
    """The model config of SAC's actor."""
    model = as_dict(config.get("model"))
    if model.get("custom_model"):
        raise UnsupportedError(
            f"{label} replaces SAC's whole model, which we do not rebuild. Wrap its actor in a torch module and "
            "convert that.",
            code="custom-policy",
        )
    if version < (1, 3) and config.get("use_state_preprocessor"):
        raise UnsupportedError(
            f"{label} has a model ahead of SAC's own (use_state_preprocessor), which we do not rebuild. Wrap both in a "
            "torch module and convert that.",
            code="custom-policy",
        )
    if version < (2, 4):  # The actor did not yet start from `model`.
        model = {}
    return model | as_dict(config.get("policy_model_config"))


def _refuse_unsupported(config: Mapping[str, Any], model: Mapping[str, Any], label: str) -> None:
    for key, (what, code) in _REFUSED.items():
        if model.get(key) or config.get(key) is True:
            raise UnsupportedError(
                f"{label} uses {what} ({key}), which we cannot rebuild. Train without it, or wrap the model in a "
                "torch module and convert that.",
                code=code,
            )
    reads_reward = model.get("lstm_use_prev_reward") or model.get("lstm_use_prev_action_reward") is True
    if model.get("use_lstm") and reads_reward:
        raise UnsupportedError(
            f"{label} feeds the previous reward to its LSTM (lstm_use_prev_reward), and ML-Agents never gives a model "
            "its reward. Train without it.",
            code="previous-reward",
        )


def _has_preprocessors(saved: RllibPolicy) -> bool:
    reads_none_as_off = saved.version >= (2, 1) or saved.version == (1, 7)
    if reads_none_as_off and saved.config.get("preprocessor_pref", "deepmind") is None:
        return False
    return not saved.config.get("_disable_preprocessor_api")


def _current_name(name: str) -> str:
    """A weight's name in later versions. Until Ray 1.2, SAC's actor was a Sequential, not a FullyConnectedNetwork."""
    name = re.sub(r"^action_model\.action_out\.", "action_model._logits.", name)
    return re.sub(r"^action_model\.action_(\d+)\.", r"action_model._hidden_layers.\1.", name)


def _apply_connectors(saved: RllibPolicy, connectors: list[tuple[str, Any]]) -> None:
    preprocessors: list[Preprocessor] = []
    saved.normalize_actions = saved.clip_actions = False
    for name, state in connectors:
        if name == "ObsPreprocessorConnector":
            preprocessors += _default_preprocessors(saved)
        elif name in _FILTERS:
            preprocessors.append(read_filter(state, saved.label))
        elif name == "NormalizeActionsConnector":
            saved.normalize_actions = True
        elif name == "ClipActionsConnector":
            saved.clip_actions = True
        elif name not in _PASS_THROUGH:
            raise UnsupportedError(
                f"{saved.label} lists the connector {name}, and what that does to observations or actions cannot be "
                "rebuilt. Train without it, and do its work in the game.",
                code="custom-connector",
            )
    saved.preprocessors = tuple(preprocessors)


def _default_preprocessors(saved: RllibPolicy) -> list[Preprocessor]:
    """What RLlib's `get_preprocessor` chooses."""
    if any(getattr(leaf, "shape", None) == (210, 160, 3) for leaf in leaves(saved.observation_space).values()):
        raise UnsupportedError(
            f"{saved.label} observes an image of 210 x 160 x 3, which RLlib takes for an Atari screen, and crops and "
            "resizes. Train with another camera size."
        )
    if isinstance(saved.observation_space, CompositeSpace | DiscreteSpace):
        _choose_dict_order(saved, saved.declared_observation_space)
        return [AtariRamPreprocessor(), FlattenObservations()]
    return [AtariRamPreprocessor()]


def _choose_dict_order(saved: RllibPolicy, declared: Space) -> None:
    """Decide in which order a Dict's entries were flattened, or warn that it is a guess.

    RLlib flattens a dict by sorted key and an OrderedDict as it comes, and which the environment sent is not saved.
    """
    if not isinstance(declared, CompositeSpace) or list(leaves(declared)) == list(leaves(saved.observation_space)):
        return
    declared_sizes = [flat_size(leaf) for leaf in leaves(declared).values()]
    sorted_sizes = [flat_size(leaf) for leaf in leaves(saved.observation_space).values()]
    if declared_sizes != sorted_sizes:  # RLlib would have failed on a plain dict.
        saved.observation_space = declared
        return
    saved.warn(
        "dict-order-assumed",
        f"The Dict space lists its keys as {', '.join(leaves(declared))}. They are flattened in sorted order, as RLlib "
        "does with a plain dict. If the environment returned an OrderedDict in the space's order, exchange the "
        "sensors' `key`s under `observations` to match.",
    )


def _worker_filter(
    checkpoint: RllibCheckpoint, name: str, config: Mapping[str, Any], source: Source, label: str
) -> Any:
    """The pickled filter of a policy without connectors, which the rollout worker holds."""
    if config.get("observation_filter", "NoFilter") in ("NoFilter", None) or source.observation_filter == "none":
        return None
    if checkpoint.algorithm is None or not state_file(checkpoint.algorithm, "algorithm_state"):
        raise MissingKeyError(
            f"{label} was trained with an observation filter, whose statistics are only in the algorithm_state.pkl of "
            "the Algorithm's checkpoint. Convert that whole checkpoint, unless the game now normalizes.",
            {"source.observation_filter": "none"},
        )
    return read_algorithm_state(checkpoint.algorithm)["worker"]["filters"][name]
