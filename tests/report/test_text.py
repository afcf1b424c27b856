"""Paragraphs and findings on a narrow terminal."""

import pytest

from bridge.findings import Finding
from bridge.report.text import open_console, print_findings, print_rows, print_wrapped


@pytest.fixture
def console(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    return open_console()


def test_prose_wraps_and_what_is_to_be_copied_does_not(console, capsys):
    path, line = "a/" * 30, "    observations: [{shape: [105], key: vector}, {shape: [3], key: vector}]"
    print_wrapped(console, f"{'some words ' * 6}{path}\n{line}", hang=2)
    first, second, third = capsys.readouterr().out.splitlines()
    assert (first, second, third) == ("some words " * 3 + "some", f"  words some words some words {path}", line)


def test_a_pipe_gets_whole_lines(monkeypatch, capsys):
    monkeypatch.delenv("COLUMNS", raising=False)
    print_wrapped(open_console(), "word " * 100)
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_a_value_wraps_within_its_column(console, capsys):
    print_rows(console, [("Sensors", "vector [105], image [3, 36, 36], vector [3]"), ("Memory", "none")])
    lines = ["  Sensors  vector [105], image", "           [3, 36, 36], vector [3]", "  Memory   none"]
    assert capsys.readouterr().out.splitlines() == lines


def test_like_findings_are_folded_and_errors_come_last(console, capsys):
    notes = [Finding("odd", "note", f"Value {index} is odd. Look at it.") for index in range(30)]
    errors = [Finding("bad", "error", f"Value {index} is bad. Mend it.") for index in range(9)]
    print_findings(console, [*errors, *notes])
    text = capsys.readouterr().out
    assert (text.count("is odd"), text.count("Look at it"), text.count("is bad")) == (3, 1, 9)
    assert "27 more" in text
    assert text.endswith("  Mend it.\n")
