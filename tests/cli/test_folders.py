"""`check` and `validate` find the same models in a folder."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bridge.cli import app
from tests.unreadable import deny_listing


@pytest.mark.parametrize("command", [["check"], ["validate", "--build", "simulated"]], ids=lambda words: words[0])
def test_an_unreadable_folder_is_named_and_unitys_library_is_left_out(command, tmp_path, monkeypatch):
    for folder in ("Assets", "Assets/private", "Library", "lost+found"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "m.onnx").write_text("half a model")
    deny_listing(monkeypatch, "private", "lost+found")
    results = json.loads(CliRunner().invoke(app, [*command, str(tmp_path), "--json"]).stdout)["results"]
    codes = {
        Path(result["input"]).relative_to(tmp_path).as_posix(): result["findings"][0]["code"] for result in results
    }
    assert codes == {"Assets/m.onnx": "not-onnx", "Assets/private": "bad-input"}
