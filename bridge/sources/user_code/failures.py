"""Telling an exception in the user's code from one in ours, and reporting it with the user's file and line."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from traceback import FrameSummary
from typing import Any

from bridge.errors import BridgeError, InputError
from bridge.files.origins import is_installed, is_ours

_INDEX_ADVICE = (
    "It takes a value as an index. If that is an observation, give its sensor `categories`, as in "
    "{shape: [1], categories: [16]}, and for a torch or TorchRL policy set source.index_inputs to true."
)


def call_user_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a class, function or method of the user's, inside a `running_user_code` or `imported` block.

    This frame marks in a traceback where our code ends. Without it, a call with the wrong arguments, or of code that is
    installed as a package, would look like a fault of ours. Calling a torch module needs no mark.
    """
    return function(*args, **kwargs)


@contextlib.contextmanager
def running_user_code(doing: str) -> Iterator[None]:
    """Report what the user's code raises in the block as bad input. What our own code raises passes unchanged.

    `doing` completes the sentence "Your code failed while".
    """
    try:
        yield
    except BridgeError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        if not _raised_by_user(frames):
            raise
        raise InputError(_describe(error, frames, doing), code="user-code-failed") from error


def _raised_by_user(frames: Sequence[FrameSummary]) -> bool:
    """Whether our innermost frame had handed control to the user's code."""
    last_of_ours = 0
    for index, frame in enumerate(frames):
        # Our torch function modes only pass on the calls that they watch.
        if is_ours(frame.filename) and frame.name != "__torch_function__":
            last_of_ours = index
    if frames[last_of_ours].name == call_user_code.__name__:
        return True
    called = frames[last_of_ours + 1 :]
    if called and called[0].name == "_wrapped_call_impl":  # A torch module, with no forward method of ours in it.
        return True
    return any(_is_users(frame) for frame in called)


def _is_users(frame: FrameSummary) -> bool:
    # Compiled extensions and generated code have made-up, relative file names.
    return Path(frame.filename).is_absolute() and not is_ours(frame.filename) and not is_installed(frame.filename)


def _describe(error: BaseException, frames: Sequence[FrameSummary], doing: str) -> str:
    place = ""
    for frame in frames:
        if _is_users(frame):
            place = f" at {frame.filename}, line {frame.lineno}"
    message = f"Your code failed while {doing}{place}: {type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        message += f". Install its package in {sys.prefix}, where mlagents-bridge runs, or correct the name."
    if frames[-1].name == "embedding" or "one_hot(" in (frames[-1].line or ""):
        message = f"{message.rstrip('.')}. {_INDEX_ADVICE}"
    return message
