"""The command line: parse, call, print. Commands import their jobs when they run, so that `--help` stays quick."""

import atexit
import contextlib
import errno
import io
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from bridge.cli.check import check
from bridge.cli.convert import convert
from bridge.cli.demo import demo
from bridge.cli.init import init, schema
from bridge.cli.unity import unity
from bridge.cli.validate import validate
from bridge.errors import InputError
from bridge.findings import failure
from bridge.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _command in (convert, init, check, validate, demo, schema):
    app.command()(_command)
app.add_typer(unity, name="unity")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mlagents-bridge {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Get a reinforcement-learning policy into a Unity ML-Agents game.

    Example: mlagents-bridge convert path/to/checkpoint -o Agent.onnx
    """


def main() -> None:
    """The `mlagents-bridge` command."""
    # Like Ctrl-C, so that partial files are removed and players are ended.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A Windows pipe cannot encode every name.
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            # Click would expand globs on Windows, and then a glob with one match would pass for a single model.
            app(prog_name="mlagents-bridge", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except SystemExit as done:
        if "--json" in sys.argv:
            _print_usage_error_as_json(done)
        if "torch" in sys.modules and isinstance(done.code, int):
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

        print(render_json([failure(" ".join(sys.argv[1:]), InputError(format_message()))]), flush=True)


def _exit_at_once(status: int) -> NoReturn:
    """Exit without the interpreter's teardown, which takes half a second once torch is imported."""
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(status)
