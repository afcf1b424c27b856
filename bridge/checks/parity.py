"""Does the written file compute what the policy does? A mismatch is an error."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.findings import Finding
from bridge.runner.masks import random_masks
from bridge.runner.session import NamedArrays

TOLERANCE = 1e-4
# A few float32 roundings: scores closer than this are tied, and inputs this far apart are the same input.
ROUNDING = 1e-6
SCALES = (1.0, 0.1, 3.0, 30.0, 1000.0)
_LARGEST_BATCH = 20
_BATCHES = (_LARGEST_BATCH, 3)
_BATCHES_WITH_MEMORY = (_LARGEST_BATCH, 3, 1, 10, _LARGEST_BATCH)
_ROUNDING_TRIALS = 8


@dataclass(frozen=True)
class ParitySubject:
    """A written file and the torch module that it came from.

    Both take buffer observations in Sentis' order. `run_module` also returns the scores behind each discrete choice.
    `examples` gives one legal observation for each scale. Within `rounded(seed)`, the module rounds differently.
    """

    run_file: Callable[[NamedArrays], NamedArrays]
    run_module: Callable[[NamedArrays], tuple[NamedArrays, list[Array]]]
    rounded: Callable[[int], AbstractContextManager[None]]
    examples: Callable[[np.random.Generator, Array], list[Array]]
    input_shapes: contract.Shapes
    branches: tuple[int, ...]

    @property
    def has_memory(self) -> bool:
        """Whether the model is recurrent."""
        return contract.RECURRENT_IN in self.input_shapes

    def blank_memory(self, agents: int) -> Array:
        """The memory of agents at the start of an episode."""
        return np.zeros((agents, *self.input_shapes.get(contract.RECURRENT_IN, ())), np.float32)


@dataclass(frozen=True)
class ReferenceEpisode:
    """What Unity would send at each step, and the greedy actions that `origin` took."""

    origin: str
    observations: Sequence[Array]
    continuous: Array | None
    discrete: Array | None
    masks: Array | None = None


@dataclass(frozen=True)
class _Outcome:
    """The first difference that float32 rounding cannot explain, and whether a tie was broken differently."""

    difference: str = ""
    tie_differs: bool = False


def check_parity(subject: ParitySubject, real: Sequence[Array] | None = None) -> list[Finding]:
    """Compare the file with the module: every output, at several batch sizes, over steps of memory.

    The observations range from tiny to saturating, with random masks. `real` ones, from a demo, are tried as well.
    """
    random = np.random.default_rng(0)
    batches = []
    batch_sizes = _BATCHES_WITH_MEMORY if subject.has_memory else _BATCHES
    for agents in batch_sizes:
        batches.append(subject.examples(random, np.resize(SCALES, agents)))
    if real:
        for start in range(0, len(real[0]), _LARGEST_BATCH):
            batches.append([values[start : start + _LARGEST_BATCH] for values in real])

    memory = subject.blank_memory(_LARGEST_BATCH)
    for step, observations in enumerate(batches):
        agents = len(observations[0])
        feed = _feed(subject, observations, memory[:agents], random)
        if subject.branches:
            feed[contract.ACTION_MASKS][1:] = random_masks(subject.branches, agents - 1, random)
        wanted, _ = subject.run_module(feed)
        difference = _compare(subject, feed, subject.run_file(feed), wanted).difference
        if difference:
            message = (
                f"The exported graph differs from the torch module: {difference}, at step {step} with {agents} agents. "
                "If the network is your own, its forward pass may branch on data, draw noise or mix agents; "
                "otherwise please report this."
            )
            return [Finding("parity-mismatch", "error", message)]
        if subject.has_memory:
            memory[:agents] = np.nan_to_num(wanted[contract.RECURRENT_OUT], posinf=0, neginf=0)
    return []


def check_episode(subject: ParitySubject, episode: ReferenceEpisode) -> list[Finding]:
    """The file, carrying its own memory, must take the episode's actions."""
    random = np.random.default_rng(0)
    memory = subject.blank_memory(1)
    # Without memory, all steps can run as one batch.
    steps = [slice(None)]
    if subject.has_memory:
        steps = [slice(step, step + 1) for step in range(len(episode.observations[0]))]
    for step, rows in enumerate(steps):
        feed = _feed(subject, [values[rows] for values in episode.observations], memory, random)
        if episode.masks is not None:
            feed[contract.ACTION_MASKS] = episode.masks[rows].astype(np.float32)
        wanted = {}
        if episode.continuous is not None:
            wanted[contract.DETERMINISTIC_CONTINUOUS] = episode.continuous[rows]
        if episode.discrete is not None:
            wanted[contract.DETERMINISTIC_DISCRETE] = episode.discrete[rows]
        got = subject.run_file(feed)
        outcome = _compare(subject, feed, got, wanted)
        if outcome.difference:
            when = f", at step {step}" if subject.has_memory else ""
            message = (
                f"The converted model does not act as {episode.origin} does: {outcome.difference}{when}. Look for a "
                "normalizer, wrapper, bound or activation that the profile does not describe."
            )
            return [Finding("reference-mismatch", "error", message)]
        if outcome.tie_differs:  # Either choice is right, but the two may remember different ones from here on.
            break
        memory = got.get(contract.RECURRENT_OUT, memory)
    return []


