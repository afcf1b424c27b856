"""From what an agent senses to the tensors that Unity would hand to the model."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from bridge import contract
from bridge.arrays import Array
from bridge.errors import InputError
from bridge.runner.signature import Input, Signature

Observations = Sequence[ArrayLike] | Array
Masks = Sequence[ArrayLike] | Array

_POLARITY = (
    "In `masks`, 1 means allowed. mlagents_envs marks forbidden actions with True instead: "
    "pass its masks as `blocked=steps.action_mask`."
)


def sensor_feed(signature: Signature, observations: Observations) -> dict[str, Array]:
    """The sensor inputs, by their names in the file. As in Unity, a sensor that has no input is ignored."""
    try:
        arrays = [observations] if isinstance(observations, np.ndarray) else [np.asarray(o) for o in observations]
    except (TypeError, ValueError) as error:
        raise InputError("`observations` must be a list with one array for each sensor.") from error
    given = _legacy_inputs(signature, arrays) if signature.legacy else zip(signature.sensor_order, arrays, strict=False)
    feed = {}
    for name, array in given:
        if name:
            target = signature.inputs[name]
            feed[target.name] = _arrange(target, array)
    if len(feed) < len(signature.sensor_inputs) or len({len(array) for array in feed.values()}) > 1:
        raise InputError(
            f"The observations have the shapes {[list(array.shape) for array in arrays]}, but the model needs one "
            f"array for each sensor, all with one row for each agent. It expects {signature.behavior}."
        )
    return feed


def _legacy_inputs(signature: Signature, arrays: list[Array]) -> list[tuple[str | None, Array]]:
    """Format 2 joins all vector sensors into one input, and counts images and buffers apart."""
    pairs: list[tuple[str | None, Array]] = []
    for rank in (2, 3, 4):
        names = [name for name in signature.sensor_order if name and len(signature.inputs[name].dims) == rank]
        found = [array for array in arrays if array.ndim == rank]
        if rank == 2 and len(found) > 1 and len({len(array) for array in found}) == 1:
            found = [np.concatenate(found, axis=1)]
        pairs += zip(names, found, strict=False)
    return pairs


def _arrange(target: Input, array: Array) -> Array:
    if array.shape[1:] != target.sensed or not array.ndim:
        hint = ""
        if array.shape == target.sensed:
            hint = " For a single agent, add a leading axis: `observation[None]`."
        elif array.ndim == 4 and (array.shape[3], *array.shape[1:3]) == target.sensed:
            hint = " Images go channel first: `image.transpose(0, 3, 1, 2)`."
        wanted = ", ".join(map(str, ("agents", *target.sensed)))
        raise InputError(f"The observation for {target.name} has the shape {list(array.shape)}, not [{wanted}].{hint}")
    if array.dtype != np.float32:
        if array.dtype.kind not in "biuf":
            raise InputError(f"The observation for {target.name} holds {array.dtype} values. Give numbers.")
        if array.dtype == np.uint8 and array.ndim == 4:
            raise InputError(f"The image for {target.name} holds bytes, but Unity's are 0 to 1. Divide it by 255.")
    if target.layout == "channel_last":
        array = array.transpose(0, 2, 3, 1)
    elif target.layout == "swapped":
        array = array.reshape(len(array), *target.row[::-1]).transpose(0, 2, 1)
    return np.ascontiguousarray(array, target.dtype)


def allowed_actions(masks: Masks | None, blocked: Masks | None, agents: int, branches: Sequence[int]) -> Array | None:
    """[agents, sum(branches)] with 1 for an allowed action, or None where nothing is masked."""
    if blocked is not None:
        if masks is not None:
            raise InputError("Give `masks` or `blocked`, not both.")
        return 1 - _joined(blocked, agents, branches, booleans=True)
    if masks is None:
        return None
    allowed = _joined(masks, agents, branches, booleans=False)
    if branches and not np.add.reduceat(allowed, [0, *accumulate(branches[:-1])], axis=1).all():
        raise InputError(f"The mask leaves an agent no action in one of its branches. {_POLARITY}", code="bad-mask")
    return allowed


def _joined(masks: Masks, agents: int, branches: Sequence[int], *, booleans: bool) -> Array:
    """`booleans` admits a list of boolean arrays, which is how mlagents_envs marks forbidden actions."""
    try:
        if not isinstance(masks, np.ndarray) and len(masks) and np.ndim(masks[0]) == 2:
            parts = [np.asarray(part) for part in masks]
            if not booleans and all(part.dtype == bool for part in parts):
                raise InputError(f"A list of boolean masks could mean either thing. {_POLARITY}", code="bad-mask")
            if [part.shape[1] for part in parts] != list(branches):
                raise ValueError(f"their widths are {[part.shape[1] for part in parts]}")
            masks = np.concatenate(parts, axis=1)
        joined = np.asarray(masks)
        if joined.shape == (sum(branches),):
            joined = np.tile(joined, (agents, 1))
        if joined.shape != (agents, sum(branches)):
            raise ValueError(f"their shape is {list(joined.shape)}")
        values = joined.astype(np.float32)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The masks do not fit {agents} agents with the branches {list(branches)}: {error}. Give one array "
            f"[{agents}, {sum(branches)}], or a list with one array for each branch.",
            code="bad-mask",
        ) from error
    if joined.dtype != bool and (wrong := values != (values != 0)).any():
        raise InputError(
            f"A mask holds only 0 (forbidden) and 1 (allowed), but this one holds {values[wrong][0]:g}. "
            "To allow every action, leave it out.",
            code="bad-mask",
        )
    return values


def other_input(name: str, target: Input, agents: int, noise: np.random.Generator | None) -> Array:
    """What Unity puts into an input that no sensor fills, for new agents that mask nothing."""
    if name == contract.EPSILON and noise is not None:
        return noise.standard_normal((agents, *target.row), np.float32).astype(target.dtype, copy=False)
    if name == contract.BATCH_SIZE:
        return target.full(1, agents)
    if name == contract.SEQUENCE_LENGTH:
        return target.full(1, 1)
    return target.full(agents, name == contract.ACTION_MASKS)
