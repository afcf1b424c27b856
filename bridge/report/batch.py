"""Many models on the terminal: the tables, the findings, and last the verdict."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console

from bridge.ranking import ScoredResult
from bridge.report.standings import BELOW_MINIMUM, ModelRow, Ranking, Standings, common_folder
from bridge.report.text import line_width, plain, print_findings, print_wrapped, printable

_STYLES = {"failed": "bold red", BELOW_MINIMUM: "yellow", "converted": "green", "passed": "green", "skipped": "dim"}


def show_batch(console: Console, results: Sequence[ScoredResult], *, remarks: Sequence[str] = ()) -> None:
    """Print the results of many conversions or validations. `remarks` go just ahead of the verdict."""
    standings = Standings(results)
    for ranking in standings.rankings:
        _print_ranking(console, ranking)
        console.print()
    if standings.unranked:
        _print_unranked(console, standings.unranked)
        console.print()
    folded = standings.folded_findings()
    for models, finding in folded:
        print_findings(console, [finding], about=models)
    if folded:
        console.print()
    for remark in remarks:
        print_wrapped(console, remark)
    print_wrapped(console, standings.summary, "bold" if all(result.ok for result in results) else "bold red")
    for ranking in standings.rankings:
        print_wrapped(console, ranking.verdict, "bold")


def _print_ranking(console: Console, ranking: Ranking) -> None:
    table = [["rank", "mean reward", "std dev", "status", "model"]]
    for row in ranking.rows:
        rank = f"{row.result.rank} {ranking.mark(row)}"
        table.append([rank.rstrip(), row.reward_text, row.spread_text or "-", row.status, row.name])
    folders = _shorten(console, table, columns=[4])
    lines = _aligned(table, right=(1, 2))

    print_wrapped(console, ranking.heading, "bold")
    console.print(plain(lines[0], "bold"))
    for line, row in zip(lines[1:], ranking.rows, strict=True):
        console.print(plain(line, _STYLES.get(row.status, "")))
    for sentence in folders:
        print_wrapped(console, sentence)
    best = [row for row in ranking.rows if ranking.is_best_of_run(row)]
    if best:
        print_wrapped(console, f"Best of each run: {', '.join(row.name for row in best)}", hang=2)


def _print_unranked(console: Console, rows: Sequence[ModelRow]) -> None:
    """Where an input and its output do not fit on one line, the output goes under it."""
    table = [["status", "input", "output"]]
    for row in rows:
        output = "" if row.name == row.title else row.name
        table.append([row.status, row.title, output])
    if not any(cells[2] for cells in table[1:]):
        table[0][2] = ""
    folders = _shorten(console, table, columns=[1, 2])
    styles = ["bold"] + [_STYLES.get(row.status, "") for row in rows]

    if _fits(console, table):
        for line, style in zip(_aligned(table), styles, strict=True):
            console.print(plain(line, style))
    else:
        indent = " " * (max(len(cells[0]) for cells in table) + 2)
        for line, cells, style in zip(_aligned([cells[:2] for cells in table]), table, styles, strict=True):
            console.print(plain(line, style))
            if cells[2] and cells is not table[0]:
                console.print(plain(f"{indent}-> {cells[2]}", style))
    for sentence in folders:
        print_wrapped(console, sentence)


def _shorten(console: Console, table: list[list[str]], *, columns: Sequence[int]) -> list[str]:
    """While `table` is too wide, take the common folder out of each of `columns`. Returns sentences that name them."""
    sentences = []
    for column in columns:
        folder = common_folder([cells[column] for cells in table[1:] if cells[column]])
        if folder and not _fits(console, table):
            for cells in table[1:]:
                cells[column] = cells[column].removeprefix(folder)
            sentences.append(f"The {table[0][column]}s are in {folder}")
    return sentences


def _fits(console: Console, table: Sequence[Sequence[str]]) -> bool:
    return max(map(cell_len, _aligned(table))) <= line_width(console)


def _aligned(table: Sequence[Sequence[str]], *, right: Sequence[int] = ()) -> list[str]:
    """Plain columns: a drawn table would cut paths to fit the terminal, and takes a second for 1,000 rows."""
    shown = [list(map(printable, cells)) for cells in table]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    lines = []
    for cells in shown:
        padded = []
        for column, cell in enumerate(cells):
            gap = " " * (widths[column] - cell_len(cell))
            padded.append(gap + cell if column in right else cell + gap)
        lines.append("  ".join(padded).rstrip())
    return lines
