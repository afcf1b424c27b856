"""A batch converts again whenever anything that decided a model, or its score, has changed."""

import json
import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import bridge
from bridge.batch import make_plan, state
from bridge.batch.run import run_plan
from bridge.batch.steps import run_in_command
from bridge.convert import pipeline
from bridge.files.opened import watch_user_code
from bridge.files.tracking import Dependencies
from tests.paths import CASES
from tests.sweeps import PPO, rllib_variant

BALL = CASES / "rllib_new261_ppo_ball/checkpoint_000000"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as threads:
        yield threads


def write(path, text="1"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def used_by(code):
    write("agent.py", f"import glob, os, pathlib, sys, subprocess, threading, numpy, torch\n{code}")
    seen = Dependencies()
    with watch_user_code(seen):
        runpy.run_path(str(Path("agent.py").absolute()))
    return seen


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("open('data/' + 'a.txt').read()", "data/a.txt"),
        ("numpy.loadtxt(pathlib.Path('data', 'a.txt'))", "data/a.txt"),
        ("t = threading.Thread(target=numpy.loadtxt, args=['data/a.txt']); t.start(); t.join()", "data/a.txt"),
        ("torch.jit.load('data/' + 'part.pt')", "data/part.pt"),
        ("os.path.exists('data/new.txt')", "data/new.txt"),
        ("try: open('data/new')\nexcept OSError: pass", "data/new"),
        ("glob.glob('data/*')", "data/new.txt"),
        ("sys.path.insert(0, '.')\ntry: import extra\nexcept ImportError: sys.path.pop(0)", "extra.py"),
    ],
)
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_what_user_code_reads_or_looks_for_is_watched(code, changed):
    write("data/a.txt")
    torch.jit.trace(torch.nn.ReLU(), torch.zeros(1)).save("data/part.pt")
    seen = used_by(code)
    write("unrelated.txt")
    assert seen.complete and seen.unchanged()
    write(changed, "2")
    assert not seen.unchanged()


def test_what_user_code_writes_is_no_input_and_another_program_cannot_be_watched():
    seen = used_by("with open('log.txt', 'a') as file: file.write('x')")
    write("log.txt", "more")
    assert seen.unchanged()
    assert not used_by("subprocess.run([sys.executable, '-S', '-c', ''])").complete


def test_a_batch_watches_a_factorys_files_under_any_folder_name():
    factory = """
import pathlib, torch, sizes
def make():
    activation = getattr(torch.nn, pathlib.Path(__file__).with_name("activation").read_text())
    return torch.nn.Sequential(torch.nn.Linear(4, sizes.ACTIONS), activation())
"""
    for name, text in {"net.py": factory, "sizes.py": "ACTIONS = 2", "activation": "ReLU"}.items():
        write(f"unity-packages/{name}", text)
    torch.save(torch.nn.Sequential(torch.nn.Linear(4, 2)).state_dict(), "net.pt")
    source = {"checkpoint": "net.pt", "factory": "unity-packages/net.py:make", "outputs": "actions"}
    plan = make_plan([{"source": source, "observations": [{"shape": [4]}]}], "unity-packages")
    assert run_plan(plan)[0].ok
    for name, text in {"sizes.py": "ACTIONS = 3", "activation": "Tanh"}.items():
        assert state.unchanged_result(plan.entries[0])
        before = Path("unity-packages", name).read_text()
        write(f"unity-packages/{name}", text)
        assert not state.unchanged_result(plan.entries[0])
        write(f"unity-packages/{name}", before)


@pytest.mark.skipif(os.name == "nt", reason="the builds are for Linux")
@pytest.mark.parametrize("build", ["Timers/Game_v1.2", "Timers/Game_v1.2.x86_64", "Timers", "link"])
@pytest.mark.parametrize("changed", ["Game_v1.2.x86_64", "Game_v1.2_Data/Managed/Game.dll", "GameAssembly.so"])
def test_a_new_build_is_noticed_however_it_is_named(build, changed, monkeypatch):
    monkeypatch.setattr("bridge.unity.player.builds.find_program.__defaults__", ("linux",))
    for name in ("Game_v1.2.x86_64", "Game_v1.2_Data/Managed/Game.dll", "GameAssembly.so"):
        write(f"Timers/{name}")
    Path("Timers/Game_v1.2.x86_64").chmod(0o755)
    Path("link").symlink_to("Timers/Game_v1.2.x86_64")
    (job,) = make_plan([PPO], "out/", validate={"build": build}).entries
    before = state.request_digest(job)
    write("Timers/Game_v1.2_Data/ML-Agents/Timers/Scene_timers.json")
    assert state.request_digest(job) == before
    write(f"Timers/{changed}", "22")
    assert state.request_digest(job) != before


