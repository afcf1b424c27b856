"""Self-contained HTML pages: no script, and nothing to fetch. Every value that a template shows is escaped."""

import base64
import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge.files import write_atomically
from bridge.report import validation
from bridge.report.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bridge.validate.result import BehaviorScore, ContinuousAction, ValidationResult

BLUE, RED, GREY = "#2f6fba", "#c62f3e", "#667085"
# A plot takes about a tenth of a second, and the page's table has the figures for any further actions.
MAX_ACTION_PLOTS = 48


def render_page(template: str, **context: Any) -> str:
    """`template` is a file in templates/, and extends base.html."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bridge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template(template).render(context))


def inline_plot(draw: Callable[["Axes"], None], size: tuple[float, float] = (8.8, 2.6)) -> str:
    """What `draw` draws, `size` inches large, as a data URI for an <img>.

    Names from files belong in the page and not in the plot: matplotlib reads `$` as markup, and lacks most scripts.
    """
    from matplotlib.figure import Figure  # Not pyplot, which keeps state and looks for a display.

    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    draw(axes)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


def write_validation_report(path: Path, result: "ValidationResult") -> None:
    behaviors = [
        (one, _reward_plot(one, result.min_mean_reward), _action_plots(one)) for one in result.behaviors if one.rewards
    ]
    write_atomically(
        path, render_page("validation.html", result=result, behaviors=behaviors, words=validation).encode()
    )


def _reward_plot(behavior: "BehaviorScore", minimum: float | None) -> str:
    def draw(axes: "Axes") -> None:
        axes.plot(range(1, len(behavior.rewards) + 1), behavior.rewards, "o", color=BLUE, markersize=4, label="episode")
        lines = (behavior.mean_reward, BLUE, "-", "mean"), (minimum, RED, "--", "minimum")
        for value, color, style, label in (*lines, (behavior.random_mean_reward, GREY, ":", "random actions")):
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
