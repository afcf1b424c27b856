"""Each way in which a player can fail, with a real child process."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bridge.errors import InputError, PlayerError
from bridge.profile.validation import PlayerSettings
from bridge.unity.player.link import Link
from bridge.unity.player.session import open_player
from bridge.unity.simulated.task import BalanceTask
from tests.paths import ROOT
from tests.unity.simulated import faulty
from tests.validate.models import balancing_model
from tests.waiting import eventually

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


@pytest.fixture
def record(tmp_path):
    return tmp_path / "record.json"


@pytest.fixture
def play(tmp_path, record):
    def play(fault, **options):
        arguments = ["--fault", fault, "--record", str(record)]
        with open_player(PlayerSettings(build=faulty.build(tmp_path), player_args=arguments, **options)) as player:
            player.reset()
            return [player.step({}) for _ in range(5)]

    return play


def is_running(pid):
    if os.name == "nt":
        return f" {pid} " in subprocess.check_output(["tasklist", "/FI", f"PID eq {pid}"], text=True)
    try:
        os.kill(pid, 0)
        # In a container, nothing may ever collect an orphan that has died.
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


def assert_gone(record):
    pids = json.loads(record.read_text())["pids"]
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(
    ("fault", "code", "cause", "status"),
    [
        ("exit-at-start", "player-exited", "before it connected", "7"),
        ("exit-in-handshake", "player-exited", "during the handshake", "7"),
        pytest.param("killed", "player-exited", "mid-play", "-9 (SIGKILL)", marks=posix),
        ("quit", "player-quit", "quit by itself", "0"),
        ("api-2", "player-version", "version 2.0.0 .* speaks 1.5.0", "0"),
        ("nan-observation", "player-not-finite", "observations provided had NaN", "0"),
        ("infinite-reward", "player-not-finite", "rewards provided had Infinite", "0"),
        ("garbage", "player-protocol", "cannot be read", "0"),
    ],
)
def test_a_fault_ends_with_its_cause_the_exit_code_and_the_log(play, monkeypatch, fault, code, cause, status):
    monkeypatch.setattr("bridge.unity.player.session._QUIT_SECONDS", 60)
    with pytest.raises(PlayerError, match=cause) as caught:
        play(fault)
    message = str(caught.value)
    assert caught.value.code == code
    assert f"exit code is {status}." in message
    assert faulty.LAST_WORDS in message and "Line 0" not in message


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("never-connect", "did not connect"),
        ("hang-in-handshake", "did not finish the handshake"),
        ("hang-in-reset", "Behavior Type to Default"),
        ("hang-in-step", "did not answer a step"),
    ],
)
def test_a_silent_player_times_out_and_is_stopped_with_its_children(play, record, monkeypatch, fault, cause):
    wait = Link._wait

    def wait_briefly_once_it_hangs(link):
        """However slowly the player starts on a busy machine, only the hang meets the short timeout."""
        eventually(lambda: not link._calls.empty() or record.exists())
        link.timeout = 0.2
        return wait(link)

    monkeypatch.setattr(Link, "_wait", wait_briefly_once_it_hangs)
    with pytest.raises(PlayerError, match=cause) as caught:
        play(fault)
    assert caught.value.code == "player-timeout"
    assert "still running" in str(caught.value) and faulty.LAST_WORDS in str(caught.value)
    assert_gone(record)


def test_a_player_that_will_not_quit_is_stopped(play, record, monkeypatch):
    monkeypatch.setattr("bridge.unity.player.session._QUIT_SECONDS", 0.2)
    assert len(play("linger")) == 5
    assert_gone(record)


@pytest.mark.parametrize(("graphics", "flags"), [(False, ["-nographics", "-batchmode"]), (True, [])])
def test_unitys_usual_arguments_come_before_the_users(play, record, graphics, flags):
    with pytest.raises(PlayerError):
        play("exit-at-start", graphics=graphics)
    arguments = json.loads(record.read_text())["arguments"]
    assert arguments[: len(flags)] == flags
    assert arguments[len(flags) :: 2] == ["--mlagents-port", "-logFile", "--fault", "--record"]
    assert not Path(arguments[len(flags) + 3]).parent.exists()


def test_a_message_over_4_mib_on_an_unknown_side_channel_passes_in_silence(play, capfd):
    assert len(play("large-message")) == 5
    assert capfd.readouterr() == ("", "")


def test_a_file_that_is_no_program_is_bad_input(tmp_path):
    program = tmp_path / ("Game.exe" if sys.platform == "win32" else "Game.x86_64")
    program.write_bytes(b"\x00not a program")
    program.chmod(0o755)
    with pytest.raises(InputError, match="Cannot start"), open_player(PlayerSettings(build=tmp_path)):
        pass


def test_a_port_is_never_shared_and_a_second_player_is_not_started_for_it(play, record):
    first = Link(0, 1)
    try:
        with pytest.raises(PlayerError, match=f"port {first.port}: it is in use"):
            play("exit-at-start", port=first.port)
    finally:
        first.stop()
    assert not record.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has other loopback addresses to try")
def test_the_link_listens_on_one_loopback_address():
    link = Link(0, 1)
    try:
        with socket.socket() as same, socket.socket() as other:
            other.bind(("127.0.0.2", link.port))  # Taken too, if the link listened on every address.
            with pytest.raises(OSError, match="in use"):
                same.bind(("127.0.0.1", link.port))
    finally:
        link.stop()


def test_two_players_run_at_once_each_with_its_own_seed():
    def first_observations(seed):
        with open_player(PlayerSettings(build="simulated", seed=seed)) as player:
            both_connected.wait(60)
            return player.reset()["3DBall?team=0"].observations[0]

    both_connected = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        for seed, found in enumerate(pool.map(first_observations, range(2))):
            assert (found == BalanceTask(seed=seed).observe()).all()


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_no_hung_player_outlives_the_command(tmp_path, record, name, status):
    # A shell's background job starts with Ctrl-C ignored.
    start = "import signal, bridge.cli; signal.signal(2, signal.default_int_handler); bridge.cli.main()"
    command = [sys.executable, "-c", start, "validate", balancing_model(tmp_path / "a.onnx"), "--build"]
    command += [faulty.build(tmp_path), *(f"--player-arg={x}" for x in ("--fault", "hang-in-step", "--record", record))]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as ours:
        try:
            eventually(record.exists)
            ours.send_signal(getattr(signal, name))
            _, errors = ours.communicate(timeout=60)
        finally:
            ours.kill()
    assert ours.returncode == status and b"Traceback" not in errors
    assert_gone(record)


@pytest.mark.parametrize(("library", "cause"), [("GameAssembly.so", "built with IL2CPP"), ("Other.so", "native gRPC")])
def test_a_player_that_logs_that_it_cannot_connect_is_not_waited_for(play, tmp_path, library, cause):
    (tmp_path / library).touch()
    with pytest.raises(PlayerError, match=f"Couldn't connect to trainer on port 1.*{cause}") as caught:
        play("give-up", timeout=600)
    assert caught.value.code == "player-cannot-connect"


def test_that_line_in_the_log_of_an_earlier_run_is_not_believed(tmp_path):
    (log := tmp_path / "run.log").write_text("Couldn't connect to trainer on port 1.")
    with open_player(PlayerSettings(build="simulated", player_args=["-logFile", log])) as player:
        assert player.reset()
