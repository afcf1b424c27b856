"""User code, which runs only where a profile names it."""

import contextlib
import importlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bridge.errors import BridgeError, InputError
from bridge.files import read_bytes
from bridge.files.tracking import note_file
from bridge.sources.table import FRAMEWORKS

_importing = threading.RLock()
# We hold on to the frameworks' classes, so they stay even where they are installed in editable form.
_KEPT = {"bridge", *(package for row in FRAMEWORKS for package in row.packages)}


@contextlib.contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Reports what user code raises as bad input, with its place. `doing` completes "Your code failed while"."""
    try:
        yield
    except BridgeError:
        raise
    except (Exception, SystemExit) as error:
        ours = str(Path(__file__).parents[1])
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if not f.filename.startswith((ours, "<", sys.prefix, sys.base_prefix))]
        place = f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""
        message = f"Your code failed while {doing}{place}: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            message += f". Install its package in {sys.prefix}, where mlagents-bridge runs, or correct the name."
        if frames[-1].name == "embedding" or "one_hot(" in (frames[-1].line or ""):
            message = message.rstrip(".") + (
                ". It takes a value as an index. If that is an observation, give its sensor `categories`, as in "
                "{shape: [1], categories: [16]}, and for a torch or TorchRL policy set source.index_inputs to true."
            )
        raise InputError(message, code="user-code-failed") from error


@contextlib.contextmanager
def imported(reference: str) -> Iterator[Any]:
    """The object that `file.py:name` or `module:name` names. Call it inside the block, where its neighbors import.

    A file and its neighbors are forgotten afterwards, since the next profile may have an `agent.py` of its own.
    """
    where, _, name = reference.rpartition(":")
    folder = Path(where).absolute().parent if where.endswith(".py") else Path.cwd()
    with _importing, _importing_from(folder), user_code(f"loading {reference}"):
        value = _run_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
        _note(value)
        for part in name.split("."):
            if not hasattr(value, part):
                raise InputError(f"{where} has no {name}. Correct the name after the colon in the profile.")
            value = getattr(value, part)
        yield value


def _run_file(path: Path) -> Any:
    name = path.stem if path.stem not in sys.modules else f"_profile_{path.stem}"
    source = read_bytes(path)
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = str(path.absolute())
    # Compiled afresh: cached bytecode misses an edit of the same size within the same second.
    exec(compile(source, module.__file__, "exec"), module.__dict__)
    return module


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            file = vars(sys.modules[name]).get("__file__") if hasattr(sys.modules[name], "__dict__") else None
            installed = not file or "-packages" in file or file.startswith(str(Path(importlib.__file__).parents[1]))
            if not installed and name.partition(".")[0] not in _KEPT:
                _note(sys.modules.pop(name))


def _note(module: Any) -> None:
    with contextlib.suppress(OSError, TypeError, AttributeError):
        note_file(Path(module.__file__), Path(module.__file__).read_bytes())
