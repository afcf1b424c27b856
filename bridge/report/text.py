"""The terminal: plain text from untrusted files, findings, and a progress bar."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console
from rich.text import Text

from bridge.findings import Finding

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name from a file cannot drive a terminal or break XML."""
    return _CONTROLS.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text))


def plain(text: object, style: str = "") -> Text:
    """`text` for a console, with nothing in it taken as markup."""
    return Text(printable(text), style)


def open_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup and leaves wrapping to the terminal, so that paths and commands stay whole."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_findings(console: Console, findings: Iterable[Finding]) -> None:
    """Print each finding on a line, with its severity, code and runtimes."""
    for finding in findings:
        where = f" ({', '.join(finding.runtimes)})" if finding.runtimes else ""
        label = plain(f"{finding.severity} [{finding.code}]", STYLES[finding.severity])
        console.print(Text.assemble(label, plain(f"{where}: {finding.message}")))


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of (done, total) that draws a bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=open_console(stderr=True), transient=True, auto_refresh=False) as progress:
        task = progress.add_task(label, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total, refresh=True)
