import shutil

import pytest

import bridge
from bridge.batch import make_plan
from bridge.errors import InputError
from tests.paths import CASES
from tests.sweeps import PPO, rllib_variant
from tests.unreadable import deny_listing

MULTIAGENT = CASES / "rllib_new261_ppo_multiagent/checkpoint_000000"


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/rl_model_2_steps.zip", "a/rl_model_10_steps.zip", "b [x]/rl_model_2_steps.zip"):
        (tmp_path / "runs" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PPO, tmp_path / "runs" / name)
    (tmp_path / "runs/a/progress.csv").write_text("step,reward\n")


def outputs(*inputs, output=None, **options):
    return [entry.output.as_posix() for entry in make_plan(inputs, output, **options).entries]


@pytest.mark.parametrize("given", ["runs", "runs/*", "runs/**/*.zip", "runs/*/*", r"runs\*\*.zip"])
def test_folders_and_globs_give_every_checkpoint_in_natural_order(given):
    wanted = ["out/a-rl_model_2_steps.onnx", "out/rl_model_10_steps.onnx", "out/b [x]-rl_model_2_steps.onnx"]
    assert outputs(given, output="out") == wanted


def test_a_checkpoint_named_twice_is_converted_once():
    assert len(outputs("runs", "runs/a", "runs/a/../a/rl_model_2_steps.zip")) == 3


def test_the_output_is_a_file_for_one_model_and_a_folder_for_a_glob():
    assert outputs("runs/a/rl_model_2_steps.zip", output="Agent") == ["Agent"]
    assert outputs("runs/a/rl_model_2_*.zip", output="Agent") == ["Agent/rl_model_2_steps.onnx"]


def test_a_batch_has_defaults_globs_every_policy_and_patterns(tmp_path):
    shutil.copytree(MULTIAGENT, tmp_path / "runs/soccer/checkpoint_000007")
    (tmp_path / "batch.yaml").write_text("""
defaults: {output: "out/{run}/{policy}-{step:04}.onnx", target: 3.0}
models:
  - runs/a/*.zip
  - {checkpoint: runs/soccer/checkpoint_*, policy: all, target: 2.0.1}
""")
    jobs = make_plan(["batch.yaml"]).entries
    assert [job.profile.target for job in jobs] == ["3.0", "3.0", "2.0.1", "2.0.1"]
    policies = sorted(path.name for path in (MULTIAGENT / "learner_group/learner/rl_module").iterdir() if path.is_dir())
    wanted = ["a/default-0002", "a/default-0010", *(f"soccer/{policy}-0007" for policy in policies)]
    assert outputs("batch.yaml") == [f"out/{name}.onnx" for name in wanted]
    assert outputs("batch.yaml", output="elsewhere") == [f"elsewhere/{name}.onnx" for name in wanted]


def test_a_folder_of_rllib_checkpoints_gives_each(tmp_path):
    for step in (1, 2):
        shutil.copytree(
            CASES / "rllib_new261_ppo_ball/checkpoint_000000", tmp_path / f"sweep/lr{step}/checkpoint_00000{step}"
        )
    assert outputs("sweep/*/checkpoint_*", output="out") == ["out/checkpoint_000001.onnx", "out/checkpoint_000002.onnx"]
    assert len(outputs("sweep", output="out")) == 2


@pytest.mark.parametrize("output", ["one.onnx", "out/{step}.onnx", "out/{run}.onnx"])
def test_two_models_with_one_output_are_refused(output):
    with pytest.raises(InputError, match="would both write"):
        make_plan(["runs"], output)


def test_outputs_that_differ_only_in_case_are_one(tmp_path):
    entries = "{checkpoint: runs/a/rl_model_2_steps.zip, output: A.onnx}, {checkpoint: runs/b*/*, output: a.onnx}"
    (tmp_path / "batch.yaml").write_text(f"models: [{entries}]")
    with pytest.raises(InputError, match="would both write"):
        make_plan(["batch.yaml"])


def test_an_input_that_cannot_be_planned_fails_alone(tmp_path):
    (tmp_path / "bad.yaml").write_text("sorce: 1")
    entries = make_plan(["nothing/*.zip", "bad.yaml", "runs/a"], "out").entries
    assert [getattr(entry, "exit_status", None) for entry in entries] == [2, 2, None, None]


def test_a_faulty_entry_of_a_batch_fails_alone(tmp_path):
    (tmp_path / "one.yaml").write_text("source: {checkpoint: runs/a/rl_model_2_steps.zip}")
    (tmp_path / "batch.yaml").write_text("models: [{checkpoint: runs/a, ouput: a}, one.yaml, on*.yaml, runs/b*/*]")
    typo, named, matched, good = make_plan(["batch.yaml"], "out").entries
    assert (typo.input, "Did you mean output?" in typo.findings[0].message) == ("batch.yaml, model 1", True)
    assert all("gives only profiles" in entry.findings[0].message for entry in (named, matched))
    assert good.output.as_posix() == "out/rl_model_2_steps.onnx"


