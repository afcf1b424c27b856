"""One model of a batch."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from bridge.convert.result import ConversionResult
from bridge.findings import Finding
from bridge.profile import Profile

# Seconds for one conversion.
DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Job:
    """One model to convert.

    - `label`: what the results call the input.
    - `one_of_many`: it is one of several policies that `policy: all` found.
    - `pattern`: the output before its fields were filled, where the checkpoint is a folder that training may add to.
    - `planning_findings`: what planning found, which the result is to carry.
    """

    label: str
    profile: Profile
    one_of_many: bool = False
    pattern: Path | None = None
    planning_findings: tuple[Finding, ...] = ()

    @property
    def checkpoint(self) -> Path:
        return self.profile.source.checkpoint

    @property
    def policy(self) -> str | None:
        return self.profile.source.policy

    @property
    def output(self) -> Path:
        return self.profile.output or Path()

    @property
    def title(self) -> str:
        """The label and the policy, for messages."""
        if self.policy:
            return f"{self.label} (policy {self.policy})"
        return self.label

    def with_output(self, output: Path) -> "Job":
        """This job, writing another file."""
        return dataclasses.replace(self, profile=self.profile.with_output(output))

    def failed(self, error: BaseException) -> ConversionResult:
        """The result of this job, had it ended in `error`."""
        result = ConversionResult.from_error(self.label, error)
        return dataclasses.replace(result, checkpoint=str(self.checkpoint), policy=self.policy)


# An input that could not be planned stands in the plan as its failed result.
PlanEntry = Job | ConversionResult


def with_planning_findings(entry: PlanEntry, result: ConversionResult) -> ConversionResult:
    """The entry's `result`, with what its planning found. A record leaves that out, since every run plans anew."""
    if isinstance(entry, Job) and entry.planning_findings:
        return dataclasses.replace(result, findings=(*entry.planning_findings, *result.findings))
    return result
