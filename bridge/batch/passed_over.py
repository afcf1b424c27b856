"""What a search for checkpoints left out, so that no run is lost in silence."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bridge.files.reading import error_reason
from bridge.findings import Finding
from bridge.messages import listing

PASSED_OVER = "passed-over"


@dataclass
class PassedOver:
    """`reasons` says why a place could not be searched. `weight_files` look like models, but were not taken."""

    reasons: dict[Path, str] = field(default_factory=dict)
    weight_files: list[Path] = field(default_factory=list)

    def unreadable(self, path: Path, error: OSError) -> None:
        """Record a place that could not be read."""
        self.reasons[path] = f"it cannot be read ({error_reason(error)})"

    def findings(self, is_converted: Callable[[Path], bool]) -> list[Finding]:
        """A finding for all that is not converted in some other way, such as through a profile."""
        findings = []
        for path, reason in self.reasons.items():
            if not is_converted(path):
                findings.append(Finding(PASSED_OVER, "warning", f"{path} was passed over, since {reason}."))
        files = [str(file) for file in dict.fromkeys(self.weight_files) if not is_converted(file)]
        if files:
            message = (
                f"Not converted: {listing(files)}. To convert such a file, give it or its run's folder as an input. "
                "A plain torch file needs a profile, which `mlagents-bridge init` drafts."
            )
            findings.append(Finding(PASSED_OVER, "note", message))
        return findings
