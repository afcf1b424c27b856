"""The catalog in bridge/codes has one true entry for each code that the source can emit, and no other."""

import re
from collections import Counter

import pytest

from bridge.checks.graph.rules import RULES
from docs import generate
from tests.emitted_codes import csharp_codes, python_codes
from tests.paths import ROOT

ROWS = [line[2:-2].split(" | ") for line in generate.findings_page().splitlines() if line.startswith("| `")]
SEVERITIES = {row[0].strip("`"): row[1] for row in ROWS}


def texts(pattern: str) -> dict[str, str]:
    return {str(path.relative_to(ROOT)): path.read_text(encoding="utf-8") for path in ROOT.glob(pattern)}


@pytest.fixture(scope="module")
def emitted() -> set[tuple[str, str]]:
    return python_codes(texts("bridge/**/*.py")) | csharp_codes(texts("unity_templates/**/*.cs"))


def test_the_catalog_and_the_rules_hold_exactly_the_codes_that_are_emitted(emitted):
    codes = {code for code, _ in emitted}
    assert sorted(codes - set(SEVERITIES)) == [], "add these to a file in bridge/codes"
    assert sorted(set(SEVERITIES) - codes) == [], "nothing emits these"


def test_an_entry_gives_each_severity_of_its_code(emitted):
    assert [(code, severity) for code, severity in emitted if severity not in SEVERITIES.get(code, severity)] == []


def test_every_entry_is_on_the_page_once():
    written = []
    for text in texts("bridge/codes/*.yaml").values():
        written += re.findall(r"^    ([a-z0-9-]+):$", text, re.MULTILINE)
    assert [code for code, count in Counter(written).items() if count > 1] == []
    assert sorted(row[0].strip("`") for row in ROWS) == sorted({*written, *(rule.code for rule in RULES)})
    assert [row for row in ROWS if not all(map(str.strip, row))] == []


def test_a_graph_row_names_the_runtimes_that_have_the_fault():
    runtimes = {rule.code: generate.runtimes_with(rule) for rule in RULES}
    assert runtimes["broken-graph"] == "any"
    assert runtimes["axes-input"] == "Barracuda 2.0.0"
    assert runtimes["constant-attribute"] == "Barracuda, Sentis 1.2.0 to 2.2.1"


@pytest.mark.parametrize("page", ["docs/guides/troubleshooting.md", "docs/guides/acts-differently.md"])
def test_the_codes_that_a_guide_names_exist(page) -> None:
    table = [line for line in (ROOT / page).read_text("utf-8").splitlines() if line.startswith("| ")]
    named = {code for line in table for code in re.findall(r"`([a-z][a-z0-9-]+)`", line.split(" | ")[-1])}
    assert named
    assert sorted(named - set(SEVERITIES)) == []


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
