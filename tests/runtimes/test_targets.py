import json

import pytest

from bridge.errors import InputError
from bridge.runtimes import RUNTIMES, resolve_target

MLAGENTS, BARRACUDA, SENTIS = "com.unity.ml-agents", "com.unity.barracuda", "com.unity.sentis"
ENGINE = "com.unity.ai.inference"
BARRACUDAS = "barracuda-2.0.0 barracuda-3.0.0"
UNDER_3 = "sentis-2.1.0 sentis-2.1.3 inference-engine-2.2.1"
UNDER_4 = "inference-engine-2.2.1 inference-engine-2.4.0"


def resolved(target):
    found = resolve_target(target)
    return " ".join(runtime.name for runtime in found.runtimes), [finding.severity for finding in found.findings]


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8-sig")


def project(folder, manifest, lock=None):
    write(folder / "Packages/manifest.json", {"dependencies": manifest})
    if lock:
        write(folder / "Packages/packages-lock.json", {"dependencies": {k: {"version": v} for k, v in lock.items()}})
    return folder


def test_every_runtime_resolves_to_itself_and_its_release_to_it_among_others():
    assert resolve_target(None).runtimes == RUNTIMES
    for runtime in RUNTIMES:
        for name in (runtime.name, runtime.name.upper()):
            assert resolved(name) == (runtime.name, [])
        for release in runtime.mlagents:
            assert resolve_target(release).runtimes[0] == runtime


@pytest.mark.parametrize(
    ("target", "runtimes", "findings"),
    [
        *((name, UNDER_3, []) for name in ("3", "3.0", " v3.0.0", "3.x", "ML-Agents 3.0", "Release 22")),
        ("com.unity.ml-agents@3.0.0-EXP.1", "sentis-1.2.0", []),
        ("Inference Engine 2.4", "inference-engine-2.4.0", []),
        ("sentis-2.1", "sentis-2.1.0 sentis-2.1.3", []),
        ("Sentis 2.4", "inference-engine-2.4.0", []),
        ("sentis-2.6.1", "inference-engine-2.4.0", ["warning"]),
        ("sentis-2.1.2", "sentis-2.1.0 sentis-2.1.3", ["warning"]),
        ("inference-engine-2.3.0", UNDER_4, ["warning"]),
        *((name, BARRACUDAS, []) for name in ("2", "2.0", "2.0.1", "2.0.2", "2.2.1-exp.1")),
        ("2.3", "barracuda-3.0.0", []),
        ("2.3.0-exp.2", "barracuda-3.0.0", []),
        ("2.3.0", "barracuda-3.0.0", ["warning"]),
        ("3.0.1", UNDER_3, ["warning"]),
        ("4.0.0", UNDER_4, []),
        ("4.0", UNDER_4, ["warning"]),
        ("4.2", "inference-engine-2.4.0", ["warning"]),
        ("4.0.1", "inference-engine-2.4.0", ["warning"]),
        ("4.1.0", "inference-engine-2.4.0", ["warning"]),
    ],
)
def test_spellings(target, runtimes, findings):
    assert resolved(target) == (runtimes, findings)


@pytest.mark.parametrize("target", ["4", "4.0.2", "4.1.0", "sentis-2.5", "com.unity.ai.inference@2.6.1"])
def test_a_runtime_newer_than_any_that_was_run_is_called_so(target):
    assert "newer than any runtime that was run" in resolve_target(target).findings[0].message


def test_mlagents_2_0_has_no_deterministic_box_on_either_barracuda():
    assert [runtime.deterministic_switch for runtime in resolve_target("2.0.1").runtimes] == [False, False]


@pytest.mark.parametrize("version", ["1.0.8", "1", "1.9.1-preview", "0.28.0"])
def test_old_packages_are_refused_with_the_reason(version):
    with pytest.raises(InputError, match="cannot load model format 3"):
        resolve_target(version)


@pytest.mark.parametrize("target", ["sentis-9", "9.9.9", "", "no/such/folder", "x" * 5000, "~nobody-here", "a\0b"])
def test_unknown_targets_list_the_choices(target):
    with pytest.raises(InputError, match=r"barracuda-2\.0\.0, .*3\.0\.0-exp\.1"):
        resolve_target(target)


def test_nearest_match():
    with pytest.raises(InputError, match=r"Did you mean barracuda-3\.0\.0"):
        resolve_target("baracuda-3.0.0")


