"""Batches on real worker processes."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import bridge
from bridge.batch import state, worker
from tests.command import COMMAND, ENVIRONMENT, imported_by, run_json
from tests.paths import CASES
from tests.sweeps import sb3_variant
from tests.waiting import eventually

FACTORY = """
import os, pathlib, time, torch
def good(): return torch.nn.Linear(4, 2)
def raises(): raise ValueError("no such layer")
def exits(): raise SystemExit(0)
def crashes(): os.abort()
def poisons():
    torch.tanh = None
    print("chatter")
    return 1 / 0
def hangs():
    pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
    time.sleep(600)
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [sb3_variant(tmp_path / f"runs/m{seed}.zip", seed) for seed in range(3)]


def coded(folder, *names):
    """Batch entries whose networks come from user code."""
    import torch

    (folder / "net.py").write_text(FACTORY)
    torch.save(torch.nn.Linear(4, 2).state_dict(), folder / "net.pt")
    source = {"checkpoint": "net.pt", "outputs": "actions"}
    return [
        {
            "source": source | {"factory": f"net.py:{name}"},
            "observations": [{"shape": [4]}],
            "output": f"out/{name}.onnx",
        }
        for name in names
    ]


def write_batch(folder, models):
    (folder / "batch.yaml").write_text(json.dumps({"defaults": {"output": "out"}, "models": models}))
    return folder / "batch.yaml"


def converted(*arguments, **options):
    results = bridge.convert_many(*arguments, **options)
    assert [result.findings for result in results if not result.ok] == []
    return [Path(result.output).stem for result in results if not result.skipped]


def test_a_batch_writes_what_single_conversions_write(sweep, tmp_path):
    assert converted("runs", "out", jobs=2, timeout=float("inf")) == ["m0", "m1", "m2"]
    for path in sweep:
        bridge.convert(path, "alone.onnx")
        assert (tmp_path / f"out/{path.stem}.onnx").read_bytes() == (tmp_path / "alone.onnx").read_bytes()
    assert len({path.read_bytes() for path in tmp_path.glob("out/*.onnx")}) == 3


def test_on_macos_workers_are_spawned_and_a_crash_costs_one_model(sweep, tmp_path, monkeypatch):
    stand_in = types.ModuleType("sys")
    vars(stand_in).update(vars(sys), platform="darwin")
    monkeypatch.setattr(worker, "sys", stand_in)
    with mock.patch.object(multiprocessing, "get_context", wraps=multiprocessing.get_context) as get_context:
        results = bridge.convert_many(write_batch(tmp_path, [*coded(tmp_path, "crashes"), "runs/*.zip"]), jobs=1)
    assert [result.ok for result in results] == [False, True, True, True]
    get_context.assert_called_once_with("spawn")


def test_only_what_has_changed_is_converted_again(sweep, tmp_path, monkeypatch):
    first = bridge.convert_many("runs", "runs/out")
    again = bridge.convert_many("runs", "runs/out")
    assert [vars(result) for result in again] == [vars(result) | {"skipped": True} for result in first]

    stamp = sweep[0].stat()
    sb3_variant(sweep[0], 99)
    os.utime(sweep[0], ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    os.utime(sweep[1])
    sb3_variant(tmp_path / "runs/m3.zip", 3)
    assert converted("runs", "runs/out") == ["m0", "m3"]

    (tmp_path / "runs/out/m0.onnx").unlink()
    shutil.copy(tmp_path / "runs/out/m3.onnx", tmp_path / "runs/out/m1.onnx")
    (tmp_path / "runs/out" / state.FOLDER / "m2.onnx.json").write_text('{"format": 1')
    assert converted("runs", "runs/out") == ["m0", "m1", "m2"]

    assert len(converted("runs", "runs/out", force=True)) == 4
    assert len(converted("runs", "runs/out", target="3.0.0")) == 4
    monkeypatch.setattr(state, "__version__", "99")
    assert len(converted("runs", "runs/out", target="3.0.0")) == 4


def test_a_statistics_file_counts_as_part_of_the_checkpoint(tmp_path):
    shutil.copytree(CASES / "sb3_ppo_vecnormalize", tmp_path / "run")
    assert converted(tmp_path / "run/*.zip", tmp_path / "out") == ["model"]
    (statistics,) = tmp_path.glob("run/*.pkl")
    statistics.write_bytes(statistics.read_bytes()[:100])
    assert not bridge.convert_many(tmp_path / "run/*.zip", tmp_path / "out")[0].ok


def test_edited_user_code_is_converted_again(tmp_path):
    batch = write_batch(tmp_path, coded(tmp_path, "good"))
    (tmp_path / "net.py").write_text("from layers import good")
    (tmp_path / "layers.py").write_text(FACTORY)
    assert (converted(batch), converted(batch)) == (["good"], [])
    (tmp_path / "layers.py").write_text(FACTORY + "# edited")
    assert converted(batch) == ["good"]


@pytest.mark.parametrize(
    "edit",
    [
        {"mean_reward": "high"},
        {"step": [1]},
        {"behavior": None},
        {"findings": [{"code": "x", "severity": "fatal", "message": "m"}]},
        {"findings": [{"code": "x", "severity": "error", "message": "m"}]},
    ],
)
def test_an_edited_record_only_means_converting_again(sweep, tmp_path, edit):
    with ThreadPoolExecutor(1) as executor:
        assert [converted("runs/m0*", "out", executor=executor) for _ in range(2)] == [["m0"], []]
        path = tmp_path / "out" / state.FOLDER / "m0.onnx.json"
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"result": record["result"] | edit}))
        assert converted("runs/m0*", "out", executor=executor) == ["m0"]


