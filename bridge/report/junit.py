"""A batch as JUnit XML, for CI."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from bridge.convert.result import ConversionResult
from bridge.files import write_atomically
from bridge.report.standings import ModelRow
from bridge.report.text import printable


def write_junit(path: Path, results: Sequence[ConversionResult]) -> None:
    """One test case for each model. An unchanged model passed when it was converted, so it passes."""
    failures = [result for result in results if not result.ok]
    counts = {"tests": str(len(results)), "failures": str(len(failures)), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name="mlagents-bridge")
    for result in results:
        row = ModelRow.of(result)
        lines = [f"{row.status} {result.output or ''}"]
        for finding in result.findings:
            lines.append(f"{finding.severity} [{finding.code}]: {finding.message}")
        text = printable("\n".join(lines))
        case = SubElement(suite, "testcase", classname="convert", name=printable(row.title))
        if result.errors:
            first = result.errors[0]
            SubElement(case, "failure", type=first.code, message=printable(first.message)).text = text
        SubElement(case, "system-out").text = text
    write_atomically(path, tostring(root, encoding="utf-8", xml_declaration=True))
