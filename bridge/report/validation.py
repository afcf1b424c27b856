"""A validation's result in words, for the terminal and the HTML page."""

import itertools
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bridge.messages import listing
from bridge.report.scores import counted, figure, range_text, spread_text
from bridge.report.text import print_findings, print_rows, print_wrapped

if TYPE_CHECKING:
    from rich.console import Console

    from bridge.checks.observations import SensorComparison
    from bridge.validate.result import BehaviorScore, EngineDifference, ReplayResult, ValidationResult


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
        of = f" for {model}" if model != result.input else ""
        print_wrapped(console, f"Largest difference from onnxruntime{of} (tolerance {result.tolerance:g})", "bold")
        print_rows(console, [(row.output, difference_text(row)) for row in differences])
    print_findings(console, result.findings)
    if result.steps:
        print_wrapped(console, scope(result), "dim")
    if result.output:
        print_wrapped(console, f"Report: {result.output}")
    print_wrapped(console, verdict(result), "bold green" if result.ok else "bold red")


def player_name(result: "ValidationResult") -> str:
    if result.mode == "demo":
        return (
            f"the simulated player's recording {result.build}" if result.simulated else f"the recording {result.build}"
        )
    if result.simulated:
        return "the simulated player"
    name = "the Unity Editor" if result.build == "editor" else result.build
    return f"{name} (ML-Agents {result.package_version})" if result.package_version else name


def conditions(result: "ValidationResult") -> str:
    actions = "deterministic actions" if result.deterministic else "sampled actions"
    if result.mode == "demo":
        return f"replayed with a tolerance of {result.tolerance:g}" if result.tolerance else "not replayed"
    parameters = [f"{name}={value:g}" for name, value in result.environment_parameters.items()]
    return ", ".join([f"seed {result.seed}", f"time scale {result.time_scale:g}", actions, *parameters])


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
    ran = "The model ran in onnxruntime, not in Unity's engine"
    return f"{ran}, and the player is simulated." if result.simulated else f"{ran}; --shipped tests that too."


def verdict(result: "ValidationResult") -> str:
    word = "Passed" if result.ok else "Failed"
    minimum = "no minimum was set" if result.min_mean_reward is None else f"the minimum is {result.min_mean_reward:g}"
    errors = dict.fromkeys(finding.code for finding in result.findings if finding.severity == "error")
    if errors:
        word += f" ({', '.join(errors)})"
    if result.mean_reward is None:
        return f"{word}: no episode was finished."
    return f"{word}: mean reward {', '.join(_means(result))}; {minimum}."


def _means(result: "ValidationResult") -> Iterator[str]:
    """One for each model, as the minimum judges them: the mean over all could be above it in a run that failed."""
    rewards: dict[str, list[float]] = {}
    for behavior in result.behaviors:
        if behavior.rewards:
            rewards.setdefault(behavior.model, []).extend(behavior.rewards)
    for model, values in rewards.items():
        of = f" for {model}" if model != result.input else ""
        mean = figure(statistics.fmean(values), statistics.pstdev(values))
        yield f"{mean} over {counted(len(values), 'episode')}{of}"


def score_rows(behavior: "BehaviorScore") -> Iterator[tuple[str, str]]:
    rewards, lengths = behavior.rewards, behavior.lengths
    if not rewards:
        return
    yield "episodes", f"{len(rewards)} ({behavior.interrupted} reached the step limit)"
    mean = statistics.fmean(rewards)
    spread = spread_text(mean, behavior.reward_std)
    if spread:
        details = f"standard deviation {spread}, {range_text(min(rewards), max(rewards))}"
        yield "mean reward", f"{figure(mean, behavior.reward_std or 0)} ({details})"
    else:
        yield "mean reward", f"{figure(mean)} (the same in every episode)" if len(rewards) > 1 else figure(mean)
    if behavior.mean_group_reward:
        yield "of which group", figure(behavior.mean_group_reward)
    if behavior.random_mean_reward is not None:
        yield "random actions", figure(behavior.random_mean_reward)
    length = f"{figure(statistics.fmean(lengths))} decisions"
    if min(lengths) < max(lengths):
        length += f" (from {min(lengths)} to {max(lengths)})"
    yield "episode length", length


def action_rows(behavior: "BehaviorScore") -> Iterator[tuple[str, str]]:
    for index, action in enumerate(behavior.continuous_actions):
        text = range_text(action.min, action.max, digits=3)
        if not text.startswith("always"):
            text += f", mean {figure(action.mean, action.min, action.max, digits=3)}"
        yield f"action {index}", text
    for index, counts in enumerate(behavior.branch_counts):
        taken = [choice for choice, count in enumerate(counts) if count]
        if not taken:
            continue
        if len(taken) > 12:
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
    known = f"training's {sensor.source or 'bounds'}"
    if sensor.off:
        return f"unlike {known} at {listing(map(str, sensor.off), 12)}"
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