def test_a_batch_takes_the_keywords_and_mappings_that_convert_takes(sweep, tmp_path):
    inputs = [sweep[0], {"source": {"checkpoint": "runs/m[12].zip"}}]
    with ThreadPoolExecutor(1) as executor:
        assert converted(inputs, "out", executor=executor) == ["m0", "m1", "m2"]
        assert converted(inputs, "out", executor=executor, deterministic=True) == ["m0", "m1", "m2"]
    bridge.convert(sweep[1], "alone.onnx", deterministic=True)
    assert (tmp_path / "out/m1.onnx").read_bytes() == (tmp_path / "alone.onnx").read_bytes()
    (result,) = bridge.convert_many(sweep[0], determinstic=True)
    assert "Did you mean deterministic?" in result.findings[0].message
    with pytest.raises(bridge.InputError, match=r"use bridge\.convert"):
        bridge.convert_many(object())


def test_no_failure_crash_or_hang_spoils_the_rest(sweep, tmp_path):
    sweep[1].write_bytes(sweep[1].read_bytes()[:999])
    write_batch(tmp_path, [*coded(tmp_path, "raises", "exits", "crashes", "poisons", "hangs", "good"), "runs/*.zip"])
    status, printed = run_json("convert", "batch.yaml", "--timeout", 10, "--jobs", 2)
    errors = [[f["code"] for f in result["findings"] if f["severity"] == "error"] for result in printed["results"]]
    failed = ["user-code-failed"]
    crashed, late = ["conversion-crashed"], ["conversion-timeout"]
    assert errors == [failed, failed, crashed, failed, late, [], [], ["damaged-file"], []]
    assert status == 2
    assert sorted(path.name for path in tmp_path.glob("out/*.onnx")) == ["good.onnx", "m0.onnx", "m2.onnx"]


def test_an_unchanged_batch_imports_no_torch(sweep):
    converted("runs", "out")
    assert not imported_by("convert", "runs", "-o", "out") & {"torch", "onnx", "onnxruntime", "numpy"}


@pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_batch_leaves_whole_files_and_no_process_and_goes_on_later(sweep, tmp_path, how):
    write_batch(tmp_path, ["runs/m0.zip", *coded(tmp_path, "hangs"), "runs/m1.zip"])
    command = [*COMMAND, "convert", "batch.yaml", "--jobs", "1"]
    # A shell's background job, as these tests may be, would pass on that it ignores Ctrl-C.
    apart = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, **apart) as process:
        eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if how == "SIGINT" else os.kill)(process.pid, getattr(signal, how))
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode not in (0, 1, 2)
    status = Path(f"/proc/{(tmp_path / 'pid').read_text()}/status")
    eventually(lambda: not status.exists() or "zombie" in status.read_text())
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [state.FOLDER, "m0.onnx"]

    (tmp_path / "out/.m1.onnx.0123abcd.tmp").write_text("half a model")
    assert converted(write_batch(tmp_path, ["runs/m0.zip", "runs/m1.zip"]).name) == ["m1"]
    assert not list(tmp_path.glob("out/.*.tmp"))


@pytest.mark.parametrize(
    "make", [lambda: ThreadPoolExecutor(2), lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))]
)
def test_any_executor_can_run_a_batch(sweep, tmp_path, make):
    batch = write_batch(tmp_path, [*coded(tmp_path, "crashes"), "runs/*.zip"])
    with make() as executor:
        results = bridge.convert_many(batch, executor=executor)
        assert executor.submit(abs, -1).result() == 1
    assert [result.ok for result in results] == [False, True, True, True]
    assert [result.skipped for result in bridge.convert_many(batch)] == [False, True, True, True]


def test_an_executor_that_is_shut_down_fails_every_model(sweep):
    with ThreadPoolExecutor(1) as executor:
        pass
    assert {result.findings[0].code for result in bridge.convert_many("runs", "out", executor=executor)} == {
        "conversion-crashed"
    }


@pytest.mark.parametrize("file", ["packages-lock.json", "ml-agents/package.json"])
def test_a_package_list_that_appears_in_the_target_is_noticed(sweep, tmp_path, file):
    (tmp_path / "Game/Packages/ml-agents").mkdir(parents=True)
    name = "com.unity.ml-agents"
    (tmp_path / "Game/Packages/manifest.json").write_text(json.dumps({"dependencies": {name: "3.0.0"}}))
    assert [converted("runs/m0*", "out", target="Game") for _ in range(2)] == [["m0"], []]
    package = {"name": name, "version": "4.0.0", "dependencies": {"com.unity.sentis": {"version": "2.1.3"}}}
    (tmp_path / "Game/Packages" / file).write_text(json.dumps(package))
    assert converted("runs/m0*", "out", target="Game") == ["m0"]


def test_the_python_api_refuses_what_it_cannot_do(sweep):
    for option in ({"jobs": -1}, {"timeout": 0}):
        with pytest.raises(bridge.InputError, match="above 0"):
            bridge.convert_many("runs", **option)
    with pytest.raises(bridge.InputError, match="convert_many"):
        bridge.convert(sweep[0], policy="all")


def test_an_executor_that_drops_its_queue_fails_only_those_models(sweep):
    with ThreadPoolExecutor(1) as executor:
        busy = threading.Event()
        executor.submit(busy.wait, 60)

        def drop(done, total):
            executor.shutdown(wait=False, cancel_futures=True)
            busy.set()

        results = bridge.convert_many(["runs", "missing/*"], "out", executor=executor, progress=drop)
    assert [result.findings[0].code for result in results] == ["conversion-crashed"] * 3 + ["missing-file"]