def _feed(
    subject: ParitySubject, observations: Sequence[Array], memory: Array, random: np.random.Generator
) -> NamedArrays:
    feed = {contract.observation(index): values for index, values in enumerate(observations)}
    rows = len(observations[0])
    shapes = subject.input_shapes
    if contract.ACTION_MASKS in shapes:
        feed[contract.ACTION_MASKS] = np.ones((rows, *shapes[contract.ACTION_MASKS]), np.float32)
    if contract.RECURRENT_IN in shapes:
        feed[contract.RECURRENT_IN] = memory.copy()
    if contract.EPSILON in shapes:
        feed[contract.EPSILON] = random.standard_normal((rows, *shapes[contract.EPSILON]), np.float32)
    return feed


def _compare(subject: ParitySubject, feed: NamedArrays, got: NamedArrays, wanted: Mapping[str, Array]) -> _Outcome:
    """Compare what the file gave for `feed` with the `wanted` outputs, allowing for rounding and for ties."""
    for name, values in wanted.items():
        if got[name].shape != values.shape:
            return _Outcome(f"{name} has shape {list(got[name].shape)} instead of {list(values.shape)}")
        if np.isfinite(values).mean() < 0.5:
            return _Outcome(f"{name} is mostly NaN or infinite in the original")
    excesses = {name: _excess(got[name], values) for name, values in wanted.items()}
    if not any((excess > 0).any() for excess in excesses.values()):
        return _Outcome()

    rounding_errors, tied_rows = _rounding_errors(subject, feed)
    index_outputs = [name for name in excesses if got[name].dtype.kind == "i"]
    other_choice = np.zeros(len(tied_rows), bool)
    for name in index_outputs:
        other_choice |= (excesses[name] > 0).any(axis=1) & tied_rows
    for name, excess in excesses.items():
        allowed = 0 if name in index_outputs else rounding_errors[name]
        wrong = excess > allowed
        # The memory may hold the chosen action.
        if name in index_outputs or name == contract.RECURRENT_OUT:
            wrong[other_choice] = False
        if wrong.any():
            worst = np.unravel_index(np.where(wrong, excess, 0).argmax(), excess.shape)
            return _Outcome(f"{name} gives {got[name][worst]:.6g} instead of {wanted[name][worst]:.6g}")
    return _Outcome(tie_differs=bool(other_choice.any()))


def _excess(got: Array, wanted: Array) -> Array:
    """How far past the tolerance each value is. An overflow in the original asks nothing of the file."""
    with np.errstate(all="ignore"):
        excess = np.abs(got.astype(np.float64) - wanted)
        if got.dtype.kind != "i":
            excess -= TOLERANCE * (1 + np.abs(wanted))
        excess[np.isnan(excess)] = np.inf
        return np.where(np.abs(wanted) < 1e37, excess, 0)


def _rounding_errors(subject: ParitySubject, feed: NamedArrays) -> tuple[NamedArrays, Array]:
    """How far the module's own outputs move when it rounds differently, and which rows hold a tie.

    Large inputs can cancel inside a network, and then two correct float32 programs differ by this much. The file has
    no say in this, or an unstable graph would excuse itself.
    """
    random = np.random.default_rng(0)
    outputs, scores = subject.run_module(feed)
    output_changes = {name: np.zeros(values.shape) for name, values in outputs.items()}
    score_changes = [np.zeros(values.shape) for values in scores]
    for seed in range(_ROUNDING_TRIALS):
        perturbed = {name: _perturb(values, random) for name, values in feed.items()}
        with subject.rounded(seed):
            other_outputs, other_scores = subject.run_module(perturbed)
        with np.errstate(all="ignore"):
            for name, values in outputs.items():
                output_changes[name] = np.fmax(output_changes[name], np.abs(other_outputs[name] - values))
            for index, values in enumerate(scores):
                score_changes[index] = np.fmax(score_changes[index], np.abs(other_scores[index] - values))

    tied_rows = np.zeros(len(next(iter(feed.values()))), bool)
    for values, change in zip(scores, score_changes, strict=True):
        if values.shape[1] > 1:
            ranked = np.sort(values, axis=1)
            # Masked actions have hugely negative scores, which say nothing of the others' precision.
            size = np.where(values > -1e29, np.abs(values), 0).max(axis=1)
            tied_rows |= ranked[:, -1] - ranked[:, -2] <= 4 * ROUNDING * size + 2 * change.max(axis=1)
    return {name: 2 * change for name, change in output_changes.items()}, tied_rows


def _perturb(values: Array, random: np.random.Generator) -> Array:
    """`values` as another rounding might give them. Whole numbers are indices and masks, and exact already."""
    perturbed = values * (1 + ROUNDING * random.uniform(-1, 1, values.shape))
    return np.where(values == np.round(values), values, perturbed).astype(np.float32)
