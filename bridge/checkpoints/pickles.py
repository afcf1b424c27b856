"""An unpickler that imports nothing and calls nothing."""

import io
import pickle
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.limits import CONTAINERS, MAX_VALUES, OverLimitError, check_limits, too_large
from bridge.checkpoints.records import Record, call, set_state
from bridge.errors import InputError
from bridge.files import read_bytes

MAX_NUMBERS_PER_BYTE = 8
_MAX_KEY_DEPTH = 8


def read_pickle(path: Path) -> Any:
    """The value in a pickle file; see `load_pickle`."""
    return load_pickle(read_bytes(path), str(path))


def load_pickle(
    data: bytes | io.BytesIO, label: str, storage: Callable[[Any], Any] | None = None, stored: int = 0
) -> Any:
    """The value in a pickle, as containers, arrays and `Record`s. `label` names the file in errors.

    torch keeps its tensors' numbers outside the pickle. `storage` finds them by their persistent id, and `stored` is
    how many bytes they take in all.
    """
    stream = io.BytesIO(data) if isinstance(data, bytes) else data
    unpickler = _InertUnpickler(stream, encoding="latin1")
    unpickler.storage = storage
    try:
        value = unpickler.load()
        check_limits(value, max_numbers=max(1 << 24, MAX_NUMBERS_PER_BYTE * (stream.tell() + stored)))
    except InputError:
        raise
    except (OverLimitError, RecursionError, MemoryError) as error:
        raise too_large(label) from error
    except Exception as error:  # A damaged pickle makes Python's unpickler raise errors of any class.
        raise InputError(
            f"{label} is cut off, damaged or not a pickle ({type(error).__name__}: {str(error)[:100]}). "
            "Copy or save it again.",
            code="damaged-file",
        ) from error
    return value


class _InertUnpickler(pickle._Unpickler):
    """Python's own unpickler, with every opcode that calls, mutates, hashes or allocates replaced.

    The C unpickler cannot be changed like this, and a few bytes make it allocate gigabytes.
    """

    dispatch = pickle._Unpickler.dispatch.copy()
    storage: Callable[[Any], Any] | None
    stack: list[Any]
    pop_mark: Callable[[], list[Any]]
    read: Callable[[int], bytes]
    remaining_values = MAX_VALUES

    def find_class(self, module: str, name: str) -> Record:
        return Record(f"{module}.{name}")

    def persistent_load(self, key: Any) -> Any:
        if self.storage is None:
            return Record("persistent id", (key,))
        return self.storage(key)

    def get_extension(self, code: int) -> None:
        self.stack.append(Record("extension", (code,)))

    def count(self, values: int) -> None:
        self.remaining_values -= values
        if self.remaining_values < 0:
            raise OverLimitError

    def _instantiate(self, maker: Any, args: Any, kwargs: Any = None) -> None:
        if not isinstance(maker, Record) or not isinstance(args, tuple | list):
            raise ValueError("a call to something that is no class or function")
        # Rebuilding may copy an argument, and one argument can be used again and again.
        cost = 1 + len(args)
        for argument in args:
            if isinstance(argument, CONTAINERS):
                cost += len(argument)
            elif isinstance(argument, str):
                cost += len(argument) // 512
        self.count(cost)
        self.stack.append(call(maker, tuple(args), kwargs if isinstance(kwargs, dict) else {}))

    def pop(self, count: int) -> list[Any]:
        """The top `count` values of the stack, in the order in which they were pushed."""
        values = [self.stack.pop() for _ in range(count)]
        values.reverse()
        return values

    def build(self) -> None:
        state = self.stack.pop()
        target = self.stack[-1]
        set_state(target, state)
        if isinstance(target, np.ndarray):
            self.count(target.nbytes // 1024)

    def check_keys(self, keys: list[Any], depth: int = 0) -> None:
        """Refuse keys whose hashing would overflow the stack or take for ever."""
        if depth >= _MAX_KEY_DEPTH:
            raise OverLimitError
        self.count(len(keys))
        for key in keys:
            if isinstance(key, tuple | frozenset):
                self.check_keys(list(key), depth + 1)
            elif isinstance(key, int) and key.bit_length() > 256:
                raise OverLimitError

    def set_items(self, keys_and_values: list[Any]) -> None:
        keys, values = keys_and_values[::2], keys_and_values[1::2]
        self.check_keys(keys)
        target = self.stack[-1]
        dict.update(target.items if isinstance(target, Record) else target, zip(keys, values, strict=True))

    def new_dict(self) -> None:
        keys_and_values = self.pop_mark()
        self.stack.append({})
        self.set_items(keys_and_values)

    def extend(self, values: list[Any]) -> None:
        target = self.stack[-1]
        list.extend(target.elements if isinstance(target, Record) else target, values)

    def add_to_set(self) -> None:
        members = self.pop_mark()
        self.check_keys(members)
        set.update(self.stack[-1], members)

    def new_frozenset(self) -> None:
        members = self.pop_mark()
        self.check_keys(members)
        self.stack.append(frozenset(members))

    def new_empty(self, container: type) -> None:
        self.count(4)  # One byte of pickle, and up to 200 of memory.
        self.stack.append(container())

    def new_bytearray(self) -> None:
        """Python would allocate the stated length before it reads."""
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(self.read(length))


_OPCODES: dict[bytes, Callable[[_InertUnpickler], None]] = {
    pickle.REDUCE: lambda self: self._instantiate(*self.pop(2)),
    pickle.NEWOBJ: lambda self: self._instantiate(*self.pop(2)),
    pickle.NEWOBJ_EX: lambda self: self._instantiate(*self.pop(3)),
    pickle.BUILD: _InertUnpickler.build,
    pickle.SETITEM: lambda self: self.set_items(self.pop(2)),
    pickle.SETITEMS: lambda self: self.set_items(self.pop_mark()),
    pickle.DICT: _InertUnpickler.new_dict,
    pickle.APPEND: lambda self: self.extend(self.pop(1)),
    pickle.APPENDS: lambda self: self.extend(self.pop_mark()),
    pickle.ADDITEMS: _InertUnpickler.add_to_set,
    pickle.FROZENSET: _InertUnpickler.new_frozenset,
    pickle.EMPTY_SET: lambda self: self.new_empty(set),
    pickle.EMPTY_DICT: lambda self: self.new_empty(dict),
    pickle.EMPTY_LIST: lambda self: self.new_empty(list),
    pickle.BYTEARRAY8: _InertUnpickler.new_bytearray,
    pickle.READONLY_BUFFER: lambda self: None,
}
for _opcode, _action in _OPCODES.items():
    _InertUnpickler.dispatch[_opcode[0]] = _action  # type: ignore[assignment]
