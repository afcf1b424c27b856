"""gym and gymnasium spaces as plain values, from a pickle's records or from live objects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.records import Record, numeric_dtype
from bridge.errors import InputError, UnsupportedError

MAX_SPACES = 10_000
MAX_SIZE = 1 << 23


@dataclass(frozen=True, eq=False)
class Box:
    """A Box space. `low` and `high` have the space's shape."""

    low: Array
    high: Array
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def bounded(self) -> bool:
        """Whether every bound is finite."""
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())


@dataclass(frozen=True)
class DiscreteSpace:
    """A Discrete (`multi` is false) or MultiDiscrete space. `starts` holds the first value of each."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    multi: bool


@dataclass(frozen=True)
class MultiBinarySpace:
    """A MultiBinary space."""

    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class CompositeSpace:
    """A Dict in its saved order, or a Tuple (`is_tuple`) with its indices as keys.

    `numbered` says that the keys were integers, which sort as such.
    """

    spaces: dict[str, "Space"]
    is_tuple: bool
    numbered: bool = False


Leaf = Box | DiscreteSpace | MultiBinarySpace
Space = Leaf | CompositeSpace


def read_space(space: Any, label: str, *, allow_empty: bool = False) -> Space:
    """A live or pickled space as plain values. `label` names the file or object, for errors.

    A Box of shape (0,) is refused, unless the caller says that it copes with one by `allow_empty`.
    """
    remaining_spaces, remaining_size = MAX_SPACES, MAX_SIZE

    def read(space: Any, depth: int) -> Space:
        nonlocal remaining_spaces, remaining_size
        remaining_spaces -= 1
        if remaining_spaces < 0 or depth > 32:
            raise space_too_large(label)
        kinds = _kinds(space)
        if "Dict" in kinds:
            parts = _get(space, "spaces")
            numbered = all(isinstance(key, int | np.integer) for key in parts)
            spaces = {str(key): read(part, depth + 1) for key, part in parts.items()}
            return CompositeSpace(spaces, is_tuple=False, numbered=numbered)
        if "Tuple" in kinds:
            spaces = {str(index): read(part, depth + 1) for index, part in enumerate(_get(space, "spaces"))}
            return CompositeSpace(spaces, is_tuple=True)
        leaf = _leaf(space, kinds, label)
        if not allow_empty and not flat_size(leaf):
            raise UnsupportedError(
                f"{label} has a space with no values in it, which no sensor or action matches. Train without it."
            )
        remaining_size -= flat_size(leaf)
        if remaining_size < 0:
            raise space_too_large(label)
        return leaf

    try:
        return read(space, 0)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{label} holds a damaged space ({error}). Save it again.", code="damaged-file") from error


def space_too_large(label: str) -> InputError:
    """The error for a space that is over the limits."""
    return InputError(
        f"{label} holds a space of more than {MAX_SPACES:,} parts or {MAX_SIZE:,} values, which no real agent has. "
        "Check where it came from.",
        code="too-large",
    )


def leaves(space: Space, *, sort: bool = False) -> dict[str, Leaf]:
    """The leaves, depth first, by their keys joined with dots; a lone leaf has the key "". `sort` orders Dict keys."""
    if not isinstance(space, CompositeSpace):
        return {"": space}
    keys = list(space.spaces)
    if sort and not space.is_tuple:
        keys.sort(key=int if space.numbered else str)
    found = {}
    for key in keys:
        for inner_key, leaf in leaves(space.spaces[key], sort=sort).items():
            found[f"{key}.{inner_key}" if inner_key else key] = leaf
    return found


def from_leaves(space: Space, values: Mapping[str, Any], path: str = "") -> Any:
    """Nest one value for each of `leaves(space)` into dicts and tuples, as an observation or an action of it is."""
    if not isinstance(space, CompositeSpace):
        return values[path]
    parts = {}
    for key, part in space.spaces.items():
        parts[key] = from_leaves(part, values, f"{path}.{key}" if path else key)
    if space.is_tuple:
        return tuple(parts.values())
    if space.numbered:
        return {int(key): part for key, part in parts.items()}
    return parts


def flat_size(space: Space) -> int:
    """The width of the space when flattened, with each Discrete one-hot."""
    size = 0
    for leaf in leaves(space).values():
        size += sum(leaf.sizes) if isinstance(leaf, DiscreteSpace) else math.prod(leaf.shape)
    return size


def _kinds(space: Any) -> list[str]:
    """The names of the space's class and its bases. A pickle omits the bases, but their attributes show them."""
    if not isinstance(space, Record):
        return [kind.__name__ for kind in type(space).__mro__]
    if "." not in space.name or space.name.startswith(("gym.", "gymnasium.", "ray.rllib.")):
        return [space.short_name]
    if space.get("bounded_below") is not None:
        return ["Box"]
    if space.get("nvec") is not None:
        return ["MultiDiscrete"]
    if space.get("n") is not None:
        return ["MultiBinary" if _get(space, "_shape") else "Discrete"]
    if space.get("spaces") is not None:
        return ["Dict" if isinstance(_get(space, "spaces"), dict) else "Tuple"]
    return [space.short_name]


def _leaf(space: Any, kinds: list[str], label: str) -> Leaf:
    if "Box" in kinds:
        return _box(space)
    if "MultiBinary" in kinds:
        return MultiBinarySpace(_shape(np.ravel(_get(space, "n"))))
    if "MultiDiscrete" in kinds:
        return _discrete(space, multi=True)
    if "Discrete" in kinds:
        return _discrete(space, multi=False)
    raise UnsupportedError(
        f"{label} uses a {kinds[0]} space, which ML-Agents has no sensor or action for. "
        "Train with Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict spaces."
    )


def _box(space: Any) -> Box:
    shape = _get(space, "_shape")
    if shape is None:  # Its name in older versions of gym.
        shape = _get(space, "shape")
    shape = _shape(() if shape is None else shape)
    low = np.broadcast_to(np.asarray(_get(space, "low"), np.float64), shape)
    high = np.broadcast_to(np.asarray(_get(space, "high"), np.float64), shape)
    dtype = _get(space, "dtype")
    if not isinstance(dtype, np.dtype):
        dtype = numeric_dtype(dtype) or np.dtype(np.float32)
    return Box(low, high, dtype)


def _discrete(space: Any, *, multi: bool) -> DiscreteSpace:
    sizes = tuple(int(size) for size in np.ravel(_get(space, "nvec" if multi else "n")))
    if not sizes or min(sizes) < 1:
        raise ValueError("an impossible number of choices")
    start = _get(space, "start")
    starts = np.broadcast_to(np.ravel(0 if start is None else start), len(sizes))
    return DiscreteSpace(sizes, tuple(map(int, starts)), multi)


def _shape(values: Any) -> tuple[int, ...]:
    shape = tuple(int(value) for value in values)
    if len(shape) > 8 or min(shape, default=0) < 0:
        raise ValueError(f"an impossible shape, {list(shape[:9])}")
    return shape


def _get(space: Any, attribute: str) -> Any:
    value = space.get(attribute) if isinstance(space, Record) else getattr(space, attribute, None)
    return dict(value) if isinstance(value, Mapping) else value
