"""docs/findings.md has one true row for each code that the source can emit, and no other."""

import re
from collections import Counter

import pytest

from bridge.checks.graph.rule import Rule
from bridge.checks.graph.rules import RULES
from bridge.runtimes import RUNTIMES
from tests.emitted_codes import csharp_codes, python_codes
from tests.paths import ROOT

PAGE = (ROOT / "docs" / "findings.md").read_text(encoding="utf-8")
ROWS = [line[2:-2].split(" | ") for line in PAGE.splitlines() if line.startswith("| `")]
CELLS = {row[0].strip("`"): row[1:] for row in ROWS}


def texts(pattern: str) -> dict[str, str]:
    return {str(path.relative_to(ROOT)): path.read_text(encoding="utf-8") for path in ROOT.glob(pattern)}


@pytest.fixture(scope="module")
def emitted() -> set[tuple[str, str]]:
    return python_codes(texts("bridge/**/*.py")) | csharp_codes(texts("unity_templates/**/*.cs"))


def test_every_code_has_a_row(emitted: set[tuple[str, str]]) -> None:
    assert sorted({code for code, _ in emitted} - set(CELLS)) == []


def test_every_row_has_a_code(emitted: set[tuple[str, str]]) -> None:
    assert sorted(set(CELLS) - {code for code, _ in emitted}) == []


def test_a_row_gives_each_severity_of_its_code(emitted: set[tuple[str, str]]) -> None:
    assert [(code, severity) for code, severity in emitted if code in CELLS and severity not in CELLS[code][0]] == []


def test_rows_are_whole_and_not_repeated() -> None:
    assert [row for row in ROWS if len(row) < 4 or not all(map(str.strip, row))] == []
    assert [code for code, count in Counter(row[0] for row in ROWS).items() if count > 1] == []


def runtimes_cell(rule: Rule) -> str:
    if all(map(rule.applies_to, RUNTIMES)):
        return "any"
    parts = []
    for family in ("barracuda", "sentis"):
        versions = [runtime.version for runtime in RUNTIMES if runtime.family == family]
        hit = [runtime.version for runtime in RUNTIMES if runtime.family == family and rule.applies_to(runtime)]
        if hit:
            unbroken = len(hit) > 1 and " ".join(hit) in " ".join(versions)
            span = "" if hit == versions else f"{hit[0]} to {hit[-1]}" if unbroken else " and ".join(hit)
            parts.append(f"{family.title()} {span}".strip())
    return ", ".join(parts)


def test_a_graph_row_names_the_runtimes_that_have_the_fault() -> None:
    assert {rule.code: CELLS[rule.code][1] for rule in RULES} == {rule.code: runtimes_cell(rule) for rule in RULES}


def test_the_codes_that_troubleshooting_names_exist() -> None:
    table = [line for line in texts("docs/troubleshooting.md").popitem()[1].splitlines() if line.startswith("| ")]
    named = {code for line in table for code in re.findall(r"`([a-z][a-z0-9-]+)`", line.split(" | ")[-1])}
    assert named
    assert sorted(named - set(CELLS)) == []


SAMPLE = """
class Finding:
    code: str
    severity: str

class OddError(Exception):
    code = "of-class"

def warn(message, code="by-default"):
    return Finding(code, "warning")

TABLE = {"key": ("text", "unpacked")}
NAMED = "by-name"

def run(flag, error):
    warn("text", "positional")
    Finding(NAMED if flag else "other", "note")
    Finding(error.code, "error")
    for key, (text, code) in TABLE.items():
        raise OddError("not-a-code", code=code)
"""


def test_codes_are_found_however_they_are_passed() -> None:
    assert python_codes({"sample.py": SAMPLE}) == {
        ("of-class", "error"),
        ("by-default", ""),
        ("positional", ""),
        ("by-name", "note"),
        ("other", "note"),
        ("unpacked", "error"),
    }


def test_a_code_that_is_computed_is_refused() -> None:
    with pytest.raises(ValueError, match=r"sample\.py"):
        python_codes({"sample.py": SAMPLE + 'Finding(f"{kind}-mismatch", "error")'})
