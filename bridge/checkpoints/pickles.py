"""An unpickler that imports nothing and calls nothing."""

import io
import pickle
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.records import Record, call, set_state
from bridge.errors import InputError
from bridge.files import read_bytes

MAX_DEPTH = 100
MAX_VALUES = 5_000_000
MAX_NUMBERS_PER_BYTE = 8
_CONTAINERS = (dict, list, tuple, set, frozenset)


def read_pickle(path: Path) -> Any:
    return load_pickle(read_bytes(path), str(path))


def load_pickle(
    data: bytes | io.BytesIO, label: str, storage: Callable[[Any], Any] | None = None, stored: int = 0
) -> Any:
    """The value in a pickle, as containers, arrays and `Record`s.

    `storage` resolves persistent ids, to arrays of `stored` bytes in all.
    """
    stream = io.BytesIO(data) if isinstance(data, bytes) else data
    machine = _Machine(stream, encoding="latin1")
    machine.storage = storage
    try:
        value = machine.load()
        _measure(value, max(1 << 24, MAX_NUMBERS_PER_BYTE * (stream.tell() + stored)))
    except InputError:
        raise
    except (_TooLargeError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{label} holds more than {MAX_VALUES:,} values, is nested more than {MAX_DEPTH} deep or claims arrays "
            "far larger than itself, which no real checkpoint does. Check where it came from.",
            code="too-large",
        ) from error
    except Exception as error:
        raise InputError(
            f"{label} is cut off, damaged or not a pickle ({type(error).__name__}: {str(error)[:100]}). "
            "Copy or save it again.",
            code="damaged-file",
        ) from error
    return value


class _TooLargeError(Exception):
    pass


class _Machine(pickle._Unpickler):
    """Python's own pickle machine, with every instruction that calls, mutates, hashes or allocates replaced.

    The C machine cannot be changed like this, and a few bytes make it allocate gigabytes.
    """

    dispatch = pickle._Unpickler.dispatch.copy()
    storage: Callable[[Any], Any] | None
    stack: list[Any]
    pop_mark: Callable[[], list[Any]]
    read: Callable[[int], bytes]
    budget = MAX_VALUES

    def find_class(self, module: str, name: str) -> Record:
        return Record(f"{module}.{name}")

    def persistent_load(self, key: Any) -> Any:
        return self.storage(key) if self.storage else Record("persistent id", (key,))

    def get_extension(self, code: int) -> None:
        self.stack.append(Record("extension", (code,)))

    def spend(self, values: int = 1) -> None:
        self.budget -= values
        if self.budget < 0:
            raise _TooLargeError

    def _instantiate(self, maker: Any, args: Any, kwargs: Any = None) -> None:
        if not isinstance(maker, Record) or not isinstance(args, tuple | list):
            raise ValueError("a call to something that is no class or function")
        # Rebuilding may copy an argument, and one argument can be used again and again.
        sizes = [len(arg) if isinstance(arg, _CONTAINERS) else len(arg) >> 9 for arg in args if _sized(arg)]
        self.spend(1 + len(args) + sum(sizes))
        self.stack.append(call(maker, tuple(args), kwargs if isinstance(kwargs, dict) else {}))

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def build(self) -> None:
        state = self.stack.pop()
        set_state(self.stack[-1], state)
        if isinstance(self.stack[-1], np.ndarray):
            self.spend(self.stack[-1].nbytes >> 10)

    def hashable(self, keys: list[Any], depth: int = 0) -> list[Any]:
        """`keys`, unless hashing them would overflow the stack or take for ever."""
        self.spend(len(keys) if depth < 8 else MAX_VALUES + 1)
        for key in keys:
            if isinstance(key, tuple | frozenset):
                self.hashable(list(key), depth + 1)
            elif isinstance(key, int) and key.bit_length() > 256:
                raise _TooLargeError
        return keys

    def set_items(self, flat: list[Any]) -> None:
        target = self.stack[-1]
        pairs = zip(self.hashable(flat[::2]), flat[1::2], strict=True)
        dict.update(target.items if isinstance(target, Record) else target, pairs)

    def new_dict(self) -> None:
        flat = self.pop_mark()
        self.stack.append({})
        self.set_items(flat)

    def extend(self, values: list[Any]) -> None:
        target = self.stack[-1]
        list.extend(target.elements if isinstance(target, Record) else target, values)

    def add_to_set(self) -> None:
        values = self.hashable(self.pop_mark())
        set.update(self.stack[-1], values)

    def push(self, value: Any) -> None:
        self.stack.append(value)

    def push_empty(self, kind: type) -> None:
        self.spend(4)  # One byte of pickle, and up to 200 of memory.
        self.stack.append(kind())


