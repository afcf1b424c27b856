"""Reading a policy of the old API stack, from the `policy_state.pkl` of Ray 2."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import CompositeSpace, DiscreteSpace, Space, flat_size, leaves
from bridge.errors import MissingKeyError, UnsupportedError
from bridge.files.tracking import find
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.sources.rllib.encoded import read_filter, read_state, read_state_file, space_of
from bridge.sources.rllib.find import Checkpoint, incomplete
from bridge.sources.rllib.saved import AtariRam, Family, Flatten, Saved, Step, as_dict, class_name
from bridge.sources.rllib.tensorflow import rename

_POLICY = re.compile(r"(?:Async)?([A-Za-z0-9]+?)(?:Torch|TF[12]?)Policy(?:_eager|_traced)*")
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("PPO", "APPO", "IMPALA", "VTRACE", "A3C", "A2C", "PG", "MARWIL", "BC"), "policy-gradient"),
    **dict.fromkeys(("SAC", "CQL"), "sac"),
    **dict.fromkeys(("DQN", "SIMPLEQ"), "dqn"),
}
_FILTERS = ("MeanStdObservationFilterAgentConnector", "ConcurrentMeanStdObservationFilterAgentConnector")
_CONNECTORS = {
    *("ObsPreprocessorConnector", "NormalizeActionsConnector", "ClipActionsConnector", *_FILTERS),
    *("ClipRewardAgentConnector", "StateBufferConnector", "ViewRequirementAgentConnector"),
    *("EnvSamplingAgentConnector", "ConvertToNumpyConnector", "ImmutableActionsConnector"),
}
_REFUSED = {
    "custom_action_dist": ("a custom action distribution", "custom-policy"),
    "custom_preprocessor": ("a custom preprocessor", "custom-policy"),
    "use_attention": ("attention", "unsupported-attention"),
    "_use_beta_distribution": ("a Beta distribution", "unsupported"),
    "_enable_new_api_stack": ("the trial version of the new API stack", "unsupported"),
    "_enable_rl_module_api": ("the trial version of the new API stack", "unsupported"),
}


def read_old(checkpoint: Checkpoint, name: str, file: Path, source: Source) -> Saved:
    if not file.exists():
        raise incomplete(file.parent, file.name)
    state = read_state_file(file)
    spec, label = state["policy_spec"], str(file)
    config = as_dict(spec["config"])
    algorithm, family = family_of(spec["policy_class"], label)
    saved = describe_policy(label, algorithm, family, config, source, spec["observation_space"], spec["action_space"])
    pipelines = state.get("connector_configs") or {}
    connectors = [pair for side in ("agent", "action") if pipelines.get(side) for pair in pipelines[side][1]]
    if connectors:
        _apply_connectors(saved, connectors, spec["observation_space"])
    else:
        filtering = _worker_filter(checkpoint, name, config, source, label)
        apply_config(saved, spec["observation_space"], filtering)
    saved.weights = policy_weights(saved, state["weights"])
    return saved


def family_of(policy_class: Any, label: str) -> tuple[str, Family]:
    """The algorithm's name and family. RLlib builds some of its policy classes at run time, so only names tell."""
    module, _, name = class_name(policy_class).strip("<'>").rpartition(".")
    stock = _POLICY.fullmatch(name) if not module or "ray.rllib." in module else None
    if stock is None or stock[1].upper() not in _FAMILIES:
        raise UnsupportedError(
            f"{label} holds a {name}, which we do not rebuild. These are read: PPO, APPO, IMPALA, A2C, A3C, PG, "
            "MARWIL, BC, SAC, CQL and DQN. Wrap its model in a torch module and convert that.",
            code="custom-policy",
        )
    return stock[1], _FAMILIES[stock[1].upper()]


def describe_policy(
    label: str, algorithm: str, family: Family, config: dict[str, Any], source: Source, observed: Any, acted: Any
) -> Saved:
    """All but the weights and the steps."""
    model = as_dict(config.get("model"))
    if family == "sac":
        if model.get("custom_model"):
            raise UnsupportedError(
                f"{label} replaces SAC's whole model, which we do not rebuild.", code="custom-policy"
            )
        model |= as_dict(config.get("policy_model_config"))
    model |= source.network_config
    for key, (what, code) in _REFUSED.items():
        if model.get(key) or config.get(key) is True:
            raise UnsupportedError(
                f"{label} uses {what} ({key}), which we cannot rebuild. Train without it, or wrap the model in a "
                "torch module and convert that.",
                code=code,
            )
    if model.get("use_lstm") and (
        model.get("lstm_use_prev_reward") or model.get("lstm_use_prev_action_reward") is True
    ):
        raise UnsupportedError(
            f"{label} feeds the previous reward to its LSTM (lstm_use_prev_reward), and ML-Agents never gives a model "
            "its reward. Train without it.",
            code="previous-reward",
        )
    return Saved(
        label=label,
        title=f"old API stack, {algorithm}".rstrip(", "),
        stack="old",
        family=family,
        weights=Weights({}, label),
        model=model,
        config=config,
        observation_space=space_of(observed, label),
        action_space=space_of(acted, label),
        normalize_actions=bool(config["normalize_actions"]),
        clip_actions=bool(config["clip_actions"]),
        custom=class_name(model["custom_model"]) if model.get("custom_model") else "",
    )


