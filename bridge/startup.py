"""Importing torch or onnx quickly, in processes that are ours alone."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the garbage collector for a block of imports.

    They make a million objects that live forever, which it would otherwise scan again and again.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
