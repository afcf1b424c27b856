"""What a pickle's objects become: plain containers and arrays, and an inert record for everything else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge.arrays import Array


@dataclass(eq=False, repr=False)
class Record:
    """An object that was not rebuilt. `name` is its class's dotted name; `args` is None for the class itself.

    `maker` is the record that was called to make this one. It matters for a class pickled by value, whose instances
    are named after cloudpickle's `_make_skeleton_class`.
    """

    name: str
    args: tuple[Any, ...] | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)
    maker: "Record | None" = None

    @property
    def short_name(self) -> str:
        """`name` without its module."""
        return self.name.rpartition(".")[2]

    @property
    def class_name(self) -> str:
        """The dotted name of the class or function that this record is, or of the class that it is an instance of.

        cloudpickle stores what a training script defines by value, without a module. Such a class is called
        `__main__.Name` here, and such a function `__main__.<function>`.
        """
        if self.args is None or "cloudpickle" not in self.name:
            return self.name
        definition = self
        if self.maker is not None and self.maker.args is not None:  # An instance, so its maker is the class.
            definition = self.maker
        arguments = definition.args or ()
        if definition.short_name == "_rehydrate_skeleton_class" and arguments and isinstance(arguments[0], Record):
            definition = arguments[0]  # cloudpickle before 1.3 wraps the class in a second call.
            arguments = definition.args or ()
        if definition.short_name == "_make_skeleton_class" and len(arguments) > 1 and isinstance(arguments[1], str):
            return f"__main__.{arguments[1]}"
        return "__main__.<function>"

    def get(self, attribute: str, default: Any = None) -> Any:
        """An attribute of the pickled object."""
        parts = self.state if isinstance(self.state, tuple) else (self.state,)  # A tuple is (__dict__, slots).
        for part in parts:
            if isinstance(part, dict) and attribute in part:
                return part[attribute]
        return default

    def __repr__(self) -> str:
        return f"<{self.name}>"


# What stands for the items of a replay buffer, which is passed over.
LEFT_OUT = Record("a replay buffer's contents")


def class_name(value: Any) -> str:
    """The dotted name of a class, live or pickled; see `Record.class_name`. Any other value has none."""
    if isinstance(value, Record):
        return value.class_name
    if isinstance(value, type):
        return f"{value.__module__}.{value.__name__}"
    return ""


def call(maker: Record, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What stands for `maker(*args, **kwargs)`."""
    name = maker.name.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    name = name.replace("._multiarray_umath.", ".multiarray.")  # As numpy 1.16 and 1.17 could name them.
    if maker.args is None and name in _REBUILDERS:
        value = _REBUILDERS[name](*args)
        if value is not None:
            return value
    if name in ("copyreg._reconstructor", "copy_reg._reconstructor") and isinstance(args[0], Record):
        items = args[2] if len(args) > 2 and isinstance(args[2], dict) else {}  # Those of a subclass of dict.
        return Record(args[0].name, (), items=dict(items), maker=args[0])
    return Record(maker.name, args, kwargs, maker=maker)


def set_state(target: Any, state: Any) -> None:
    """What stands for `target.__setstate__(state)`. Only a record and a new, empty array take a state."""
    if isinstance(target, Record):
        target.state = state
    elif isinstance(target, np.ndarray) and target.size == 0 and target.base is None:
        shape, pickled_dtype, fortran_order, data = state[-4:]
        # numpy trusts the state of a dtype, so only a plain numeric one is ever handed to it.
        dtype = numeric_dtype(pickled_dtype)
        if dtype is None:
            return
        data = data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))
        if math.prod(_sizes(shape)) * dtype.itemsize != len(data):
            raise ValueError("an array's data does not match its shape")
        target.__setstate__((1, shape, dtype, bool(fortran_order), data))  # type: ignore[arg-type]


def numeric_dtype(pickled: Any) -> np.dtype[Any] | None:
    """The dtype that a record of `numpy.dtype` describes, if it is one of numbers."""
    if not (isinstance(pickled, Record) and pickled.name == "numpy.dtype" and pickled.args):
        return None
    code = pickled.args[0]
    if code not in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"):
        return None
    big_endian = isinstance(pickled.state, tuple) and pickled.state[1:2] == (">",)
    return np.dtype(f">{code}" if big_endian else code)


def _sizes(values: Any) -> tuple[int, ...]:
    if len(values) > 32 or not all(isinstance(value, int) and 0 <= value < 1 << 40 for value in values):
        raise ValueError("an array has an impossible shape")
    return tuple(values)


def _from_buffer(data: Any, pickled_dtype: Any, shape: Any, order: Any, axes: Any = None) -> Array | None:
    dtype = numeric_dtype(pickled_dtype)
    if dtype is None or not isinstance(data, bytes):
        return None
    flat = np.frombuffer(data, dtype)
    if order == "K":
        return flat.reshape(_sizes(shape)).transpose(axes)
    return flat.reshape(_sizes(shape), order=order)


def _scalar(pickled_dtype: Any, data: Any = None) -> Any:
    if isinstance(data, str):
        data = data.encode("latin1")
    array = _from_buffer(data, pickled_dtype, (), "C")
    return None if array is None else array.item()


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> Array | None:
    if not (isinstance(storage, np.ndarray) and storage.ndim == 1 and storage.size and storage.flags.c_contiguous):
        return None
    shape = _sizes(shape)
    offset, *strides = _sizes((offset, *strides))
    # The constructor refuses a view that reaches outside the storage.
    steps = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage.data, offset * storage.itemsize, steps)


def _mapping(pairs: Any = ()) -> dict[Any, Any] | None:
    return dict(pairs) if all(isinstance(pair[0], str | int) for pair in pairs) else None


# The calls that are carried out, by our own code. One that returns None leaves a record instead.
_REBUILDERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, encoding: text.encode("latin1") if encoding == "latin1" else None,
    "builtins.bytes": lambda *args: None if args else b"",
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": lambda *_: {},
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "torch.Size": _sizes,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
}
