"""The result of `validate` as an HTML page, with plots of the rewards, the actions and the observations."""

import functools
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bridge.arrays import Array
from bridge.files import write_atomically
from bridge.report import validation
from bridge.report.html import BLUE, GRAY, RED, SERIES_COLORS, inline_plot, render_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bridge.checks.observations import SensorComparison
    from bridge.validate.result import BehaviorScore, ContinuousAction, ValidationResult

# A plot takes about a tenth of a second, and the page's table has the figures for any further actions.
MAX_ACTION_PLOTS = 48
MAX_SENSOR_PLOTS = 16
MAX_PLOTTED_VALUES = 64


def write_validation_report(path: Path, result: "ValidationResult") -> None:
    """One self-contained page."""
    behaviors = [(score, _action_plots(score), _sensor_plots(score)) for score in result.behaviors]
    scored = [score for score in result.behaviors if score.rewards]
    legend = list(zip([score.name for score in scored], itertools.cycle(SERIES_COLORS)))
    note = "A solid line is the mean."
    if result.random_mean_reward is not None:
        note += " A dotted one is that of random actions."
    if result.min_mean_reward is not None:
        note += " The dashed red one is the minimum."
    reward_plot = None
    if scored:
        reward_plot = inline_plot(functools.partial(_draw_rewards, scored, result.min_mean_reward))
    page = render_page(
        "validation.html",
        result=result,
        behaviors=behaviors,
        words=validation,
        reward_plot=reward_plot,
        reward_note=note,
        reward_legend=legend,
    )
    write_atomically(path, page.encode())


def _draw_rewards(behaviors: list["BehaviorScore"], minimum: float | None, axes: "Axes") -> None:
    """Every behavior and team on one axis."""
    for behavior, color in zip(behaviors, itertools.cycle(SERIES_COLORS)):
        axes.plot(range(1, len(behavior.rewards) + 1), behavior.rewards, "o", color=color, markersize=4)
        for value, style in ((behavior.mean_reward, "-"), (behavior.random_mean_reward, ":")):
            if value is not None:
                axes.axhline(value, color=color, linestyle=style, linewidth=1.2)
    if minimum is not None:
        axes.axhline(minimum, color=RED, linestyle="--", linewidth=1.2)
    # Rewards that differ only by float32's rounding are not spread over the whole height.
    low, high = axes.get_ylim()
    margin = max(0.0, abs(high) / 100 - (high - low))
    axes.set(xlabel="episode", ylabel="reward", ylim=(low - margin, high + margin))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.ticklabel_format(useOffset=False)


def _action_plots(behavior: "BehaviorScore") -> list[str]:
    """In the order of `validation.action_rows`."""
    draws = [functools.partial(_draw_continuous, action) for action in behavior.continuous_actions]
    draws += [functools.partial(_draw_branch, counts) for counts in behavior.branch_counts if any(counts)]
    return [inline_plot(draw, (3.2, 1.7)) for draw in draws[:MAX_ACTION_PLOTS]]


def _draw_continuous(action: "ContinuousAction", axes: "Axes") -> None:
    start, end = action.span
    axes.stairs(action.counts, np.linspace(start, end, len(action.counts) + 1), fill=True, color=BLUE)
    for bound in action.bounds:
        axes.axvline(bound, color=RED, linestyle="--", linewidth=1.2)
    low = min(action.min, action.bounds[0])
    high = max(action.max, action.bounds[1])
    axes.set_xlim(low - (high - low) / 16, high + (high - low) / 16)


def _draw_branch(counts: tuple[int, ...], axes: "Axes") -> None:
    if len(counts) <= 32:
        axes.bar(range(len(counts)), counts, color=BLUE)
    else:
        axes.stairs(counts, [choice - 0.5 for choice in range(len(counts) + 1)], fill=True, color=BLUE)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def _sensor_plots(behavior: "BehaviorScore") -> list[tuple["SensorComparison", str]]:
    """Sensors that are off come first."""
    sensors = sorted(behavior.observations, key=lambda sensor: not sensor.off)[:MAX_SENSOR_PLOTS]
    return [(sensor, inline_plot(functools.partial(_draw_sensor, sensor))) for sensor in sensors]


def _draw_sensor(sensor: "SensorComparison", axes: "Axes") -> None:
    """Training's range beside the game's, for each value. Of a long sensor, the values that are off are shown first."""
    by_interest = dict.fromkeys([*sensor.off, *range(len(sensor.game_median))])
    shown = sorted(list(by_interest)[:MAX_PLOTTED_VALUES])
    places = np.arange(len(shown))
    training = (sensor.training_mean, sensor.training_std, sensor.bound_low, sensor.bound_high)
    mean, std, bound_low, bound_high = np.array(training, float)[:, shown]
    low, median, high = np.array((sensor.game_low, sensor.game_median, sensor.game_high))[:, shown]

    if np.isfinite(mean).any():
        axes.errorbar(places - 0.15, mean, 2 * std, fmt="o", markersize=3, color=GRAY, label="training")
    if np.isfinite([bound_low, bound_high]).any():
        axes.plot([*places, *places], [*bound_low, *bound_high], "_", color="black", label="bounds")
    is_off = np.isin(shown, sensor.off)
    for chosen, color, label in ((~is_off, BLUE, "game"), (is_off, RED, "game, off")):
        if chosen.any():
            reach = np.abs([median - low, high - median])[:, chosen]
            axes.errorbar(places[chosen] + 0.15, median[chosen], reach, fmt="o", markersize=3, color=color, label=label)
    _choose_scale(axes, np.abs([mean, std, low, high]))
    every = 1 + len(shown) // 15
    axes.set_xticks(places[::every], [str(index) for index in shown[::every]])
    axes.set_xlabel("index")
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(-0.1, 1),
        ncols=4,
        frameon=False,
        fontsize=9,
        handletextpad=0.2,
        columnspacing=0.8,
    )


def _choose_scale(axes: "Axes", sizes: Array) -> None:
    """Use a logarithmic axis where a sensor's values, or the two sides of a fault, differ by orders of magnitude."""
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return
    small = np.quantile(sizes, 0.25)
    if sizes.max() > 30 * small:
        linear_up_to = max(small, sizes.max() / 1e4)
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(linear_up_to)))
