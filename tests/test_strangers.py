"""Every source's checkpoints as people bring them: packed, half copied, booby-trapped and mutated."""

import gzip
import io
import json
import pickle
import random
import shutil
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import bridge
from bridge.cli import app
from bridge.convert.episodes import recorded_episode
from bridge.files.tracking import Dependencies, watch
from bridge.profile import load_profile
from bridge.sources.read import read_policy
from tests.mutations import mutations, rounds
from tests.nested import rewritten, zipped
from tests.paths import CASES, ROOT

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 12345\n"
TEAMS, OLD_STACK = "rllib_new261_ppo_multiagent", "rllib_old210_ppo_unity_filter"
SB3, FACTORY, TORCH = "sb3_ppo_vecnormalize", "sf_mlp_tuple", "torch_cleanrl_ppo"
SOURCES = ["rllib_new261_ppo_filter", OLD_STACK, "ray-1", SB3, FACTORY, TORCH, "torchrl_tanhnormal", "onnx"]


@dataclass
class Outcome:
    status: int
    codes: list[str]
    text: str
    model: bytes | None


class Copy:
    """A case in `folder`, with a profile, converted through the command line."""

    def __init__(self, name, folder):
        self.folder, self.profile = folder / "case", folder / "case/profile.yaml"
        if name == "onnx":
            self.folder.mkdir()
            shutil.copy(ROOT / "tests/sources/onnx/rllib_export.onnx", self.folder / "export.onnx")
            rest = "\n  normalizer: none\n  bounds: rescale\nactions: {continuous: 2, low: -1, high: 1}"
            self.profile.write_text(f"source:\n  checkpoint: export.onnx{rest}")
        elif name == "ray-1":
            shutil.unpack_archive(ROOT / "tests/sources/rllib/recorded/ray-1.13.0-tf.zip", folder / "all")
            shutil.copytree(min(folder.glob("all/**/params.*")).parent, self.folder / "trial")
            self.profile.write_text("source:\n  checkpoint: trial\n")
        else:
            shutil.copytree(CASES / name, self.folder, ignore=shutil.ignore_patterns("reference*", "__pycache__"))
            checkpoint = json.loads((self.folder / "case.json").read_text())["checkpoint"]
            (self.folder / "case.json").unlink()
            if not self.profile.exists():
                self.profile.write_text(f"source:\n  checkpoint: {checkpoint}\n")
        self.checkpoint = load_profile(self.profile).source.checkpoint

    def convert(self, *options):
        output = self.folder.parent / "out/{policy}.onnx"
        shutil.rmtree(output.parent, ignore_errors=True)
        done = CliRunner().invoke(app, ["convert", str(self.profile), "-o", str(output), "--json", *options])
        findings = [found for result in json.loads(done.stdout)["results"] for found in result["findings"]]
        model = next((path.read_bytes() for path in output.parent.glob("*.onnx")), None)
        return Outcome(done.exit_code, [f["code"] for f in findings], " ".join(f["message"] for f in findings), model)

    def files_read(self):
        with watch(seen := Dependencies()):
            read_policy(load_profile(self.profile))
        return [path for path in map(Path, seen.files) if path.suffix not in (".py", ".yaml")]

    def point_at(self, path):
        lines = self.profile.read_text().splitlines()
        self.profile.write_text("\n".join([lines[0], f"  checkpoint: {path}", *lines[2:]]))


@pytest.fixture(params=SOURCES)
def copy(request, tmp_path):
    return Copy(request.param, tmp_path)


def as_finder_does(files):
    forks = {f"__MACOSX/run é/._{name}": b"\0\5\x16\7" for name in files}
    members = {f"run é/{name}": data for name, data in files.items()} | forks | {"run é/.DS_Store": b"\0"}
    # Names in UTF-8, without the flag that says so.
    return zipped({name.replace("é", "@@"): data for name, data in members.items()}).replace(
        b"run @@", "run é".encode()
    )


def as_windows_does(files):
    folders = {f"sent/run/{parent}/": b"" for name in files for parent in Path(name).parents[:-1]}
    members = folders | {f"sent/run/{name}": data for name, data in files.items()} | {"sent/desktop.ini": b"[.Shell]"}
    return zipped({name.replace("/", "\\"): data for name, data in members.items()}, zipfile.ZIP_DEFLATED)


