"""A bug of ours is not blamed on the user's file or code. Each test plants one."""

import importlib
import json

import pytest
import torch
from typer.testing import CliRunner

import bridge
from bridge.cli import app
from bridge.errors import HOW_TO_REPORT
from tests.sweeps import PPO

IN_LOWERING = "bridge.lowering.graph:PortableGraph.make"
IN_A_CHECK = "bridge.checks.parity:check_parity"


def plant(monkeypatch, place, error):
    """Give one of our functions a body that raises, and that still counts as being in its file."""
    module, _, names = place.partition(":")
    function = importlib.import_module(module)
    for name in names.split("."):
        function = getattr(function, name)
    scope = {}
    exec(compile(f"def bug(*args, **kwargs): raise {error}('planted')", function.__code__.co_filename, "exec"), scope)
    monkeypatch.setattr(function, "__code__", scope["bug"].__code__)


@pytest.fixture
def own_code(tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef make(): return torch.nn.Linear(4, 2)")
    torch.save(torch.nn.Linear(4, 2).state_dict(), tmp_path / "net.pt")
    source = {"checkpoint": tmp_path / "net.pt", "factory": f"{tmp_path}/net.py:make", "outputs": "actions"}
    return {"source": source, "observations": [{"shape": [4]}]}


@pytest.mark.parametrize("error", ["KeyError", "RuntimeError"])
@pytest.mark.parametrize("place", ["bridge.sources.sb3.load:load", IN_LOWERING, IN_A_CHECK])
def test_the_command_does_not_blame_a_sound_checkpoint(tmp_path, monkeypatch, place, error):
    plant(monkeypatch, place, error)
    done = CliRunner().invoke(app, ["convert", str(PPO), "-o", str(tmp_path / "m.onnx"), "--json"])
    (finding,) = json.loads(done.stdout)["results"][0]["findings"]
    assert "planted" in finding["message"]
    assert "may be ours" in finding["message"] and HOW_TO_REPORT in finding["message"]
    assert "It is damaged" not in finding["message"]
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize("error", ["KeyError", "RuntimeError"])
@pytest.mark.parametrize("place", ["bridge.sources.torch.load:load", IN_LOWERING, IN_A_CHECK])
def test_the_function_does_not_blame_sound_code(tmp_path, monkeypatch, own_code, place, error):
    plant(monkeypatch, place, error)
    with pytest.raises(bridge.BridgeError, match=r"planted.*may be ours") as raised:
        bridge.convert(own_code, tmp_path / "m.onnx")
    assert raised.value.code != "user-code-failed"
    assert "Your code failed" not in str(raised.value)


def test_a_bug_in_the_users_code_is_still_theirs(tmp_path, own_code):
    (tmp_path / "net.py").write_text("import torch\nclass make(torch.nn.Linear):\n")
    with (tmp_path / "net.py").open("a") as file:
        file.write("    def __init__(self): super().__init__(4, 2)\n    def forward(self, x): return {}['theirs']\n")
    with pytest.raises(bridge.InputError, match=r"Your code failed .*net\.py, line 4"):
        bridge.convert(own_code, tmp_path / "m.onnx")
