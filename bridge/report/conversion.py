"""One conversion as text: what was found and baked in, and what to set in Unity."""

from collections.abc import Iterator

from rich.console import Console

from bridge.behavior import Behavior
from bridge.convert.result import ConversionResult
from bridge.report.scores import counted, score_text
from bridge.report.text import print_findings, print_rows, print_verdict, print_wrapped
from bridge.runtimes import RUNTIMES

_COMPARISONS = {
    "original": "the original model",
    "wrappers": "copies of its environment's wrappers",
    "recording": "the recording",
}


def show_conversion(console: Console, result: ConversionResult) -> None:
    """Print the result for one model."""
    if result.behavior is None:
        print_findings(console, result.findings)
        return
    print_wrapped(console, f"Read {result.checkpoint}: {result.description}", "bold", hang=2)
    for fact in result.facts:
        print_wrapped(console, fact, indent=2, hang=2)
    print_wrapped(console, "Checked the ML-Agents contract and the graph", "bold")
    print_wrapped(console, f"compared with: {_comparisons(result.compared_with)}", indent=2, hang=2)
    print_wrapped(console, f"for: {_runtimes(result.runtimes)}", indent=2, hang=2)
    print_wrapped(console, "Set in Unity's Behavior Parameters", "bold")
    print_rows(console, [(f"{name}:", value) for name, value in _behavior_parameters(result, result.behavior)])
    print_findings(console, result.findings)
    if not str(result.output).lower().endswith(".onnx"):
        print_wrapped(console, "Unity imports it only if its name ends in .onnx. For a folder, end -o with /", "yellow")
    if result.mean_reward is not None:
        player = "the simulated player" if result.simulated else "the game"
        score = f"{score_text(result.mean_reward, result.reward_std)} over {counted(result.episodes or 0, 'episode')}"
        print_wrapped(console, f"Played in {player}: mean reward {score}", hang=2)
    print_verdict(console, _verdict(result), ok=result.ok, hang=2)


def _verdict(result: ConversionResult) -> str:
    if result.below_minimum:
        return f"Wrote {result.output}, but its mean reward is below the minimum"
    if not result.ok:
        return f"Wrote {result.output}, but its validation failed"
    warnings = [finding for finding in result.findings if finding.severity == "warning"]
    if warnings:
        return f"Wrote {result.output}, with {counted(len(warnings), 'warning')}"
    return f"Wrote {result.output}"


def _runtimes(names: tuple[str, ...]) -> str:
    if set(names) == {runtime.name for runtime in RUNTIMES}:
        return f"all {len(names)} runtimes, from {names[0]} to {names[-1]}"
    return ", ".join(names)


def _comparisons(compared_with: tuple[str, ...]) -> str:
    if not compared_with:
        return "nothing"
    others = [words for name, words in _COMPARISONS.items() if name in compared_with]
    if not others:
        return "only our own rebuild of the policy; a `recording` would compare it with training"
    return ", ".join(["our own rebuild of the policy", *others])


def _behavior_parameters(result: ConversionResult, behavior: Behavior) -> Iterator[tuple[str, str]]:
    """Each field of Unity's Behavior Parameters, with the value to give it."""
    sensors = behavior.sensors
    if len(sensors) == 1 and sensors[0].kind == "vector" and not sensors[0].name:
        yield "Vector Observation Space Size", str(sensors[0].size)
        yield "Stacked Vectors", "1 (or a stack that gives as many values)"
    else:
        yield "Sensors", "in this order (Unity sorts them by name)"
        for index, sensor in enumerate(sensors):
            yield f"  obs_{index}", str(sensor)
    yield "Continuous Actions", str(behavior.continuous)
    yield "Discrete Branches", str(len(behavior.branches))
    for index, size in enumerate(behavior.branches):
        yield f"  Branch {index} Size", str(size)
    if result.memory_size:
        yield "Model", f"{result.output} (keeps {result.memory_size} values of memory)"
    else:
        yield "Model", str(result.output)
    if result.samples:
        yield "Deterministic Inference", "ticked for the likeliest action; unticked to sample, as in training"
    else:
        yield "Deterministic Inference", "either; this model does not sample"
    yield "Behavior Type", "Inference Only, or Default"
    period = "as in training, on the Decision Requester"
    if behavior.decision_period:
        period += f" (it is now {behavior.decision_period})"
    yield "Decision Period", period