def policy_weights(saved: Saved, weights: Any) -> Weights:
    """The weights under torch's names."""
    saved.tensorflow = not isinstance(weights, Mapping) or any("/" in str(name) for name in weights)
    if saved.tensorflow and saved.custom:
        raise UnsupportedError(
            f"{saved.label} has the custom TensorFlow model {saved.custom}, which cannot be rebuilt. Export it to "
            "ONNX with RLlib and convert that.",
            code="custom-policy",
        )
    saved.title += ", TensorFlow" * saved.tensorflow
    return Weights(rename(saved, weights) if saved.tensorflow else weights, saved.label)


def apply_config(saved: Saved, observed: Any, filtering: Any, epsilon: float = 1e-6) -> None:
    """What a rollout worker does where there are no connectors. `filtering` is its pickled filter."""
    saved.clip_actions &= not saved.normalize_actions
    steps = [] if saved.config.get("_disable_preprocessor_api") else _preprocess(saved, observed)
    name = class_name(filtering) if isinstance(filtering, Record) else "ray.rllib.NoFilter"
    if not (name.startswith("ray.rllib.") and name.endswith(("NoFilter", "MeanStdFilter"))):
        message = f"{saved.label} has the custom observation filter {name}, which cannot be rebuilt. Train without it."
        raise UnsupportedError(message, code="custom-connector")
    if name.endswith("MeanStdFilter"):
        steps.append(read_filter(as_dict(filtering), saved.label, epsilon))
    saved.steps = tuple(steps)


def _apply_connectors(saved: Saved, connectors: list[tuple[str, Any]], observed: Any) -> None:
    steps: list[Step] = []
    for name, state in connectors:
        if name not in _CONNECTORS:
            raise UnsupportedError(
                f"{saved.label} lists the connector {name}, and what that does to observations or actions cannot be "
                "rebuilt. Train without it, and do its work in the game.",
                code="custom-connector",
            )
        if name == "ObsPreprocessorConnector":
            steps += _preprocess(saved, observed)
        elif name in _FILTERS:
            steps.append(read_filter(state, saved.label))
    names = [name for name, _ in connectors]
    saved.steps = tuple(steps)
    saved.normalize_actions, saved.clip_actions = "NormalizeActionsConnector" in names, "ClipActionsConnector" in names


def _preprocess(saved: Saved, observed: Any) -> list[Step]:
    if any(getattr(leaf, "shape", None) == (210, 160, 3) for leaf in leaves(saved.observation_space).values()):
        raise UnsupportedError(
            f"{saved.label} observes an image of 210 x 160 x 3, which RLlib takes for an Atari screen, and crops and "
            "resizes. Train with another camera size."
        )
    if isinstance(saved.observation_space, CompositeSpace | DiscreteSpace):
        _settle_order(saved, space_of(observed, saved.label, sort=False))
        return [AtariRam(), Flatten()]
    return [AtariRam()]


def _settle_order(saved: Saved, declared: Space) -> None:
    """RLlib flattens a dict by sorted key and an OrderedDict as it comes, and which the environment sent is lost."""
    if not isinstance(declared, CompositeSpace) or list(leaves(declared)) == list(leaves(saved.observation_space)):
        return
    sizes = [[flat_size(leaf) for leaf in leaves(space).values()] for space in (declared, saved.observation_space)]
    if sizes[0] != sizes[1]:  # RLlib would have failed on a plain dict.
        saved.observation_space = declared
        return
    saved.warn(
        "dict-order-assumed",
        f"The Dict space lists its keys as {', '.join(leaves(declared))}. They are flattened in sorted order, as RLlib "
        "does with a plain dict. If the environment returned an OrderedDict in the space's order, exchange the "
        "sensors' `key`s under `observations` to match.",
    )


def _worker_filter(checkpoint: Checkpoint, name: str, config: Mapping[str, Any], source: Source, label: str) -> Any:
    if config.get("observation_filter", "NoFilter") in ("NoFilter", None) or source.observation_filter == "none":
        return None
    if checkpoint.algorithm is None or not find(checkpoint.algorithm, "algorithm_state.*"):
        raise MissingKeyError(
            f"{label} was trained with an observation filter, whose statistics are only in the algorithm_state.pkl of "
            "the Algorithm's checkpoint. Convert that whole checkpoint, unless the game now normalizes.",
            {"source.observation_filter": "none"},
        )
    return read_state(checkpoint.algorithm, "algorithm_state")["worker"]["filters"][name]
