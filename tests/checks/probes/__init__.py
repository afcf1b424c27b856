"""Small graphs of ours, with what the importer, optimizer and CPU back end of each Unity runtime did with them.

graphs.tar.xz holds the files. verdicts.jsonl has a line for each, whose `results` follow the order of `RUNTIMES` below:
"ok", the kind of failure, or null where it was not run. docs/reference/runtimes.md gives the method.

- barracuda/a_* ran through ML-Agents' model check and ModelRunner, on an agent with the listed `behavior`.
- sentis/mla_* ran through those of ML-Agents 3.0.0, in both inference modes.
- exports/torch_* are ordinary policies as torch.onnx.export writes them, and exports/random_* generated graphs: one
  that fails for each limit of what is proven, and some that work for the operators that no other probe has.
- form/ holds examples of the portable form, and graphs that each break one of its rules (`portable` says which).
- layout/ holds graphs above rank 2 on which Barracuda's changes of layout go wrong.
"""

import functools
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import onnx

from bridge.behavior import Behavior, Sensor

RUNTIMES = (
    "barracuda-2.0.0",
    "barracuda-3.0.0",
    "sentis-1.2.0",
    "sentis-2.1.0",
    "sentis-2.1.3",
    "inference-engine-2.2.1",
    "inference-engine-2.4.0",
)


@dataclass(frozen=True)
class ProbeGraph:
    name: str
    data: bytes
    works: dict[str, bool]
    behavior: Behavior | None
    portable: bool | None

    def model(self):
        return onnx.load_from_string(self.data)


def _behavior(listed):
    sensors = []
    for shape in listed["observations"]:
        if len(shape) == 3:  # The list gives images as height, width, channels.
            shape = (shape[2], *shape[:2])
        sensors.append(Sensor(tuple(shape)))
    branches = tuple(listed.get("discrete", ()))
    return Behavior(tuple(sensors), listed.get("continuous", 0), branches, deterministic=listed["deterministic"])


@functools.cache
def _all():
    folder = Path(__file__).parent
    with tarfile.open(folder / "graphs.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    found = []
    for line in (folder / "verdicts.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        works = {runtime: result == "ok" for runtime, result in zip(RUNTIMES, row["results"], strict=True) if result}
        behavior = _behavior(row["behavior"]) if "behavior" in row else None
        found.append(ProbeGraph(row["probe"], files[row["probe"]], works, behavior, row.get("portable")))
    return found


def probes(*prefixes):
    """The probes whose names start with one of `prefixes`, or all."""
    return [probe for probe in _all() if probe.name.startswith(prefixes or "")]
