"""Telling whether a custom RLModule's action distribution is one that the action heads reproduce."""

from typing import Any

import numpy as np

from bridge.checkpoints.records import class_name
from bridge.errors import UnsupportedError
from bridge.sources.rllib.saved import flatten_nested
from bridge.sources.user_code import call_user_code

SQUASHED_GAUSSIAN = "TorchSquashedGaussian"
_DISTRIBUTIONS = (
    "TorchDiagGaussian",
    SQUASHED_GAUSSIAN,
    "TorchCategorical",
    "TorchMultiCategorical",
    "TorchMultiDistribution",
)
# Of the arguments that `get_partial_dist_cls` can bind, these only say how the network's output is divided.
_LAYOUT_ARGUMENTS = ("space", "input_lens")
_CHILDREN_ARGUMENT = "child_distribution_cls_struct"
_DEFAULT_ARGUMENTS = {"low": -1.0, "high": 1.0, "temperatures": 1.0}


def distribution_of(module: Any, label: str, *, sampled: bool) -> str:
    """Name the module's distribution class. One that acts or samples in any other way than RLlib's own is refused.

    The greedy action comes from the distribution of inference, and the samples of training from that of exploration.
    Unless the model is `sampled`, only the greedy action matters.
    """
    inference = _checked_name(call_user_code(module.get_inference_action_dist_cls), label, sampled=sampled)
    if sampled:
        exploration = _checked_name(call_user_code(module.get_exploration_action_dist_cls), label, sampled=True)
        if exploration != inference:
            raise _cannot_rebuild(label, f"{exploration} in training and {inference} in inference")
    return inference


def _checked_name(distribution: type, label: str, *, sampled: bool) -> str:
    # `get_partial_dist_cls` makes subclasses that only bind arguments.
    bases = [base for base in distribution.__mro__ if not base.__name__.endswith(("Partial", "_partial"))]
    name = bases[0].__name__
    if not (bases[0].__module__.startswith("ray.rllib.") and name in _DISTRIBUTIONS):
        raise _cannot_rebuild(label, class_name(bases[0]))

    for key, value in _bound_arguments(distribution).items():
        if key == "temperatures" and not sampled:
            continue
        if key == _CHILDREN_ARGUMENT:
            for child in flatten_nested(value):
                if _checked_name(child, label, sampled=sampled) == SQUASHED_GAUSSIAN:
                    raise _cannot_rebuild(label, f"{SQUASHED_GAUSSIAN} inside a {name}")
        elif key not in _LAYOUT_ARGUMENTS and not _is_default(key, value):
            raise _cannot_rebuild(label, f"{name} with {key}={value}")
    return name


def _bound_arguments(distribution: type) -> dict[str, Any]:
    """The arguments that `get_partial_dist_cls` has bound. RLlib keeps them only in the closure of this method."""
    merge = getattr(distribution, "_merge_kwargs", None)
    return {} if merge is None else dict(call_user_code(merge))


def _is_default(key: str, value: Any) -> bool:
    if value is None:
        return True
    return key in _DEFAULT_ARGUMENTS and bool(np.all(np.asarray(value) == _DEFAULT_ARGUMENTS[key]))


def _cannot_rebuild(label: str, distribution: str) -> UnsupportedError:
    return UnsupportedError(
        f"{label} has the action distribution {distribution}, which we cannot rebuild. Wrap the module in a torch "
        "module that returns actions, and convert that. If only its samples are unusual, set `deterministic: true`.",
        code="custom-policy",
    )
