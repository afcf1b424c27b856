"""Run a module under torch's dispatch mode, and write down each operator that reads something computed.

A tensor is written down as a window on its storage: an offset, sizes and strides. So views need no record at all, and
a write in place, through `.data` or any other alias, is just an operator whose result is a window on an old storage.
"""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.builder.recorder import torch_internals
from bridge.builder.recorder.aten import has_rewrite
from bridge.builder.recorder.decompositions import DECOMPOSITIONS
from bridge.builder.recorder.places import PlaceFinder
from bridge.builder.recorder.torch_internals import AtenOperator, DispatchMode
from bridge.errors import MAY_BE_OURS, BridgeError, UnsupportedError
from bridge.lowering.graph import Shape

# These return views, although their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_READ_ONLY_THE_SHAPE = {
    *("empty_like", "full_like", "ones_like", "zeros_like"),
    *("new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros"),
}
_READ_INTO_PYTHON = {"_local_scalar_dense", "allclose", "equal", "is_nonzero", "item"}


class NotRecordableError(UnsupportedError):
    """The module does something that the recorder has no rewrite for. An exporter may still know it."""

    code = "unsupported-operator"


@dataclass(eq=False)
class ComputedStorage:
    """A storage that something computed was written to. `initial` is what it held until then, if it is not new."""

    size: int
    initial: Array | None = None


@dataclass(frozen=True)
class StorageWindow:
    """A tensor on such a storage."""

    storage: ComputedStorage
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(eq=False)
class ConstantTensor:
    """Any other tensor. `values` shares its memory until something is written to that."""

    values: Array


@dataclass(frozen=True)
class RecordedCall:
    """One run of an operator. Among its arguments, a `StorageWindow` or a `ConstantTensor` stands for each tensor.

    `name` is the operator's, without the underscore of an in-place form. `label` is for messages.
    """

    operator: AtenOperator
    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    reads: list[ComputedStorage]
    results: list[StorageWindow]
    label: str


@dataclass
class Tape:
    """All that was recorded of one run."""

    inputs: list[StorageWindow] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    outputs: list[StorageWindow | ConstantTensor] = field(default_factory=list)


def record(module: nn.Module, inputs: Sequence[Tensor]) -> Tape:
    """Run `module` on copies of `inputs`. It must return a sequence of tensors."""
    recorder = _Recorder(module)
    copies = [tensor.clone() for tensor in inputs]
    recorder.tape.inputs = [recorder.mark_computed(tensor) for tensor in copies]
    try:
        outputs = _run_recorded(module, copies, recorder)
    except (BridgeError, MemoryError):
        raise
    except Exception as error:
        raise NotRecordableError(
            f"The network cannot be recorded ({type(error).__name__}: {str(error)[:200]}). It may use control flow "
            f"such as torch.cond, or a tensor class of its own. {MAY_BE_OURS}"
        ) from error
    recorder.tape.outputs = [recorder.describe(tensor) for tensor in outputs]
    for read in recorder.script_reads:
        if not read.is_condition or not _is_assertion(module, inputs, read.index):
            raise UnsupportedError(
                f"The TorchScript code in {read.place} branches on the observations, or turns them into plain numbers, "
                "so the graph would always do the same. Compute both sides and choose with torch.where.",
                code="unsupported-operator",
            )
    return recorder.tape


def _run_recorded(module: nn.Module, inputs: Sequence[Tensor], mode: DispatchMode) -> Any:
    with torch.no_grad(), torch.jit.optimized_execution(False), torch_internals.whole_operators(), mode:  # type: ignore[attr-defined]
        return module(*inputs)


def _is_assertion(module: nn.Module, inputs: Sequence[Tensor], index: int) -> bool:
    """Whether a condition in TorchScript is an assertion, which the graph can do without: its other side raises."""
    try:
        _run_recorded(module, [tensor.clone() for tensor in inputs], _ConditionFlipper(index))
    except torch.jit.Error:
        return True
    except RuntimeError:
        return False
    return False


@dataclass(frozen=True)
class _ScriptRead:
    """TorchScript read a computed value. `index` counts its reads of any tensor in the run."""

    index: int
    is_condition: bool
    place: str


@dataclass(frozen=True)
class _OperatorFacts:
    """What the recorder asks of an operator. `written` is the position and name of each argument that it writes to."""

    name: str
    is_composite: bool
    is_view: bool
    is_random: bool
    written: list[tuple[int, str]]


@functools.cache
def _facts(operator: AtenOperator) -> _OperatorFacts:
    name = operator.overloadpacket.__name__
    if not name.endswith("__"):
        name = name.removesuffix("_")
    if operator in (torch.ops.aten.gru.data, torch.ops.aten.lstm.data):
        name = f"packed {name}"  # These have other arguments than the operators that they share a name with.
    if operator.namespace != "aten":
        name = f"{operator.namespace}::{name}"
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags or name in _UNDECLARED_VIEWS
    return _OperatorFacts(
        name=name,
        is_composite=torch_internals.is_composite(operator),
        is_view=is_view and operator.namespace == "aten" and operator is not torch.ops.aten.view.dtype,
        is_random=torch.Tag.nondeterministic_seeded in operator.tags,
        written=torch_internals.written_arguments(operator),
    )


