"""Following tensors through one forward pass, to see where it leaves torch or draws random numbers."""

import ast
import inspect
import linecache
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_TO_PYTHON = {"numpy", "__array__", "item", "tolist", "__float__", "__int__", "__index__"}
_TO_BOOL = {"__bool__", "is_nonzero", "equal", "allclose", "__contains__"}
_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full", "new_empty"}
_ALONG_AN_AXIS = {"mean", "sum", "max", "min", "std", "var", "norm", "softmax", "log_softmax", "cumsum"}
# Frames of these modules lie between the user's line and the watcher.
_PLUMBING = (__name__, "torch.overrides", "torch._tensor", "torch.utils._device", "numpy")


class ForwardWatcher(TorchFunctionMode):
    """Watches every torch call in a block. Tensors are known by their ids.

    `causes` maps the finding code of each fault to its place in the user's code. `from_input` holds the tensors that
    were computed from the inputs. `noisy` maps those computed from random numbers to the place of the draw.
    `across_agents` maps those computed by operations over axis 0 to their places, each with whether it had no axis.
    """

    def __init__(self, module: nn.Module, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.in_eval_mode = [part for part in module.modules() if not part.training]
        self.seen = {id(x): x for x in inputs}  # Kept alive, so that no id is used twice.
        self.from_input = set(self.seen)
        self.noisy: dict[int, str] = {}
        self.causes: dict[str, str] = {}
        self.across_agents: dict[int, dict[str, bool]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        arguments = list(tensors_in([args, kwargs]))
        read = [] if name in _SHAPE_ONLY else [id(x) for x in arguments]
        reads_input = not self.from_input.isdisjoint(read)
        noise = next((self.noisy[key] for key in read if key in self.noisy), None)
        if (reads_input or noise) and (name in _TO_PYTHON or name in _TO_BOOL):
            self._note_leaving_torch(name, noise, reads_input=reads_input)
        if self.switched_to_training():
            self.causes.setdefault("forward-train-mode", "")

        across_agents: dict[str, bool] = {}
        for key in read:
            across_agents |= self.across_agents.get(key, {})
        has_no_axis = reduces_all_axes(name, args, kwargs)
        if reads_input and (has_no_axis or _is_along_axis_0(name, args, kwargs)):
            across_agents[calling_place()] = has_no_axis

        generator_state = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        if not torch.equal(generator_state, torch.get_rng_state()):
            noise = calling_place()

        written = arguments[:1] if name == "__setitem__" else list(tensors_in(result))
        for x in (*arguments, *written):
            self.seen[id(x)] = x
        for x in written:
            if reads_input:
                self.from_input.add(id(x))
            if noise:
                self.noisy[id(x)] = noise
            if across_agents:
                self.across_agents[id(x)] = across_agents
        return result

    def switched_to_training(self) -> bool:
        """Whether a part that began in eval mode is in train mode now."""
        return any(part.training for part in self.in_eval_mode)

    def _note_leaving_torch(self, name: str, noise: str | None, *, reads_input: bool) -> None:
        """Note a tensor that becomes a number, an array or a truth value, which the graph cannot follow."""
        frame = _calling_frame()
        statement = _condition_at(frame)
        raises = isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Raise)
        if raises or isinstance(statement, ast.Assert):
            return  # It only checks the values, and the graph does without the check.
        if noise:
            self.causes.setdefault("forward-noise", noise)
        if reads_input:
            cause = "forward-branches" if statement or name in _TO_BOOL else "forward-numpy"
            self.causes.setdefault(cause, _place(frame))


def reduces_all_axes(name: str, args: Any, kwargs: Any) -> bool:
    """Whether a torch call is one such as `x.mean()`."""
    return name in ("mean", "sum", "max", "min") and len(args) == 1 and not kwargs


def calling_place() -> str:
    """The file and line of the innermost caller outside torch, for a message."""
    return _place(_calling_frame(outside_torch=True))


def _is_along_axis_0(name: str, args: Any, kwargs: Any) -> bool:
    axis = args[1] if len(args) > 1 else (kwargs or {}).get("dim")
    return name in _ALONG_AN_AXIS and isinstance(axis, int) and axis == 0


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Every tensor in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def call_stack() -> Iterator[FrameType]:
    """The call stack, from the innermost frame outward."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _calling_frame(*, outside_torch: bool = False) -> FrameType:
    """The innermost frame that made the torch call which is being watched."""
    for frame in call_stack():
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_PLUMBING) or frame.f_code.co_name == "__torch_function__":
            continue
        if not outside_torch or module.partition(".")[0] != "torch":
            break
    return frame


def _place(frame: FrameType) -> str:
    return f" ({frame.f_code.co_filename}, line {frame.f_lineno})"


def _condition_at(frame: FrameType) -> ast.AST | None:
    """The `if`, `while` or `assert` whose condition `frame` is evaluating."""
    linecache.checkcache(frame.f_code.co_filename)
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.While | ast.Assert):
            last_line = node.test.end_lineno or node.lineno
            if node.lineno <= frame.f_lineno <= last_line:
                return node
    return None
