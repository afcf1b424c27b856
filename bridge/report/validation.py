"""A validation's result in words, for the terminal and the HTML page."""

import itertools
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bridge.messages import listing
from bridge.report.scores import counted, figure, range_text, spread_text
from bridge.report.text import error_codes, print_findings, print_rows, print_verdict, print_wrapped

if TYPE_CHECKING:
    from rich.console import Console

    from bridge.checks.observations import SensorComparison
    from bridge.validate.result import BehaviorScore, EngineDifference, ReplayResult, ValidationResult

_MAX_LISTED = 12


def show_validation(console: "Console", result: "ValidationResult") -> None:
    """Print one validation, with the verdict last."""
    print_wrapped(console, f"{result.input} in {player_name(result)}", "bold", hang=2)
    print_wrapped(console, conditions(result), indent=2)
    for behavior in result.behaviors:
        rows = [*score_rows(behavior), *action_rows(behavior)]
        if rows:
            played_by = f", played by {behavior.model}" if behavior.model != result.input else ""
            print_wrapped(console, f"{behavior.name}{played_by}", "bold", hang=2)
            print_rows(console, [*rows, *comparison_rows(result, behavior)])
    compared = (row for row in result.engine_differences if row.compared)
    for model, differences in itertools.groupby(compared, lambda row: row.model):
        heading = f"Largest difference from onnxruntime{_for_model(model, result)} (tolerance {result.tolerance:g})"
        print_wrapped(console, heading, "bold")
        print_rows(console, [(row.output, difference_text(row)) for row in differences])
    print_findings(console, result.findings)
    if result.steps:
        print_wrapped(console, scope(result), "dim")
    if result.output:
        print_wrapped(console, f"Report: {result.output}")
    print_verdict(console, verdict(result), ok=result.ok)


def player_name(result: "ValidationResult") -> str:
    """Where the model was played, to follow "in"."""
    if result.mode == "demo" and result.simulated:
        return f"the simulated player's recording {result.build}"
    if result.mode == "demo":
        return f"the recording {result.build}"
    if result.simulated:
        return "the simulated player"
    name = "the Unity Editor" if result.build == "editor" else result.build
    if result.package_version:
        name += f" (ML-Agents {result.package_version})"
    return name


def conditions(result: "ValidationResult") -> str:
    """The settings that the scores depend on."""
    if result.mode == "demo":
        return f"replayed with a tolerance of {result.tolerance:g}" if result.tolerance else "not replayed"
    parts = [f"seed {result.seed}", f"time scale {result.time_scale:g}"]
    parts.append("deterministic actions" if result.deterministic else "sampled actions")
    for name, value in result.environment_parameters.items():
        parts.append(f"{name}={value:g}")
    return ", ".join(parts)


def scope(result: "ValidationResult") -> str:
    """What ran where, so that nobody takes the run for more proof than it is."""
    if result.mode == "demo":
        return "The rewards and actions are those that were recorded. Each decision was replayed in onnxruntime."
    if result.mode == "shipped" and not result.simulated:
        return f"The game ran the model by itself, on {result.engine}. Each decision was replayed in onnxruntime."
    if result.engine and result.simulated:
        return "The player and its engine are simulated: the model ran in onnxruntime, not in Unity's engine."
    if result.engine:
        return f"The model ran in the player's own engine, {result.engine}, with onnxruntime beside it."
    if result.simulated:
        return "The model ran in onnxruntime, not in Unity's engine, and the player is simulated."
    return "The model ran in onnxruntime, not in Unity's engine; --shipped tests that too."


def verdict(result: "ValidationResult") -> str:
    """Whether it passed, with the mean reward and the minimum."""
    word = "Passed" if result.ok else f"Failed ({error_codes(result)})"
    if result.mean_reward is None:
        return f"{word}: no episode was finished."
    minimum = "no minimum was set"
    if result.min_mean_reward is not None:
        minimum = f"the minimum is {result.min_mean_reward:g}"
    return f"{word}: mean reward {', '.join(_means(result))}; {minimum}."


