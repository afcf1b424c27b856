"""Small files that ask for much, and disks that take nothing, each in a process with its resources capped."""

import errno
import gzip
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import torch
from onnx import helper

import bridge
from bridge.checkpoints.archives import MAX_MEMBERS
from bridge.errors import BridgeError
from tests.command import COMMAND, ENVIRONMENT, run
from tests.nested import rewritten, zipped
from tests.paths import CASES

MODEL = CASES / "sb3_td3/model.zip"
needs_caps = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")

CAPPED = """
import json, pathlib, resource, sys
import bridge.convert.pipeline, torch
from bridge.builder.discrete import DiscreteSelector
from bridge.policy import Discrete, Input, Policy
from bridge.policy.frames import stack_frames
from bridge.policy.layers import Conv
from bridge.policy.steps import OneHot
from bridge.unity.assets import read_behaviors

torch.set_num_threads(1)
readers = dict.fromkeys((".prefab", ".demo"), read_behaviors)
paths = pathlib.Path(sys.argv[1]).iterdir()
jobs = {path.name: lambda path=path: readers.get(path.suffix, bridge.build)(path) for path in paths}
jobs["flattened"] = lambda: DiscreteSelector(Discrete((100_000,)), [(2, 50_000)])
jobs["one-hot"] = lambda: OneHot([2] * 100_000)
jobs["channels"] = lambda: Conv(torch.ones(10_000, 1, 1, 1), None, 1)(torch.ones(2, 1, 1000, 1000))
jobs["frames"] = lambda: stack_frames(Policy(inputs=(Input((10**6,)),), network=None, heads=()), 10**6)
memory = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (1 << 30)
seconds = int(resource.getrusage(resource.RUSAGE_SELF).ru_utime) + 30
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for name, job in jobs.items():
    try:
        job()
    except bridge.InputError as error:
        print(json.dumps([name, "memory" if isinstance(error.__cause__, MemoryError) else error.code]))
"""


def sb3_with(part, data):
    return rewritten("", MODEL.read_bytes(), lambda label, own: data if label.endswith(part) else own)


def with_space(space):
    return sb3_with(":observation_space", pickle.dumps(space))


def with_weights(weights):
    torch.save(weights, file := io.BytesIO())
    with zipfile.ZipFile(MODEL) as model:
        return zipped({"data": model.read("data"), "policy.pth": file.getvalue()})


def onnx_with(width, doublings):
    """Each of its functions calls the one before it twice."""
    opsets, call = [helper.make_opsetid("", 15), helper.make_opsetid("own", 1)], {"op_type": "Tanh"}
    functions = []
    for name in (f"f{level}" for level in range(doublings)):
        nodes = [helper.make_node(inputs=[a], outputs=[b], **call) for a, b in ("xm", "my")]
        functions.append(helper.make_function("own", name, ["x"], ["y"], nodes, opsets))
        call = {"op_type": name, "domain": "own"}
    ports = [[helper.make_tensor_value_info(name, 1, [1, width])] for name in ("obs_0", "action")]
    graph = helper.make_graph([helper.make_node(inputs=["obs_0"], outputs=["action"], **call)], "graph", *ports)
    return helper.make_model(graph, functions=functions, opset_imports=opsets, ir_version=8).SerializeToString()


def bombs():
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2 << 30
    vast = gymnasium.spaces.Box(0, 1, (1,))
    vast._shape = (1 << 22,)
    many = gymnasium.spaces.Tuple([])
    many.spaces = (vast,) * 5000
    parts = gymnasium.spaces.Tuple([])
    parts.spaces = (gymnasium.spaces.Discrete(2),) * 10_001
    layer, small = torch.zeros(512, 512), torch.zeros(1, 1)
    return {
        "members.zip": zipped(dict.fromkeys(map(str, range(MAX_MEMBERS + 1)), b"")),
        "zeros.zip": zipped({"zeros": bytes(65 << 20)}, zipfile.ZIP_DEFLATED),
        "header.tar.gz": gzip.compress(header.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(1 << 20)) * 2048,
        "choices.zip": with_space(gymnasium.spaces.Discrete(1 << 40)),
        "values.zip": with_space(many),
        "parts.zip": with_space(parts),
        "view.zip": with_weights({"actor.mu.0.weight": small.expand(1 << 15, 1 << 15)}),
        "reuse.zip": with_weights({f"actor.mu.{2 * at}.weight": layer for at in range(4000)}),
        "layers.zip": with_weights({f"actor.mu.{2 * at}.weight": small for at in range(5000)}),
        "wide.onnx": onnx_with(1 << 26, 0),
        "functions.onnx": onnx_with(2, 40),
        "long.yaml": b"#" * (5 << 20),
        "deep.yaml": b"source: " + b"[" * 100_000,
        "aliases.yaml": (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
        ).encode(),
    }


