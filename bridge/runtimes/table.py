"""One row for each runtime."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Runtime:
    """`package` and `version` name it in Unity's package manager; `mlagents` lists the releases that pin it."""

    name: str
    family: Literal["barracuda", "sentis"]
    package: str
    version: str
    mlagents: tuple[str, ...] = ()
    deterministic_switch: bool = True

    @property
    def swaps_buffer_axes(self) -> bool:
        """Whether a buffer sensor arrives with its axes swapped, so that the graph must swap them back."""
        return self.family == "barracuda"


RUNTIMES = (
    Runtime("barracuda-2.0.0", "barracuda", "com.unity.barracuda", "2.0.0", ("2.0.1",), deterministic_switch=False),
    Runtime("barracuda-3.0.0", "barracuda", "com.unity.barracuda", "3.0.0", ("2.3.0-exp.3",)),
    Runtime("sentis-1.2.0", "sentis", "com.unity.sentis", "1.2.0", ("3.0.0-exp.1",)),
    Runtime("sentis-2.1.0", "sentis", "com.unity.sentis", "2.1.0", ("3.0.0",)),
    Runtime("sentis-2.1.3", "sentis", "com.unity.sentis", "2.1.3"),
    Runtime("inference-engine-2.2.1", "sentis", "com.unity.ai.inference", "2.2.1", ("4.0.0",)),
    Runtime("inference-engine-2.4.0", "sentis", "com.unity.ai.inference", "2.4.0"),
)
