"""A fault in a model, and on which runtimes and in which inference mode it has an effect."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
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

# What messages call a model that has no file name.
ANY_MODEL = "MODEL.onnx"
CONVERT = "Convert the checkpoint, or try `mlagents-bridge convert {model} -o Fixed.onnx` on this file."


@dataclass(frozen=True)
class Fault:
    """Something wrong with a model, before the runtimes, the inference mode and the file's name are known.

    `on` lists the loaders affected. A fault of one `output` counts only in the mode in which Unity reads that output.
    `advice` follows the message, with the file's name for `{model}`. `inspector` says that Behavior Parameters shows
    the fault; `throws`, when ML-Agents raises an exception over it. `unchecked` says that a check could not run.
    """

    code: str
    severity: Severity
    message: str
    _: KW_ONLY
    on: tuple[Loader, ...] = BARRACUDA + SENTIS
    output: str = ""
    advice: str = ""
    inspector: bool = False
    throws: Literal["start", "decision"] | None = None
    unchecked: bool = False

    def affects(self, runtime: Runtime, *, deterministic: bool) -> bool:
        """Whether the fault has an effect on this runtime, with Deterministic Inference set this way."""
        if _loader(runtime) not in self.on:
            return False
        ticked = deterministic and runtime.deterministic_switch
        if self.output in (contract.CONTINUOUS, contract.DISCRETE):
            return not ticked
        if self.output in (contract.DETERMINISTIC_CONTINUOUS, contract.DETERMINISTIC_DISCRETE):
            return ticked
        return True


def as_findings(
    faults: Iterable[Fault], runtimes: Sequence[Runtime], *, deterministic: bool, model_name: str = ANY_MODEL
) -> list[Finding]:
    """The faults as findings. One that needs Deterministic Inference set the other way becomes a warning."""
    runtimes_by_fault = {}
    runtimes_by_code: dict[str, set[str]] = defaultdict(set)
    for fault in faults:
        runtimes_by_fault[fault] = _affected(fault, runtimes, deterministic=deterministic)
        runtimes_by_code[fault.code].update(runtimes_by_fault[fault])

    findings = []
    other_setting = "unticked" if deterministic else "ticked"
    for fault, names in runtimes_by_fault.items():
        message = f"{fault.message} {fault.advice.format(model=model_name)}".rstrip()
        if names:
            findings.append(Finding(fault.code, fault.severity, message, names))
        in_other_mode = _affected(fault, runtimes, deterministic=not deterministic)
        further = tuple(name for name in in_other_mode if name not in runtimes_by_code[fault.code])
        if further:
            message = f"If Deterministic Inference is {other_setting}: {message}"
            findings.append(Finding(fault.code, "warning", message, further))
    return findings


def _affected(fault: Fault, runtimes: Sequence[Runtime], *, deterministic: bool) -> tuple[str, ...]:
    return tuple(runtime.name for runtime in runtimes if fault.affects(runtime, deterministic=deterministic))


def _loader(runtime: Runtime) -> Loader:
    if runtime.family == "barracuda":
        return "barracuda"
    if runtime.version.startswith("1."):
        return "sentis-1"
    return "sentis-2"
