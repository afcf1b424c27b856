"""A model that is opened for experiments, and the inputs to try it on."""

import contextlib
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.errors import InputError
from bridge.runner import Signature
from bridge.runner.feeding import default_input, sensor_feed
from bridge.runner.session import Engine, NamedArrays, open_engine

SAMPLE_ROWS = 8
RECORDED_ROWS = 64


class TrialRun(NamedTuple):
    """A batch of inputs, by their names in the file, and the outputs for it, by their names in the contract."""

    feed: NamedArrays
    outputs: NamedArrays


class TrialModel:
    """A model under test.

    `outputs` holds the outputs that are still worth testing, each with its shape for one agent. `recorded` holds the
    real observations, if there are any that fit.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        signature: Signature,
        *,
        branches: Sequence[int] | None,
        observations: Sequence[Array] | None,
        engine: Engine | None,
        skip: Collection[str],
    ) -> None:
        self.signature = signature
        self.random = np.random.default_rng(0)
        if signature.random:
            self._noisy_engine = open_engine(model, seed=0)
            self._quiet_engine = open_engine(model, seed=0, quiet=True)
        else:
            self._noisy_engine = self._quiet_engine = engine or open_engine(model)

        self.branches = signature.behavior.branches
        self.branches_known = not signature.legacy
        if signature.legacy and branches and sum(branches) == sum(self.branches):
            self.branches = tuple(branches)
            self.branches_known = True
        self.continuous, self.discrete = action_names(signature)
        self.outputs = {name: shape for name, shape in self._expected_shapes().items() if name not in skip}

        self.recorded = self._recorded_feed(observations)

    def _recorded_feed(self, observations: Sequence[Array] | None) -> NamedArrays:
        """The sensor inputs for some of the recorded steps, picked at random."""
        if observations is None:
            return {}
        steps = min(map(len, observations), default=0)
        if not steps:
            return {}
        rows = self.random.permutation(steps)[:RECORDED_ROWS]
        try:
            return sensor_feed(self.signature, [np.asarray(array)[rows] for array in observations])
        except InputError:
            # A demo that does not fit is reported by the contract; made-up observations then stand in.
            return {}

    def _expected_shapes(self) -> contract.Shapes:
        signature = self.signature
        shapes: contract.Shapes = dict.fromkeys(self.continuous, (signature.behavior.continuous,))
        # Format 2 gives a log-probability for each action, and format 3 an index for each branch.
        width = sum(self.branches) if signature.legacy else len(self.branches)
        shapes |= dict.fromkeys(self.discrete, (width,))
        memory = signature.inputs.get(contract.RECURRENT_IN)
        if signature.memory_size and memory and contract.RECURRENT_OUT in signature.outputs:
            shapes[contract.RECURRENT_OUT] = memory.row
        return shapes

    def run(self, feed: NamedArrays, *, noisy: bool = False) -> NamedArrays:
        """The outputs under test. The graph's own random operators are silenced unless `noisy`."""
        engine = self._noisy_engine if noisy else self._quiet_engine
        results = engine(feed)
        return {name: np.asarray(results[self.signature.outputs[name]]) for name in self.outputs}

    def zeros(self, agents: int) -> NamedArrays:
        """The inputs for new agents that observe zeros and mask nothing."""
        inputs = self.signature.inputs.items()
        return {value.name: default_input(name, value, agents, self.random) for name, value in inputs}

    def random_feed(self, scales: Array, *, binary: bool = False) -> NamedArrays:
        """The inputs for one agent at each scale, with random observations; only 0 and 1 if `binary`.

        Each pair of agents shares its random memory and noise, so that only their observations differ.
        """
        feed = self.zeros(len(scales))
        for name, value in self.signature.inputs.items():
            shape = feed[value.name].shape
            if not shape:
                continue
            if name == contract.RECURRENT_IN:
                feed[value.name] = self.random.uniform(-0.5, 0.5, shape).astype(value.dtype)
            if name in (contract.EPSILON, contract.RECURRENT_IN):
                feed[value.name][1::2] = feed[value.name][::2]
            elif name not in contract.OTHER_INPUTS:
                with np.errstate(over="ignore", invalid="ignore"):
                    feed[value.name] = self._random_observations(shape, scales, binary=binary).astype(value.dtype)
        return feed

    def _random_observations(self, shape: tuple[int, ...], scales: Array, *, binary: bool) -> Array:
        values = self.random.random(shape, np.float32)
        if binary:
            return values.round()
        row_scales = np.expand_dims(scales, tuple(range(1, len(shape))))
        if len(shape) == 4:  # Pixels stay within 0..1.
            return np.asarray(values * np.minimum(row_scales, 1))
        return np.asarray((values * 3 - 1.5) * row_scales)

    @cached_property
    def sample(self) -> TrialRun:
        """Varied agents on which the model runs, and its outputs for them."""
        if self.recorded:
            count = len(next(iter(self.recorded.values())))
            # An even number of rows, since agents come in pairs.
            rows = np.arange(max(count + count % 2, SAMPLE_ROWS)) % count
            feed = self.random_feed(np.ones(len(rows)))
            for name, array in self.recorded.items():
                feed[name] = array[rows]
            return TrialRun(feed, self.run(feed))
        scales = np.repeat([0.5, 2.0], SAMPLE_ROWS // 2)
        feed = self.random_feed(scales)
        with contextlib.suppress(InputError):
            outputs = self.run(feed)
            if not any(np.isnan(array).any() for array in outputs.values()):
                return TrialRun(feed, outputs)
        # The model may take an index, or the root or logarithm of an observation.
        feed = self.random_feed(scales, binary=True)
        return TrialRun(feed, self.run(feed))

    def sample_rows(self, rows: Array) -> NamedArrays:
        """A batch made of these rows of the sample."""
        feed = self.zeros(len(rows))
        for name, value in self.signature.inputs.items():
            if value.dims and name not in (contract.BATCH_SIZE, contract.SEQUENCE_LENGTH):
                feed[value.name] = self.sample.feed[value.name].take(rows, axis=0, mode="wrap")
        return feed


def action_names(signature: Signature) -> tuple[list[str], list[str]]:
    """The continuous and the discrete outputs that Unity reads in one mode or the other."""
    continuous: list[str] = []
    discrete: list[str] = []
    for deterministic in (False, True):
        continuous_name, discrete_name = signature.action_outputs(deterministic=deterministic)
        if signature.behavior.continuous and continuous_name in signature.outputs and continuous_name not in continuous:
            continuous.append(continuous_name)
        if signature.behavior.branches and discrete_name in signature.outputs and discrete_name not in discrete:
            discrete.append(discrete_name)
    return continuous, discrete
