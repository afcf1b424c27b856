"""Many models as an HTML page, with their rewards by step and by rank."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.files import write_atomically
from bridge.ranking import ScoredResult
from bridge.report.html import GRAY, GREEN, PALE_GRAY, RED, SERIES_COLORS, Legend, inline_plot, render_page
from bridge.report.scores import counted
from bridge.report.standings import ModelRow, Ranking, Standings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A plot takes about a tenth of a second. Further rankings have only their tables.
MAX_PLOTTED_RANKINGS = 12
_RANK_COLORS = {"the winner, or tied with it": GREEN, "behind": GRAY, "below the minimum": RED}


@dataclass(frozen=True)
class RewardChart:
    """A picture, with the words that the page puts around it."""

    title: str
    picture: str
    note: str
    legend: Legend


def write_batch_page(path: Path, results: Sequence[ScoredResult], job: str, remarks: Sequence[str] = ()) -> None:
    """One self-contained page. `job` is what was done, such as "Conversion"."""
    standings = Standings(results)
    rankings = []
    for index, ranking in enumerate(standings.rankings):
        charts = _charts(ranking) if index < MAX_PLOTTED_RANKINGS else []
        rankings.append((ranking, charts))
    page = render_page(
        "batch.html",
        title=f"{job} of {counted(len(results), 'model')}",
        ok=all(result.ok for result in results),
        standings=standings,
        rankings=rankings,
        remarks=remarks,
    )
    write_atomically(path, page.encode())


def _charts(ranking: Ranking) -> list[RewardChart]:
    if len(ranking.rows) < 2:
        return []
    charts = []
    runs = {}
    for name, rows in ranking.runs.items():
        with_steps = [row for row in rows if row.step is not None]
        if with_steps:
            runs[name or "the run"] = sorted(with_steps, key=lambda row: row.step or 0)
    if any(rows[0].step != rows[-1].step for rows in runs.values()):
        legend = list(zip(runs, SERIES_COLORS, strict=False))
        if len(runs) > len(legend):
            legend.append((counted(len(runs) - len(legend), "weaker run"), PALE_GRAY))
        picture = inline_plot(functools.partial(_draw_by_step, ranking, list(runs.values())))
        charts.append(RewardChart("Mean reward by step", picture, "Bands show one standard deviation.", legend))

    kinds = {_kind(row) for row in ranking.rows}
    legend = [(kind, color) for kind, color in _RANK_COLORS.items() if kind in kinds]
    picture = inline_plot(functools.partial(_draw_by_rank, ranking))
    charts.append(RewardChart("Mean reward by rank", picture, "Bars show one standard deviation.", legend))
    return charts


def _draw_by_step(ranking: Ranking, runs: Sequence[Sequence[ModelRow]], axes: "Axes") -> None:
    """All runs on one axis. They come from the best down, and only the first few have a color."""
    from matplotlib.ticker import EngFormatter

    for index, rows in enumerate(runs):
        steps = [row.step or 0 for row in rows]
        rewards = [row.reward for row in rows]
        if index >= len(SERIES_COLORS):
            axes.plot(steps, rewards, ".-", color=PALE_GRAY, linewidth=1, zorder=0)
            continue
        color = SERIES_COLORS[index]
        axes.plot(steps, rewards, "o-", color=color, linewidth=1.4, markersize=3.5)
        low = [row.reward - _std(row) for row in rows]
        high = [row.reward + _std(row) for row in rows]
        axes.fill_between(steps, low, high, color=color, alpha=0.12, linewidth=0)
    best = ranking.rows[0]
    if best.step is not None and ranking.mark(best):
        arrow = {"arrowstyle": "->", "color": "black"}
        axes.annotate(
            "winner", (best.step, best.reward), (0, 18), textcoords="offset points", ha="center", arrowprops=arrow
        )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _label_axes(axes, ranking, "step")


def _draw_by_rank(ranking: Ranking, axes: "Axes") -> None:
    for kind, color in _RANK_COLORS.items():
        places, rewards, deviations = [], [], []
        for place, row in enumerate(ranking.rows, 1):
            if _kind(row) == kind:
                places.append(place)
                rewards.append(row.reward)
                deviations.append(_std(row))
        if places:
            axes.errorbar(places, rewards, deviations, fmt="o", color=color, linewidth=1, markersize=4)
    axes.set_xlim(0.4, len(ranking.rows) + 0.6)
    _label_axes(axes, ranking, "place in the ranking")


def _label_axes(axes: "Axes", ranking: Ranking, x_label: str) -> None:
    """A ranking's charts have one scale of rewards, with room at the top to name the winner."""
    low = min(row.reward - _std(row) for row in ranking.rows)
    high = max(row.reward + _std(row) for row in ranking.rows)
    span = max(high - low, abs(high) / 100) or 1
    axes.set(xlabel=x_label, ylabel="mean reward", ylim=(low - span / 20, high + span / 5))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=6)
    axes.ticklabel_format(axis="y", useOffset=False)


def _kind(row: ModelRow) -> str:
    if row.result.below_minimum:
        return "below the minimum"
    return "the winner, or tied with it" if row.result.leader else "behind"


def _std(row: ModelRow) -> float:
    return abs(row.result.reward_std or 0)
