import json
import re

import pytest

import bridge
from bridge.init import draft_profile
from tests.paths import CASES

FOLDERS = sorted(path.parent for path in CASES.glob("*/case.json"))


def draft(folder, path):
    case = json.loads((folder / "case.json").read_text())
    checkpoint = folder / case["checkpoint"]
    return checkpoint, case["policy"], draft_profile(checkpoint, path, policy=case["policy"], force=False)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_draft_converts_as_it_stands_or_marks_what_is_missing(tmp_path, folder):
    checkpoint, policy, result = draft(folder, tmp_path / "p.yaml")
    marked = re.findall(r"# (\w+): .*FILL IN", (tmp_path / "p.yaml").read_text(encoding="utf-8"))
    assert marked == [key.rpartition(".")[2] for key in result.missing]
    assert bool(marked) == ((folder / "profile.yaml").exists() or folder.name == "sb3_ppo_dict")  # It has a buffer.
    if marked:
        with pytest.raises(bridge.InputError, match=marked[0]):
            bridge.convert(tmp_path / "p.yaml")
    else:
        bridge.convert(tmp_path / "p.yaml")
        bridge.convert(checkpoint, tmp_path / "bare.onnx", policy=policy)
        assert (tmp_path / "out/p.onnx").read_bytes() == (tmp_path / "bare.onnx").read_bytes()


def test_several_policies_are_listed_to_choose_from(tmp_path):
    folder = CASES / "rllib_new261_ppo_multiagent"
    assert draft_profile(folder / "checkpoint_000000", tmp_path / "p.yaml", policy=None, force=False).missing == (
        "source.policy",
    )
    assert json.loads((folder / "case.json").read_text())["policy"] in (tmp_path / "p.yaml").read_text()


def test_an_edited_profile_is_not_replaced(tmp_path):
    (tmp_path / "p.yaml").write_text("my edits")
    with pytest.raises(bridge.InputError, match="--force"):
        draft(CASES / "sb3_ppo_mlp", tmp_path / "p.yaml")
    assert (tmp_path / "p.yaml").read_text() == "my edits"
