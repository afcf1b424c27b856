"""The result of `validate` as an HTML page, with plots of the rewards and the actions."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.files import write_atomically
from bridge.report import validation
from bridge.report.html import BLUE, GRAY, RED, inline_plot, render_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bridge.validate.result import BehaviorScore, ContinuousAction, ValidationResult

# A plot takes about a tenth of a second, and the page's table has the figures for any further actions.
MAX_ACTION_PLOTS = 48


def write_validation_report(path: Path, result: "ValidationResult") -> None:
    """One self-contained page."""
    behaviors = []
    for score in result.behaviors:
        if score.rewards:
            behaviors.append((score, _reward_plot(score, result.min_mean_reward), _action_plots(score)))
    page = render_page("validation.html", result=result, behaviors=behaviors, words=validation)
    write_atomically(path, page.encode())


def _reward_plot(behavior: "BehaviorScore", minimum: float | None) -> str:
    def draw(axes: "Axes") -> None:
        axes.plot(range(1, len(behavior.rewards) + 1), behavior.rewards, "o", color=BLUE, markersize=4, label="episode")
        lines = [
            (behavior.mean_reward, BLUE, "-", "mean"),
            (minimum, RED, "--", "minimum"),
            (behavior.random_mean_reward, GRAY, ":", "random actions"),
        ]
        for value, color, style, label in lines:
            if value is not None:
                axes.axhline(value, color=color, linestyle=style, linewidth=1.2, label=label)
        axes.set(xlabel="episode, in the order of ending", ylabel="reward")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.ticklabel_format(useOffset=False)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)

    return inline_plot(draw)


def _action_plots(behavior: "BehaviorScore") -> list[str]:
    """In the order of `validation.action_rows`."""
    draws = [functools.partial(_draw_continuous, action) for action in behavior.continuous_actions]
    draws += [functools.partial(_draw_branch, counts) for counts in behavior.branch_counts]
    return [inline_plot(draw, (2.9, 1.8)) for draw in draws[:MAX_ACTION_PLOTS]]


def _draw_continuous(action: "ContinuousAction", axes: "Axes") -> None:
    bins, (start, end) = len(action.counts), action.span
    axes.stairs(action.counts, [start + (end - start) * i / bins for i in range(bins + 1)], fill=True, color=BLUE)
    for bound in action.bounds:
        axes.axvline(bound, color=RED, linestyle="--", linewidth=1.2)
    low, high = min(action.min, action.bounds[0]), max(action.max, action.bounds[1])
    axes.set_xlim(low - (high - low) / 16, high + (high - low) / 16)


def _draw_branch(counts: tuple[int, ...], axes: "Axes") -> None:
    if len(counts) <= 32:
        axes.bar(range(len(counts)), counts, color=BLUE)
    else:
        axes.stairs(counts, [choice - 0.5 for choice in range(len(counts) + 1)], fill=True, color=BLUE)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
