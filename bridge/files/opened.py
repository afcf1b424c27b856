"""Which files the user's code uses while it runs, so that a batch knows when to run it again.

Python's audit events tell of every file that Python opens. Compiled libraries, such as TorchScript's and HDF5's, open
files unseen, so each path that the user's code hands to a Python function counts as well.
"""

import contextlib
import functools
import glob
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import FrameType
from typing import Any, Literal

from bridge.files.origins import is_installed, is_ours, is_standard_library
from bridge.files.tracking import Dependencies

CodeOwner = Literal["python", "importer", "ours", "library", "user"]

_LISTING_EVENTS = ("os.listdir", "os.scandir")
# What another program or machine gives cannot be checked later.
_UNTRACEABLE_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "socket.connect")
_EVENTS = frozenset(("exec", "open", "import", "sqlite3.connect", *_LISTING_EVENTS, *_UNTRACEABLE_EVENTS))
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
_FILE_NAME = re.compile(r"[^\n\0]{1,1000}\.\w{1,12}")

_watchers: list["_CodeWatcher"] = []


@contextlib.contextmanager
def watch_user_code(seen: Dependencies) -> Iterator[None]:
    """Record in `seen` what any code but ours reads, lists or looks for in the block, outside installed packages."""
    _add_audit_hook()
    watcher = _CodeWatcher(seen)
    earlier_tracer = sys.gettrace()
    earlier_thread_tracer = threading.gettrace()
    _watchers.append(watcher)
    try:
        yield
    finally:
        sys.settrace(earlier_tracer)
        threading.settrace(earlier_thread_tracer)
        _watchers.remove(watcher)


class _CodeWatcher:
    def __init__(self, seen: Dependencies) -> None:
        self._seen = seen
        self._known: set[Path] = set()
        self._busy = threading.local()

    def on_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        """Gets each of the audit events in `_EVENTS`, with the frame that caused it."""
        if getattr(self._busy, "now", False):
            return
        with self._recording():
            if event == "exec":
                # Tracing halves Python's speed, so it waits for the user's code. The checkpoint is mostly read by then.
                if _owner(arguments[0].co_filename) == "user":
                    sys.settrace(self.on_call)
                    threading.settrace(self.on_call)
            elif event == "import":
                self._note_import(arguments[0])
            elif event in _UNTRACEABLE_EVENTS:
                # Libraries start programs just to learn about the machine.
                if _caller(frame) == "user":
                    self._seen.complete = False
            elif event in _LISTING_EVENTS:
                if _caller(frame) == "user":
                    self._note_listing(arguments[0] or ".")
            elif _caller(frame) != "ours" and not isinstance(arguments[0], int):  # A number is a file already open.
                flags = arguments[2] if event == "open" else os.O_RDONLY
                self._note_open(arguments[0], flags=flags)

    def on_call(self, frame: FrameType, event: str, argument: object) -> None:
        """Gets every call of a Python function, so it must be quick to pass over most."""
        caller = frame.f_back
        if caller is None or _owner(caller.f_code.co_filename) != "user" or getattr(self._busy, "now", False):
            return
        with self._recording():
            for name, value in list(frame.f_locals.items()):
                if name == "self" and frame.f_code.co_name == "__init__":
                    continue  # From Python 3.12, this can be a Path that has no parts yet.
                if isinstance(value, PurePath) or (type(value) is str and _FILE_NAME.fullmatch(value)):
                    self._note_file(_absolute(value))

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        """Our own reading is not recorded, and an error in it must not reach the user's code."""
        self._busy.now = True
        try:
            yield
        except (OSError, ValueError, TypeError, AttributeError):
            self._seen.complete = False
        finally:
            self._busy.now = False

    def _note_open(self, name: Any, *, flags: int) -> None:
        path = _absolute(name)
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._known.add(path)  # What the code writes itself is no input, even if it reads it back.
        elif path.parent.name == "__pycache__":
            self._note_file(Path(importlib.util.source_from_cache(str(path))))
        else:
            self._note_file(path)

    def _note_file(self, path: Path) -> None:
        if path in self._known:
            return
        self._known.add(path)
        if not _is_watched(path):
            return
        if os.path.isfile(path):  # noqa: PTH113 (never raises)
            self._seen.add_file(path)
        elif not os.path.exists(path):  # noqa: PTH110 (never raises)
            self._seen.add_search(path.parent, glob.escape(path.name))

    def _note_listing(self, name: Any) -> None:
        if not isinstance(name, int) and _is_watched(_absolute(name)):
            self._seen.add_search(_absolute(name), "[!.]*")

    def _note_import(self, name: str) -> None:
        """A module that appears beside the code, first on the search path, would be imported in this one's place."""
        if "." not in name and name not in sys.stdlib_module_names:
            self._note_file(_absolute(sys.path[0]) / f"{name}.py")


@functools.cache
def _add_audit_hook() -> None:
    """Once for the process, since a hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            for watcher in _watchers:
                watcher.on_event(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)


def _caller(frame: FrameType | None) -> CodeOwner:
    """Whose code asked for what happens in `frame`, looking through the standard library's helpers."""
    while frame is not None:
        owner = _owner(frame.f_code.co_filename)
        if owner != "python":
            return owner
        frame = frame.f_back
    return "python"


@functools.cache
def _owner(file_name: str) -> CodeOwner:
    if file_name.startswith("<"):  # Frozen and generated code.
        return "importer" if "importlib" in file_name else "python"
    if is_standard_library(file_name):
        return "importer" if "importlib" in Path(file_name).parts else "python"
    if is_ours(file_name):
        return "ours"
    return "library" if is_installed(file_name) else "user"


def _is_watched(path: Path) -> bool:
    name = str(path)
    if name.startswith(_NOT_FILES) and not name.startswith("/dev/shm/"):
        return False
    return not (is_installed(name) or is_ours(name))


def _absolute(name: Any) -> Path:
    return Path(os.fsdecode(name)).absolute()
