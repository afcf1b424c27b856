"""Refusing a forward pass that no graph can hold: one that is not a pure function of one agent's tensors."""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.errors import BridgeError, UnsupportedError
from bridge.policy import Continuous, Input, Policy
from bridge.policy.inputs import within_bounds
from bridge.policy.network import split
from bridge.sources.user_code.failures import running_user_code
from bridge.sources.user_code.modules import undisturbed
from bridge.sources.user_code.watcher import ForwardWatcher

NetworkCall = Callable[[list[Tensor]], Sequence[Tensor]]

_CAUSES = {
    "forward-numpy": "passes the observation through numpy or Python numbers, so the graph would ignore its input",
    "forward-noise": "draws random numbers, so the graph would repeat one draw for ever",
    "forward-train-mode": "switches to train mode, which turns dropout on and changes batch norms",
    "forward-branches": "branches on the data, so the graph would always take one side; use torch.where",
    "forward-remembers": "gives another result when called again: it has noise or memory of its own, and memory must "
    "be passed in and returned",
    "forward-mixes-agents": "gives an agent another result in a batch than alone",
    "forward-fixed-batch": "runs for one batch size only, and Unity sends any number of agents",
    "forward-ignores-input": "gives the same result for every observation, and never reads one",
}
# What an exception says when code that was written for arrays is given a tensor.
_SIGNS_OF_NUMPY = (
    "numpy",
    "np.ndarray",
    "'astype'",
    "can be converted to Python scalars",
    "cannot be converted to Scalar",
)
_FIXES = {
    "forward-mixes-agents": "Keep axis 0 for the agents, and give a reduction its axis, as in mean(1, keepdim=True).",
    "forward-fixed-batch": "Write -1 for the batch in each view and reshape, or export a program with a dynamic batch.",
}


class ImpureForwardError(UnsupportedError):
    """A forward pass cannot be exported. `causes` maps each finding code to the place of that fault.

    `pooling_places` are those of reductions without an axis, which span the agents of a batch.
    """

    def __init__(self, causes: dict[str, str], label: str, pooling_places: Sequence[str] = ()) -> None:
        codes = [code for code in _CAUSES if code in causes]
        sentences = " ".join(f"It {_CAUSES[code]}{causes[code]}." for code in codes)
        self.causes = causes
        self.pooling_places = pooling_places
        self.problem = f"{label} cannot be exported. {sentences}"
        self.fix = _FIXES.get(codes[0], "Export a module that holds only tensor operations.")
        super().__init__(f"{self.problem} {self.fix}", code=codes[0])


def example_observations(inputs: Sequence[Input], agents: int, seed: int = 0) -> list[Tensor]:
    """Draw legal values of each input, [agents, *shape]."""
    generator = np.random.default_rng(seed)
    tensors = []
    for one in inputs:
        if one.categories:
            values = generator.integers(0, one.categories, (agents, len(one.categories))).astype(np.float64)
        elif one.layout:
            black, white = one.pixel_range or (0, 1)
            values = generator.uniform(black, white, (agents, *one.shape))
        else:
            values = generator.standard_normal((agents, *one.shape))
        if one.bounds is not None:
            values = within_bounds(values, *one.bounds, one.whole)
        tensors.append(torch.tensor(values, dtype=torch.float32))
    return tensors


def check_policy(policy: Policy, label: str = "Your network", module: nn.Module | None = None) -> None:
    """Refuse a policy whose network is no pure function of one agent's inputs. `module` is the user's part of it."""
    tensors = example_observations(policy.inputs, 3)
    for start in (policy.initial_state, policy.initial_action):
        if start is not None:
            tensors.append(start.expand(3, -1))

    def call(tensors: list[Tensor]) -> list[Tensor]:
        return _run_policy(policy, [x.clone() for x in tensors])

    if module is None:
        module = policy.network.eval()
    with undisturbed(), running_user_code("its network ran"):
        together, along_axis_0 = run_watched(call, tensors, label, module)
        if not _same(together, call(tensors)):
            raise ImpureForwardError({"forward-remembers": ""}, label)
        alone = call([x[1:2] for x in tensors])
        if any(len(x) != 3 for x in together):
            return  # The builder reports a result that lacks the agents' axis.
        if not _same([x[1:2] for x in together], alone):
            raise ImpureForwardError({"forward-mixes-agents": along_axis_0}, label)


