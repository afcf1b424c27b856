"""One model of a batch."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from bridge.convert.result import ConversionResult, failed
from bridge.profile import Profile


@dataclass(frozen=True)
class Job:
    """`label` is what the results call the input. `one_of_many` marks a policy found by `policy: all`."""

    label: str
    profile: Profile
    one_of_many: bool = False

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
        return dataclasses.replace(failed(self.label, error), checkpoint=str(self.checkpoint), policy=self.policy)


# An input that could not be planned stands in the plan as its failed result.
PlanEntry = Job | ConversionResult