def as_tar_does(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_packed_checkpoint_gives_the_same_file(copy, tmp_path):
    clean = copy.convert()
    files = files_in(copy.checkpoint if copy.checkpoint.is_dir() else copy.folder)
    copy.point_at(tmp_path / "from a colleague")
    for pack in (as_finder_does, as_windows_does, as_tar_does):
        (tmp_path / "from a colleague").write_bytes(pack(files))
        packed = copy.convert()
        assert (packed.codes, packed.model) == (clean.codes, clean.model), (pack, packed.text)
        assert "mlagents-bridge-" not in packed.text  # The temporary folder, which is gone.
    assert clean.model


def test_a_policy_keeps_its_accent_in_finders_zip(tmp_path):
    copy = Copy(TEAMS, tmp_path)
    files = {name.replace("Goalie", "run é"): data for name, data in files_in(copy.checkpoint).items()}
    (tmp_path / "Archive.zip").write_bytes(as_finder_does(files))
    clean = copy.convert("--policy", "Goalie")
    copy.point_at(tmp_path / "Archive.zip")
    assert copy.convert("--policy", "run é").model == clean.model is not None


def test_a_gzipped_file_converts_and_a_cut_tar_or_two_checkpoints_are_named(tmp_path):
    copy, packed = Copy("sb3_td3", tmp_path), tmp_path / "model.zip.gz"
    clean, data = copy.convert(), copy.checkpoint.read_bytes()
    copy.point_at(packed)
    packed.write_bytes(gzip.compress(data))
    assert copy.convert().model == clean.model is not None
    packed.write_bytes(as_tar_does({"model.zip": data}))
    packed.write_bytes(packed.read_bytes()[: 512 + -(-len(data) // 512) * 512])  # Where the statistics might follow.
    assert copy.convert().codes == ["damaged-file"]
    packed.write_bytes(zipped({"a.zip": data, "b.zip": data}))
    assert "holds 2 checkpoints" in copy.convert().text


def test_each_file_half_copied_or_a_pointer_is_named_or_does_not_matter(copy):
    clean, refused = copy.convert(), 0
    for path in copy.files_read():
        whole = path.read_bytes()
        for data, codes in (
            (None, ("damaged-file", "missing-file", "missing-key", "unknown-checkpoint")),
            (b"", ("damaged-file",)),
            (whole[: len(whole) // 2], ("damaged-file",)),
            (POINTER, ("lfs-pointer",)),
        ):
            path.unlink() if data is None else path.write_bytes(data)
            if (outcome := copy.convert()).model != clean.model:
                assert (outcome.status, outcome.model, outcome.codes[-1] in codes) == (2, None, True), (path, outcome)
                refused += 1
        path.write_bytes(whole)
    assert refused >= 4


def test_an_sb3_zip_cut_anywhere_is_not_taken_for_a_zip_inside_it(tmp_path):
    copy = Copy(SB3, tmp_path)
    whole = copy.checkpoint.read_bytes()
    for length in range(100, len(whole), len(whole) // 20):
        copy.checkpoint.write_bytes(whole[:length])
        assert copy.convert().codes == ["damaged-file"]


@pytest.mark.parametrize("name", ["data", "policy.pth"])
def test_an_unpacked_sb3_model_names_its_bad_file(tmp_path, name):
    copy = Copy("sb3_td3", tmp_path)
    shutil.unpack_archive(copy.checkpoint, tmp_path / "model")
    copy.point_at(tmp_path / "model")
    for data, code in ((POINTER, "lfs-pointer"), (b"", "damaged-file")):
        (tmp_path / "model" / name).write_bytes(data)
        assert copy.convert().codes == [code]


def test_a_folder_of_pointers_says_so_even_where_they_hide_what_it_is(tmp_path):
    copy = Copy(TORCH, tmp_path)
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint/manifest.json").write_bytes(POINTER)
    copy.point_at(tmp_path / "checkpoint")
    assert copy.convert().codes == ["lfs-pointer"]


@pytest.mark.parametrize("name", [TEAMS, OLD_STACK])
def test_no_policy_stands_in_for_one_that_was_not_copied(tmp_path, name):
    copy = Copy(name, tmp_path)
    if name == TEAMS:
        shutil.rmtree(next(copy.checkpoint.rglob("Striker")))
    else:
        (copy.checkpoint / "rllib_checkpoint.json").write_text('{"policy_ids": ["3DBall", "Striker", "../.."]}')
    assert "holds 2 policies" in copy.convert().text
    assert "only partly copied" in copy.convert("--policy", "Striker").text


def test_the_best_checkpoint_does_not_stand_in_for_the_latest_in_silence(tmp_path):
    copy = Copy("sf_gru_continuous", tmp_path)
    next(copy.checkpoint.glob("*/checkpoint_*.pth")).unlink()
    assert "checkpoint-kind-assumed" in copy.convert().codes


@pytest.fixture
def trap(tmp_path, monkeypatch):
    """Adds to a pickle, without changing its value, an import and a call that each write a marker."""
    (tmp_path / "planted.py").write_text(f"import os\nname = os.mkdir({str(tmp_path / 'marker-import')!r})")
    monkeypatch.syspath_prepend(tmp_path)
    call = pickle.dumps(str(tmp_path / "marker-call"), 0).partition(b"\n")[0]

    def trapped(data):
        return data[:-1] + b"(cplanted\nname\ncos\nmkdir\n(" + call + b"\ntR1."

    assert pickle.loads(trapped(pickle.dumps([1]))) == [1]  # The control: Python's own reader springs it.
    for kind in ("import", "call"):
        (tmp_path / f"marker-{kind}").rmdir()
    del sys.modules["planted"]
    yield trapped
    assert not list(tmp_path.glob("marker-*"))
    assert "planted" not in sys.modules


@pytest.mark.parametrize("name", [name for name in SOURCES if name != "onnx"])
def test_no_pickle_anywhere_runs_or_imports(tmp_path, trap, name):
    copy, trapped = Copy(name, tmp_path), []
    clean = copy.convert()

    def change(label, data):
        if not (data.startswith(b"\x80") and data.endswith(b".")):
            return data
        trapped.append(label)
        if name == "ray-1" and b"\x06worker" in data[:64]:  # A pickle in a pickle. Its classes need no Ray to copy.
            start = data.index(b"B", data.index(b"\x06worker")) + 5
            end = start + int.from_bytes(data[start - 4 : start], "little")
            data = pickle.dumps({"worker": trap(data[start:end])})
        return trap(data)

    for file, data in files_in(copy.folder).items():
        (copy.folder / file).write_bytes(rewritten(file, data, change))
    assert trapped
    assert copy.convert() == clean
    assert clean.model


@pytest.mark.parametrize(("key", "code"), [("normalizer", "damaged-file"), ("recording", "bad-recording")])
def test_no_pickle_in_an_npz_runs(tmp_path, trap, key, code):
    copy = Copy(TORCH, tmp_path)
    np.save(file := io.BytesIO(), np.array([None], object))
    (copy.folder / ("obs_rms.npz" if key == "normalizer" else "played.npz")).write_bytes(
        zipped({"mean.npy": trap(file.getvalue())})
    )
    copy.profile.write_text(copy.profile.read_text() + "\nrecording: played.npz")
    assert copy.convert().codes == [code]


def test_a_hostile_policy_name_stays_in_the_folder_and_stays_text(tmp_path):
    copy, out = Copy("ray-1", tmp_path), tmp_path / "a/b/out"
    for path in (path for path in copy.checkpoint.rglob("*") if path.is_file() and path.suffix != ".json"):
        path.write_bytes(path.read_bytes().replace(b"\x063DBall", b"\x06../\x1b<i"))
    options = ["--policy", "all", "-o", f"{out}/{{policy}}.onnx", "--junit", out / "j.xml", "--report", out / "r.html"]
    done = CliRunner().invoke(app, ["convert", *map(str, [copy.profile, *options])])
    assert sorted(files_in(tmp_path / "a")) == ["b/out/_.___i.onnx", "b/out/j.xml", "b/out/r.html"], done.output
    assert "\x1b" not in done.output
    assert "../\\x1b<i" in ElementTree.parse(out / "j.xml").find(".//testcase").get("name")
    assert "../\\x1b&lt;i" in (out / "r.html").read_text(encoding="utf-8").replace("<wbr>", "")


@pytest.mark.filterwarnings("ignore")
def test_a_mutated_recording_is_read_or_gets_our_error(tmp_path):
    module, refused = bridge.build(CASES / "sb3_td3/model.zip"), 0
    with zipfile.ZipFile(CASES / "sb3_td3/reference.npz") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for data in mutations(members["continuous.npy"]):
        (tmp_path / "played.npz").write_bytes(zipped(members | {"continuous.npy": data}))
        try:
            recorded_episode(module, tmp_path / "played.npz")
        except bridge.InputError:
            refused += 1
    assert refused


@pytest.mark.filterwarnings("ignore")
def test_a_mutated_checkpoint_converts_or_gets_our_error(copy):
    places = []
    for path in copy.files_read():
        rewritten(
            str(path), path.read_bytes(), lambda label, data, path=path: places.append((path, label, data)) or data
        )
    # Bare numbers take any damage, and hold no structure to get wrong.
    places = [place for place in places if place[2][:1] in (b"\x80", b"{", b"\x93", b"\x08") and len(place[2]) > 20]
    chance, statuses = random.Random(0), []
    for seed in rounds(14):
        path, label, inner = chance.choice(places)
        whole, changed = path.read_bytes(), next(mutations(inner, seed=seed))
        path.write_bytes(rewritten(str(path), whole, lambda at, data, new={label: changed}: new.get(at, data)))
        outcome = copy.convert()
        assert "internal-error" not in outcome.codes, (seed, label, outcome.text)
        assert (outcome.model is None) == (outcome.status != 0)
        statuses.append(outcome.status)
        path.write_bytes(whole)
    assert 2 in statuses
