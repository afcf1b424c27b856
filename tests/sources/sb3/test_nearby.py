"""A folder that gains models every night: what one conversion looks at, and what makes it stale."""

import os
import pathlib
import shutil

import pytest

from bridge.files.tracking import Dependencies, watch
from tests.sources.sb3.training import BOUNDED, VECTOR, environment, make, normalized, read, save, used

NAMINGS = [
    ("run_{}_steps.zip", "run_vecnormalize_{}_steps.pkl"),
    ("night{}.zip", "night{}_vecnormalize.pkl"),
    ("ppo_walker_{}.zip", "VecNorm-stats-{}.pkl"),
    ("model_{}.zip", "model_{}/vec_normalize.pkl"),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for algorithm in ("PPO", "SAC"):
        save(make(algorithm, environment(VECTOR, BOUNDED), learn=8), folder / f"plain {algorithm}.zip")
    for seed in (1, 2):
        save(normalized("SAC", seed), folder / f"{seed}.zip", folder / f"{seed}.pkl")
    return folder


def put(file, place):
    place.parent.mkdir(exist_ok=True)
    return shutil.copy(file, place)


def watched(path):
    with watch(seen := Dependencies()):
        return read(path), seen


@pytest.mark.parametrize(("model", "statistics"), NAMINGS)
@pytest.mark.parametrize("kind", ["plain PPO", "plain SAC", "1"])
def test_another_nights_files_leave_a_model_fresh(kind, model, statistics, files, tmp_path):
    if kind == "1":
        put(files / "1.pkl", tmp_path / statistics.format(1))
    _, seen = watched(put(files / f"{kind}.zip", tmp_path / model.format(1)))
    for night in (2, 11):
        put(files / "2.zip", tmp_path / model.format(night))
        put(files / "2.pkl", tmp_path / statistics.format(night))
    (tmp_path / model.format(1)).with_suffix(".onnx").write_text("our own output")
    assert seen.unchanged()


@pytest.mark.parametrize(
    ("model", "statistics"), [*NAMINGS, ("walker_{}.zip", "vecnormalize.pkl"), ("walker_{}.zip", "env_stats.pickle")]
)
def test_a_models_own_file_makes_it_stale_when_it_comes_or_changes(model, statistics, files, tmp_path):
    put(files / "2.zip", tmp_path / model.format(2))
    policy, seen = watched(path := put(files / "1.zip", tmp_path / model.format(1)))
    assert not used(policy)
    own = put(files / "1.pkl", tmp_path / statistics.format(1))
    assert not seen.unchanged()
    policy, seen = watched(path)
    assert str(own) in used(policy) and seen.unchanged()
    put(files / "2.pkl", own)
    assert not seen.unchanged()


def test_another_models_half_written_file_is_passed_over(files, tmp_path):
    put(files / "2.zip", tmp_path / "b.zip")
    (tmp_path / "b_vecnormalize.pkl").write_bytes((files / "2.pkl").read_bytes()[:300])
    assert not used(read(put(files / "plain SAC.zip", tmp_path / "a.zip")))


@pytest.mark.parametrize(("model", "statistics"), [*NAMINGS[:2], NAMINGS[3], ("plain_{}.zip", None)])
def test_a_large_folder_is_not_listed(model, statistics, files, tmp_path, monkeypatch):
    for night in range(2, 300):
        (tmp_path / model.format(night)).touch()
    path = put(files / ("1.zip" if statistics else "plain PPO.zip"), tmp_path / model.format(1))
    if statistics:
        put(files / "1.pkl", tmp_path / statistics.format(1))
    listed = []
    for owner, name in ((os, "listdir"), (pathlib.Path, "glob"), (pathlib.Path, "iterdir")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: listed.extend(given[:1]) or real(*given))
    assert bool(used(read(path))) == bool(statistics)
    assert tmp_path not in listed
