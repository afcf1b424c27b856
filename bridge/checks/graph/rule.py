"""A rule: one fault, where to find it, what Unity then does, and the fix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bridge.checks.graph.flow import Flow
from bridge.checks.graph.view import Node
from bridge.findings import Severity
from bridge.messages import listing
from bridge.runtimes import Runtime

CONVERT = "`mlagents-bridge convert MODEL.onnx -o Fixed.onnx`"
OR_CONVERT = f", or rewrite the file with {CONVERT}"
PLACES_NAMED = 3

Places = Iterable[Node | str]
Find = Callable[[Flow, Runtime], Places]


@dataclass(frozen=True)
class Rule:
    """It applies to the runtimes whose `faults` hold its code, or to all of them if it is `universal`."""

    code: str
    effect: str
    fix: str
    find: Find
    severity: Severity = "error"
    universal: bool = False

    def applies_to(self, runtime: Runtime) -> bool:
        return self.universal or self.code in runtime.faults

    def message(self, places: tuple[str, ...]) -> str:
        return f"{self.effect}. Found at {listing(places, PLACES_NAMED)}. {self.fix}."


def runtime_rule(
    code: str, effect: str, fix: str, severity: Severity = "error", *, universal: bool = False
) -> Callable[[Find], Rule]:
    """Make a rule of a function that asks the runtime about itself."""
    return lambda find: Rule(code, effect, fix, find, severity, universal)


def rule(
    code: str, effect: str, fix: str, severity: Severity = "error", *, universal: bool = False
) -> Callable[[Callable[[Flow], Places]], Rule]:
    """Make a rule of a function that looks only at the graph."""
    return lambda find: Rule(code, effect, fix, lambda graph, _: find(graph), severity, universal)
