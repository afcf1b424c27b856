"""What a forward pass does that no graph can hold. The tracer would drop each of these in silence."""

import ast
import contextlib
import inspect
import linecache
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bridge.errors import BridgeError, UnsupportedError
from bridge.policy import Continuous, Input, Policy
from bridge.policy.network import split
from bridge.sources.user_code.failures import running_user_code
from bridge.sources.user_code.modules import undisturbed

Call = Callable[[list[Tensor]], Sequence[Tensor]]

_CAUSES = {
    "forward-numpy": "passes the observation through numpy or Python numbers, so the graph would ignore its input",
    "forward-noise": "draws random numbers, so the graph would repeat one draw for ever",
    "forward-train-mode": "switches to train mode, which turns dropout on and changes batch norms",
    "forward-branches": "branches on the data, so the graph would always take one side; use torch.where",
    "forward-remembers": "gives another result when called again: it has noise or memory of its own, and memory must "
    "be passed in and returned",
    "forward-mixes-agents": "gives an agent another result in a batch than alone; it must keep axis 0 for the agents",
    "forward-fixed-batch": "runs for one batch size only, and Unity sends any number of agents",
    "forward-ignores-input": "gives the same result for every observation, and never reads one",
}
_TO_PYTHON = {"numpy", "__array__", "item", "tolist", "__float__", "__int__", "__index__"}
_TO_TRUTH = {"__bool__", "is_nonzero", "equal", "allclose", "__contains__"}
_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full", "new_empty"}
_PLUMBING = (__name__, "bridge.sources.torch.draws", "torch.overrides", "torch._tensor", "torch.utils._device", "numpy")


def examples(inputs: Sequence[Input], agents: int, seed: int = 0) -> list[Tensor]:
    """Legal values of each input."""
    numbers = np.random.default_rng(seed)

    def draw(one: Input) -> Any:
        if one.categories:
            return numbers.integers(0, one.categories, (agents, len(one.categories)))
        shape, (low, high) = (agents, *one.shape), one.pixel_range or (0, 1)
        return numbers.uniform(low, high, shape) if one.layout else numbers.standard_normal(shape)

    return [torch.tensor(draw(one), dtype=torch.float32) for one in inputs]


def check_policy(
    policy: Policy, label: str = "Your network", module: nn.Module | None = None, path: str | None = None
) -> None:
    """Refuse a policy whose network is no pure function of one agent's inputs. See `watch` for `module` and `path`."""
    count = len(policy.inputs)

    def call(tensors: list[Tensor]) -> list[Tensor]:
        rest = iter(tensors[count:])
        state, previous = (None if start is None else next(rest) for start in starts)
        parameters, state = policy.network(tensors[:count], state, previous)
        widths = [head.width for head in policy.heads]
        parts = (
            zip(policy.heads, split(parameters, widths), strict=True) if parameters.shape[1:] == (sum(widths),) else ()
        )
        actions = [head.choose(own, None) for head, own in parts if isinstance(head, Continuous)]
        return [parameters, *actions, *([] if state is None else [state])]

    starts = (policy.initial_state, policy.initial_action)
    tensors = examples(policy.inputs, 3) + [start.expand(3, -1) for start in starts if start is not None]
    with undisturbed(), running_user_code("its network ran"):
        first = watch(call, tensors, label, policy.network.eval() if module is None else module, path)
        if not _same(first, call([x.clone() for x in tensors])):
            raise _refusal({"forward-remembers": ""}, label)
        alone = call([x[1:2].clone() for x in tensors])
        # The builder reports a result that lacks the agents' axis.
        if all(len(x) == 3 for x in first) and not _same([x[1:2] for x in first], alone):
            raise _refusal({"forward-mixes-agents": ""}, label)


def watch(call: Call, tensors: list[Tensor], label: str, module: nn.Module, path: str | None) -> Sequence[Tensor]:
    """Run `call` once and refuse it with every cause seen. It returns the tensors that are used.

    With `path`, the module's own `source.submodule`, the refusal suggests the part to export instead.
    """
    tensors, before = [x.clone() for x in tensors], _other_generators()
    watcher = _Watcher(module, tensors)
    results: Sequence[Tensor] = ()
    try:
        with watcher:
            results = call(tensors)
    except BridgeError:
        raise
    except Exception as error:
        if any(word in str(error) for word in ("numpy", "np.ndarray", "'astype'")):
            watcher.causes.setdefault("forward-numpy", "")
        if not watcher.causes:
            raise
    causes = watcher.causes
    if before != _other_generators():
        causes.setdefault("forward-noise", "")
    if drawn := [watcher.noisy[id(x)] for x in results if id(x) in watcher.noisy]:
        causes.setdefault("forward-noise", drawn[0])
    if watcher.in_training():
        causes.setdefault("forward-train-mode", "")
    if not causes and results and not any(id(x) in watcher.fed for x in results):
        other = call([x.flip(0) * 0.5 + 0.25 for x in tensors])  # TorchScript hides its steps from the watcher.
        if _same(results, other):
            causes["forward-ignores-input"] = ""
    if causes:
        raise _refusal(causes, label, "" if path is None else watcher.suggestion(path))
    return results


