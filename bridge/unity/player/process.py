"""A player's process: started apart from ours, with its log kept, and never left running."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.files import scratch_folder

LOG_LINES = 20
_LOG_BYTES = 4000
_LOG_HEAD_BYTES = 1 << 18

# Reads the player's id, and ends the player and its children at the next line or when its input closes. That happens
# however we end, even by SIGKILL. The line is needed because a process that we forked keeps the input open.
_GUARD = """
import os, subprocess, sys
pid = sys.stdin.readline().strip()
if pid:
    sys.stdin.readline()
    if os.name == "nt":
        subprocess.run(["taskkill", "/F", "/T", "/PID", pid])
    else:
        os.killpg(int(pid), 9)
"""
# A group of its own, so that Ctrl-C reaches only us, and so that one signal ends the player's children too.
_OWN_GROUP: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


@dataclass(frozen=True)
class PlayerProcess:
    """`logs` are Unity's log and the process's output. `earlier_log` is the time of a log that an earlier run left."""

    popen: subprocess.Popen[bytes]
    logs: tuple[Path, ...]
    earlier_log: int | None = None

    def find_in_log(self, pattern: str) -> str | None:
        """The first line that matches `pattern` near the start of this run's log."""
        for log in self.logs:
            if _modified(log) in (None, self.earlier_log):
                continue
            with contextlib.suppress(OSError), log.open("rb") as file:
                head = file.read(_LOG_HEAD_BYTES).decode("utf-8", "replace")
                for line in head.splitlines():
                    if re.search(pattern, line):
                        return line.strip()[:300]
        return None

    def has_exited(self) -> bool:
        return self.popen.poll() is not None

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(seconds)

    def describe_end(self) -> str:
        """The exit code and the end of the log, to follow the cause of a fault."""
        code = self.popen.poll()
        state = "The player had no exit code: it was still running, and has been stopped."
        if code is not None:
            state = f"The player's exit code is {code}{_meaning(code)}."
        lines = []
        for log in self.logs:
            lines += log_tail(log, _LOG_BYTES)[-LOG_LINES:]
        if not lines:
            return f"{state} Its log is empty."
        return "\n    ".join([f"{state} Its log ends with:", *lines])


@contextlib.contextmanager
def launch(
    command: Sequence[str], arguments: Sequence[str], *, port: int | None, graphics: bool
) -> Iterator[PlayerProcess]:
    """Start `command` with Unity's usual arguments and then `arguments`. It is ended when the block is left.

    Without a `port`, ML-Agents looks for no trainer.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_unwinding_on_signals())
        folder = stack.enter_context(scratch_folder())
        log, output = folder / "Player.log", folder / "output.log"
        usual = []
        if not graphics:
            usual += ["-nographics", "-batchmode"]
        if port is not None:
            usual += ["--mlagents-port", str(port)]
        own_log = [value for flag, value in pairwise(arguments) if flag.lower() == "-logfile"]
        if own_log:
            log = Path(own_log[0])
        else:
            usual += ["-logFile", str(log)]

        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **_OWN_GROUP}
        guard = subprocess.Popen([sys.executable, "-I", "-S", "-c", _GUARD], stdin=subprocess.PIPE, bufsize=0, **quiet)
        player = None
        earlier_log = _modified(log)
        try:
            player = _start([*command, *usual, *arguments], output)
            if guard.stdin:
                guard.stdin.write(b"%d\n" % player.pid)
            yield PlayerProcess(player, (log, output), earlier_log)
        finally:
            guard.communicate(b"\n")
            if player:
                player.kill()
                player.wait()


def log_tail(log: Path, size: int) -> list[str]:
    """The lines that are not blank in the last `size` bytes of a log; none if it cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - size))
            text = file.read(size).decode("utf-8", "replace")
    except OSError:
        return []
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def _modified(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except (OSError, ValueError):
        return None


def _start(command: list[str], output: Path) -> subprocess.Popen[bytes]:
    # gRPC sends even a connection to localhost through a proxy that the environment names.
    environment = dict(os.environ)
    for name in ("no_proxy", "no_grpc_proxy"):
        environment[name] = f"localhost,127.0.0.1,{environment.get(name, '')}".strip(",")
    with output.open("wb") as file:
        try:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment, **_OWN_GROUP
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot start {command[0]}: {getattr(error, 'strerror', error)}. "
                "Give a Unity player that was built for this system and processor.",
                code="bad-build",
            ) from error


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit, so that the player has gone by the time that we have."""

    def unwind(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    def replace_handler(old: Any, new: Any) -> None:
        # Only the main thread may set a handler, and any thread may close an environment. A user's handler stays.
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == old:
                    signal.signal(number, new)

    try:
        replace_handler(signal.SIG_DFL, unwind)
        yield
    finally:
        replace_handler(unwind, signal.SIG_DFL)


def _meaning(code: int) -> str:
    """What to add to an exit code so that it can be looked up."""
    if code > 255:  # Windows' crash codes are known by their hexadecimal form.
        return f" (0x{code:X})"
    for known in signal.Signals:
        if code < 0 and known == -code:  # Windows lists Ctrl-C as signal 0.
            return f" ({known.name})"
    return ""
