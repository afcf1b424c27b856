"""The gRPC server that a player dials. It takes the place of mlagents-envs' own, which listens on every interface
without authentication, refuses messages over 4 MiB, and waits for ever if the player dies during the handshake.
"""

import queue
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bridge.errors import PlayerError
from bridge.unity.player import envs

import grpc  # isort: skip  (envs quietens it first)

LOOPBACK = "127.0.0.1"
MAX_MESSAGE_BYTES = 1 << 30
_POLL_SECONDS = 0.1
# How far a player has come, by the number of its calls so far.
_STAGES = {0: "before it connected", 1: "during the handshake", 2: "before any agent had reported"}
_FAREWELL: bytes = envs.UnityMessageProto(header={"status": envs.STATUS_CLOSED}).SerializeToString()


class Link:
    """Python serves and Unity calls: each call brings observations, and its answer carries the next actions.

    `initialize`, `exchange` and `close` are what `UnityEnvironment` asks of a communicator. `option` spells the
    name of a setting for messages.
    """

    def __init__(self, port: int, timeout: float, option: Callable[[str], str] = str) -> None:
        self._option = option
        self.timeout = timeout
        self.has_exited: Callable[[], bool] = lambda: False
        # Called while no player has connected. It raises if waiting is known to be in vain.
        self.check_connecting: Callable[[], None] = lambda: None
        self.greeting: Any = None
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._received = 0
        self._workers = ThreadPoolExecutor(2, "player-link")
        handlers = {envs.METHOD: grpc.unary_unary_rpc_method_handler(self._serve)}
        self._server = grpc.server(
            self._workers,
            [grpc.method_handlers_generic_handler(envs.SERVICE, handlers)],
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)],
        )
        try:
            self.port: int = self._server.add_insecure_port(f"{LOOPBACK}:{port}")
        except RuntimeError as error:
            raise PlayerError(
                f"Cannot listen on port {port}: it is in use. Stop the trainer or validation that holds it, "
                f"or choose another with {option('port')}.",
                code="port-in-use",
            ) from error
        self._server.start()

    def initialize(self, inputs: Any, poll_callback: object = None) -> Any:
        """The handshake. Returns the player's first message, whose name and versions stay in `greeting`."""
        greeting = self.receive()
        self.greeting = greeting.rl_initialization_output
        self.exchange(inputs)
        return greeting

    def exchange(self, inputs: Any, poll_callback: object = None) -> Any:
        """Answer the player's call, and wait for its next one."""
        self.send(inputs)
        return self.receive()

    def send(self, inputs: Any) -> None:
        """Answer the player's call, without waiting for its next one."""
        message = envs.UnityMessageProto(header={"status": envs.STATUS_OPEN}, unity_input=inputs)
        self._answers.put(message.SerializeToString())

    def close(self) -> None:
        """Ask the player to quit: this answers the call that waits, and every later one."""
        self._answers.put(_FAREWELL)

    def stop(self) -> None:
        """Ask the player to quit, and free the port."""
        self.close()
        self._server.stop(_POLL_SECONDS).wait()
        self._workers.shutdown()

    def _serve(self, call: bytes, context: object) -> bytes:
        self._calls.put(call)
        answer = self._answers.get()
        if answer is _FAREWELL:  # Left for the next call, or Python would wait for this thread at exit.
            self._answers.put(answer)
        return answer

    def receive(self) -> Any:
        """Wait for the player's next call, and return what it brings."""
        message = envs.UnityMessageProto.FromString(self._wait())
        if message.header.status != envs.STATUS_OPEN:
            raise PlayerError(
                "The player quit by itself before the episodes were over. Look for Application.Quit in the game; "
                "in the Editor, stay in Play mode.",
                code="player-quit",
            )
        self._received += 1
        return message.unity_output

    def _wait(self) -> bytes:
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return self._calls.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                pass
            if self._received == 0:
                self.check_connecting()
            if self.has_exited():
                stage = _STAGES.get(self._received, "in mid-play")
                raise PlayerError(f"The player exited {stage}.", code="player-exited")
            if time.monotonic() >= deadline:
                raise PlayerError(self._timeout_message(), code="player-timeout")

    def _timeout_message(self) -> str:
        if self._received == 0:
            cause = f"did not connect to port {self.port}"
            advice = (
                "Check that its first scene holds an ML-Agents Agent and needs no click to start; "
                "in the Editor, press Play."
            )
        elif self._received == 1:
            cause = "connected, but did not finish the handshake"
            advice = "It seems to hang at start."
        elif self._received == 2:
            cause = "connected, but no agent asked for a decision"
            advice = (
                "Set Behavior Type to Default (InferenceOnly and HeuristicOnly agents report nothing), "
                "and give the agent a Decision Requester."
            )
        else:
            cause = "did not answer a step"
            advice = "It hangs, is paused, or has no agent left that asks for decisions."
        return (
            f"Timed out: the player {cause} within {self.timeout:g} s. {advice} If it is only slow, raise "
            f"{self._option('timeout')}."
        )
