"""An unpickler that imports nothing and calls nothing."""

import io
import mmap
import pickle
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.damage import damaged_file
from bridge.checkpoints.limits import CONTAINERS, MAX_VALUES, OverLimitError, check_limits, too_large
from bridge.checkpoints.records import LEFT_OUT, Record, call, set_state
from bridge.checkpoints.skipping import skip_batches
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.files.tracking import note_file

MAX_NUMBERS_PER_BYTE = 8
_MAX_KEY_DEPTH = 8
_BATCH = 1000  # How many items a pickle adds to a list at once.
_MIN_SKIPPED_BATCHES = 4
_MIN_MAPPED_BYTES = 1 << 20


def read_pickle(path: Path) -> Any:
    """The value in a pickle file; see `load_pickle`."""
    return load_pickle(read_bytes(path), str(path))


def read_pickled_dict(path: Path, *, until: str) -> Any:
    """The entries of a pickled dict that come before the key `until`. What follows is not read, however large."""
    try:
        if path.stat().st_size >= _MIN_MAPPED_BYTES:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                note_file(path, mapped)  # type: ignore[arg-type]
                return _load(_InertUnpickler(mapped, until=until), str(path))
    except OSError:
        pass  # `read_bytes` says why, or reads a file that cannot be mapped.
    return _load(_InertUnpickler(io.BytesIO(read_bytes(path)), until=until), str(path))


def load_pickle(
    data: bytes | io.BytesIO,
    label: str,
    storage: Callable[[Any], Any] | None = None,
    stored: int = 0,
    *,
    skip_replay: bool = False,
) -> Any:
    """The value in a pickle, as containers, arrays and `Record`s. `label` names the file in errors.

    torch keeps its tensors' numbers outside the pickle. `storage` finds them by their persistent id, and `stored` is
    how many bytes they take in all. With `skip_replay`, what looks like a replay buffer holds only `LEFT_OUT`: that is
    a deque of over 4,000 items, or a list of as many that are more than numbers.
    """
    stream = io.BytesIO(data) if isinstance(data, bytes) else data
    start = stream.tell()
    if skip_replay:
        try:
            return _load(_InertUnpickler(stream, storage, skip_replay=True), label, stored)
        except _SkippedTooMuchError:
            stream.seek(start)
    return _load(_InertUnpickler(stream, storage), label, stored)


def _load(unpickler: "_InertUnpickler", label: str, stored: int = 0) -> Any:
    try:
        value = unpickler.load_until_key()
        check_limits(value, max_numbers=max(1 << 24, MAX_NUMBERS_PER_BYTE * (unpickler.stream.tell() + stored)))
    except (InputError, _SkippedTooMuchError):
        raise
    except (OverLimitError, RecursionError, MemoryError) as error:
        raise too_large(label) from error
    except Exception as error:  # A damaged pickle makes Python's unpickler raise errors of any class.
        raise damaged_file(label, "a pickle", error) from error
    return value


class _SkippedTooMuchError(Exception):
    """A class, a key or a dtype that is needed later first stood in a replay buffer."""


class _KeyReachedError(Exception):
    """The outermost dict has come to the key at which reading stops."""


class _MemoWithGaps(dict[int, Any]):
    """The unpickler's numbered values, once some have been passed over. Its length is the next number."""

    skipped = 0

    def __len__(self) -> int:
        return super().__len__() + self.skipped

    def __missing__(self, number: int) -> Record:
        return LEFT_OUT


