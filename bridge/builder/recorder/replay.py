"""Lower the recorded operators that the outputs depend on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from bridge.arrays import Array
from bridge.builder.recorder import aten
from bridge.builder.recorder.tape import (
    ComputedStorage,
    ConstantTensor,
    NotRecordableError,
    RecordedCall,
    StorageWindow,
    Tape,
)
from bridge.lowering.graph import PortableGraph
from bridge.lowering.refusals import NoFormError, check_size, lowering_of
from bridge.lowering.rewrites.logic import cast, where
from bridge.lowering.values import Value, View, fold_if_constant

_CONSTANT = -1


def replay(tape: Tape, graph: PortableGraph, inputs: Sequence[View]) -> list[Value]:
    """The values of the tape's outputs, given those of its inputs."""
    calls, needed = _needed_calls(tape)
    for call in calls:
        _refuse_if_unknown(call)
    memory = _Memory(graph)
    for window, value in zip(tape.inputs, inputs, strict=True):
        memory.write(window, value)
    last_uses = {}
    for call in calls:
        for storage in (*call.reads, *_written(call)):
            last_uses[storage] = call
    kept = {output.storage for output in tape.outputs if isinstance(output, StorageWindow)}
    for call in calls:
        graph.place = call.label
        with lowering_of(call.label):
            _lower(call, memory, needed)
        for storage in call.reads:
            if last_uses[storage] is call and storage not in kept:
                memory.forget(storage)
    return [memory.read(output) for output in tape.outputs]


def _written(call: RecordedCall) -> list[ComputedStorage]:
    return [window.storage for window in call.results]


def _needed_calls(tape: Tape) -> tuple[list[RecordedCall], set[ComputedStorage]]:
    """The calls and storages that the outputs depend on.

    The rest, such as a critic or a check of the arguments, is never lowered, and so may use any operator.
    """
    needed = {output.storage for output in tape.outputs if isinstance(output, StorageWindow)}
    read: set[ComputedStorage] = set()
    calls = []
    for call in reversed(tape.calls):
        # Where nothing reads the values of `x[x > 0]`, it was made for its length, which is not recorded.
        made_for_its_shape = read.isdisjoint(_written(call)) and _shape_depends_on_data(call)
        if made_for_its_shape or not needed.isdisjoint(_written(call)):
            calls.append(call)
            needed.update(call.reads)
        read.update(call.reads)
    return calls[::-1], needed


def _shape_depends_on_data(call: RecordedCall) -> bool:
    if call.name == "index":
        return any(isinstance(index, StorageWindow) and index.dtype.kind == "b" for index in call.args[1])
    return call.name != "one_hot" and torch.Tag.dynamic_output_shape in call.operator.tags


def _refuse_if_unknown(call: RecordedCall) -> None:
    with lowering_of(call.label):
        if _shape_depends_on_data(call):
            raise NoFormError("has a result whose shape depends on the observations. Keep the shape with torch.where")
        if aten.has_rewrite(call.name):
            return
        if torch.Tag.nondeterministic_seeded in call.operator.tags:
            raise NoFormError(
                "draws random numbers inside the network. Call eval(), or export the part before the noise; sampling "
                "is added afterwards",
                "random-operator",
            )
    raise NotRecordableError(f"{call.label} has no portable form.")


def _lower(call: RecordedCall, memory: "_Memory", needed: set[ComputedStorage]) -> None:
    args = memory.read(call.args)
    kwargs = {key: memory.read(value) for key, value in call.kwargs.items()}
    values = aten.lower_operator(call.operator, call.name, args, kwargs)
    for index, window in enumerate(call.results):
        if window.storage not in needed:
            continue
        if index >= len(values):
            raise NoFormError(f"has no portable form for its result number {index + 1}")
        value = values[index]
        memory.graph.count_source_work(values=math.prod(window.shape), nodes=1)
        memory.write(window, value() if callable(value) else value)


class _Memory:
    """For each storage, the id of each of its elements (see `View`), or its value where it is a constant."""

    def __init__(self, graph: PortableGraph) -> None:
        self.graph = graph
        self._ids: dict[ComputedStorage, Array] = {}
        self._constants: dict[ComputedStorage, Array] = {}

    def read(self, argument: Any) -> Any:
        """An argument from the tape, with a lowering value for each tensor."""
        if isinstance(argument, list):
            return [self.read(item) for item in argument]
        if isinstance(argument, ConstantTensor):
            return argument.values
        if not isinstance(argument, StorageWindow):
            return argument
        check_size(argument.shape)
        ids = _strided_view(argument, self._ids_of(argument.storage)).copy()
        view = View(self.graph, ids, argument.dtype)
        is_constant = ids == _CONSTANT
        if not is_constant.any():
            return fold_if_constant(view)
        constants = _strided_view(argument, self._constants_of(argument.storage)).astype(argument.dtype)
        return constants if is_constant.all() else where(is_constant, constants, view)

    def write(self, window: StorageWindow, value: Value) -> None:
        """Store a result, in the shape and type that torch gave it."""
        if window.dtype.kind == "c":
            raise NoFormError("gives complex numbers, which have no portable form")
        value = cast(value, window.dtype)
        ids = _strided_view(window, self._ids_of(window.storage))
        if isinstance(value, View):
            ids[...] = value.ids.reshape(window.shape)
        else:
            ids[...] = _CONSTANT
            _strided_view(window, self._constants_of(window.storage))[...] = value.reshape(window.shape)

    def forget(self, storage: ComputedStorage) -> None:
        self._ids.pop(storage, None)
        self._constants.pop(storage, None)

    def _ids_of(self, storage: ComputedStorage) -> Array:
        if storage not in self._ids:
            check_size([storage.size])
            self._ids[storage] = np.full(storage.size, _CONSTANT, np.int64)
        return self._ids[storage]

    def _constants_of(self, storage: ComputedStorage) -> Array:
        if storage not in self._constants:
            self._constants[storage] = np.zeros(storage.size)
            if storage.initial is not None:
                self._constants[storage][: len(storage.initial)] = storage.initial
        return self._constants[storage]


def _strided_view(window: StorageWindow, flat: Array) -> Array:
    """The part of a storage's array that `window` shows. Writing to it writes to `flat`."""
    return as_strided(flat[window.offset :], window.shape, [stride * flat.itemsize for stride in window.strides])
