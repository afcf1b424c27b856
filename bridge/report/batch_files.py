"""A batch as files: JUnit XML, and an HTML page with plots of the rewards."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.convert.result import ConversionResult
from bridge.files import write_atomically
from bridge.report.batch import BatchRow, grouped_findings, ranked, summary
from bridge.report.html import BLUE, RED, inline_plot, render_page
from bridge.report.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTS = 12


def write_junit(path: Path, results: Sequence[ConversionResult]) -> None:
    """One test case for each model. An unchanged model passed when it was converted, so it passes."""
    from xml.etree.ElementTree import Element, SubElement, tostring

    failures = [result for result in results if not result.ok]
    counts = {"tests": str(len(results)), "failures": str(len(failures)), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name="mlagents-bridge")
    for result in results:
        row = BatchRow(result)
        lines = [f"{row.status} {result.output or ''}"]
        for finding in result.findings:
            lines.append(f"{finding.severity} [{finding.code}]: {finding.message}")
        text = printable("\n".join(lines))
        case = SubElement(suite, "testcase", classname="convert", name=printable(row.title))
        errors = [finding for finding in result.findings if finding.severity == "error"]
        if errors:
            SubElement(case, "failure", type=errors[0].code, message=printable(errors[0].message)).text = text
        SubElement(case, "system-out").text = text
    write_atomically(path, tostring(root, encoding="utf-8", xml_declaration=True))


def write_batch_report(path: Path, results: Sequence[ConversionResult]) -> None:
    """One self-contained page, with errors first."""
    rows = ranked(results)
    page = render_page(
        "batch.html",
        ok=all(result.ok for result in results),
        rows=rows,
        plots=_plots([row for row in rows if row.rank]),
        summary=summary(rows),
        notes=grouped_findings(rows)[::-1],
    )
    write_atomically(path, page.encode())


def _plots(scored: Sequence[BatchRow]) -> list[tuple[str, str]]:
    """Titles and pictures: all models by rank, and then each run that has several steps."""
    if not scored:
        return []
    runs: defaultdict[str, list[BatchRow]] = defaultdict(list)
    for row in scored:
        runs[" / ".join(filter(None, (row.result.run, row.result.policy)))].append(row)
    plots = [("All models, by rank", _plot(scored, by_step=False))]
    for name, rows in runs.items():
        steps = {row.result.step for row in rows} - {None}
        if len(steps) > 1 and len(plots) <= MAX_PLOTS:
            plots.append((f"{name}, by step", _plot(rows, by_step=True)))
    return plots


def _plot(rows: Sequence[BatchRow], *, by_step: bool) -> str:
    """The rewards of `rows`, of which the first is the best."""
    label, style = ("step", "o-") if by_step else ("rank", "o")

    def position(row: BatchRow) -> int:
        if by_step:
            return row.result.step or 0
        return row.rank or 0

    def draw(axes: "Axes") -> None:
        ordered = sorted(rows, key=position)
        rewards = [row.reward for row in ordered]
        deviations = [abs(row.result.reward_std or 0) for row in ordered]
        axes.errorbar(list(map(position, ordered)), rewards, deviations, fmt=style, color=BLUE, lw=1)
        axes.plot(position(rows[0]), rows[0].reward, "*", color=RED, markersize=15, zorder=3, label="best")
        axes.set(xlabel=label, ylabel="mean reward")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    return inline_plot(draw)
