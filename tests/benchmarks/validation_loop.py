"""Steps a second of `validate`, and of a bare mlagents-envs loop, against the simulated player.

The bare loop runs no model and keeps no score: it is the stock `UnityEnvironment`, with its own server and decoding,
and one matrix product to keep the balls up, so that the player has the same work. Only its listening address is
changed, from every interface to loopback. Start-up is left out of both.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bridge.unity import simulated
from bridge.unity.player import envs
from bridge.unity.player.process import launch
from bridge.validate import validate
from tests.validate.models import BALANCING

# Many short rounds in turn, so that a change in the machine's load meets both loops alike.
EPISODES = 36
ROUNDS = 9


def measure(model: Path, clock: Callable[[], float] = time.perf_counter) -> tuple[float, float]:
    """Ours and the bare loop's, each the median of its rounds. `model` plays the balancing task."""
    ours, bare = [], []
    for _ in range(ROUNDS):
        steps, seconds = _ours(model, clock)
        ours.append(steps / seconds)
        bare.append(steps / bare_seconds(steps, clock))
    return statistics.median(ours), statistics.median(bare)


def _ours(model: Path, clock: Callable[[], float]) -> tuple[int, float]:
    # Progress is first reported before the first step, and last when the last episode has ended.
    times: list[float] = []
    result = validate(model, simulated.BUILD, episodes=EPISODES, progress=lambda done, total: times.append(clock()))
    if not result.ok:
        raise RuntimeError(result.findings)
    return result.steps, times[-1] - times[0]


def bare_seconds(steps: int, clock: Callable[[], float], player_args: Sequence[str] = ()) -> float:
    import grpc
    from mlagents_envs import rpc_communicator as stock
    from mlagents_envs.base_env import ActionTuple

    class Communicator(stock.RpcCommunicator):
        def create_server(self):
            self.server = grpc.server(ThreadPoolExecutor(max_workers=10))
            self.unity_to_external = stock.UnityToExternalServicerImplementation()
            stock.add_UnityToExternalProtoServicer_to_server(self.unity_to_external, self.server)
            self.port = self.server.add_insecure_port("127.0.0.1:0")
            self.server.start()
            self.is_open = True

    communicator = Communicator()

    class Environment(envs.StockEnvironment):
        def _get_communicator(self, *arguments):
            return communicator

    with launch(simulated.command(), player_args, port=communicator.port, graphics=False):
        try:
            environment = Environment()
            environment.reset()
            (name,) = environment.behavior_specs
            start = clock()
            for _ in range(steps):
                deciding, _ = environment.get_steps(name)
                environment.set_actions(name, ActionTuple(deciding.obs[0] @ BALANCING))
                environment.step()
            return clock() - start
        finally:
            communicator.close()


if __name__ == "__main__":
    for label, clock in (("elapsed time", time.perf_counter), ("Python-side CPU time", time.process_time)):
        ours, bare = measure(Path(sys.argv[1]), clock)
        print(f"By {label}: validate {ours:.0f} steps/s, bare loop {bare:.0f} steps/s, ratio {ours / bare:.2f}")
