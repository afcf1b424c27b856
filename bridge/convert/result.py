"""What a conversion reports."""

from dataclasses import dataclass

from bridge.behavior import Behavior
from bridge.ranking import ScoredResult


@dataclass(frozen=True, kw_only=True)
class ConversionResult(ScoredResult):
    """`facts` say what was found and baked in. The rewards are there when the profile validates.

    `compared_with` is what the file was shown to act as: our own torch "module", the "original" model, copies of its
    real "wrappers", and a "recording". It is empty for a file that was only copied.
    `skipped` marks the result of an earlier run, whose inputs and output have not changed since.
    """

    checkpoint: str = ""
    run: str | None = None
    policy: str | None = None
    step: int | None = None
    description: str = ""
    facts: tuple[str, ...] = ()
    compared_with: tuple[str, ...] = ()
    behavior: Behavior | None = None
    memory_size: int = 0
    samples: bool = False
    runtimes: tuple[str, ...] = ()
    skipped: bool = False