@pytest.mark.parametrize(
    ("manifest", "lock", "runtimes", "findings"),
    [
        ({MLAGENTS: "3.0.0"}, None, UNDER_3, []),
        ({MLAGENTS: "2.0.1", SENTIS: "2.1.3"}, None, BARRACUDAS, []),
        ({}, {MLAGENTS: "3.0.0", ENGINE: "2.2.1"}, "inference-engine-2.2.1", []),
        ({}, {MLAGENTS: "3.0.0", SENTIS: "2.2.0", ENGINE: "2.2.1"}, "inference-engine-2.2.1", []),
        ({}, {MLAGENTS: "4.2.0", ENGINE: "2.6.1"}, "inference-engine-2.4.0", ["warning"]),
        ({MLAGENTS: "3.0.0", SENTIS: "2.1.3"}, None, "sentis-2.1.3", []),
        ({MLAGENTS: "3.0.0"}, {MLAGENTS: "3.0.0", SENTIS: "2.1.3", BARRACUDA: "3.0.0"}, "sentis-2.1.3", []),
        ({}, {MLAGENTS: "3.0.0-exp.1", SENTIS: "1.2.0-exp.2"}, "sentis-1.2.0", []),
        ({}, {MLAGENTS: "3.0.0", SENTIS: "2.1.2"}, "sentis-2.1.0 sentis-2.1.3", ["warning"]),
        ({}, {MLAGENTS: "3.0.0-exp.1", SENTIS: "1.3.0-pre.3"}, "sentis-1.2.0", ["warning"]),
        ({}, {MLAGENTS: "2.0.1", BARRACUDA: "3.0.0"}, "barracuda-3.0.0", ["note"]),
        ({}, {MLAGENTS: "file:../../gone", SENTIS: "2.1.0"}, "sentis-2.1.0", []),
        ({MLAGENTS: "3.0.0"}, {MLAGENTS: "2.0.1", BARRACUDA: "2.0.0"}, "barracuda-2.0.0", ["warning"]),
        ({SENTIS: "2.1.3"}, None, "sentis-2.1.3", ["warning"]),
        ({MLAGENTS: "file:../com.unity.ml-agents-2.0.1.tgz"}, None, BARRACUDAS, []),
        ({MLAGENTS: "git+file:///ml-agents.git?path=com.unity.ml-agents#release_21"}, None, "sentis-1.2.0", []),
    ],
)
def test_projects(tmp_path, manifest, lock, runtimes, findings):
    (inside := project(tmp_path, manifest, lock) / "Assets" / "Models").mkdir(parents=True)
    assert resolved(tmp_path) == resolved(str(inside)) == (runtimes, findings)


@pytest.mark.parametrize(
    ("entry", "folder"),
    [
        ("2.0.1", "Game/Packages/mine"),
        ("file:..\\..\\clone", "clone"),
        ("x.git", f"Game/Library/PackageCache/{MLAGENTS}@1"),
    ],
)
def test_embedded_local_and_cached_packages(tmp_path, entry, folder):
    write(tmp_path / folder / "package.json", {"name": MLAGENTS, "version": "3.0.0", "dependencies": {SENTIS: "2.1.3"}})
    assert resolved(project(tmp_path / "Game", {MLAGENTS: entry})) == ("sentis-2.1.3", [])


@pytest.mark.parametrize(
    ("version", "needs", "runtimes"),
    [("2.0.1", {BARRACUDA: "2.0.0"}, BARRACUDAS), ("3.0.0", {ENGINE: "2.2.1"}, UNDER_4)],
)
def test_without_a_lock_file_what_a_clone_asks_for_is_only_a_minimum(tmp_path, version, needs, runtimes):
    write(tmp_path / "clone/package.json", {"name": MLAGENTS, "version": version, "dependencies": needs})
    assert resolved(project(tmp_path / "Game", {MLAGENTS: "file:../../clone", SENTIS: "2.1.3"}))[0] == runtimes


def test_bad_projects(tmp_path):
    with pytest.raises(InputError, match="not in a Unity project"):
        resolve_target(tmp_path)
    for manifest, message in (({}, "no version"), ([1], "no version"), ({MLAGENTS: "1.0.8"}, "too old")):
        with pytest.raises(InputError, match=message):
            resolve_target(project(tmp_path, manifest))
    (tmp_path / "Packages/manifest.json").write_text("{,")
    with pytest.raises(InputError, match=r"manifest\.json is not valid JSON.*line 1"):
        resolve_target(tmp_path)
