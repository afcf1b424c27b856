"""A batch as one table on the terminal. With rewards, it ranks the models and marks the best of each run."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console

from bridge.convert.result import ConversionResult
from bridge.findings import Finding
from bridge.messages import listing
from bridge.report.text import plain, print_findings, printable

_BAR_WIDTH = 20
_STYLES = {"failed": "bold red", "converted": "green", "skipped": "dim", "planned": ""}


@dataclass(frozen=True)
class BatchRow:
    """One model in a report. `rank` counts all scored models from the best; `best` is within its run and policy."""

    result: ConversionResult
    rank: int | None = None
    best: bool = False

    @property
    def status(self) -> str:
        if not self.result.ok:
            return "failed"
        if self.result.skipped:
            return "skipped"
        return "converted" if self.result.behavior else "planned"

    @property
    def title(self) -> str:
        if self.result.policy:
            return f"{self.result.input} [{self.result.policy}]"
        return self.result.input

    @property
    def reward(self) -> float:
        return self.result.mean_reward or 0

    @property
    def score(self) -> str:
        if self.rank is None:
            return ""
        return f"{self.reward:.4g} +- {self.result.reward_std or 0:.2g}"


def ranked(results: Sequence[ConversionResult]) -> list[BatchRow]:
    """The scored models from the best down, and then the others in their own order."""
    scored, others = [], []
    for result in results:
        if result.mean_reward is not None and math.isfinite(result.mean_reward):
            scored.append(result)
        else:
            others.append(BatchRow(result))
    scored.sort(key=lambda result: result.mean_reward or 0, reverse=True)
    rows = []
    runs_seen = set()
    for rank, result in enumerate(scored, 1):
        run = (result.run, result.policy)
        rows.append(BatchRow(result, rank, best=run not in runs_seen))
        runs_seen.add(run)
    return rows + others


def summary(rows: Sequence[BatchRow]) -> str:
    """A sentence that counts the models of each status."""
    counts = Counter(row.status for row in rows)
    text = ", ".join(f"{count} {status}" for status, count in counts.items())
    if counts["skipped"]:
        text += " (skipped models are unchanged; --force converts them again)"
    if any(row.result.simulated for row in rows):
        text += ". Rewards are from the simulated player"
    return f"{text}."


def grouped_findings(rows: Sequence[BatchRow]) -> list[tuple[str, Finding]]:
    """Each distinct finding once, after the models that have it; errors come last, where they are seen."""
    titles_by_finding: defaultdict[Finding, list[str]] = defaultdict(list)
    for row in rows:
        for finding in row.result.findings:
            titles_by_finding[finding].append(row.title)
    groups = []
    for severity in ("note", "warning", "error"):
        for finding, titles in titles_by_finding.items():
            if finding.severity == severity:
                groups.append((listing(titles, limit=1), finding))
    return groups


def show_batch(console: Console, results: Sequence[ConversionResult]) -> None:
    """Print plain columns: a drawn table would cut paths to fit the terminal, and takes a second for 1,000 rows."""
    rows = ranked(results)
    table = _table(rows)
    widths = [0] * len(table[0])
    for cells in table:
        for column, cell in enumerate(cells):
            widths[column] = max(widths[column], len(cell))
    styles = ["bold"] + [_STYLES[row.status] for row in rows]
    for cells, style in zip(table, styles, strict=True):
        console.print(plain("  ".join(map(str.ljust, cells, widths)).rstrip(), style))
    for models, finding in grouped_findings(rows):
        console.print(plain(f"{models}: ", "bold"), end="")
        print_findings(console, [finding])
    console.print(plain(summary(rows), "bold"))


def _table(rows: Sequence[BatchRow]) -> list[list[str]]:
    """The header, and the cells of each row."""
    rewards = [row.reward for row in rows if row.rank]
    low, high = min([0, *rewards]), max(rewards, default=0)
    header = ["status", "input", "output"]
    if rewards:
        header += ["rank", "mean reward", ""]
    table = [header]
    for row in rows:
        cells = [row.status, row.title, row.result.output or "-"]
        if row.rank:
            bar = "#" * round(_BAR_WIDTH * (row.reward - low) / (high - low or 1))
            if row.best:
                bar += " best of its run"
            cells += [str(row.rank), row.score, bar]
        table.append([printable(cell) for cell in cells])
    return table
