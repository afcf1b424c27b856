"""How every command ends: results are printed, and the worst of them is the exit status."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from bridge.findings import Result, ResultT

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")


def attempt(input: object, job: Callable[[], T], *, verbose: bool) -> T | Result:
    """Run `job`, turning any error into a failed result. What the job prints goes to standard error."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return job()
    except Exception as error:
        if verbose:
            traceback.print_exc()
        return Result.from_error(input, error)


def finish(
    results: Sequence[Result], kind: type[ResultT], show: "Callable[[Console, ResultT], None]", *, json: bool
) -> NoReturn:
    """Print the results and exit. `show` prints one of the command's own `kind`; the others are bare failures."""
    if json:
        finish_with_json(results)
    from bridge.report.text import open_console, print_findings

    for index, result in enumerate(results):
        if isinstance(result, kind):
            if index:
                print()
            show(open_console(), result)
        else:
            print_findings(open_console(stderr=True), result.findings)
    exit_with_worst(results)


def finish_with_json(results: Sequence[Result]) -> NoReturn:
    """Print the results as one JSON object, and exit."""
    from bridge.report.json import render_json

    print(render_json(results))
    exit_with_worst(results)


def exit_with_worst(results: Sequence[Result]) -> NoReturn:
    """Exit with the highest status of any result."""
    raise typer.Exit(max((result.exit_status for result in results), default=0))
