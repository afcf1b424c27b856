"""A model, opened for experiments, and the inputs to try it on."""

import contextlib
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.errors import InputError
from bridge.runner import Signature
from bridge.runner.feeding import default_input, sensor_feed
from bridge.runner.session import Engine, open_engine

Tensors = dict[str, Array]

SAMPLE_ROWS = 8
REAL_ROWS = 64


class Probe:
    """`outputs` holds the outputs still worth testing, each with its shape for one agent.

    Feeds use the file's own names, and results the contract's.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        signature: Signature,
        branches: Sequence[int] | None,
        observations: Sequence[Array] | None,
        engine: Engine | None,
        skip: Collection[str],
    ) -> None:
        self.signature = signature
        self.random = np.random.default_rng(0)
        self._engine = engine if engine and not signature.random else open_engine(model, seed=0)
        self._steady = open_engine(model, seed=0, quiet=True) if signature.random else self._engine

        self.branches = signature.behavior.branches
        self.branches_known = not signature.legacy
        if signature.legacy and branches and sum(branches) == sum(self.branches):
            self.branches, self.branches_known = tuple(branches), True
        self.continuous, self.discrete = action_names(signature)
        shapes: contract.Shapes = dict.fromkeys(self.continuous, (signature.behavior.continuous,))
        shapes |= dict.fromkeys(self.discrete, (sum(self.branches) if signature.legacy else len(self.branches),))
        state = signature.inputs.get(contract.RECURRENT_IN)
        if signature.memory_size and state and contract.RECURRENT_OUT in signature.outputs:
            shapes[contract.RECURRENT_OUT] = state.row
        self.outputs = {name: shape for name, shape in shapes.items() if name not in skip}

        self.real: Tensors = {}
        if observations is not None and len(observations) and (count := min(map(len, observations))):
            rows = self.random.permutation(count)[:REAL_ROWS]
            # A demo that does not fit is reported by the contract; made-up observations then stand in.
            with contextlib.suppress(InputError):
                self.real = sensor_feed(signature, [np.asarray(array)[rows] for array in observations])

    def run(self, feed: Tensors, *, noisy: bool = False) -> Tensors:
        """The outputs under test. The graph's own random operators are silenced unless `noisy`."""
        results = (self._engine if noisy else self._steady)(feed)
        return {name: np.asarray(results[self.signature.outputs[name]]) for name in self.outputs}

    def zeros(self, agents: int) -> Tensors:
        """New agents that sense nothing and mask nothing."""
        inputs = self.signature.inputs.items()
        return {value.name: default_input(name, value, agents, self.random) for name, value in inputs}

    def made_up(self, scales: Array, *, flags: bool = False) -> Tensors:
        """One agent for each scale. Pairs share their random memory and noise, so only what they see differs."""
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
                scale = scales.reshape(-1, *[1] * len(value.row))
                data = self.random.random(shape, np.float32)
                if flags:
                    data = data.round()
                else:
                    data = data * np.minimum(scale, 1) if len(shape) == 4 else (data * 3 - 1.5) * scale
                with np.errstate(over="ignore", invalid="ignore"):
                    feed[value.name] = data.astype(value.dtype)
        return feed

    @cached_property
    def sample(self) -> tuple[Tensors, Tensors]:
        """Varied agents on which the model runs, and its outputs for them.

        A model may take an index, or the root or logarithm of an observation, so flags of 0 and 1 are the fallback.
        """
        if self.real:
            count = len(next(iter(self.real.values())))
            rows = np.arange(max(count + count % 2, SAMPLE_ROWS)) % count
            feed = self.made_up(np.ones(len(rows))) | {name: array[rows] for name, array in self.real.items()}
            return feed, self.run(feed)
        scales = np.repeat([0.5, 2.0], SAMPLE_ROWS // 2)
        with contextlib.suppress(InputError):
            outputs = self.run(feed := self.made_up(scales))
            if not any(np.isnan(array).any() for array in outputs.values()):
                return feed, outputs
        return (feed := self.made_up(scales, flags=True)), self.run(feed)

    def pick(self, rows: Sequence[int] | Array) -> Tensors:
        """A batch made of these rows of the sample."""
        feed, counters = self.zeros(len(rows)), (contract.BATCH_SIZE, contract.SEQUENCE_LENGTH)
        for name, value in self.signature.inputs.items():
            if value.dims and name not in counters:
                feed[value.name] = self.sample[0][value.name].take(rows, axis=0, mode="wrap")
        return feed


def action_names(signature: Signature) -> tuple[list[str], list[str]]:
    """The continuous and the discrete outputs that Unity reads in one mode or the other."""
    behavior = signature.behavior
    continuous, discrete = (
        [name for name in dict.fromkeys(names) if name in signature.outputs]
        for names in zip(
            signature.action_outputs(deterministic=False), signature.action_outputs(deterministic=True), strict=True
        )
    )
    return continuous if behavior.continuous else [], discrete if behavior.branches else []
