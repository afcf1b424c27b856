"""Unity's own files, files that are not what they claim, limits, and mutations."""

import contextlib
import json
import random
import subprocess
import sys

import numpy as np
import pytest

from bridge.errors import InputError
from bridge.unity.assets import read_behavior, read_behaviors, read_observations
from tests.mutations import rounds
from tests.paths import ROOT, SHARED, needs_shared
from tests.unity.assets import writing as w

ASSETS = SHARED / "unity" / "assets"
TOKENS = [
    b"-1",
    b"0",
    b"10",
    b"11",
    b"100",
    b"9" * 30,
    b"[",
    b"{",
    b"'",
    b"&a ",
    b"*a",
    b"? ",
    b"\n",
    b"\0",
    b"\xff" * 9,
]


@needs_shared
def test_unitys_prefabs_and_scenes():
    for expected in json.loads((ASSETS / "expected.json").read_text())["prefabs"]:
        for file in expected["files"]:
            found = read_behavior(ASSETS / file)
            assert found.name == expected["behavior_name"], file
            assert [{"name": s.name, "shape": list(s.shape)} for s in found.sensors] == expected["sensors"], file
            assert found.continuous == expected["continuous_actions"], file
            assert list(found.branches) == expected["discrete_branches"], file
            # Visual3DBall's body is a nested prefab that was not copied here. Such a one could hold a sensor.
            lost = [gap for gap in found.gaps if "a prefab that was not found" in gap]
            assert len(lost) == file.endswith("Visual3DBall.prefab"), file
            assert (list(found.gaps) == lost) == expected["complete_from_file"], file


@needs_shared
def test_unitys_demos():
    for expected in json.loads((ASSETS / "expected.json").read_text())["demos"]:
        found = read_behavior(path := ASSETS / expected["file"])
        shapes = [(shape[-1], *shape[:-1]) for shape in expected["observation_shapes"]]
        assert (found.name, found.gaps) == (expected["behavior_name"], ())
        assert [sensor.shape for sensor in found.sensors] == shapes
        assert (found.continuous, list(found.branches)) == (
            expected["continuous_actions"],
            expected["discrete_branches"],
        )
        steps = min(expected["steps"], 256)
        assert [array.shape for array in read_observations(path)] == [(steps, *shape) for shape in shapes]


def test_import_is_light():
    heavy = {"torch", "grpc", "mlagents_envs", "PIL"}
    code = f"import sys, bridge.unity.assets; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "[]"


BAD_FILES = {
    "binary.prefab": (b"\0\0\x01\x2c\0\0\x10\0\0\0\0\x16" + b"2022.3.4f1\0" * 9, "binary Unity file"),
    "lfs.prefab": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    "lfs.demo": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    "text.demo": (b"hello" * 20, "not a readable demo"),
    "text.unity": (b"hello", "no Unity objects"),
    "a.prefab.meta": (b"guid: 1", "Give a.prefab"),
    "merge.prefab": (w.agent(extra="x: 1").encode() + b"<<<<<<< HEAD\n", "merge conflict at line"),
    "cut.prefab": (w.agent().partition("ActionSpec:")[0].encode() + b"ActionSpec:", "cut off"),
    "alias.prefab": (w.agent(extra="a: &a [1, 1]\nb: [*a, *a]").encode(), "YAML alias"),
    "deep.prefab": (w.agent(extra="a: " + "[" * 40 + "]" * 40).encode(), "limit of 32 levels"),
    "word.prefab": (w.agent(size="many").encode(), "line 11 has 'many' for m_BrainParameters.VectorObservationSize"),
    "hex.prefab": (w.agent(branches="030").encode(), "not an array"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files_are_named_for_what_they_are(tmp_path, name):
    data, message = BAD_FILES[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_behaviors(tmp_path / name)


def test_a_component_lost_to_a_cut_is_a_gap(tmp_path):
    text = w.agent().replace("  m_Name:", "  - component: {fileID: 99}\n  m_Name:")
    assert "cut off" in read_behavior(w.save(tmp_path / "Cut.prefab", text)).gaps[0]


def test_prefabs_that_include_each_other(tmp_path):
    w.save(tmp_path / "B.prefab", w.instance(1, "A.prefab"))
    with pytest.raises(InputError, match=r"includes itself \(.*B.prefab"):
        read_behavior(w.save(tmp_path / "A.prefab", w.agent(), w.instance(1, "B.prefab")))


@pytest.mark.parametrize(("levels", "copies"), [(40, 1), (12, 10)])
def test_nesting_has_limits(tmp_path, levels, copies):
    path = w.save(tmp_path / "0.prefab", w.agent())
    for level in range(1, levels):
        path = w.save(tmp_path / f"{level}.prefab", *(w.instance(100 + i, path.name) for i in range(copies)))
    with pytest.raises(InputError, match="limits for nested prefabs"):
        read_behavior(path)


def test_an_override_cannot_claim_a_huge_array(tmp_path):
    w.save(tmp_path / "Agent.prefab", w.agent())
    change = (12, "m_BrainParameters.m_ActionSpec.BranchSizes.Array.size", 2 * 10**9)
    with pytest.raises(InputError, match="the limit"):
        read_behavior(w.save(tmp_path / "Scene.unity", w.instance(1, "Agent.prefab", [change])))


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.randbytes(1), rng.choice(TOKENS), data[other : other + rng.randrange(80)]])
        data[at : at + rng.choice([0, 1, len(piece), len(piece), 8])] = piece
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def outcomes(path, files, seed, usual):
    """How many mutations of `files` leave `path` readable. Any error but ours escapes."""
    rng, read = random.Random(seed), 0
    for _ in rounds(usual):
        original = (file := rng.choice(files)).read_bytes()
        file.write_bytes(mutate(original, rng))
        with contextlib.suppress(InputError):
            read_behaviors(path)
            read_observations(path)
            read += 1
        file.write_bytes(original)
    return read


def sample_scene(folder):
    eyes = w.save(folder / "Eyes.prefab", w.game_object(10), w.script(12, 10, w.GRID, "m_DetectableTags:\n- a"))
    parts = w.agent(branches="03000000"), w.vector(13, 10, "V", 2), w.instance(64, eyes.name, parent=11)
    body = w.save(folder / "Agent.prefab", *parts)
    changes = [(64 ^ 12, "m_GridSize.x", 4), (12, "m_BrainParameters.m_ActionSpec.BranchSizes.Array.size", 2)]
    added = w.stripped(4, 900, 100, 11) + w.instance(200, "Lost.prefab", parent=900)
    scene = w.save(folder / "Scene.unity", w.instance(100, body.name, changes, components=[13]), added)
    return scene, [scene, body, eyes]


def sample_demo(folder):
    picture = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    image = w.observation([2, 4, 4], pictures=[picture] * 2, mapping=[0, 0, 0, 1, 1, 1], dimensions=[1, 2, 2])
    step = [image, w.observation([2, 2, 1], [1, 2, 3, 4]), w.observation([2], [1, 2], name="V")]
    (path := folder / "Expert.demo").write_bytes(w.demo([step] * 2, branches=[3], action=w.field(7, [1]), mask=[0] * 3))
    return path, [path]


@pytest.mark.parametrize("sample", [sample_scene, sample_demo])
def test_mutations_give_a_result_or_our_error(tmp_path, sample):
    assert 0 < outcomes(*sample(tmp_path), seed=0, usual=400) < len(rounds(400))
