"""A fault in a model, and on which runtimes and in which inference mode it bites."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from bridge import contract
from bridge.findings import Finding, Severity
from bridge.runtimes import Runtime

# ML-Agents has had three ways of loading a model. The last, from 3.0.0, learns about it by running it on zeros.
Loader = Literal["barracuda", "sentis-1", "sentis-2"]
BARRACUDA: tuple[Loader, ...] = ("barracuda",)
SENTIS_1: tuple[Loader, ...] = ("sentis-1",)
SENTIS_2: tuple[Loader, ...] = ("sentis-2",)
SENTIS = SENTIS_1 + SENTIS_2

CONVERT = "Convert the checkpoint, or try `mlagents-bridge convert MODEL.onnx -o Fixed.onnx` on this file."

_TICKED_FOR = {
    **dict.fromkeys((contract.CONTINUOUS, contract.DISCRETE), False),
    **dict.fromkeys((contract.DETERMINISTIC_CONTINUOUS, contract.DETERMINISTIC_DISCRETE), True),
}


@dataclass(frozen=True)
class Fault:
    """`on` lists the loaders affected. A fault of one `output` bites only in the mode in which Unity reads that.

    `inspector` says that Behavior Parameters shows it; `throws`, when ML-Agents raises an exception over it.
    """

    code: str
    severity: Severity
    message: str
    on: tuple[Loader, ...] = BARRACUDA + SENTIS
    output: str = ""
    inspector: bool = False
    throws: Literal["start", "decision"] | None = None

    def bites(self, runtime: Runtime, deterministic: bool) -> bool:
        ticked = deterministic and runtime.deterministic_switch
        return loader(runtime) in self.on and _TICKED_FOR.get(self.output, ticked) == ticked


Faults = Iterator[Fault]


def loader(runtime: Runtime) -> Loader:
    if runtime.family == "barracuda":
        return "barracuda"
    return "sentis-1" if runtime.version.startswith("1.") else "sentis-2"


def as_findings(faults: Iterable[Fault], runtimes: Sequence[Runtime], deterministic: bool) -> list[Finding]:
    """A fault that would bite only if Deterministic Inference were set the other way becomes a warning."""
    faults = list(dict.fromkeys(faults))
    biting = {(f.code, runtime) for f in faults for runtime in runtimes if f.bites(runtime, deterministic)}
    findings = []
    for fault in faults:
        now = [runtime for runtime in runtimes if fault.bites(runtime, deterministic)]
        later = [r for r in runtimes if fault.bites(r, not deterministic) and (fault.code, r) not in biting]
        if now:
            findings.append(Finding(fault.code, fault.severity, fault.message, _names(now)))
        if later:
            message = f"If Deterministic Inference is {'unticked' if deterministic else 'ticked'}: {fault.message}"
            findings.append(Finding(fault.code, "warning", message, _names(later)))
    return findings


def _names(runtimes: Iterable[Runtime]) -> tuple[str, ...]:
    return tuple(runtime.name for runtime in runtimes)
