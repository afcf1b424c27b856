"""The files through which we talk to a player that runs a model by itself. The Unity package has the other half.

We write job.json into a folder and name it after `SHIPPED_FLAG`. The player gives each agent its model, records it
into <number>.demo in that folder, and appends lines of tab-separated fields to events.txt:

    hello    protocol, ML-Agents' version if known, runtime
    agent    number, full behavior name, the model's SHA-256, 1 if deterministic, Decision Period or 0
    other    the full name of a behavior that has no model in the job
    episode  number: the agent ended an episode
    late     number: the agent did not decide in the step after an episode's end
    gone     number: the agent was disabled or destroyed, which ends its recording
    step     the Academy's step count, about ten times a second
    error    kind (model-missing, several-behaviors, engine or job), text
    done     every demo is closed

It quits when a file named `stop` appears, or when every agent has played the job's number of episodes.
"""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.errors import PlayerError
from bridge.files import read_json, write_atomically

PROTOCOL = 1
SHIPPED_FLAG = "--mlagents-bridge-shipped"
EVENTS_FILE = "events.txt"
STOP_FILE = "stop"
INSTALL = (
    "It needs our package and the model inside it: run `mlagents-bridge unity install PROJECT`, then "
    "`mlagents-bridge unity build PROJECT --model MODEL`."
)


@dataclass(frozen=True)
class JobModel:
    """`behavior` is a name with or without its team, or "" for the game's only behavior."""

    behavior: str
    sha256: str
    path: str


@dataclass(frozen=True)
class ShippedJob:
    """Without `deterministic`, each agent's Deterministic Inference box stays as it was built."""

    episodes: int
    seed: int
    time_scale: float
    deterministic: bool
    models: Sequence[JobModel]

    def write(self, folder: Path) -> Path:
        """Save the job in `folder`, and return its file."""
        values = {"protocol": PROTOCOL, **dataclasses.asdict(self)}
        values["timeScale"] = values.pop("time_scale")
        write_atomically(folder / "job.json", json.dumps(values).encode())
        return folder / "job.json"

    @staticmethod
    def read(path: Path) -> "ShippedJob":
        values = read_json(path)
        models = [JobModel(**entry) for entry in values["models"]]
        return ShippedJob(values["episodes"], values["seed"], values["timeScale"], values["deterministic"], models)


@dataclass(eq=False)
class RecordedAgent:
    """One agent, from when it was given its model. `episodes` counts those that it has ended."""

    demo: Path
    behavior: str
    deterministic: bool
    decision_period: int
    episodes: int = 0
    decides_late: bool = False
    gone: bool = False


class ShippedEvents:
    """What the player has said so far. `runtime` is None until it has said hello.

    `started` lists each behavior's episodes in the order of their starts, as an agent and a position among its own.
    """

    def __init__(self, folder: Path) -> None:
        self.runtime: str | None = None
        self.package_version = ""
        self.agents: dict[int, RecordedAgent] = {}
        self.started: dict[str, list[tuple[RecordedAgent, int]]] = {}
        self.others: list[str] = []
        self.step = 0
        self.error: tuple[str, str] | None = None
        self._folder = folder
        self._position = 0

    def read(self) -> None:
        """Take in the whole lines that were added since the last call."""
        try:
            with (self._folder / EVENTS_FILE).open("rb") as file:
                file.seek(self._position)
                data = file.read()
        except FileNotFoundError:
            return
        data = data[: data.rfind(b"\n") + 1]
        self._position += len(data)
        for line in data.decode("utf-8-sig", "replace").split("\n"):
            kind, *fields = line.removesuffix("\r").split("\t")
            try:
                self._take(kind, fields)
            except (ValueError, KeyError, IndexError) as error:
                raise protocol_error(f"it wrote the line {line[:200]!r}") from error

    def ask_to_stop(self) -> None:
        """Tell the player to close its demos and quit."""
        (self._folder / STOP_FILE).touch()

    def _take(self, kind: str, fields: list[str]) -> None:
        if kind == "hello":
            if int(fields[0]) != PROTOCOL:
                raise protocol_error(f"it speaks version {fields[0]} of the protocol, and this release {PROTOCOL}")
            self.package_version, self.runtime = fields[1], fields[2]
        elif kind == "agent":
            number, behavior, _digest, deterministic, period = fields[:5]
            demo = self._folder / f"{int(number)}.demo"
            agent = RecordedAgent(demo, behavior, deterministic=deterministic == "1", decision_period=int(period))
            self.agents[int(number)] = agent
            self.started.setdefault(agent.behavior, []).append((agent, 0))
        elif kind == "episode":
            agent = self.agents[int(fields[0])]
            agent.episodes += 1
            self.started[agent.behavior].append((agent, agent.episodes))
        elif kind == "late":
            self.agents[int(fields[0])].decides_late = True
        elif kind == "gone":
            self.agents[int(fields[0])].gone = True
        elif kind == "other":
            self.others.append(fields[0])
        elif kind == "step":
            self.step = int(fields[0])
        elif kind == "error" and self.error is None:
            self.error = fields[0], " ".join(fields[1:])


def protocol_error(problem: str) -> PlayerError:
    """The error for events that this release cannot follow."""
    return PlayerError(
        f"The player cannot be understood: {problem}. Run `mlagents-bridge unity install PROJECT` and build it again.",
        code="probe-protocol",
    )
