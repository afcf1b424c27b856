"""One model of a batch."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from bridge.convert.result import ConversionResult
from bridge.findings import Finding
from bridge.profile import Profile


@dataclass(frozen=True)
class Job:
    """`label` is what the results call the input. `one_of_many` marks a policy found by `policy: all`.

    `pattern` is the output before its fields were filled, where the checkpoint is a folder: training may add to it.
    `remarks` are findings of the planning, which the result is to carry.
    """

    label: str
    profile: Profile
    one_of_many: bool = False
    pattern: Path | None = None
    remarks: tuple[Finding, ...] = ()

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

    def failed(self, error: BaseException) -> ConversionResult:
        """The result of this job, had it ended in `error`."""
        return dataclasses.replace(
            ConversionResult.from_error(self.label, error), checkpoint=str(self.checkpoint), policy=self.policy
        )


# An input that could not be planned stands in the plan as its failed result.
PlanEntry = Job | ConversionResult


def with_remarks(entry: PlanEntry, result: ConversionResult) -> ConversionResult:
    """The entry's `result`, with what its planning found. A record leaves that out, since every run plans anew."""
    if isinstance(entry, Job) and entry.remarks:
        return dataclasses.replace(result, findings=(*entry.remarks, *result.findings))
    return result