def run_watched(
    call: NetworkCall, tensors: list[Tensor], label: str, module: nn.Module
) -> tuple[Sequence[Tensor], str]:
    """Run `call` once, and refuse it with every cause that is seen. `call` returns only the tensors that are used.

    Returns them, and the place of an operation along axis 0 that they depend on, if there is one.
    """
    tensors = [x.clone() for x in tensors]
    generators_before = _other_generators()
    watcher = ForwardWatcher(module, tensors)
    causes = watcher.causes
    results: Sequence[Tensor] = ()
    try:
        with watcher:
            results = call(tensors)
    except BridgeError:
        raise
    except Exception as error:
        if any(sign in str(error) for sign in _SIGNS_OF_NUMPY):
            causes.setdefault("forward-numpy", "")
        if not causes:
            raise

    if generators_before != _other_generators():
        causes.setdefault("forward-noise", "")
    for result in results:
        if id(result) in watcher.noisy:
            causes.setdefault("forward-noise", watcher.noisy[id(result)])
    if watcher.switched_to_training():
        causes.setdefault("forward-train-mode", "")
    reads_input = any(id(result) in watcher.from_input for result in results)
    if results and not causes and not reads_input:
        # TorchScript hides its steps from the watcher, so other inputs are tried too.
        other_inputs = [x.flip(0) * 0.5 + 0.25 for x in tensors]
        if _same(results, call(other_inputs)):
            causes["forward-ignores-input"] = ""
    if causes:
        raise ImpureForwardError(causes, label)

    return results, _place_along_agents(watcher, results, label)


def _place_along_agents(watcher: ForwardWatcher, results: Sequence[Tensor], label: str) -> str:
    """The place of an operation along axis 0 that `results` depend on, if any. One with no axis at all is refused."""
    across_agents: dict[str, bool] = {}
    for result in results:
        across_agents |= watcher.across_agents.get(id(result), {})
    pooling_places = [place for place, has_no_axis in across_agents.items() if has_no_axis]
    if pooling_places:
        raise ImpureForwardError({"forward-mixes-agents": pooling_places[0]}, label, pooling_places)
    return next(iter(across_agents), "")


@contextlib.contextmanager
def explaining_fixed_batch(run: Callable[[int], Sequence[Tensor]], label: str) -> Iterator[None]:
    """If the block fails, and yet `run` works for some number of agents, say that the batch size is the cause."""
    try:
        yield
    except BridgeError:
        raise
    except Exception as error:
        for agents in (2, 1):
            try:
                with undisturbed():
                    first = run(agents)
                repeats = _same(first, run(agents))
            except Exception:
                continue
            if not repeats:
                raise ImpureForwardError({"forward-remembers": ""}, label) from error
            raise ImpureForwardError(
                {"forward-fixed-batch": f" ({agents}; otherwise: {str(error)[:150]})"}, label
            ) from error
        raise


def _run_policy(policy: Policy, tensors: list[Tensor]) -> list[Tensor]:
    """From the observations, any state and any previous action, to the parameters, greedy actions and next state."""
    count = len(policy.inputs)
    state = None if policy.initial_state is None else tensors[count]
    previous = None if policy.initial_action is None else tensors[-1]
    parameters, next_state = policy.network(tensors[:count], state, previous)
    results = [parameters]
    widths = [head.width for head in policy.heads]
    if parameters.shape[1:] == (sum(widths),):
        # A head's squash may be the user's code too.
        for head, own in zip(policy.heads, split(parameters, widths), strict=True):
            if isinstance(head, Continuous):
                results.append(head.choose(own, None))
    if next_state is not None:
        results.append(next_state)
    return results


def _other_generators() -> bytes:
    """The state of Python's and numpy's random generators, in a form that can be compared."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """The tolerance is wide, since batches of other sizes round differently."""
    for a, b in zip(first, second, strict=True):
        if a.shape != b.shape or not torch.allclose(a.double(), b.double(), rtol=1e-3, atol=1e-3, equal_nan=True):
            return False
    return True