def _sized(value: Any) -> bool:
    return isinstance(value, (*_CONTAINERS, str))


_INSTRUCTIONS: dict[bytes, Callable[[_Machine], None]] = {
    pickle.REDUCE: lambda m: m._instantiate(*m.pop(2)),
    pickle.NEWOBJ: lambda m: m._instantiate(*m.pop(2)),
    pickle.NEWOBJ_EX: lambda m: m._instantiate(*m.pop(3)),
    pickle.BUILD: _Machine.build,
    pickle.SETITEM: lambda m: m.set_items(m.pop(2)),
    pickle.SETITEMS: lambda m: m.set_items(m.pop_mark()),
    pickle.DICT: _Machine.new_dict,
    pickle.APPEND: lambda m: m.extend(m.pop(1)),
    pickle.APPENDS: lambda m: m.extend(m.pop_mark()),
    pickle.ADDITEMS: _Machine.add_to_set,
    pickle.FROZENSET: lambda m: m.push(frozenset(m.hashable(m.pop_mark()))),
    pickle.EMPTY_SET: lambda m: m.push_empty(set),
    pickle.EMPTY_DICT: lambda m: m.push_empty(dict),
    pickle.EMPTY_LIST: lambda m: m.push_empty(list),
    pickle.BYTEARRAY8: lambda m: m.push(m.read(struct.unpack("<Q", m.read(8))[0])),
    pickle.READONLY_BUFFER: lambda m: None,
}
_Machine.dispatch.update({code[0]: action for code, action in _INSTRUCTIONS.items()})  # type: ignore[misc]


def _measure(root: Any, max_numbers: int) -> None:
    """Refuse containers that, written out in full, are too deep or too large, so that readers may walk them freely.

    Records may refer to each other in circles; whoever follows them sets their own limit. `max_numbers` is for what
    arrays hold: by views and reuse, a small file could claim any amount.
    """
    known: dict[int, tuple[int, int, int]] = {}
    records = [Record("root", state=root)]

    def visit(value: Any, depth: int) -> tuple[int, int, int]:
        if depth > MAX_DEPTH:
            raise _TooLargeError
        if id(value) not in known:
            size, height, numbers = 1, 0, 0
            if isinstance(value, Record):
                records.append(value)
            else:
                parts: Iterable[Any] = value.values() if isinstance(value, dict) else value
                for part in parts:
                    if isinstance(part, (*_CONTAINERS, Record)):
                        inner_size, inner_height, inner_numbers = visit(part, depth + 1)
                        size, height = size + inner_size, max(height, inner_height + 1)
                        numbers += inner_numbers
                    else:
                        size += 1
                        numbers += part.size if isinstance(part, np.ndarray) else 0
            if size > MAX_VALUES or height > MAX_DEPTH or numbers > max_numbers:
                raise _TooLargeError
            known[id(value)] = size, height, numbers
        return known[id(value)]

    while records:
        record = records.pop()
        for part in (record.args, record.kwargs, record.state, record.items, record.elements, record.maker):
            if isinstance(part, (*_CONTAINERS, Record)):
                visit(part, 0)
            elif isinstance(part, np.ndarray) and part.size > max_numbers:
                raise _TooLargeError
