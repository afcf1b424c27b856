"""Does the written file compute what the policy does? A mismatch is an error."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.findings import Finding

Tensors = dict[str, Array]

TOLERANCE = 1e-4
# A few float32 roundings: scores closer than this are tied, and inputs this far apart are the same input.
ROUNDING = 1e-6
SCALES = (1.0, 0.1, 3.0, 30.0, 1000.0)


@dataclass(frozen=True)
class Subject:
    """A written file and the torch module that it came from.

    Both take buffer observations in Sentis' order. `run_module` also returns the scores behind each discrete choice.
    `examples` gives one legal observation for each scale. Within `rounded(seed)`, the module rounds differently.
    """

    run_file: Callable[[Tensors], Tensors]
    run_module: Callable[[Tensors], tuple[Tensors, list[Array]]]
    rounded: Callable[[int], AbstractContextManager[None]]
    examples: Callable[[np.random.Generator, Array], list[Array]]
    input_shapes: contract.Shapes
    branches: tuple[int, ...]


@dataclass(frozen=True)
class Episode:
    """What Unity would send at each step, and the greedy actions that `origin` took."""

    origin: str
    observations: Sequence[Array]
    continuous: Array | None
    discrete: Array | None
    masks: Array | None = None


def check_parity(subject: Subject, real: Sequence[Array] | None = None) -> list[Finding]:
    """Every output, at several batch sizes, over steps of memory, with saturating inputs and random masks.

    `real` observations, from a demo, are tried as well.
    """
    random = np.random.default_rng(0)
    remembers = contract.RECURRENT_IN in subject.input_shapes
    memory = np.zeros((20, *subject.input_shapes.get(contract.RECURRENT_IN, ())), np.float32)
    batches = [subject.examples(random, np.resize(SCALES, n)) for n in ((20, 3, 1, 10, 20) if remembers else (20, 3))]
    batches += [[values[start : start + 20] for values in real] for start in range(0, len(real[0]), 20)] if real else []
    for step, observations in enumerate(batches):
        agents = len(observations[0])
        feed = _feed(subject, observations, memory[:agents], random)
        if subject.branches:
            feed[contract.ACTION_MASKS][1:] = _random_masks(subject.branches, agents - 1, random)
        wanted, _ = subject.run_module(feed)
        if fault := _fault(subject, feed, subject.run_file(feed), wanted)[0]:
            message = (
                f"The exported graph differs from the torch module: {fault}, at step {step} with {agents} agents. "
                "If the network is your own, its forward pass may branch on data, draw noise or mix agents; "
                "otherwise please report this."
            )
            return [Finding("parity-mismatch", "error", message)]
        if remembers:
            memory[:agents] = np.nan_to_num(wanted[contract.RECURRENT_OUT], posinf=0, neginf=0)
    return []


def check_episode(subject: Subject, episode: Episode) -> list[Finding]:
    """The file, carrying its own memory, must take the episode's actions."""
    random, steps = np.random.default_rng(0), len(episode.observations[0])
    remembers = contract.RECURRENT_IN in subject.input_shapes
    memory = np.zeros((1, *subject.input_shapes.get(contract.RECURRENT_IN, ())), np.float32)
    taken = {contract.DETERMINISTIC_CONTINUOUS: episode.continuous, contract.DETERMINISTIC_DISCRETE: episode.discrete}
    for step in range(steps if remembers else 1):
        rows = slice(step, step + 1) if remembers else slice(None)
        feed = _feed(subject, [values[rows] for values in episode.observations], memory, random)
        if episode.masks is not None:
            feed[contract.ACTION_MASKS] = episode.masks[rows].astype(np.float32)
        got = subject.run_file(feed)
        fault, tied = _fault(subject, feed, got, {name: a[rows] for name, a in taken.items() if a is not None})
        if fault:
            message = (
                f"The converted model does not act as {episode.origin} does: {fault}"
                f"{f', at step {step}' * remembers}. Look for a normalizer, wrapper, bound or activation that the "
                "profile does not describe."
            )
            return [Finding("reference-mismatch", "error", message)]
        if tied:  # Either choice is right, but the two may remember different ones from here on.
            break
        memory = got.get(contract.RECURRENT_OUT, memory)
    return []


