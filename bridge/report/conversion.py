"""One conversion as text: what was found and baked in, and what to set in Unity."""

from collections.abc import Iterator

from rich.console import Console

from bridge.behavior import Behavior
from bridge.convert.result import ConversionResult
from bridge.report.text import plain, print_findings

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
    console.print(plain(f"Read {result.checkpoint}: {result.description}", "bold"))
    for fact in result.facts:
        console.print(plain(f"  {fact}"))
    console.print(plain(f"Wrote {result.output}", "bold green"))
    if not str(result.output).lower().endswith(".onnx"):
        console.print(plain("  Unity imports it only if its name ends in .onnx. For a folder, end -o with /", "yellow"))
    console.print(plain("  checked: the ML-Agents contract and the graph"))
    console.print(plain(f"  compared with: {_comparisons(result.compared_with)}"))
    console.print(plain(f"  for: {', '.join(result.runtimes)}"))
    console.print(plain("Set in Unity's Behavior Parameters", "bold"))
    for name, value in _behavior_parameters(result, result.behavior):
        console.print(plain(f"  {name + ':':<32}{value}"))
    if result.mean_reward is not None:
        player = "the simulated player" if result.simulated else "the build"
        score = f"mean reward {result.mean_reward:.4g} +- {result.reward_std or 0:.2g} over {result.episodes} episodes"
        console.print(plain(f"Played in {player}: {score}", "bold"))
    print_findings(console, result.findings)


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
        yield "Vector Observation Space Size", f"{sensors[0].size} (or sensors and stacks that give as many in one)"
        yield "Stacked Vectors", "1"
    else:
        yield "Sensors", "these, in this order; Unity sorts an agent's sensors by name"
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
        yield "Deterministic Inference", "ticked for the greedy action; unticked to sample as in training"
    else:
        yield "Deterministic Inference", "either; both give the greedy action"
