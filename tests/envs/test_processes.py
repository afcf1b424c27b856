"""A simulated player that fails says why, and none outlives its environment."""

import gc
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.envs import make_parallel, make_vector
from tests.command import ENVIRONMENT
from tests.unity.simulated import faulty

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
MARK = "--mark-of-this-test"


def players(mark):
    """The ids of the running processes that were given `mark` as an argument."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            arguments = file.read_bytes().split(b"\0")
        except OSError:
            continue
        if str(mark).encode() in arguments and b"--mlagents-port" in arguments:
            found.append(int(file.parent.name))
    return found


def test_one_player_that_dies_is_reported_and_ends_the_others(tmp_path):
    env = make_vector("simulated", players=2, player_args=[MARK, tmp_path])
    env.reset()
    _, second = players(tmp_path)
    os.kill(second, signal.SIGKILL)
    with pytest.raises(bridge.PlayerError, match=r"exited in mid-play(.|\n)*SIGKILL") as raised:
        env.step(np.zeros((24, 2)))
    assert str(raised.value).count("exit code") == 1
    assert players(tmp_path) == []
    with pytest.raises(bridge.InputError, match="closed, or its player has failed"):
        env.step(np.zeros((24, 2)))
    env.close()


def test_a_player_that_hangs_is_reported_and_ended(tmp_path):
    arguments = ["--fault", "hang-in-step", "--record", tmp_path / "record.json", MARK, tmp_path]
    env = make_parallel(faulty.build(tmp_path), player_args=arguments)
    env._player._player.link.timeout = 0.5  # Starting may take longer on a busy machine.
    env.reset()
    with pytest.raises(bridge.PlayerError, match=rf"did not answer a step(.|\n)*{faulty.LAST_WORDS}"):
        for _ in range(9):
            env.step(dict.fromkeys(env.agents, (0, 0)))
    assert json.loads((tmp_path / "record.json").read_text())["pids"]
    assert players(tmp_path) == []


@pytest.mark.parametrize("how", ["close", "drop"])
def test_closing_or_dropping_an_environment_ends_its_player(tmp_path, how):
    env = make_vector("simulated", player_args=[MARK, tmp_path])
    assert len(players(tmp_path)) == 1
    if how == "close":
        env.close()
    else:
        del env
        gc.collect()
    assert players(tmp_path) == []


def test_another_thread_may_close_an_environment_and_the_users_signal_handler_stays(tmp_path):
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        env = make_vector("simulated", player_args=[MARK, tmp_path])
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        env.reset(seed=1)  # This ends the player, and starts another.
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
        with ThreadPoolExecutor(1) as pool:
            pool.submit(env.close).result()
        assert players(tmp_path) == []
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def test_ending_a_player_does_not_wait_for_a_forked_worker():
    script = (
        "import multiprocessing, time; from bridge.unity.player.process import launch\n"
        "worker = multiprocessing.get_context('fork').Process(target=time.sleep, args=(60,), daemon=True)\n"
        f"with launch({faulty.SLEEP!r}, [], port=None, graphics=True) as player: worker.start()\n"
        "print(player.has_exited(), worker.is_alive())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT).split() == [b"True", b"True"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise ValueError", 1),
        ("print(flush=True); time.sleep(60)", -signal.SIGINT),
        ("print(flush=True)\nwhile True: env.step(env.action_space.sample())", -signal.SIGINT),
    ],
    ids=["an exception", "Ctrl-C between steps", "Ctrl-C in a step"],
)
def test_a_script_that_never_closes_still_exits_and_leaves_no_player(tmp_path, ending, status):
    script = (
        "import signal, time, bridge.envs; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"env = bridge.envs.make_vector('simulated', player_args=[{MARK!r}, {str(tmp_path)!r}]); env.reset()\n{ending}"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], env=ENVIRONMENT, **pipes) as process:
        try:
            if process.stdout.readline():
                assert len(players(tmp_path)) == 1
                process.send_signal(signal.SIGINT)
            assert process.wait(30) == status
        finally:
            process.kill()
    assert players(tmp_path) == []
