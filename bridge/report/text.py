"""The terminal: plain text from untrusted files, wrapped paragraphs, findings, and a progress bar."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from bridge.findings import Finding, Result

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# In the order in which they are printed: what comes last is seen first.
SEVERITIES = ("note", "warning", "error")
STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}
_WIDEST = 120
_MAX_LIKE_NOTES = 3
# A short command in backticks and a shape in brackets each count as one word.
_WORD = re.compile(r"(?:`[^`]{1,60}`|\[[\d, ]{1,30}\]|[^ ])+")
# An indented line of a profile, or a command. It is there to be copied, so it is never broken.
_LINE_TO_COPY = re.compile(r" +(- |#|[a-z_.]+:( |$)|mlagents-bridge )")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])")


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that a name from a file cannot drive a terminal or break XML."""
    return _CONTROLS.sub(lambda match: match.group().encode("unicode_escape").decode(), str(text))


def plain(text: object, style: str = "") -> Text:
    """`text` for a console, with nothing in it taken as markup."""
    return Text(printable(text), style)


def open_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup and never breaks a word, so that paths stay whole."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_wrapped(console: Console, text: str | Text, style: str = "", *, indent: int = 0, hang: int = 0) -> None:
    """Print a paragraph, broken at spaces. It starts at column `indent`, and its further lines `hang` deeper.

    A file or pipe gets whole lines, which can be searched, unless COLUMNS is set.
    """
    if isinstance(text, str):
        text = plain(text, style)
    for number, line in enumerate(text.split("\n", allow_blank=True)):
        own_indent = len(line.plain) - len(line.plain.lstrip(" "))
        if number == 0:
            _print_line(console, line, indent=indent, further_indent=indent + hang)
        elif _LINE_TO_COPY.match(line.plain):
            console.print(line, soft_wrap=True)
        elif own_indent:
            _print_line(console, line, indent=0, further_indent=own_indent + 2)
        else:
            _print_line(console, line, indent=indent + hang, further_indent=indent + hang)


def line_width(console: Console) -> int:
    """The most columns that a line should take. A file or pipe has no limit, unless COLUMNS is set."""
    if console.is_terminal or "COLUMNS" in os.environ:
        return min(console.width, _WIDEST)
    return sys.maxsize


def _print_line(console: Console, line: Text, *, indent: int, further_indent: int) -> None:
    """Print one line of text, on several if it is too long. textwrap would lose its styles."""
    width = line_width(console)
    start = end = 0
    for word in _WORD.finditer(line.plain):
        # A word that no line can hold, such as a long path, stays where it is.
        breaking_helps = end > start and further_indent + len(word.group()) <= width
        if breaking_helps and indent + word.end() - start > width:
            console.print(Text(" " * indent) + line[start:end], soft_wrap=True)
            start = word.start()
            indent = further_indent
        end = word.end()
    console.print(Text(" " * indent) + line[start:end], soft_wrap=True)


def print_rows(console: Console, rows: Sequence[tuple[str, str | Text]], *, indent: int = 2) -> None:
    """Print labels and values in two columns. A long value wraps within its own."""
    width = max((len(printable(label)) for label, _ in rows), default=0) + 2
    for label, value in rows:
        if isinstance(value, str):
            value = plain(value)
        print_wrapped(console, plain(printable(label).ljust(width)) + value, indent=indent, hang=width)


def error_codes(result: Result) -> str:
    """The codes of a result's errors, each once, for its verdict."""
    return ", ".join(dict.fromkeys(error.code for error in result.errors))


def print_verdict(console: Console, text: str, *, ok: bool, hang: int = 0) -> None:
    """Print a command's last line, in green or red."""
    print_wrapped(console, text, "bold green" if ok else "bold red", hang=hang)


def print_findings(console: Console, findings: Iterable[Finding], *, about: str = "") -> None:
    """Print findings, with errors last, where they are seen. Those of one kind share a paragraph.

    `about` names the models that they concern, where that is not plain.
    """
    groups: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
        groups.setdefault((finding.severity, finding.code, finding.runtimes), []).append(finding.message)
    for (severity, code, runtimes), messages in groups.items():
        lines, ending = _without_repetition(messages)
        if severity == "note" and len(lines) > _MAX_LIKE_NOTES + 1:
            lines[_MAX_LIKE_NOTES:] = [f"{len(lines) - _MAX_LIKE_NOTES} more like these are in --json."]
        if ending:
            lines.append(ending)
        models = plain(f"{about}: " if about else "", "bold")
        label = plain(f"{severity} [{code}]", STYLES[severity])
        where = f" ({', '.join(runtimes)})" if runtimes else ""
        print_wrapped(console, Text.assemble(models, label, plain(where + ": " + "\n".join(lines))), hang=2)


def _without_repetition(messages: Sequence[str]) -> tuple[list[str], str]:
    """The distinct messages, and apart from them the closing sentences that all share, such as a fix."""
    distinct = list(dict.fromkeys(messages))
    if len(distinct) == 1:
        return distinct, ""
    sentences = [_SENTENCE_END.split(message) for message in distinct]
    shared: list[str] = []
    while all(len(own) > 1 and own[-1] == sentences[0][-1] for own in sentences):
        shared.insert(0, sentences[0][-1])
        sentences = [own[:-1] for own in sentences]
    return [" ".join(own) for own in sentences], " ".join(shared)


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
