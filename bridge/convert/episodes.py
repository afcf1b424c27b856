"""Episodes that the written file must reproduce: one played by the user's own model, and one that they recorded."""

import io
from pathlib import Path
from tokenize import TokenError

import numpy as np
import torch

from bridge.arrays import Array
from bridge.builder import ContractModule
from bridge.builder.sensor_values import as_sensed
from bridge.checkpoints.archives import Archive
from bridge.checks.parity import ReferenceEpisode
from bridge.convert.parity import running_network
from bridge.errors import MAY_BE_OURS, InputError
from bridge.files import read_bytes

REFERENCE_STEPS = 16


def reference_episode(module: ContractModule) -> ReferenceEpisode | None:
    """An episode as the user's own model plays it, or None if the source cannot run that model."""
    if module.policy.reference is None:
        return None
    scales = np.resize([1.0, 0.3, 3.0, 10.0], REFERENCE_STEPS)
    observations = module.observations.examples(np.random.default_rng(1), scales)
    inputs = module.observations([torch.tensor(values) for values in observations])
    arrays = [values.numpy() for values in inputs]
    with running_network(module):
        continuous, discrete = module.policy.reference(arrays)
    if continuous is not None and module.actions.clip:
        continuous = module.actions.clip(torch.tensor(continuous, dtype=torch.float32).flatten(1)).numpy()
    origin = "the original model" if "original" in module.policy.compared_with else "the rebuilt model"
    if "wrappers" in module.policy.compared_with:
        origin += " behind its real wrappers"
    return _episode(origin, module, observations, continuous, discrete)


def recorded_episode(module: ContractModule, path: Path) -> ReferenceEpisode:
    """The episode in an .npz file.

    `obs_i` holds each sensor's values as training saw them, beside `continuous`, `discrete` and any `masks`.
    """
    archive = Archive(read_bytes(path), str(path))
    try:
        arrays = {}
        for name in archive.names:
            arrays[name.removesuffix(".npy")] = np.load(io.BytesIO(archive.read(name)))
        return _episode_from_arrays(f"the recording {path}", module, arrays)
    except (KeyError, ValueError, TypeError, EOFError, OSError, MemoryError, SyntaxError, TokenError) as error:
        raise InputError(
            f"The recording {path} does not fit ({type(error).__name__}: {error}). It must be an .npz of one episode: "
            f"obs_0, obs_1... [steps, *shape], `continuous` and `discrete` [steps, n], for {module.behavior}. "
            f"Correct it if it is not. {MAY_BE_OURS}",
            code="bad-recording",
        ) from error


def _episode_from_arrays(origin: str, module: ContractModule, arrays: dict[str, Array]) -> ReferenceEpisode:
    behavior = module.behavior
    observations = _recorded_observations(module, arrays)
    continuous = discrete = masks = None
    if behavior.continuous:
        continuous = arrays["continuous"]
    if behavior.branches:
        discrete = arrays["discrete"]
        masks = arrays.get("masks")
    lengths = {len(values) for values in (*observations, continuous, discrete, masks) if values is not None}
    if len(lengths) != 1:
        raise ValueError("its arrays differ in length")
    if masks is not None:
        masks = masks.reshape(len(masks), sum(behavior.branches))
    return _episode(origin, module, observations, continuous, discrete, masks)


def _recorded_observations(module: ContractModule, arrays: dict[str, Array]) -> list[Array]:
    """Each sensor's values. A recording has an `obs_i` for each sensor or, if it has `keys`, for each of those."""
    keys = [str(key) for key in arrays.get("keys", ())]
    inputs = module.observations.inputs
    if all(one.key in keys for one in inputs):
        return _from_inputs(module, [arrays[f"obs_{keys.index(one.key)}"] for one in inputs])
    return [_as_unity_sends(arrays[f"obs_{index}"], index, module) for index in range(len(module.behavior.sensors))]


def _from_inputs(module: ContractModule, arrays: list[Array]) -> list[Array]:
    """Training's own observations, as the sensors would send them."""
    inputs = []
    for one, values in zip(module.observations.inputs, arrays, strict=True):
        channels_last = one.layout == "chw" and values.shape[1:] == (*one.shape[1:], one.shape[0])
        if channels_last and values.shape[1:] != one.shape:  # The policy transposes it by itself, as SB3's does.
            values = values.transpose(0, 3, 1, 2)
        inputs.append(values.reshape(len(values), *one.shape))
    return [np.ascontiguousarray(values, np.float32) for values in as_sensed(module.observations, inputs)]


def _as_unity_sends(values: Array, index: int, module: ContractModule) -> Array:
    """One sensor's values from training, in Unity's form: an image is channel first, and in [0, 1]."""
    shape = module.behavior.sensors[index].shape
    if index in module.observations.pixel_ranges:
        low, high = module.observations.pixel_ranges[index]
        channel_last = module.observations.layouts[index] == "hwc" or values.shape[1:] != shape
        if channel_last and values.shape[1:] == (*shape[1:], shape[0]):
            values = values.transpose(0, 3, 1, 2)
        values = (values.astype(np.float64) - low) / (high - low)
    return np.ascontiguousarray(values.reshape(len(values), *shape), np.float32)


def _episode(
    origin: str,
    module: ContractModule,
    observations: list[Array],
    continuous: Array | None,
    discrete: Array | None,
    masks: Array | None = None,
) -> ReferenceEpisode:
    """Bring training's actions into the form of the model's: [steps, n], with a column for each of Unity's branches."""
    steps = len(observations[0])
    if continuous is not None:
        continuous = np.asarray(continuous, np.float64).reshape(steps, -1)
    if discrete is not None:
        discrete = np.asarray(discrete, np.int64).reshape(steps, -1)
        groups = module.actions.groups
        if discrete.shape[1] == len(groups):  # The policy's own branches, some of them flattened.
            branches: list[Array] = []
            for column, branch_sizes in zip(discrete.T, groups, strict=True):
                branches.extend(np.unravel_index(column, branch_sizes))
            discrete = np.stack(branches, 1)
    return ReferenceEpisode(origin, observations, continuous, discrete, masks)
