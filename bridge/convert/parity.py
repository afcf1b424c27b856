"""Running the torch module and the written file side by side, for the parity check."""

import contextlib
import copy
import functools
from collections.abc import Iterator

import numpy as np
import torch

from bridge import contract
from bridge.arrays import Array
from bridge.builder import ContractModule
from bridge.builder.trace import example
from bridge.checks.parity import ROUNDING, ParitySubject
from bridge.errors import MAY_BE_OURS, InputError
from bridge.runner import Runner
from bridge.runner.session import NamedArrays
from bridge.sources.user_code import running_user_code


def running_network(module: ContractModule) -> contextlib.AbstractContextManager[None]:
    """Wraps a call of the network, so that a failure in the user's own code is reported as theirs."""
    if module.policy.user_code:
        return running_user_code("its network ran")
    return contextlib.nullcontext()


def run_once(module: ContractModule) -> None:
    """Run the module outside the tracer, whose errors are obscure."""
    inputs = example(module)
    try:
        with torch.no_grad(), running_network(module):
            module(*inputs)
    except RuntimeError as error:
        raise InputError(
            f"The checkpoint's layers do not fit each other or its spaces ({str(error)[:200]}). It may be damaged, "
            f"hold a network that is not stock, or have other observations than the profile says. {MAY_BE_OURS}",
            code="damaged-file",
        ) from error


def parity_subject(module: ContractModule, runner: Runner) -> ParitySubject:
    """The module and the file that `runner` holds, in the form that the parity check takes."""

    def run_file(feed: NamedArrays) -> NamedArrays:
        feed = dict(feed)
        for name, port in runner.signature.inputs.items():
            if port.layout == "swapped":
                agents, _, features = feed[name].shape
                feed[name] = np.ascontiguousarray(feed[name].reshape(agents, features, -1).swapaxes(1, 2))
        return runner.run(feed)

    def run_module(feed: NamedArrays) -> tuple[NamedArrays, list[Array]]:
        # Copies, since user code may change its input in place.
        inputs = {name: torch.tensor(values) for name, values in feed.items()}
        with torch.no_grad(), running_network(module):
            outputs, scores = module.step(inputs)
        arrays = {name: values.numpy() for name, values in outputs.items()}
        return arrays, [values.numpy() for values in scores]

    return ParitySubject(
        run_file=run_file,
        run_module=run_module,
        rounded=functools.partial(_with_rounding_noise, module),
        examples=module.observations.examples,
        input_shapes=module.input_shapes,
        branches=module.behavior.branches,
    )


def runner_within_bounds(module: ContractModule, runner: Runner) -> Runner:
    """Make a runner that first brings made-up observations into the policy's space, for checks that see only a file."""
    if not module.observations.bounds:
        return runner

    def run(feed: NamedArrays) -> NamedArrays:
        feed = dict(feed)
        for index in module.observations.bounds:
            name = contract.observation(index)
            if runner.signature.inputs[name].layout != "swapped":
                feed[name] = module.observations.within_bounds(index, feed[name])
        return runner.run(feed)

    bounded = copy.copy(runner)
    bounded.run = run  # type: ignore[method-assign,assignment]
    return bounded


@contextlib.contextmanager
def _with_rounding_noise(module: ContractModule, seed: int) -> Iterator[None]:
    """Perturb the weights for the length of the block, to show how far float32 rounding alone can move the outputs.

    Each column of a weight is scaled by almost 1, which has the same effect as rounding that input of the layer.
    """
    generator = torch.Generator().manual_seed(seed)
    originals = []
    for weight in (*module.parameters(), *module.buffers()):
        # Tables of whole numbers stay exact.
        if weight.ndim > 1 and weight.is_floating_point() and not torch.equal(weight, weight.round()):
            originals.append((weight, weight.data))
    try:
        for weight, data in originals:
            noise = 2 * torch.rand(data.shape[1:], generator=generator) - 1
            weight.data = data * (1 + ROUNDING * noise).to(data)
        yield
    finally:
        for weight, data in originals:
            weight.data = data