@contextlib.contextmanager
def any_batch(run: Callable[[int], Sequence[Tensor]], label: str) -> Iterator[None]:
    """Explains a failure in the block, if `run` works for some other number of agents."""
    try:
        yield
    except BridgeError:
        raise
    except Exception as error:
        for agents in (2, 1):
            try:
                with undisturbed():
                    first = run(agents)
                same = _same(first, run(agents))
            except Exception:
                continue
            causes = {"forward-fixed-batch": f" ({agents}; otherwise: {str(error)[:150]})"}
            raise _refusal(causes if same else {"forward-remembers": ""}, label) from error
        raise


class _Watcher(TorchFunctionMode):
    """Follows which tensors come from the inputs (`fed`) and from torch's generator (`noisy`)."""

    def __init__(self, module: nn.Module, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.module, self.resting = module, [part for part in module.modules() if not part.training]
        self.fed, self.seen = set(map(id, inputs)), {id(x): x for x in inputs}
        self.noisy: dict[int, str] = {}
        self.causes: dict[str, str] = {}
        self.guilty: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, given = getattr(func, "__name__", ""), list(_tensors([args, kwargs]))
        read = [] if name in _SHAPE_ONLY else given
        fed = any(id(x) in self.fed for x in read)
        noise = next((self.noisy[id(x)] for x in read if id(x) in self.noisy), None)
        if (fed or noise) and name in _TO_PYTHON | _TO_TRUTH:
            self._escape(name, fed, noise)
        if "forward-train-mode" not in self.causes and self.in_training():
            self.causes["forward-train-mode"] = ""
        state = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        if not torch.equal(state, torch.get_rng_state()):
            noise = _place(self._frames()[0], "torch")
        changed = given[:1] if name == "__setitem__" else list(_tensors(result))
        self.seen |= {id(x): x for x in (*given, *changed)}  # Kept alive, so that no id is used twice.
        self.fed |= set(map(id, changed)) if fed else set()
        self.noisy |= dict.fromkeys(map(id, changed), noise) if noise else {}
        return result

    def in_training(self) -> bool:
        return any(part.training for part in self.resting)

    def suggestion(self, path: str) -> str:
        """The one part whose weights were used, unless the fault lies inside it."""
        weighted = {name: part for name, part in self.module.named_children() if any(True for _ in part.parameters())}
        used = [name for name, part in weighted.items() if any(id(x) in self.seen for x in part.parameters())]
        whole = [name for name in used or weighted if any(weighted[name].children())]
        clean = [f"{path}.{name}".strip(".") for name in whole if id(weighted[name]) not in self.guilty]
        if not clean or len(used) > 1:
            drawn = " Or, if a result is a distribution's sample(), call it `distribution` in source.outputs."
            drawn *= "forward-noise" in self.causes
            return f"Name a method that does none of this as source.method, or a part as source.submodule.{drawn}"
        others = f" (or {', '.join(clean[1:])})" * (len(clean) > 1)
        return f"Export the network inside it: set `submodule: {clean[0]}`{others} under source."

    def _escape(self, name: str, fed: bool, noise: str | None) -> None:
        frames = self._frames()
        test = _test_at(frames[0])
        if isinstance(test, ast.Assert) or (isinstance(test, ast.If) and isinstance(test.body[-1], ast.Raise)):
            return  # It only checks the values, and the graph does without the check.
        self.guilty |= {id(frame.f_locals.get("self")) for frame in frames}
        if noise:
            self.causes.setdefault("forward-noise", noise)
        if fed:
            cause = "forward-branches" if test or name in _TO_TRUTH else "forward-numpy"
            self.causes.setdefault(cause, _place(frames[0]))

    @staticmethod
    def _frames() -> list[FrameType]:
        frames, frame = [], inspect.currentframe()
        while frame := frame and frame.f_back:
            frames += [] if frame.f_globals.get("__name__", "").startswith(_PLUMBING) else [frame]
        return frames


def _place(frame: FrameType, beyond: str = "") -> str:
    """The file and line, of the first caller outside the package `beyond`."""
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == beyond:
        frame = frame.f_back
    return f" ({frame.f_code.co_filename}, line {frame.f_lineno})"


def _test_at(frame: FrameType) -> ast.AST | None:
    """The `if`, `while` or `assert` whose condition is being evaluated."""
    linecache.checkcache(frame.f_code.co_filename)
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
            tests = isinstance(node, ast.If | ast.While | ast.Assert)
            if tests and node.lineno <= frame.f_lineno <= node.test.end_lineno:  # type: ignore[attr-defined]
                return node
    return None


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _other_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Batches of other sizes round differently."""
    return all(
        a.shape == b.shape and torch.allclose(a.double(), b.double(), 1e-3, 1e-3, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def _refusal(causes: dict[str, str], label: str, fix: str = "") -> UnsupportedError:
    codes = [code for code in _CAUSES if code in causes]
    told = " ".join(f"It {_CAUSES[code]}{causes[code]}." for code in codes)
    fix = fix or "Export a module that holds only tensor operations."
    return UnsupportedError(f"{label} cannot be exported. {told} {fix}", code=codes[0])
