"""A result says what its file was compared with, and no more."""

import json

import torch
from typer.testing import CliRunner

import bridge
from bridge.cli import app
from tests.paths import CASES


def printed(*arguments):
    return " ".join(CliRunner().invoke(app, ["convert", *map(str, arguments)]).stdout.split())


def test_a_stock_checkpoint_and_then_its_copy(tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    assert "compared with: only our own rebuild" in printed(CASES / "sb3_dqn/model.zip", "-o", first)
    assert "compared with: nothing" in printed(first, "-o", second)
    assert json.loads(printed(first, "-o", second, "--json"))["results"][0]["compared_with"] == []


def test_a_list_of_layers_is_no_original(tmp_path):
    actor = torch.nn.Sequential(torch.nn.Linear(3, 2))
    torch.save(actor.state_dict(), tmp_path / "actor.pt")
    source = {"outputs": "actions", "normalizer": "none"}
    assert bridge.convert(actor, tmp_path / "m.onnx", source=source).compared_with == ("module", "original")
    source["layers"] = [{"linear": "0"}]
    assert bridge.convert(tmp_path / "actor.pt", tmp_path / "m.onnx", source=source).compared_with == ("module",)
