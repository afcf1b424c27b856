"""The command line: parse, call, print. This module imports little, so that Ctrl-C is handled from the start."""

import _thread
import atexit
import contextlib
import errno
import io
import os
import signal
import sys
import threading
from typing import Any, NoReturn

from bridge.errors import InputError
from bridge.findings import Result
from bridge.startup import quick_imports

_INTERRUPTED = 128 + signal.SIGINT


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module 'bridge.cli' has no attribute {name!r}")
    from bridge.cli.commands import app

    return app


def main() -> None:
    """The `mlagents-bridge` command."""
    sys.unraisablehook = _repeat_lost_interrupt
    try:
        _run()
    except KeyboardInterrupt:
        _exit_at_once(_INTERRUPTED)


def _repeat_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python prints and then drops a Ctrl-C that arrives in a finalizer, and every import runs one."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(unraisable)


def _run() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed before we started.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    # Like Ctrl-C, so that partial files are removed and players are ended.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A Windows pipe cannot encode every name.
            stream.reconfigure(errors="backslashreplace")
    with quick_imports():
        from bridge.cli.commands import app

    try:
        try:
            # Click would expand globs on Windows, and then a glob with one match would pass for a single model.
            app(prog_name="mlagents-bridge", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except SystemExit as done:
        if "--json" in sys.argv:
            _print_usage_error_as_json(done)
        if ("torch" in sys.modules or "onnx" in sys.modules) and isinstance(done.code, int):
            _exit_at_once(done.code)
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EPIPE):
            raise
        with contextlib.suppress(OSError):
            print(f"Cannot print the results: {error.strerror}. Send them to another place.", file=sys.stderr)
        _exit_at_once(2)


def _print_usage_error_as_json(done: SystemExit) -> None:
    # Typer prints a usage error itself, and exits while it handles it. Its class differs between releases.
    format_message = getattr(done.__context__, "format_message", None)
    if format_message:
        from bridge.report.json import render_json

        result = Result.from_error(" ".join(sys.argv[1:]), InputError(format_message()))
        print(render_json([result]), flush=True)


def _exit_at_once(status: int) -> NoReturn:
    """Exit without the interpreter's teardown, which takes half a second with torch, and a tenth of a `check`."""
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(status)
