"""The simulated player as a program that goes wrong: `--fault NAME`, beside Unity's usual arguments.

`--record FILE` gets its process ids and arguments as soon as it has reached the point of its fault.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

LAST_WORDS = "The last line of the log"
EXIT_CODE = 7
SLEEP = [sys.executable, "-I", "-S", "-c", "import time; time.sleep(120)"]


def build(folder: Path, name: str = "Game") -> Path:
    """A program in `folder` that starts this player."""
    return program_for(folder / name, __name__)


def program_for(path: Path, module: str, *arguments) -> Path:
    """A program at `path` that runs a module of these tests, with `arguments` ahead of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    root = Path(__file__).resolve().parents[3]
    command = " ".join(f'"{word}"' for word in (sys.executable, "-m", module, *arguments))
    if os.name == "nt":
        path, text = path.with_name(f"{path.name}.cmd"), f"@set PYTHONPATH={root}\n@{command} %*\n"
    else:
        text = f'#!/bin/sh\nPYTHONPATH="{root}" exec {command} "$@"\n'
    path.write_text(text)
    path.chmod(0o755)
    return path


def option(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None


def record(*children):
    if path := option("--record"):
        draft = Path(f"{path}.part")
        draft.write_text(json.dumps({"pids": [os.getpid(), *children], "arguments": sys.argv[1:]}))
        draft.replace(path)


def hang():
    record(subprocess.Popen(SLEEP).pid)
    time.sleep(120)


def leave():
    record()
    os._exit(EXIT_CODE)


def play(fault):
    from bridge.unity.player import envs
    from bridge.unity.simulated.__main__ import main
    from bridge.unity.simulated.client import Client, Dismissed

    class FaultyClient(Client):
        calls = 0

        def exchange(self, message):
            self.calls += 1
            moment = {2: "handshake", 3: "reset", 6: "step"}.get(self.calls)
            if fault == f"hang-in-{moment}":
                hang()
            if fault == f"exit-in-{moment}":
                leave()
            if moment == "step":
                self.spoil(message)
            return super().exchange(message)

        def spoil(self, message):
            record()
            agent = next(iter(message.unity_output.rl_output.agentInfos.values())).value[0]
            if fault == "killed":
                os.kill(os.getpid(), 9)
            elif fault == "quit":
                message.header.status = envs.STATUS_CLOSED
            elif fault == "nan-observation":
                agent.observations[0].float_data.data[3] = float("nan")
            elif fault == "infinite-reward":
                agent.reward = float("inf")
            elif fault == "garbage":
                self.call(b"\xff\xff\xff\xff")
                raise Dismissed
            elif fault == "large-message":
                size = 5 << 20
                message.unity_output.rl_output.side_channel = bytes(16) + size.to_bytes(4, "little") + bytes(size)

    main(connect=lambda port: FaultyClient(port, api_version="2.0.0" if fault == "api-2" else "1.5.0"))
    if fault == "linger":
        hang()


if __name__ == "__main__":
    gave_up = "Couldn't connect to trainer on port 1.\n" if option("--fault") == "give-up" else ""
    Path(option("-logFile")).write_text(gave_up + "".join(f"Line {n}\n" for n in range(1000)) + LAST_WORDS)
    {"exit-at-start": leave, "never-connect": hang, "give-up": hang}.get(
        option("--fault"), lambda: play(option("--fault"))
    )()