def _feed(subject: Subject, observations: Sequence[Array], memory: Array, random: np.random.Generator) -> Tensors:
    feed = {contract.observation(index): values for index, values in enumerate(observations)}
    rows, shapes = len(observations[0]), subject.input_shapes
    if contract.ACTION_MASKS in shapes:
        feed[contract.ACTION_MASKS] = np.ones((rows, *shapes[contract.ACTION_MASKS]), np.float32)
    if contract.RECURRENT_IN in shapes:
        feed[contract.RECURRENT_IN] = memory.copy()
    if contract.EPSILON in shapes:
        feed[contract.EPSILON] = random.standard_normal((rows, *shapes[contract.EPSILON]), np.float32)
    return feed


def _random_masks(branches: Sequence[int], rows: int, random: np.random.Generator) -> Array:
    """About half of each branch is forbidden, and never all of it."""
    draws = [random.random((rows, size)) for size in branches]
    return np.concatenate([(draw > 0.5) | (draw == draw.max(1, keepdims=True)) for draw in draws], 1)


def _fault(subject: Subject, feed: Tensors, got: Tensors, wanted: Mapping[str, Array]) -> tuple[str, bool]:
    """The first difference that float32 rounding cannot explain, if any, and whether a tie was broken differently."""
    for name, values in wanted.items():
        if got[name].shape != values.shape:
            return f"{name} has shape {list(got[name].shape)} instead of {list(values.shape)}", False
        if np.isfinite(values).mean() < 0.5:
            return f"{name} is mostly NaN or infinite in the original", False
    excess = {name: _excess(got[name], values) for name, values in wanted.items()}
    if not any((over > 0).any() for over in excess.values()):
        return "", False

    drift, unsure = _rounding(subject, feed)
    flipped = np.zeros(len(unsure), bool)
    for name in excess:
        if got[name].dtype.kind == "i":
            flipped |= (excess[name] > 0).any(1) & unsure
    for name, over in excess.items():
        is_index = got[name].dtype.kind == "i"
        wrong = over > (0 if is_index else drift[name])
        if is_index or name == contract.RECURRENT_OUT:
            wrong[flipped] = False
        if wrong.any():
            at = np.unravel_index(np.where(wrong, over, 0).argmax(), over.shape)
            return f"{name} gives {got[name][at]:.6g} instead of {wanted[name][at]:.6g}", False
    return "", bool(flipped.any())


def _excess(got: Array, wanted: Array) -> Array:
    """How far past the tolerance each value is. An overflow in the original asks nothing of the file."""
    with np.errstate(all="ignore"):
        allowed = 0 if got.dtype.kind == "i" else TOLERANCE * (1 + np.abs(wanted))
        over = np.nan_to_num(np.abs(got.astype(np.float64) - wanted) - allowed, nan=np.inf)
        return np.where(np.abs(wanted) < 1e37, over, 0)


def _rounding(subject: Subject, feed: Tensors) -> tuple[Tensors, Array]:
    """How far the module's own outputs move when it rounds differently, and which rows hold a tie.

    Large inputs can cancel inside a network, and then two correct float32 programs differ by this much. The file has
    no say in this, or an unstable graph would excuse itself.
    """
    random = np.random.default_rng(0)
    outputs, scores = subject.run_module(feed)
    base = [*outputs.values(), *scores]
    moves = [np.zeros(values.shape) for values in base]
    for seed in range(8):
        nudged = {name: _nudge(values, random) for name, values in feed.items()}
        with subject.rounded(seed):
            other_outputs, other_scores = subject.run_module(nudged)
        with np.errstate(all="ignore"):
            for at, values in enumerate([*other_outputs.values(), *other_scores]):
                moves[at] = np.fmax(moves[at], np.abs(values - base[at]))
    unsure = np.zeros(len(next(iter(feed.values()))), bool)
    for values, move in zip(scores, moves[len(outputs) :], strict=True):
        if values.shape[1] > 1:
            second, first = np.sort(values, 1)[:, -2:].T
            size = np.where(values > -1e29, np.abs(values), 0).max(1)
            unsure |= first - second <= 4 * ROUNDING * size + 2 * move.max(1)
    return {name: 2 * move for name, move in zip(outputs, moves, strict=False)}, unsure


def _nudge(values: Array, random: np.random.Generator) -> Array:
    """Whole numbers are indices and masks, and exact already."""
    nudged = values * (1 + ROUNDING * random.uniform(-1, 1, values.shape))
    return np.where(values == np.round(values), values, nudged).astype(np.float32)
