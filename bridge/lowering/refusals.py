"""How lowering says that a node cannot be written."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from bridge.errors import UnsupportedError

MAX_ELEMENTS = 1 << 27


class NoFormError(Exception):
    """A node cannot be written exactly. The text completes "<operator> in <layer> ..."."""

    def __init__(self, reason: str, code: str = "unsupported-operator") -> None:
        super().__init__(reason)
        self.code = code


class InvalidGraphError(ValueError):
    """A node's inputs and attributes do not fit each other."""


def dropout_in_training() -> NoFormError:
    """The refusal of a layer that still drops values."""
    return NoFormError("is in training mode, so it drops values at random. Call eval() first", "random-operator")


@contextlib.contextmanager
def lowering_of(subject: str) -> Iterator[None]:
    """Report a `NoFormError` in the block as a refusal of `subject`."""
    try:
        # Constants overflow and divide by zero here just as they would have at run time.
        with np.errstate(all="ignore"):
            yield
    except NoFormError as error:
        raise UnsupportedError(f"{subject} {error}.", code=error.code) from error


def check_size(shape: Sequence[int]) -> None:
    """Refuse a tensor before numpy tries to allocate it."""
    if (size := math.prod(map(int, shape))) > MAX_ELEMENTS:
        raise NoFormError(f"needs a tensor of {size:,} values; the limit is {MAX_ELEMENTS:,}", "too-large")
