"""A rule: one fault, where to find it, what Unity then does, and the fix."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass

from bridge.checks.graph.analysis import GraphAnalysis
from bridge.findings import Severity
from bridge.messages import listing
from bridge.onnx_graph import Node
from bridge.runtimes import Runtime

CONVERT = "`mlagents-bridge convert {model} -o Fixed.onnx`"
OR_CONVERT = f", or rewrite the file with {CONVERT}"
PLACES_NAMED = 3

# The nodes at fault, or words for other places, such as "output 'y'".
Places = Iterable[Node | str]
Finder = Callable[[GraphAnalysis, Runtime], Places]


@dataclass(frozen=True)
class Rule:
    """One known fault of Unity's runtimes.

    It applies to the runtimes whose `faults` hold its code, or to all of them if it is `universal`. In `fix`, `{model}`
    stands for the file's name.
    """

    code: str
    effect: str
    fix: str
    find: Finder
    _: KW_ONLY
    severity: Severity = "error"
    universal: bool = False
    # Whether `find` gives the same places on every runtime, so that one call serves them all.
    same_everywhere: bool = False

    def applies_to(self, runtime: Runtime) -> bool:
        """Whether this runtime has the fault."""
        return self.universal or self.code in runtime.faults

    def message(self, places: Iterable[str], model_name: str) -> str:
        """The text of the finding."""
        return f"{self.effect}. Found at {listing(places, PLACES_NAMED)}. {self.fix.format(model=model_name)}."


def runtime_rule(
    code: str, effect: str, fix: str, *, severity: Severity = "error", universal: bool = False
) -> Callable[[Finder], Rule]:
    """Make a rule of a function that asks the runtime about itself."""

    def decorate(find: Finder) -> Rule:
        return Rule(code, effect, fix, find, severity=severity, universal=universal)

    return decorate


def rule(
    code: str, effect: str, fix: str, *, severity: Severity = "error", universal: bool = False
) -> Callable[[Callable[[GraphAnalysis], Places]], Rule]:
    """Make a rule of a function that looks only at the graph."""

    def decorate(find: Callable[[GraphAnalysis], Places]) -> Rule:
        def find_on_any_runtime(graph: GraphAnalysis, runtime: Runtime) -> Places:
            return find(graph)

        return Rule(
            code, effect, fix, find_on_any_runtime, severity=severity, universal=universal, same_everywhere=True
        )

    return decorate
