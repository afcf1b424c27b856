"""The paths that people point at, and the states that their files arrive in."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest
import torch

import bridge
from bridge.checkpoints.contents import Contents
from bridge.errors import InputError, MissingKeyError
from bridge.files.tracking import Dependencies, watch
from bridge.sources.rllib.find import recognize, survey
from tests.paths import CASES, ROOT
from tests.sources.rllib.playing import codes
from tests.traps import Trap

MODULE = "learner_group/learner/rl_module/default_policy"
FILTER = "env_runner/env_to_module_connector/MeanStdFilter"
NEW, OLD, TEAMS = "new261_ppo_filter", "old210_ppo_unity_filter", "new261_ppo_multiagent"


def case(name):
    return CASES / f"rllib_{name}" / "checkpoint_000000"


def copy(name, to):
    shutil.copytree(case(name), to)
    return to


def convert(name, path, folder, **keys):
    """Fails unless the model repeats what RLlib did in that case."""
    return bridge.convert(path, folder / "model.onnx", recording=case(name).parent / "reference.npz", **keys)


def edit(file, change):
    content = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps(change(content) or content))


@pytest.mark.parametrize(
    ("name", "inner"),
    [
        *((NEW, inner) for inner in ("rllib_checkpoint.json", "learner_group", MODULE, f"{MODULE}/module_state.pkl")),
        *((OLD, inner) for inner in ("algorithm_state.pkl", "policies", "policies/3DBall/policy_state.pkl")),
    ],
)
def test_any_part_of_a_checkpoint_means_the_whole(name, inner, tmp_path):
    assert codes(convert(name, case(name) / inner, tmp_path)) == []


def test_a_renamed_policy_state_and_an_archive_convert(tmp_path):
    shutil.copy(case(OLD) / "policies/3DBall/policy_state.pkl", tmp_path / "best.pkl")
    assert convert(OLD, tmp_path / "best.pkl", tmp_path).ok
    assert convert(
        NEW, shutil.make_archive(tmp_path / "run", "zip", case(NEW).parent, "checkpoint_000000"), tmp_path
    ).ok


def test_pipelines_at_the_top_are_read(tmp_path):
    folder = copy(NEW, tmp_path / "run")
    for pipeline in (folder / "env_runner").glob("*_connector"):
        pipeline.rename(folder / pipeline.name)
    shutil.rmtree(folder / "env_runner")
    assert convert(NEW, folder, tmp_path).ok


def test_a_lone_module_warns_until_the_profile_says_what_it_lost(tmp_path):
    alone = shutil.copytree(case(NEW) / MODULE, tmp_path / "module")
    assert codes(bridge.convert(alone, tmp_path / "a.onnx")) == ["normalize-actions-assumed", "filter-unrecorded"]
    keys = {"normalize_actions": True, "observation_filter": case(NEW) / FILTER / "state.pkl"}
    assert codes(convert(NEW, alone, tmp_path, source=keys)) == []
    with pytest.raises(InputError, match="records its own"):
        bridge.build(case(NEW), source=keys)


def test_a_tune_folder_gives_its_latest_checkpoint_and_says_so(tmp_path):
    earlier, later = (
        tmp_path / "sweep" / f"PPO_ball_{name}" for name in ("b_2024-01-09_10-00-00", "a_2024-01-10_09-00-00")
    )
    copy("new261_sac", earlier / "checkpoint_000050")
    copy("new261_sac", later / "checkpoint_9")
    copy(NEW, later / "checkpoint_10")
    assert not recognize(later)  # A plain folder of checkpoints is a batch.
    (later / "params.json").write_text("{}")
    (later.parent / "tuner.pkl").write_bytes(b"")
    assert survey(later) == survey(later.parent) == Contents(("default_policy",), 10, later.name)
    assert convert(NEW, later, tmp_path).facts[0] == f"took {later.name}/checkpoint_10, the latest of 2"
    assert codes(convert(NEW, later.parent, tmp_path)) == ["several-trials"]
    (later / "checkpoint_11").mkdir()
    with pytest.raises(InputError, match="checkpoint_11 lacks"):
        bridge.build(later)


def test_an_unnumbered_checkpoint_gives_its_training_iteration():
    assert survey(ROOT / "configs/3dball_rllib/checkpoint").step == 30  # train.py's ITERATIONS


def test_several_policies_are_listed():
    assert survey(case(TEAMS)).policies == ("Goalie", "Striker")
    with pytest.raises(MissingKeyError, match="2 policies: Goalie, Striker"):
        bridge.build(case(TEAMS))
    for name, wanted in ((TEAMS, "../Striker"), (OLD, "Walker")):
        with pytest.raises(InputError, match=r"has no policy .*It holds"):
            bridge.build(case(name), policy=wanted)


def test_the_other_policy_has_its_own_spaces(tmp_path):
    recording = case(TEAMS).parent / "reference_Goalie.npz"
    assert bridge.convert(case(TEAMS), tmp_path / "model.onnx", policy="Goalie", recording=recording).ok


@pytest.mark.parametrize(
    ("name", "removed"),
    [
        *((NEW, part) for part in (f"{MODULE}/module_state.pkl", f"{MODULE}/class_and_ctor_args.pkl", MODULE, FILTER)),
        *((NEW, part) for part in ("env_runner", "env_runner/module_to_env_connector", "learner_group")),
        *((OLD, part) for part in ("policies", "policies/3DBall/policy_state.pkl")),
    ],
)
def test_a_half_copied_checkpoint_is_named_as_such(name, removed, tmp_path):
    gone = copy(name, tmp_path / "run") / removed
    shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
    with pytest.raises(InputError, match="only partly copied"):
        bridge.build(tmp_path / "run")


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda data: data[: len(data) // 2], "damaged-file"),
        (lambda data: b"", "damaged-file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "lfs-pointer"),
        (lambda data: pickle.dumps([1, 2]), "damaged-file"),
        (lambda data: pickle.dumps({name: x * np.nan for name, x in pickle.loads(data).items()}), "nan-weights"),
        (lambda data: pickle.dumps(pickle.loads(data) | {"extra.weight": np.ones(2)}), "unknown-weights"),
    ],
)
def test_spoilt_weights_are_named(spoil, code, tmp_path):
    file = copy(NEW, tmp_path / "run") / MODULE / "module_state.pkl"
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(InputError, match="run") as caught:
        bridge.build(tmp_path / "run")
    assert caught.value.code == code


def test_weights_as_half_precision_tensors_convert(tmp_path):
    outputs = []
    for name, save in (
        ("torch", lambda weights, file: torch.save({k: torch.tensor(x) for k, x in weights.items()}, file)),
        (
            "pickle",
            lambda weights, file: file.write_bytes(pickle.dumps({k: x.astype(np.float32) for k, x in weights.items()})),
        ),
    ):
        file = copy(NEW, tmp_path / name) / MODULE / "module_state.pkl"
        save({key: x.astype(np.float16) for key, x in pickle.loads(file.read_bytes()).items()}, file)
        bridge.convert(tmp_path / name, tmp_path / "model.onnx")
        outputs.append((tmp_path / "model.onnx").read_bytes())
    assert outputs[0] == outputs[1]


def test_msgpack_state_files_are_read(tmp_path):
    def encode(x):  # As the msgpack-numpy package does.
        return {b"nd": True, b"type": x.dtype.str, b"kind": b"", b"shape": x.shape, b"data": x.tobytes()}

    folder = copy(NEW, tmp_path / "run")
    for file in (folder / MODULE / "module_state.pkl", folder / FILTER / "state.pkl"):
        data = msgpack.packb(pickle.loads(file.read_bytes()), default=encode)
        file.with_suffix(".msgpack").write_bytes(data)
        file.unlink()
    assert convert(NEW, folder, tmp_path).ok
    file.with_suffix(".msgpack").write_bytes(data[:-9])
    with pytest.raises(InputError, match="cut off"):
        bridge.build(folder)


def test_a_policy_without_connectors_takes_the_workers_filter(tmp_path):
    folder = copy(OLD, tmp_path / "run")
    file = folder / "policies/3DBall/policy_state.pkl"
    file.write_bytes(file.read_bytes().replace(b"connector_configs", b"forgotten_configs"))
    assert convert(OLD, folder, tmp_path).ok
    with pytest.raises(MissingKeyError, match=r"only in the algorithm_state\.pkl"):
        bridge.build(shutil.copytree(file.parent, tmp_path / "alone"))


def test_a_replay_buffer_is_not_read(tmp_path):
    folder = copy(OLD, tmp_path / "run")
    policy, state = folder / "policies/3DBall/policy_state.pkl", folder / "algorithm_state.pkl"
    policy.write_bytes(policy.read_bytes().replace(b"connector_configs", b"forgotten_configs"))
    # It takes the place of the dict's last opcodes. What cannot be decoded at all shows that nothing tries to.
    buffer = pickle.dumps("local_replay_buffer", 2)[2:-1] + b"\xff" * (2 << 20)
    iteration = pickle.dumps("training_iteration", 2)[2:-1] + pickle.dumps(700, 2)[2:-1]
    state.write_bytes(
        state.read_bytes()[:-2].replace(b"training_iteration", b"forgotten_counting") + buffer + iteration
    )
    assert survey(folder).step == 700
    assert convert(OLD, folder, tmp_path).ok


def test_no_pickle_runs_however_nested(tmp_path):
    marker = Trap(tmp_path / "marker")
    edit(copy(NEW, tmp_path / "run") / FILTER / "state.pkl", lambda state: state[None].update(shape=marker))
    assert convert(NEW, tmp_path / "run", tmp_path).ok
    (tmp_path / "checkpoint-1").write_bytes(
        pickle.dumps({"worker": pickle.dumps({"state": {"a": marker}}), "b": marker})
    )
    with pytest.raises(InputError):
        bridge.build(tmp_path / "checkpoint-1")
    assert not (tmp_path / "marker").exists()


def test_a_survey_needs_no_torch_and_a_conversion_no_ray():
    script = (
        "import sys, pathlib, bridge; from bridge.sources.rllib.find import survey\n"
        "survey(pathlib.Path(sys.argv[1])); assert 'torch' not in sys.modules\n"
        "for path in sys.argv[1:]: bridge.build(path)\n"
        "assert not {'ray', 'gymnasium', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, case(NEW), case("old210_ppo_tf")], check=True)


@pytest.mark.parametrize("inner", ["learner_group", MODULE, f"{MODULE}/module_state.pkl"])
def test_a_link_to_a_part_means_the_whole_too(inner, tmp_path):
    (tmp_path / "latest").symlink_to(case(NEW) / inner)
    assert codes(convert(NEW, tmp_path / "latest", tmp_path)) == []


def test_a_batch_notices_that_a_link_leads_elsewhere(tmp_path):
    link, seen = tmp_path / "latest", Dependencies()
    link.symlink_to(case(NEW) / MODULE)
    with watch(seen):
        bridge.build(link)
    assert seen.unchanged()
    link.unlink()
    link.symlink_to(copy(NEW, tmp_path / "other") / MODULE)
    assert not seen.unchanged()


@pytest.mark.parametrize("ending", [".pkl.bak", ".v1.pkl"])
@pytest.mark.parametrize(("name", "state"), [(OLD, "policies/3DBall/policy_state"), (NEW, f"{MODULE}/module_state")])
def test_a_backup_beside_a_state_file_is_not_taken_for_it(name, state, ending, tmp_path):
    folder = copy(name, tmp_path / "run")
    (other,) = case("old210_sac" if name == OLD else "new261_sac").glob(f"**/default_policy/{Path(state).name}.pkl")
    shutil.copy(other, folder / f"{state}{ending}")
    assert convert(name, folder, tmp_path).ok


def test_a_backup_that_is_pointed_at_is_the_one_converted(tmp_path):
    folder = copy("old210_sac", tmp_path / "run")
    backup = next(folder.glob("policies/*")) / "policy_state.bak"
    shutil.copy(case(OLD) / "policies/3DBall/policy_state.pkl", backup)
    assert convert(OLD, backup, tmp_path).ok
