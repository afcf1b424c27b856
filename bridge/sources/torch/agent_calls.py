"""Calling a whole agent as its training loop would, and seeing what it does around the part that is exported."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from bridge.arrays import Array
from bridge.errors import InputError
from bridge.profile import Source
from bridge.sources.torch.arguments import call_with, has_forward, leaves, own_methods, required_arguments
from bridge.sources.torch.distributions import DistributionReader
from bridge.sources.torch.noise import zero_noise
from bridge.sources.torch.parts import child_modules, objects_along
from bridge.sources.user_code.modules import replacing_method
from bridge.sources.user_code.watcher import tensors_in

# No other method is ever called, since it might learn, save or step an environment.
_ACTING = re.compile(
    r"act(_\w+)?|predict|sample|__call__|(get|select|choose|sample|compute|pick|greedy|deterministic)_actions?(_\w+)?"
)
# Operations that a message need not name, since they leave an action's values as they are.
_KEEP_VALUES = {
    *("__get__", "__getitem__", "__array__", "broadcast_tensors", "clone", "contiguous", "cpu", "detach", "dim"),
    *("expand", "expand_as", "flatten", "float", "item", "numpy", "reshape", "size", "squeeze", "to", "unsqueeze"),
    *("view", "zeros_like", "randn_like", "eq", "__eq__", "gt", "ge", "lt", "le", "all", "_is_all_true", "__bool__"),
}


@dataclass(frozen=True)
class EntryPoint:
    """A method by which an agent, or an object inside it, acts. `label` is its dotted path."""

    label: str
    owner: Any
    name: str

    @property
    def method(self) -> Any:
        """What to call. A module's hooks belong to its forward pass."""
        return self.owner if self.name == "forward" else getattr(self.owner, self.name)


@dataclass
class AgentRun:
    """One call of an entry point.

    `results` are flat arrays by name. `part_inputs` holds the first tensor of each call of the part. `weights_before`
    holds the ids of the weights that were used ahead of it, and `operations_after` what was done with its result.
    """

    results: dict[str, Array] = field(default_factory=dict)
    part_inputs: list[Array] = field(default_factory=list)
    weights_used: set[int] = field(default_factory=set)
    weights_before: set[int] = field(default_factory=set)
    operations_after: list[str] = field(default_factory=list)


def acting_methods(value: Any) -> list[str]:
    """The methods whose names say that they choose an action."""
    names = [name for name in own_methods(value) if _ACTING.fullmatch(name)]
    if not isinstance(value, nn.Module) and inspect.isfunction(inspect.getattr_static(value, "__call__", None)):
        names.append("__call__")
    return names


def entry_points(agent: Any, source: Source, name: str) -> list[EntryPoint]:
    """The ways to act on the way from `agent` to the exported part, outermost first. The part's own is left out."""
    entries = []
    for path, owner in objects_along(agent, source.submodule, name).items():
        methods = acting_methods(owner)
        if isinstance(owner, nn.Module) and has_forward(owner):
            methods.append("forward")
        for method in methods:
            is_exported = path == (source.submodule or "") and method == (source.method or "forward")
            if not is_exported:
                entries.append(EntryPoint(".".join(filter(None, (name, path, method))), owner, method))
    return entries


def argument_forms(entry: EntryPoint, observation: Tensor | None, like_part: Any) -> Iterator[Callable[[], Any]]:
    """Ways to pass one agent's observation, each a function that makes fresh arguments.

    `like_part` makes the arguments that the profile gives the part.
    """
    yield like_part
    if observation is not None and len(required_arguments(entry.method)) <= 1:
        yield lambda: (observation.clone(),)
        yield lambda: (observation[0].numpy().copy(),)
        yield lambda: (observation[0].clone(),)
        yield lambda: (observation.numpy().copy(),)


def run_agent(agent: Any, entry: EntryPoint, arguments: Any, part: EntryPoint, uniform: float) -> AgentRun | None:
    """Call `entry` in eval mode with its noise at zero. None if it cannot be called with these arguments."""
    if isinstance(agent, nn.Module):
        agent.eval()
    else:
        for module in child_modules(agent).values():
            module.eval()
    part.owner.eval()
    observer = _PartObserver()
    try:
        with observer.watching(part), zero_noise(uniform), observer:
            returned = call_with(entry.method, arguments)
    except (Exception, SystemExit):  # We only guessed how it is called.
        return None
    for name, value in leaves(returned):
        if (numbers := _as_numbers(value)) is not None:
            observer.run.results[name] = numbers
    return observer.run


def _as_numbers(value: Any) -> Array | None:
    if isinstance(value, Distribution):
        try:
            value = DistributionReader("", greedy_only=True).greedy(value)[0]
        except InputError:
            return None
    if isinstance(value, Tensor):
        value = value.detach().double().numpy()
    if isinstance(value, np.ndarray | np.number | int | float) and np.asarray(value).dtype.kind in "fiub":
        return np.array(value, np.float64).ravel()
    return None


class _PartObserver(TorchFunctionMode):
    """Fills in an `AgentRun` from the torch calls ahead of the part and after it."""

    def __init__(self) -> None:
        super().__init__()
        self.run = AgentRun()
        self.inside_part = False
        self.from_part: dict[int, Tensor] = {}  # Kept alive, so that no id is used twice.

    @contextlib.contextmanager
    def watching(self, part: EntryPoint) -> Iterator[None]:
        """Note the part's calls. A hook would miss those that are written `part.forward(x)`."""
        if isinstance(part.owner, torch.jit.ScriptModule):
            yield
            return
        original = getattr(part.owner, part.name)

        def observed(*args: Any, **kwargs: Any) -> Any:
            self.inside_part = True
            try:
                given = list(tensors_in([args, kwargs]))
                if given:
                    self.run.part_inputs.append(given[0].detach().double().numpy().ravel().copy())
                result = original(*args, **kwargs)
            finally:
                self.inside_part = False
            self.from_part.update({id(x): x for x in tensors_in(result)})
            return result

        with replacing_method(part.owner, part.name, observed):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name == "__get__" and not isinstance(result, Tensor):  # As in `weight.device`.
            return result
        read = {id(x) for x in tensors_in([args, kwargs])}
        self.run.weights_used |= read
        if self.inside_part:
            return result
        if not self.run.part_inputs:
            self.run.weights_before |= read
        if not read.isdisjoint(self.from_part):
            self.from_part.update({id(x): x for x in tensors_in(result)})
            if name not in _KEEP_VALUES and name.strip("_") not in self.run.operations_after:
                self.run.operations_after.append(name.strip("_"))
        return result
