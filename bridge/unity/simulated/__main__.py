"""`python -m bridge.unity.simulated --mlagents-port N`: the simulated player as a program."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from bridge.unity.probe import PROBE_FLAG
from bridge.unity.shipped import SHIPPED_FLAG
from bridge.unity.simulated import PLAYER_NAME
from bridge.unity.simulated.client import Client
from bridge.unity.simulated.game import BalanceGame
from bridge.unity.simulated.responder import Responder
from bridge.unity.simulated.task import AGENTS


def main(connect: Callable[[int], Client] = Client) -> None:
    import grpc

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--mlagents-port", type=int, default=5004, help="Where Python listens, on loopback.")
    parser.add_argument(PROBE_FLAG, dest="probe", action="store_true", help="Answer the probe, using onnxruntime.")
    parser.add_argument("--no-probe", action="store_true", help="Play a build that lacks the probe.")
    parser.add_argument("--engine-error", type=float, default=0.0, help="Add this to every answer of the probe.")
    parser.add_argument(SHIPPED_FLAG, dest="job", type=Path, help="Run the model of this job, and record demos.")
    parser.add_argument(
        "--decision-period", type=int, help="Steps between decisions: 5 for a job, as in Unity, else 1."
    )
    parser.add_argument("--decide-at-start", action="store_true", help="Ask for a decision when an episode begins.")
    parser.add_argument("--agents", type=int, default=AGENTS, help="How many platforms there are, when connected.")
    arguments, _ = parser.parse_known_args()  # Like Unity, it ignores what it does not know.
    probe = None
    if arguments.probe and not arguments.no_probe:
        probe = Responder(error=arguments.engine_error)
    sys.stdout.write(f"This is the {PLAYER_NAME}, not Unity.\n")
    sys.stdout.flush()
    if arguments.job:
        from bridge.unity.simulated.shipped import ShippedGame  # It imports onnxruntime.

        period = max(1, arguments.decision_period or 5)
        ShippedGame(arguments.job, decision_period=period, decides_at_start=arguments.decide_at_start).play()
        return
    decides_late = (arguments.decision_period or 1) > 1 and not arguments.decide_at_start
    game = BalanceGame(arguments.agents, decides_late=decides_late)
    try:
        connect(arguments.mlagents_port).play(game, probe)
    except grpc.RpcError as error:
        sys.exit(f"No link to Python on port {arguments.mlagents_port}: {error.details()}")


if __name__ == "__main__":
    main()