class _InertUnpickler(pickle._Unpickler):
    """Python's own unpickler, with every opcode that calls, mutates, hashes or allocates replaced.

    The C unpickler cannot be changed like this, and a few bytes make it allocate gigabytes.
    """

    dispatch = pickle._Unpickler.dispatch.copy()
    stack: list[Any]
    metastack: list[list[Any]]
    memo: dict[int, Any]
    pop_mark: Callable[[], list[Any]]
    read: Callable[[int], bytes]

    def __init__(
        self,
        stream: Any,
        storage: Callable[[Any], Any] | None = None,
        *,
        skip_replay: bool = False,
        until: str | None = None,
    ) -> None:
        super().__init__(stream, encoding="latin1")
        self.stream, self.storage, self.skip_replay, self.until = stream, storage, skip_replay, until
        self.remaining_values = MAX_VALUES
        self.scanned_to = 0

    def load_until_key(self) -> Any:
        try:
            return self.load()
        except _KeyReachedError:
            self.stack.pop()
            self.set_items(self.pop_mark())
            return self.stack[-1]

    def push_text(self, length_bytes: int) -> None:
        length = int.from_bytes(self.read(length_bytes), "little")
        text = str(self.read(length), "utf-8", "surrogatepass")
        self.stack.append(text)
        if text == self.until and len(self.stack) % 2 == 1:
            below = self.metastack  # The outermost dict's keys and values lie above one mark.
            if len(below) == 1 and len(below[0]) == 1 and isinstance(below[0][0], dict):
                raise _KeyReachedError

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
        if maker is LEFT_OUT or maker.name.startswith("numpy."):
            _require_read([maker, *args])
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

    def changed_value(self) -> Any:
        """The top of the stack, which is about to be changed. `LEFT_OUT` is shared, so it never is."""
        if self.stack[-1] is LEFT_OUT:
            raise _SkippedTooMuchError
        return self.stack[-1]

    def build(self) -> None:
        state = self.stack.pop()
        target = self.changed_value()
        if isinstance(target, np.ndarray):
            _require_read(state)
        set_state(target, state)
        if isinstance(target, np.ndarray):
            self.count(target.nbytes // 1024)

    def check_keys(self, keys: list[Any], depth: int = 0) -> None:
        """Refuse keys whose hashing would overflow the stack or take for ever."""
        if depth >= _MAX_KEY_DEPTH:
            raise OverLimitError
        self.count(len(keys))
        _require_read(keys)
        for key in keys:
            if isinstance(key, tuple | frozenset):
                self.check_keys(list(key), depth + 1)
            elif isinstance(key, int) and key.bit_length() > 256:
                raise OverLimitError

    def set_items(self, keys_and_values: list[Any]) -> None:
        keys, values = keys_and_values[::2], keys_and_values[1::2]
        self.check_keys(keys)
        target = self.changed_value()
        dict.update(target.items if isinstance(target, Record) else target, zip(keys, values, strict=True))

    def new_dict(self) -> None:
        keys_and_values = self.pop_mark()
        self.stack.append({})
        self.set_items(keys_and_values)

    def extend(self, values: list[Any]) -> None:
        target = self.changed_value()
        items = target.elements if isinstance(target, Record) else target
        list.extend(items, values)
        if self.skip_replay and len(values) == _BATCH and _looks_like_replay(target, values) and self.skip_rest():
            items[:] = [LEFT_OUT]

    def skip_rest(self) -> bool:
        """Pass over the remaining batches of the list that is being filled, if they are many."""
        if self.stream.tell() <= self.scanned_to:
            return False
        skipped = skip_batches(self.stream.getvalue(), self.stream.tell())
        self.scanned_to = skipped.end
        if skipped.batches < _MIN_SKIPPED_BATCHES:
            return False
        self.stream.seek(skipped.end)
        if not isinstance(self.memo, _MemoWithGaps):
            self.memo = _MemoWithGaps(self.memo)
        self.memo.skipped += skipped.memoized
        return True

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


def _looks_like_replay(target: Any, items: list[Any]) -> bool:
    is_deque = isinstance(target, Record) and target.name == "collections.deque"
    return is_deque or isinstance(items[-1], (*CONTAINERS, Record, np.ndarray))


def _require_read(values: Iterable[Any]) -> None:
    """Give up skipping, if one of these values was skipped."""
    for value in values:
        if value is LEFT_OUT:
            raise _SkippedTooMuchError


_OPCODES: dict[bytes, Callable[[_InertUnpickler], object]] = {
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
    pickle.SHORT_BINUNICODE: lambda self: self.push_text(1),
    pickle.BINUNICODE: lambda self: self.push_text(4),
    # Frames only help to read ahead. Without them, the stream's position is the unpickler's.
    pickle.FRAME: lambda self: self.read(8),
    pickle.READONLY_BUFFER: lambda self: None,
}
for _opcode, _action in _OPCODES.items():
    _InertUnpickler.dispatch[_opcode[0]] = _action  # type: ignore[assignment]
