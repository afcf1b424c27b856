"""A process that makes calls for us, so that a crash or a hang costs one model and no more."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from bridge.errors import MAY_BE_OURS, BridgeError

T = TypeVar("T")

_GRACE_SECONDS = 5
# Systems count a wait in 32-bit milliseconds. A longer timeout, such as infinity, is taken for none.
_LONGEST_WAIT_SECONDS = 2_000_000
# Windows cannot fork, and macOS's system libraries, which torch loads, may crash in a forked process.
_NO_FORK = ("win32", "darwin")
_starting = threading.Lock()


class Worker:
    """Started on the first call, and again after any that ended it.

    With `share_imports`, and where the platform can, workers are forked from one server that has imported torch. A
    user's process is never forked: its threads, OpenMP and gRPC would not survive that.
    """

    def __init__(self, *, share_imports: bool = True) -> None:
        forks = share_imports and sys.platform not in _NO_FORK
        self._context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
        if forks:
            self._context.set_forkserver_preload(["bridge.batch.preload"])
        self._process: Any = None
        self._pipe: Any  # A Connection, or on Windows a PipeConnection.
        self._closed = False

    def fork_from_command(self) -> None:
        """Start now, as a fork of this process, if that is safe. Only for the command's own process.

        The command has made a third of the imports already, which a server would make again.
        """
        if sys.platform in _NO_FORK or threading.active_count() > 1:
            return
        import bridge.batch.preload  # noqa: F401

        with contextlib.suppress(EOFError, OSError):  # The first call then starts it in the usual way.
            self._start(multiprocessing.get_context("fork"))
            self._pipe.recv()

    def call(self, function: Callable[..., T], *args: Any, timeout: float | None, **kwargs: Any) -> T:
        """`function(*args, **kwargs)` in the worker. Raises `BridgeError` if that dies or passes `timeout` seconds."""
        if timeout is not None and timeout > _LONGEST_WAIT_SECONDS:
            timeout = None
        try:
            pipe = self._connect()
            pipe.send((function, args, kwargs))
            if not pipe.poll(timeout):
                self.stop()
                raise BridgeError(
                    f"The conversion did not end within {timeout:g} s and was stopped. Look for code that waits or "
                    "loops in the profile's factory, or raise --timeout.",
                    code="conversion-timeout",
                )
            answer: T = pipe.recv()
        except (EOFError, OSError) as error:
            raise BridgeError(
                f"The conversion's process died (exit code {self.stop()}). The profile's own code may have crashed, "
                f"or memory ran out: convert this model alone to see which. {MAY_BE_OURS}",
                code="conversion-crashed",
            ) from error
        return answer

    def stop(self) -> int | None:
        """End the process, giving it a moment to remove a half-written file and to end its player."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.terminate()
        process.join(_GRACE_SECONDS)
        if process.is_alive():
            process.kill()
            process.join()
        code: int | None = process.exitcode
        return code

    def close(self) -> None:
        """Stop the process, and start no other."""
        with _starting:
            self._closed = True
        self.stop()

    def _connect(self) -> Any:
        """The pipe to the process, which is started if there is none."""
        with _starting:
            if self._closed:
                raise BridgeError("The batch was stopped.")
            if self._process is not None:
                return self._pipe
            try:
                self._start(self._context)
            except OSError:  # The server's socket lies in the temporary folder, which may be full or read-only.
                self._context = multiprocessing.get_context("spawn")
                self._start(self._context)
        self._pipe.recv()  # The imports are done, and do not count against a timeout.
        return self._pipe

    def _start(self, context: Any) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs, _without_main():
            process = context.Process(target=_serve, args=(theirs, dict(os.environ)))
            process.start()
        self._process = process


@contextlib.contextmanager
def _without_main() -> Iterator[None]:
    """multiprocessing would run the caller's script again in each worker, which needs nothing from it."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = type(sys)("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C ends.
    signal.signal(signal.SIGTERM, _interrupt)
    os.environ.update(environment)
    os.dup2(2, 1)  # What user code prints must stay out of --json.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, OSError, KeyboardInterrupt):
        import bridge.batch.preload  # noqa: F401

        pipe.send(None)
        while True:
            function, args, kwargs = pipe.recv()
            answer = function(*args, **kwargs)
            sys.stdout.flush()
            pipe.send(answer)
    os._exit(0)  # Threads that user code left would keep the process alive.


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt


def _end_with_parent() -> None:
    """Runs in a thread of the worker, so that a batch that is killed leaves no process behind."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)
