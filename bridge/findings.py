"""A finding, and the result of a job. Text, JSON, HTML and the exit status all come from these."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from bridge.errors import BridgeError, InputError

Severity = Literal["error", "warning", "note"]
ResultT = TypeVar("ResultT", bound="Result")


@dataclass(frozen=True)
class Finding:
    """One thing worth saying. `runtimes` lists the Unity runtimes affected; it is empty when none is at issue."""

    code: str
    severity: Severity
    message: str
    runtimes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a job made of one input. Each job adds its own fields, and every field appears in `--json`."""

    input: str
    output: str | None = None
    findings: tuple[Finding, ...] = ()
    bad_input: bool = False

    @classmethod
    def from_error(cls: type[ResultT], input: object, error: BaseException) -> ResultT:
        """The result of a job that ended in `error`."""
        error = BridgeError.wrap(error)
        finding = Finding(error.code, "error", str(error))
        return cls(input=str(input), findings=(finding,), bad_input=isinstance(error, InputError))

    @property
    def errors(self) -> list[Finding]:
        """The findings that are errors."""
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return not self.errors

    @property
    def exit_status(self) -> int:
        """0 for success, 2 for bad input, and 1 for any other failure."""
        if self.ok:
            return 0
        return 2 if self.bad_input else 1