@needs_caps
def test_each_limit_refuses_under_a_cap_on_memory_and_time(tmp_path):
    for name, data in bombs().items():
        (tmp_path / name).write_bytes(data)
    for name, start, size in (
        ("sparse.onnx", b"\x08\x07\x12", 2 << 30),
        ("sparse.zip", b"PK\x03\x04", 4 << 30),
        ("sparse.prefab", b"%YAML 1.1\n", 256 << 20),
        ("sparse.demo", b"\x10", 2 << 30),
    ):
        (tmp_path / name).write_bytes(start)
        os.truncate(tmp_path / name, size + 1)  # A hole, which takes no room on the disk.
    (tmp_path / "msgpack").mkdir()
    (tmp_path / "msgpack/policy_state.msgpack").write_bytes(b"\x91" * 100_000)
    done = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], env=ENVIRONMENT, capture_output=True, text=True)
    names = [*(path.name for path in tmp_path.iterdir()), "flattened", "one-hot", "channels", "frames"]
    assert dict(map(json.loads, done.stdout.splitlines())) == dict.fromkeys(names, "too-large"), done.stderr


def test_tensors_that_overlap_are_not_a_safetensors_file(tmp_path):
    index = json.dumps({name: {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]} for name in "ab"}).encode()
    (tmp_path / "weights").write_bytes(len(index).to_bytes(8, "little") + index + np.ones(4, "f4").tobytes())
    with pytest.raises(bridge.InputError, match="overlap"):
        bridge.build(tmp_path / "weights")


def no_room():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


@needs_caps
def test_a_full_disk_keeps_every_earlier_file_and_names_each_that_failed(tmp_path):
    earlier = dict.fromkeys(("model.onnx", "junit.xml", "report.html", "profile.yaml"), "earlier")
    for name, text in earlier.items():
        (tmp_path / name).write_text(text)
    # The timeout puts the conversion in a worker, which must start with no temporary folder.
    options = ["-o", "model.onnx", "--junit", "junit.xml", "--report", "report.html", "--timeout", 200]
    converted = run("convert", MODEL, *options, cwd=tmp_path, preexec_fn=no_room)
    drafted = run("init", MODEL, "-o", "profile.yaml", "--force", cwd=tmp_path, preexec_fn=no_room)
    assert converted.returncode == drafted.returncode == 2
    for name in earlier:
        assert f"Cannot write {name}: File too large. Nothing was changed" in converted.stderr + drafted.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == earlier


@needs_caps
def test_results_that_cannot_be_printed_are_no_success(tmp_path):
    with (tmp_path / "results.json").open("w") as file:
        options = {"stdout": file, "stderr": subprocess.PIPE, "env": ENVIRONMENT, "preexec_fn": no_room}
        done = subprocess.run([*COMMAND, "convert", MODEL, "--dry-run", "--json"], **options)
    assert (done.returncode, done.stderr[:40]) == (2, b"Cannot print the results: File too large")


@pytest.mark.parametrize(("owner", "step", "number"), [(tempfile, "mkdtemp", errno.EROFS), (os, "fsync", errno.ENOSPC)])
def test_a_temporary_folder_that_takes_nothing_is_named(tmp_path, monkeypatch, owner, step, number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    (tmp_path / "run.zip").write_bytes(zipped({"run/model.zip": MODEL.read_bytes()}))
    monkeypatch.setattr(owner, step, fail)
    with pytest.raises(bridge.InputError, match=f"{os.strerror(number)}.* TMPDIR"):
        bridge.build(tmp_path / "run.zip")


def test_a_batch_that_cannot_keep_its_record_keeps_the_model_and_says_so(tmp_path):
    shutil.copy(MODEL, tmp_path)
    (tmp_path / ".mlagents-bridge").write_text("in the way")
    with ThreadPoolExecutor(1) as executor:
        (result,) = bridge.convert_many([tmp_path / "*.zip"], tmp_path, executor=executor)
    assert result.ok
    assert result.findings[-1].code == "record-not-saved"
    assert (tmp_path / "model.onnx").is_file()


@pytest.mark.parametrize("error", [MemoryError(), PermissionError(errno.EACCES, "Permission denied", "run")])
def test_the_machines_faults_are_not_called_ours(error):
    assert isinstance(BridgeError.wrap(error), bridge.InputError)