def _means(result: "ValidationResult") -> Iterator[str]:
    """One for each model, as the minimum judges them: the mean over all could be above it in a run that failed."""
    rewards: dict[str, list[float]] = {}
    for behavior in result.behaviors:
        if behavior.rewards:
            rewards.setdefault(behavior.model, []).extend(behavior.rewards)
    for model, values in rewards.items():
        mean = figure(statistics.fmean(values), statistics.pstdev(values))
        yield f"{mean} over {counted(len(values), 'episode')}{_for_model(model, result)}"


def _for_model(model: str, result: "ValidationResult") -> str:
    """A model needs naming only where several played together."""
    return "" if model == result.input else f" for {model}"


def score_rows(behavior: "BehaviorScore") -> Iterator[tuple[str, str]]:
    """Labels and values for a behavior's episodes, rewards and lengths."""
    rewards, lengths = behavior.rewards, behavior.lengths
    if not rewards:
        return
    yield "episodes", f"{len(rewards)} ({behavior.interrupted} reached the step limit)"
    mean = statistics.fmean(rewards)
    spread = spread_text(mean, behavior.reward_std)
    if spread:
        details = f"standard deviation {spread}, {range_text(min(rewards), max(rewards))}"
        yield "mean reward", f"{figure(mean, behavior.reward_std or 0)} ({details})"
    elif len(rewards) > 1:
        yield "mean reward", f"{figure(mean)} (the same in every episode)"
    else:
        yield "mean reward", figure(mean)
    if behavior.mean_group_reward:
        yield "of which group", figure(behavior.mean_group_reward)
    if behavior.random_mean_reward is not None:
        yield "random actions", figure(behavior.random_mean_reward)
    length = f"{figure(statistics.fmean(lengths))} decisions"
    if min(lengths) < max(lengths):
        length += f" (from {min(lengths)} to {max(lengths)})"
    yield "episode length", length


def action_rows(behavior: "BehaviorScore") -> Iterator[tuple[str, str]]:
    """Labels and values for the range of each continuous action, and for the choices on each branch."""
    for index, action in enumerate(behavior.continuous_actions):
        text = range_text(action.min, action.max, digits=3)
        if not text.startswith("always"):
            text += f", mean {figure(action.mean, action.min, action.max, digits=3)}"
        yield f"action {index}", text
    for index, counts in enumerate(behavior.branch_counts):
        taken = [choice for choice, count in enumerate(counts) if count]
        if not taken:
            continue
        if len(taken) > _MAX_LISTED:
            yield f"branch {index}", f"{len(taken)} of its {len(counts)} actions were taken"
        else:
            yield f"branch {index}", ", ".join(f"{counts[choice] / sum(counts):.0%} chose {choice}" for choice in taken)


def comparison_rows(result: "ValidationResult", behavior: "BehaviorScore") -> Iterator[tuple[str, str]]:
    """How the game's actions compare with the model's, and its observations with training's."""
    for replay in result.replays:
        if replay.behavior == behavior.name:
            yield "replay", _replay_text(replay)
    if not behavior.observations:
        yield "observations", "not compared: the model records nothing of training's, or too few were seen"
    for sensor in behavior.observations:
        yield sensor.input, sensor_text(sensor)


def sensor_text(sensor: "SensorComparison") -> str:
    """How one sensor's values in the game compare with training's."""
    known = f"training's {sensor.source or 'bounds'}"
    if sensor.off:
        return f"unlike {known} at {listing(map(str, sensor.off), _MAX_LISTED)}"
    return f"nothing stands out against {known}, over {sensor.steps} decisions"


def _replay_text(replay: "ReplayResult") -> str:
    if not replay.compared:
        reason = ", since they were sampled" if replay.sampled else ""
        return f"none of the {replay.decisions} decisions could be compared{reason}"
    compared = f"{replay.compared} decisions"
    if replay.compared < replay.decisions:
        compared += f" that could be compared (of {replay.decisions})"
    if replay.differing:
        return f"{replay.differing} of the {compared} differ from the model's, by up to {replay.largest:.3g}"
    return f"all {compared} are the model's; the largest difference is {replay.largest:.3g}"


def difference_text(row: "EngineDifference") -> str:
    """How far one output of the engine was from onnxruntime's."""
    if not row.compared:
        return "not run"
    count = f"too far on {row.failed} of" if row.failed else "over"
    return f"{row.largest:.3g}, {count} {row.compared} decisions"