class _Recorder(DispatchMode):
    """Fills `tape` while it is entered."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape()
        self.script_reads: list[_ScriptRead] = []
        self._script_read_count = 0
        self._places = PlaceFinder(module)
        self._computed: weakref.WeakKeyDictionary[torch.UntypedStorage, ComputedStorage] = weakref.WeakKeyDictionary()
        self._constants: dict[torch.UntypedStorage, list[ConstantTensor]] = {}
        # The operators that are being taken apart, outermost first.
        self._open: list[AtenOperator] = []

    def run_operator(self, operator: AtenOperator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        facts = _facts(operator)
        if facts.name in _READ_ONLY_THE_SHAPE or (facts.is_view and not facts.is_composite):
            return operator(*args, **kwargs)
        reads = self._computed_storages([*args, *kwargs.values()])
        if facts.name in _READ_INTO_PYTHON:
            return self._read_into_python(operator(*args, **kwargs), is_computed=bool(reads))
        if not reads and not facts.is_random:
            self._before_writing(_written_tensors(facts, args, kwargs))
            return operator(*args, **kwargs)
        if not has_rewrite(facts.name) and (definition := self._definition(operator, facts)):
            self._open.append(operator)
            try:
                with self:
                    results = definition(*args, **kwargs)
            finally:
                self._open.pop()
            if results is not NotImplemented:
                return results
        return self._record(operator, args, kwargs, reads)

    def describe(self, value: Any) -> Any:
        """An argument as the tape holds it."""
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        if value.layout != torch.strided:
            return ConstantTensor(_to_numpy(value.to_dense()))
        storage = value.untyped_storage()
        if storage in self._computed:
            return _window(value, self._computed[storage])
        constant = ConstantTensor(_to_numpy(value))
        self._constants.setdefault(storage, []).append(constant)
        return constant

    def mark_computed(self, tensor: Tensor) -> StorageWindow:
        """Note that the storage of `tensor` now holds something that depends on the inputs."""
        storage = tensor.untyped_storage()
        computed = self._computed.setdefault(storage, ComputedStorage(0))
        computed.size = max(computed.size, storage.nbytes() // tensor.element_size())  # `out=` can grow a storage.
        return _window(tensor, computed)

    def _definition(self, operator: AtenOperator, facts: _OperatorFacts) -> Callable[..., Any] | None:
        """A function that computes `operator` from simpler ones."""
        if operator in self._open:
            return None  # torch defines some primitives by the very operator that it defines by them.
        if facts.name in DECOMPOSITIONS and (not facts.written or facts.name == "embedding_renorm"):
            return DECOMPOSITIONS[facts.name]
        if facts.is_composite:
            return functools.partial(torch_internals.run_composite, operator)
        if facts.is_random:
            return None
        return torch_internals.decomposition(operator)

    def _record(
        self, operator: AtenOperator, args: tuple[Any, ...], kwargs: dict[str, Any], reads: list[ComputedStorage]
    ) -> Any:
        """Run `operator`, and add it to the tape."""
        facts = _facts(operator)
        described_args = self.describe(args)
        described_kwargs = {key: self.describe(value) for key, value in kwargs.items()}
        written = _written_tensors(facts, args, kwargs)
        self._before_writing(written)
        for tensor in written:
            if tensor.untyped_storage() not in self._computed:
                whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
                self.mark_computed(tensor).storage.initial = _to_numpy(whole).copy()
        results = operator(*args, **kwargs)
        # Some operators that work in place return nothing.
        result_tensors = list(_tensors_in([results])) or written
        windows = [self.mark_computed(tensor) for tensor in result_tensors]
        called = _facts(self._open[0]).name if self._open else facts.name
        label = f"{called} in {self._places.current()}"
        self.tape.calls.append(
            RecordedCall(operator, facts.name, described_args, described_kwargs, reads, windows, label)
        )
        return results

    def _read_into_python(self, result: Any, *, is_computed: bool) -> Any:
        """Note where TorchScript turns a tensor into a plain number. The sources watch Python code for that."""
        if self._open or torch_internals.torchscript_line() is None:
            return result
        if is_computed:
            self.script_reads.append(
                _ScriptRead(self._script_read_count, isinstance(result, bool), self._places.current())
            )
        self._script_read_count += 1
        return result

    def _computed_storages(self, values: Sequence[Any]) -> list[ComputedStorage]:
        storages = []
        for tensor in _tensors_in(values):
            if tensor.layout == torch.strided and (storage := self._computed.get(tensor.untyped_storage())):
                storages.append(storage)
        return storages

    def _before_writing(self, tensors: Sequence[Tensor]) -> None:
        """Copy the constants on these tensors' storages, so that earlier operators keep the values that they saw."""
        for tensor in tensors:
            for constant in self._constants.pop(tensor.untyped_storage(), []):
                constant.values = constant.values.copy()


class _ConditionFlipper(DispatchMode):
    """Gives TorchScript the opposite answer to one of its tests of a tensor."""

    def __init__(self, index: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._remaining = index

    def run_operator(self, operator: AtenOperator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if _facts(operator).name in _READ_INTO_PYTHON and torch_internals.torchscript_line() is not None:
            self._remaining -= 1
            if self._remaining == -1:
                return not result
        return result


def _tensors_in(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _written_tensors(facts: _OperatorFacts, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    values = []
    for position, name in facts.written:
        values.append(args[position] if position < len(args) else kwargs.get(name))
    return list(_tensors_in(values))


def _window(tensor: Tensor, storage: ComputedStorage) -> StorageWindow:
    offset = int(tensor.storage_offset())
    return StorageWindow(storage, offset, tuple(tensor.shape), tensor.stride(), _numpy_type(tensor.dtype))


def _to_numpy(tensor: Tensor) -> Array:
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    if not tensor.numel():
        tensor = tensor.clone()  # A storage that numpy has seen cannot grow, as one given as `out=` must.
    return tensor.numpy(force=True)


@functools.cache
def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return _to_numpy(torch.empty(0, dtype=dtype)).dtype