@pytest.mark.parametrize(("demo", "changed"), [("demos/a.demo", "a.demo"), ("demos", "a.demo"), ("demos", "b.demo")])
def test_a_changed_demo_is_noticed(demo, changed):
    write("demos/a.demo")
    (job,) = make_plan([PPO], "out/", validate={"demo": demo}).entries
    before = state.request_digest(job)
    write(f"demos/{changed}", "22")
    assert state.request_digest(job) != before


def test_a_score_from_the_editor_is_never_reused():
    (job,) = make_plan([PPO], "out/", validate={"editor": True}).entries
    state.save_record(job, state.request_digest(job), bridge.ConversionResult(input=""), Dependencies())
    assert not Path("out").exists()


def test_a_recording_counts(executor):
    shutil.copy(PPO.with_name("reference.npz"), "episode.npz")
    plan = make_plan([PPO], "out/", recording="episode.npz")
    assert [run_plan(plan, executor=executor)[0].skipped for _ in range(2)] == [False, True]
    np.savez("episode.npz", **{name: values[:-1] for name, values in np.load(PPO.with_name("reference.npz")).items()})
    assert not state.unchanged_result(plan.entries[0])


def test_any_edited_value_of_a_record_only_means_converting_again(executor):
    plan = make_plan([PPO], "out/")
    run_plan(plan, executor=executor)
    path = Path("out", state.FOLDER, "model.onnx.json")
    record = json.loads(path.read_text())
    edits = [record | {"result": record["result"] | {key: 7}} for key in record["result"]]
    edits += [record | {"searches": []}, record | {"files": {"/dev/zero": "", **record["files"]}, "checksum": None}]
    for edited in [*edits, [], None]:
        path.write_text(json.dumps(edited))
        assert state.unchanged_result(plan.entries[0]) is None
    path.write_text(json.dumps(record, indent=2))
    assert state.unchanged_result(plan.entries[0]).skipped


@pytest.mark.parametrize("when", ["after planning", "alone", "before reading", "after reading"])
def test_a_model_is_named_for_the_checkpoint_that_it_holds(when, executor, monkeypatch):
    rllib_variant(Path("trial/checkpoint_000001"), 1, BALL)
    write("trial/progress.csv")
    plan = make_plan(["trial"], "out/{step}.onnx")

    def train(then=None):
        def step(*arguments, **options):
            if not Path("trial/checkpoint_000002").exists():
                rllib_variant(Path("trial/checkpoint_000002"), 2, BALL)
            return then and then(*arguments, **options)

        return step

    if when.endswith("reading"):
        name = "assemble" if when == "before reading" else "export"
        monkeypatch.setattr(pipeline, name, train(getattr(pipeline, name)))
    else:
        train()()
    if when == "alone":
        result = run_in_command(plan.entries[0], verbose=False)
    else:
        (result,) = run_plan(plan, executor=executor)
    (written,) = Path("out").glob("*.onnx")
    assert (result.ok, result.output, str(result.step)) == (True, str(written), written.stem)
    bridge.convert(f"trial/checkpoint_00000{written.stem}", "alone.onnx")
    assert written.read_bytes() == Path("alone.onnx").read_bytes()


def test_a_wrappers_statistics_count(executor):
    np.savez("statistics.npz", mean=np.zeros(8), var=np.ones(8))
    normalize = {"file": "statistics.npz", "mean": "mean", "var": "var", "epsilon": 1e-8}
    plan = make_plan([PPO], "out/", wrappers=[{"normalize": normalize}])
    assert [run_plan(plan, executor=executor)[0].skipped for _ in range(2)] == [False, True]
    np.savez("statistics.npz", mean=np.ones(8), var=np.ones(8))
    assert not state.unchanged_result(plan.entries[0])


@pytest.mark.parametrize("as_array", [np.array, torch.tensor])
def test_every_value_of_an_array_for_a_factory_counts(as_array):
    def request(values):
        source = {"checkpoint": PPO, "factory": "net.py:make", "kwargs": {"mean": as_array(values)}}
        return state.request_digest(make_plan([{"source": source}], "out/").entries[0])

    assert request([0.0] * 2001) != request([0.0] * 1000 + [1.0] + [0.0] * 1000)
    assert request([0.5]) != request([0.500001])
