"""Every private name of torch that the recorder uses. They are the same in torch 2.7 to 2.14."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import torch
from torch._C import _profiler
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

AtenOperator: TypeAlias = OpOverload

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class DispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """While it is entered, `run_operator` is called in place of each ATen operator on this thread."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports dynamo, which takes seconds.

    def __torch_dispatch__(self, func: AtenOperator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run_operator(func, args, kwargs or {})

    def run_operator(self, operator: AtenOperator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def whole_operators() -> AbstractContextManager[None]:
    """Within this, a mode sees `linear` or `layer_norm` itself. Autograd would take them apart first."""
    guard: AbstractContextManager[None] = torch._C._AutoDispatchBelowAutograd()
    return guard


def is_composite(operator: AtenOperator) -> bool:
    """Whether torch itself runs `operator` by calling other operators."""
    name = operator.name()  # type: ignore[no-untyped-call]
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE)


def run_composite(operator: AtenOperator, *args: Any, **kwargs: Any) -> Any:
    """Run torch's C++ definition. `operator.decompose` prefers Python ones, which import sympy."""
    return operator._op_dk(_COMPOSITE, *args, **kwargs)


def decomposition(operator: AtenOperator) -> Callable[..., Any] | None:
    """torch's definition of `operator` in simpler ones, if it has one."""
    from torch._decomp import decomposition_table

    if operator.namespace == "prims":
        return getattr(operator, "impl_aten", None)
    return decomposition_table.get(operator)


def written_arguments(operator: AtenOperator) -> list[tuple[int, str]]:
    """The position and name of each argument that `operator` writes to."""
    written = []
    for position, argument in enumerate(operator._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            written.append((position, argument.name))
    return written


def torchscript_line() -> str | None:
    """The source line that TorchScript is running on this thread, or None if it is running none."""
    (frames,) = _profiler.symbolize_tracebacks([_profiler.gather_traceback(False, True, False)])
    if not frames:
        return None
    return f"{frames[0]['filename']}, line {frames[0]['line']}"