def test_a_pattern_without_a_suffix_names_folders():
    assert outputs("runs/a", output="out/{step}") == ["out/2/rl_model_2_steps.onnx", "out/10/rl_model_10_steps.onnx"]


def test_a_dot_in_a_number_does_not_make_a_folder_a_file(tmp_path):
    in_folders = ["out/v1.2-2/rl_model_2_steps.onnx", "out/v1.2-10/rl_model_10_steps.onnx"]
    assert outputs("runs/a", output="out/v1.2-{step}") == in_folders
    (tmp_path / "batch.yaml").write_text("source: {checkpoint: runs/a/*.zip}\noutput: lr0.001\n")
    assert outputs("batch.yaml") == ["lr0.001/rl_model_2_steps.onnx", "lr0.001/rl_model_10_steps.onnx"]


def test_models_of_one_checkpoint_are_told_apart(tmp_path):
    (tmp_path / "batch.yaml").write_text("defaults: {checkpoint: runs/b*/*}\nmodels: [output: x.onnx, output: y.onnx]")
    labels = [job.label for job in make_plan(["batch.yaml"]).entries]
    assert [label.rpartition(".zip ")[2] for label in labels] == ["(for x.onnx)", "(for y.onnx)"]


def test_a_plain_run_folder_is_its_latest_checkpoint_for_one_file_and_all_for_a_folder(tmp_path):
    for step in (9, 10):
        rllib_variant(tmp_path / f"run/checkpoint_{step}", step, CASES / "rllib_new261_ppo_ball/checkpoint_000000")
    (tmp_path / "p.yaml").write_text("{source: {checkpoint: run}, output: Agent.onnx}")
    assert outputs("run", output="Agent.onnx") == outputs("p.yaml") == ["Agent.onnx"]
    assert outputs("run", output="out") == ["out/checkpoint_9.onnx", "out/checkpoint_10.onnx"]
    assert "checkpoint_10, the latest of 2" in bridge.convert("run", "Agent.onnx").facts[0]


def passed_over(*inputs):
    first = make_plan(inputs, "out").entries[0]
    return [(finding.severity, finding.message) for finding in first.planning_findings]


@pytest.mark.parametrize("given", ["runs", "runs/**/*.zip"])
def test_a_linked_run_is_found_once_and_a_loop_ends(given, tmp_path):
    shutil.move(tmp_path / "runs/b [x]", tmp_path / "disk")
    for link, target in {"b": "../disk", "again": "../disk", "_latest": "a", "a/up": "..", "top": ".."}.items():
        (tmp_path / "runs" / link).symlink_to(target, target_is_directory=True)
    folders = [job.checkpoint.parent.resolve().name for job in make_plan([given], "out").entries]
    assert (folders, outputs(given)[0], passed_over(given)) == (["a", "a", "disk"], "a-rl_model_2_steps.onnx", [])


@pytest.mark.parametrize("given", ["runs", "runs/*/*.zip"])
def test_an_unreadable_folder_is_named_and_stops_nothing(given, tmp_path, monkeypatch):
    for name in ("private", "lost+found"):
        (tmp_path / "runs" / name).mkdir()
    deny_listing(monkeypatch, "private", "lost+found")
    ((severity, message),) = passed_over(given)
    assert (len(outputs(given)), severity) == (3, "warning")
    assert "private was passed over" in message and "Permission denied" in message


def test_whatever_may_be_a_run_is_named_unless_it_is_converted(tmp_path):
    deep = tmp_path.joinpath("runs", *"d" * 17)
    for folder in (deep, tmp_path / "runs/half/checkpoint_000003", tmp_path / "runs/plain"):
        folder.mkdir(parents=True)
    (tmp_path / "runs/unmounted").symlink_to("/nowhere/seed3")
    (tmp_path / "runs/plain/actor.pt").write_text("weights")
    said = " ".join(message for _, message in passed_over("runs"))
    assert all(words in said for words in ("16 folders deep", "checkpoint_000003", "seed3", "actor.pt"))
    (tmp_path / "runs/actor.yaml").write_text("source: {checkpoint: plain/actor.pt}")
    assert "actor.pt" not in str(passed_over("runs"))


def test_a_folder_with_one_zip_goes_into_a_folder():
    assert outputs("runs/b [x]", output="models") == ["models/b [x].onnx"]
    assert outputs("runs/b [x]", output="Agent.onnx") == ["Agent.onnx"]


def test_braces_in_a_folders_name_are_no_field_but_a_misspelled_field_is_refused(tmp_path):
    (tmp_path / "{old}").mkdir()
    for folder in ("a{b}c", "{old}"):
        assert outputs("runs/a", output=f"{folder}/{{step}}.onnx")[0] == f"{folder}/2.onnx"
        assert outputs("runs/a", output=folder)[0] == f"{folder}/rl_model_2_steps.onnx"
    for output in ("at{stpe}/a.onnx", "{trial}/a.onnx", "a{b}.onnx"):
        assert "unknown field" in make_plan(["runs/a"], output).entries[0].findings[0].message
