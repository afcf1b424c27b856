"""One row for each runtime."""

from dataclasses import dataclass, field
from typing import Literal

from bridge.runtimes import faults, operators


@dataclass(frozen=True)
class Runtime:
    """`package` and `version` name it in Unity's package manager; `mlagents` lists the releases that pin it."""

    name: str
    family: Literal["barracuda", "sentis"]
    package: str
    version: str
    mlagents: tuple[str, ...] = ()
    deterministic_switch: bool = True
    operators: frozenset[str] = field(default=frozenset(), repr=False)
    faults: frozenset[str] = field(default=frozenset(), repr=False)
    # Whether the optimizer turns arithmetic with one number into a layer of its own before it merges linear layers.
    scalar_layers: bool = field(default=True, repr=False)

    @property
    def swaps_buffer_axes(self) -> bool:
        """Whether a buffer sensor arrives with its axes swapped, so that the graph must swap them back."""
        return self.family == "barracuda"


RUNTIMES = (
    Runtime(
        "barracuda-2.0.0",
        "barracuda",
        "com.unity.barracuda",
        "2.0.0",
        ("2.0.1",),
        deterministic_switch=False,
        operators=operators.BARRACUDA_2,
        faults=faults.BARRACUDA_2,
    ),
    Runtime(
        "barracuda-3.0.0",
        "barracuda",
        "com.unity.barracuda",
        "3.0.0",
        ("2.3.0-exp.3",),
        operators=operators.BARRACUDA_3,
        faults=faults.BARRACUDA_3,
    ),
    Runtime(
        "sentis-1.2.0",
        "sentis",
        "com.unity.sentis",
        "1.2.0",
        ("3.0.0-exp.1",),
        operators=operators.SENTIS_1_2,
        faults=faults.SENTIS_1_2,
        scalar_layers=False,
    ),
    Runtime(
        "sentis-2.1.0",
        "sentis",
        "com.unity.sentis",
        "2.1.0",
        ("3.0.0",),
        operators=operators.SENTIS_2_1,
        faults=faults.SENTIS_2_1_0,
    ),
    Runtime(
        "sentis-2.1.3",
        "sentis",
        "com.unity.sentis",
        "2.1.3",
        operators=operators.SENTIS_2_1,
        faults=faults.SENTIS_2_1_3,
    ),
    Runtime(
        "inference-engine-2.2.1",
        "sentis",
        "com.unity.ai.inference",
        "2.2.1",
        ("4.0.0",),
        operators=operators.ENGINE_2_2,
        faults=faults.ENGINE_2_2,
    ),
    Runtime(
        "inference-engine-2.4.0",
        "sentis",
        "com.unity.ai.inference",
        "2.4.0",
        operators=operators.ENGINE_2_4,
        faults=faults.ENGINE_2_4,
    ),
)
