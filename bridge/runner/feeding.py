"""From an agent's observations to the tensors that Unity would hand to the model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bridge import contract
from bridge.arrays import Array
from bridge.errors import InputError
from bridge.runner.signature import ModelInput, Signature

Observations = Sequence[ArrayLike] | Array


def sensor_feed(signature: Signature, observations: Observations) -> dict[str, Array]:
    """The sensor inputs, by their names in the file. As in Unity, a sensor that has no input is ignored."""
    arrays = _as_arrays(observations)
    if signature.legacy:
        pairs = _format_2_inputs(signature, arrays)
    else:
        pairs = list(zip(signature.sensor_order, arrays, strict=False))
    feed = {}
    for name, array in pairs:
        if name:
            target = signature.inputs[name]
            _check_observation(target, array)
            feed[target.name] = _arrange(target, array)
    row_counts = {len(array) for array in feed.values()}
    if len(feed) < len(signature.sensor_inputs) or len(row_counts) > 1:
        raise InputError(
            f"The observations have the shapes {[list(array.shape) for array in arrays]}, but the model needs one "
            f"array for each sensor, all with one row for each agent. It expects {signature.behavior}."
        )
    return feed


def default_input(name: str, target: ModelInput, agents: int, noise: np.random.Generator | None) -> Array:
    """What Unity puts into an input for new agents that observe zeros and mask nothing."""
    if name == contract.EPSILON and noise is not None:
        return noise.standard_normal((agents, *target.row), np.float32).astype(target.dtype, copy=False)
    if name == contract.BATCH_SIZE:
        return target.full(1, agents)
    if name == contract.SEQUENCE_LENGTH:
        return target.full(1, 1)
    if name == contract.ACTION_MASKS:
        return target.full(agents, 1)
    return target.full(agents, 0)


def _as_arrays(observations: Observations) -> list[Array]:
    if isinstance(observations, np.ndarray):
        return [observations]
    try:
        return [np.asarray(observation) for observation in observations]
    except (TypeError, ValueError) as error:
        raise InputError("`observations` must be a list with one array for each sensor.") from error


def _format_2_inputs(signature: Signature, arrays: list[Array]) -> list[tuple[str | None, Array]]:
    """Format 2 joins all vector sensors into one input, and counts images and buffers apart."""
    pairs: list[tuple[str | None, Array]] = []
    for rank in (2, 3, 4):
        names = [name for name in signature.sensor_order if name and len(signature.inputs[name].dims) == rank]
        found = [array for array in arrays if array.ndim == rank]
        if rank == 2 and len(found) > 1 and len(set(map(len, found))) == 1:
            found = [np.concatenate(found, axis=1)]
        pairs += zip(names, found, strict=False)
    return pairs


def _check_observation(target: ModelInput, array: Array) -> None:
    if array.shape[1:] != target.sensed or not array.ndim:
        hint = ""
        if array.shape == target.sensed:
            hint = " For a single agent, add a leading axis: `observation[None]`."
        elif array.ndim == 4 and (array.shape[3], *array.shape[1:3]) == target.sensed:
            hint = " Images go channel first: `image.transpose(0, 3, 1, 2)`."
        wanted = ", ".join(map(str, ("agents", *target.sensed)))
        raise InputError(f"The observation for {target.name} has the shape {list(array.shape)}, not [{wanted}].{hint}")
    if array.dtype.kind not in "biuf":
        raise InputError(f"The observation for {target.name} holds {array.dtype} values. Give numbers.")
    if array.ndim == 4 and array.dtype == np.uint8:
        raise InputError(f"The image for {target.name} holds bytes, but Unity's are 0 to 1. Divide it by 255.")


def _arrange(target: ModelInput, array: Array) -> Array:
    """An observation in the layout and type that the graph expects."""
    if target.layout == "channel_last":
        array = array.transpose(0, 2, 3, 1)
    elif target.layout == "swapped":
        array = array.reshape(len(array), *target.row[::-1]).transpose(0, 2, 1)
    return np.ascontiguousarray(array, target.dtype)
