"""A batch as one table, as JUnit XML and as an HTML page. With rewards, each ranks the models of a run."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from bridge.convert.result import ConversionResult
from bridge.files import write_atomically
from bridge.findings import Finding
from bridge.report.text import plain, print_findings, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTS = 12
_STYLES = {"failed": "bold red", "converted": "green", "skipped": "dim", "planned": ""}


@dataclass(frozen=True)
class Row:
    """`rank` counts all scored models from the best; `best` marks the best of its run and policy."""

    result: ConversionResult
    rank: int | None
    best: bool

    @property
    def status(self) -> str:
        if not self.result.ok:
            return "failed"
        if self.result.skipped:
            return "skipped"
        return "converted" if self.result.behavior else "planned"

    @property
    def title(self) -> str:
        return self.result.input + (f" [{self.result.policy}]" if self.result.policy else "")

    @property
    def score(self) -> str:
        return "" if self.rank is None else f"{self.result.mean_reward:.4g} +- {self.result.reward_std or 0:.2g}"


def ranked(results: Sequence[ConversionResult]) -> list[Row]:
    """The scored models from the best down, and then the others in their own order."""
    scored = sorted(filter(_is_scored, results), key=lambda result: -(result.mean_reward or 0))
    best = {(result.run, result.policy): result for result in reversed(scored)}
    rows = [Row(result, rank, best[result.run, result.policy] is result) for rank, result in enumerate(scored, 1)]
    return rows + [Row(result, None, False) for result in results if not _is_scored(result)]


def summary(rows: Sequence[Row]) -> str:
    counts = Counter(row.status for row in rows)
    text = ", ".join(f"{count} {status}" for status, count in counts.items())
    text += " (skipped models are unchanged; --force converts them again)" * bool(counts["skipped"])
    return text + ". Rewards are from the simulated player" * any(row.result.simulated for row in rows) + "."


def grouped_findings(rows: Sequence[Row]) -> list[tuple[str, Finding]]:
    """Each distinct finding once, with the models that have it; errors come last, where they are seen."""
    owners: defaultdict[Finding, list[str]] = defaultdict(list)
    for row in rows:
        for finding in row.result.findings:
            owners[finding].append(row.title)
    pairs = [(names[0] + f" and {len(names) - 1} more" * (len(names) > 1), found) for found, names in owners.items()]
    return sorted(pairs, key=lambda pair: ("note", "warning", "error").index(pair[1].severity))


def show_batch(console: Console, results: Sequence[ConversionResult]) -> None:
    """Plain columns: a drawn table would cut paths to fit the terminal, and takes a second for 1,000 rows."""
    rows = ranked(results)
    rewards = [row.result.mean_reward or 0 for row in rows if row.rank]
    low, high = min([0, *rewards]), max(rewards, default=0)
    table = [["status", "input", "output", *(["rank", "mean reward", ""] if rewards else [])]]
    for row in rows:
        cells = [row.status, row.title, row.result.output or "-"]
        bar = (
            "#" * round(20 * ((row.result.mean_reward or 0) - low) / (high - low or 1)) + " best of its run" * row.best
        )
        table.append([printable(cell) for cell in cells + ([str(row.rank), row.score, bar] if row.rank else [])])
    widths = [max(len(line[at]) for line in table if at < len(line)) for at in range(len(table[0]))]
    for line, style in zip(table, ["bold", *(_STYLES[row.status] for row in rows)], strict=True):
        console.print(plain("  ".join(map(str.ljust, line, widths)).rstrip(), style))
    for owners, finding in grouped_findings(rows):
        console.print(plain(f"{owners}: ", "bold"), end="")
        print_findings(console, [finding])
    console.print(plain(summary(rows), "bold"))


def write_junit(path: Path, results: Sequence[ConversionResult]) -> None:
    """One test case for each model. An unchanged model passed when it was converted, so it passes."""
    from xml.etree.ElementTree import Element, SubElement, tostring

    counts = {"tests": str(len(results)), "failures": str(sum(not result.ok for result in results)), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name="mlagents-bridge")
    for row in (Row(result, None, False) for result in results):
        case = SubElement(suite, "testcase", classname="convert", name=printable(row.title))
        lines = [f"{found.severity} [{found.code}]: {found.message}" for found in row.result.findings]
        text = printable("\n".join([f"{row.status} {row.result.output or ''}", *lines]))
        if error := next((found for found in row.result.findings if found.severity == "error"), None):
            SubElement(case, "failure", type=error.code, message=printable(error.message)).text = text
        SubElement(case, "system-out").text = text
    write_atomically(path, tostring(root, encoding="utf-8", xml_declaration=True))


def write_batch_report(path: Path, results: Sequence[ConversionResult]) -> None:
    from bridge.report.html import render_page

    rows = ranked(results)
    runs: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.rank:
            runs[" / ".join(filter(None, (row.result.run, row.result.policy)))].append(row)
    plots = [("All models, by rank", _plot([row for row in rows if row.rank], by_step=False))] if runs else []
    curves = [(name, own) for name, own in runs.items() if len({row.result.step for row in own} - {None}) > 1]
    plots += [(f"{name}, by step", _plot(own, by_step=True)) for name, own in curves[:MAX_PLOTS]]
    context = {"rows": rows, "plots": plots, "summary": summary(rows), "notes": grouped_findings(rows)[::-1]}
    write_atomically(path, render_page("batch.html", ok=all(result.ok for result in results), **context).encode())


def _plot(rows: Sequence[Row], *, by_step: bool) -> str:
    from bridge.report.html import BLUE, RED, inline_plot

    def place(row: Row) -> int:
        return (row.result.step if by_step else row.rank) or 0

    def draw(axes: "Axes") -> None:
        ordered = sorted(rows, key=place)
        rewards, spreads = [row.result.mean_reward or 0 for row in ordered], [r.result.reward_std or 0 for r in ordered]
        axes.errorbar(list(map(place, ordered)), rewards, spreads, fmt="o-" if by_step else "o", color=BLUE, lw=1)
        axes.plot(
            place(rows[0]), rows[0].result.mean_reward or 0, "*", color=RED, markersize=15, zorder=3, label="best"
        )
        axes.set(xlabel="step" if by_step else "rank", ylabel="mean reward")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    return inline_plot(draw)


def _is_scored(result: ConversionResult) -> bool:
    return result.mean_reward is not None and math.isfinite(result.mean_reward)
