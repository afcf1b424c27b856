"""What a written file is compared with: the torch module, the user's own model, and a recording."""

import contextlib
import functools
import io
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np
import torch

from bridge.arrays import Array
from bridge.builder import ContractModule
from bridge.builder.trace import example
from bridge.checkpoints.archives import Archive
from bridge.checks.parity import ROUNDING, Episode, Subject, Tensors
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.runner import Runner

REFERENCE_STEPS = 16


def subject(module: ContractModule, runner: Runner) -> Subject:
    swapped = [name for name, port in runner.signature.inputs.items() if port.layout == "swapped"]

    def run_file(feed: Tensors) -> Tensors:
        turned = {name: feed[name].reshape(len(feed[name]), feed[name].shape[2], -1).swapaxes(1, 2) for name in swapped}
        return runner.run(feed | {name: np.ascontiguousarray(values) for name, values in turned.items()})

    def run_module(feed: Tensors) -> tuple[Tensors, list[Array]]:
        with torch.no_grad():
            # Copies, since user code may change its input in place.
            outputs, scores = module.step({name: torch.tensor(values) for name, values in feed.items()})
        return {name: values.numpy() for name, values in outputs.items()}, [values.numpy() for values in scores]

    rounded = functools.partial(_rounded, module)
    return Subject(
        run_file, run_module, rounded, module.observations.examples, module.input_shapes, module.behavior.branches
    )


@contextlib.contextmanager
def _rounded(module: ContractModule, seed: int) -> Iterator[None]:
    """Scaling a weight's columns is as if that layer's input were rounded. Tables of whole numbers stay exact."""
    chance = torch.Generator().manual_seed(seed)
    weights = [one for one in (*module.parameters(), *module.buffers()) if one.ndim > 1 and one.is_floating_point()]
    kept = [(one, one.data) for one in weights if not torch.equal(one, one.round())]
    try:
        for one, data in kept:
            one.data = data * (1 + ROUNDING * (2 * torch.rand(data.shape[1:], generator=chance) - 1)).to(data)
        yield
    finally:
        for one, data in kept:
            one.data = data


def try_module(module: ContractModule) -> None:
    """Run the module once outside the tracer, whose errors are obscure."""
    try:
        with torch.no_grad():
            module(*example(module))
    except RuntimeError as error:
        if module.policy.user_code:
            raise
        raise InputError(
            f"The checkpoint's layers do not fit each other or its spaces ({str(error)[:200]}). It is damaged, holds a "
            "network that is not stock, or has other observations than the profile says.",
            code="damaged-file",
        ) from error


def reference_episode(module: ContractModule) -> Episode | None:
    """An episode as the user's own model plays it, where the source can run that."""
    if module.policy.reference is None:
        return None
    observations = module.observations.examples(
        np.random.default_rng(1), np.resize([1.0, 0.3, 3.0, 10.0], REFERENCE_STEPS)
    )
    inputs = module.observations([torch.tensor(values) for values in observations])
    continuous, discrete = module.policy.reference([values.numpy() for values in inputs])
    if continuous is not None and module.actions.clip:
        continuous = module.actions.clip(torch.tensor(continuous, dtype=torch.float32).flatten(1)).numpy()
    return _episode("the original model", module, observations, continuous, discrete)


def recorded_episode(module: ContractModule, path: Path) -> Episode:
    """`obs_i` holds each sensor's values as training saw them, beside `continuous`, `discrete` and any `masks`."""
    archive = Archive(read_bytes(path), str(path))
    try:
        arrays = {name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name))) for name in archive.names}
        observations = [_as_sensed(arrays[f"obs_{i}"], i, module) for i in range(len(module.behavior.sensors))]
        continuous = arrays["continuous"] if module.behavior.continuous else None
        discrete = arrays["discrete"] if module.behavior.branches else None
        masks = arrays.get("masks") if module.behavior.branches else None
        if len({len(a) for a in (*observations, continuous, discrete, masks) if a is not None}) != 1:
            raise ValueError("its arrays differ in length")
        masks = None if masks is None else masks.reshape(len(masks), sum(module.behavior.branches))
        return _episode(f"the recording {path}", module, observations, continuous, discrete, masks)
    except (KeyError, ValueError, TypeError, EOFError, OSError, MemoryError, SyntaxError, TokenError) as error:
        raise InputError(
            f"The recording {path} does not fit ({type(error).__name__}: {error}). It must be an .npz of one episode: "
            f"obs_0, obs_1... [steps, *shape], `continuous` and `discrete` [steps, n], for {module.behavior}.",
            code="bad-recording",
        ) from error


def _as_sensed(values: Array, index: int, module: ContractModule) -> Array:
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
) -> Episode:
    steps, groups = len(observations[0]), module.actions.groups
    if continuous is not None:
        continuous = np.asarray(continuous, np.float64).reshape(steps, -1)
    if discrete is not None:
        discrete = np.asarray(discrete, np.int64).reshape(steps, -1)
        if discrete.shape[1] == len(groups):  # The policy's own branches, some of them flattened.
            parts = [np.unravel_index(column, group) for column, group in zip(discrete.T, groups, strict=True)]
            discrete = np.stack([column for part in parts for column in part], 1)
    return Episode(origin, observations, continuous, discrete, masks)
