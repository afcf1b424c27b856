"""What the three trainers have in common in rebuilding a network, and in sizing it from the profile."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import MAY_BE_OURS, ActionMismatchError, InputError
from bridge.policy import Input
from bridge.policy.layers import Halves
from bridge.policy.steps import Affine
from bridge.policy.weights import Weights
from bridge.profile import Observation, Profile
from bridge.sources.user_code import strip_compile_prefix

NORM_EPSILON = 1e-5  # torch's default.


def weights_of(state_dict: Any, file: Path) -> Weights:
    """The weights in a state dict, which are none if it is absent."""
    if not isinstance(state_dict, dict):
        return Weights({}, str(file))
    return Weights({strip_compile_prefix(str(name)): array for name, array in state_dict.items()}, str(file))


def normalization(weights: Weights, *, image: bool = False) -> nn.Module:
    """Rebuild a BatchNorm or a LayerNorm, whichever these weights are. Without weights, nothing is normalized."""
    if "running_mean" in weights:
        return weights.batch_norm(NORM_EPSILON, image=image)
    if weights:
        return weights.layer_norm(NORM_EPSILON)
    return nn.Identity()


def on_all_edges(padding: ArrayLike) -> tuple[int, int, int, int]:
    """A `Conv`'s padding, (left, right, top, bottom), from torch's: one number, or a height and a width."""
    height, width = np.broadcast_to(padding, 2).tolist()
    return width, width, height, height


def squash_log_std(lowest: float, highest: float) -> nn.Module:
    """The last layer of a SAC actor. It keeps the means, and takes the log-stds after them into a range by a tanh."""
    into_range = Affine((highest - lowest) / 2, (highest + lowest) / 2)
    return Halves(nn.Identity(), nn.Sequential(nn.Tanh(), into_range))


def stated_bounds(profile: Profile, size: int) -> tuple[Array, Array] | None:
    """`actions.low` and `actions.high` as `size` numbers each, if the profile gives both."""
    if profile.actions.low is None or profile.actions.high is None:
        return None
    low, high = np.ravel(profile.actions.low), np.ravel(profile.actions.high)
    if len(low) not in (1, size) or len(high) not in (1, size):
        raise ActionMismatchError(
            f"actions.low and actions.high need one number each, or one for each of the {size} actions. Correct them."
        )
    return np.broadcast_to(low, size), np.broadcast_to(high, size)


def observation_size(sensors: Sequence[Observation], profile: Profile) -> int:
    """How many values the policy gets from `sensors`."""
    one_frame = sum(sensor.width for sensor in sensors)
    return one_frame * profile.source.frame_stack


def first_image(sensors: Sequence[Observation]) -> Observation | None:
    """The first camera among `sensors`. Any others are further channels of the same size."""
    return next((sensor for sensor in sensors if len(sensor.shape) == 3), None)


def try_network(network: nn.Module, inputs: Sequence[Input], file: Path, state: Tensor | None = None) -> int:
    """Run a network once, and count its outputs. Sizes or settings that do not fit it are named as the cause."""
    try:
        with torch.no_grad():
            observations = [torch.zeros(1, *one.shape) for one in inputs]
            parameters, _ = network(observations, None if state is None else state[None], None)
    except RuntimeError as error:
        raise InputError(
            f"The network in {file} does not run on {', '.join(map(str, inputs))} ({str(error)[:200]}). Check the "
            f"sizes under `observations`, and that the settings are this run's. {MAY_BE_OURS}",
            code="config-mismatch",
        ) from error
    return int(parameters.shape[1])
