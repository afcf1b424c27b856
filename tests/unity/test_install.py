import json
import shutil

import pytest
from typer.testing import CliRunner

from bridge.cli import app
from bridge.errors import InputError
from bridge.unity import install as module
from bridge.unity.install import PACKAGE, install, templates
from tests.unity_templates.csharp import make_project


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "My Game é")


@pytest.fixture
def package(project):
    install(project)
    return project / "Packages" / PACKAGE


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_install_copies_the_package_and_changes_nothing_else(project):
    before = contents(project)
    run = CliRunner().invoke(app, ["unity", "install", str(project), "--json"])
    assert run.exit_code == 0
    shipped = {f"Packages/{PACKAGE}/{name}": data for name, data in contents(templates()).items()}
    assert set(json.loads(run.stdout)["results"][0]["changed"]) == set(shipped)
    after = contents(project)
    del after[f"Packages/{PACKAGE}/.installed.json"]
    assert after == before | shipped


def test_a_second_install_changes_nothing_even_after_git_and_unity_rewrite_files(project, package):
    wire = package / "Runtime" / "Wire.cs"
    wire.write_bytes(wire.read_bytes().replace(b"\n", b"\r\n"))
    with (package / "Runtime" / "Wire.cs.meta").open("a") as meta:
        meta.write("  more: 1\n")
    before = contents(project)
    assert "Nothing needed changing." in CliRunner().invoke(app, ["unity", "install", str(project)]).stdout
    assert contents(project) == before


def test_the_users_edits_and_files_are_kept(project, package):
    wire = package / "Runtime" / "Wire.cs"
    (package / "Mine.cs").write_text("mine")
    for edit in ("first", "second"):
        wire.write_text(edit)
        assert [finding.code for finding in install(project).findings] == ["unity-file-kept"]
    assert [wire.with_name(f"Wire.cs.{number}~").read_text() for number in (1, 2)] == ["first", "second"]
    assert wire.read_bytes() == (templates() / "Runtime" / "Wire.cs").read_bytes()
    assert (package / "Mine.cs").read_text() == "mine"


def test_a_new_release_replaces_and_removes_its_own_files(project, package, tmp_path, monkeypatch):
    release = shutil.copytree(templates(), tmp_path / "release")
    (release / "Runtime" / "Wire.cs").write_text("new")
    (release / "Runtime" / "Feed.cs").unlink()
    monkeypatch.setattr(module, "templates", lambda: release)
    assert install(project).findings == ()
    assert {name: data for name, data in contents(package).items() if name[0] != "."} == contents(release)


@pytest.mark.parametrize("record", ["", "[]", "{", '{"../manifest.json": "0", "Runtime": 1}'])
def test_a_damaged_record_loses_nothing(project, package, record):
    before = contents(project)
    (package / ".installed.json").write_text(record)
    assert install(project).changed == ()
    assert contents(project) == before


def test_the_sample_is_added_once_and_then_belongs_to_the_user(project):
    scene = project / install(project, sample=True).sample_scene
    scene.write_text("edited")
    scene.parent.rename(project / "Assets" / "Moved")
    again = install(project, sample=True)
    assert (again.changed, again.sample_scene) == ((), "Assets/Moved/Balance.unity")
    assert (project / again.sample_scene).read_text() == "edited"


def test_a_package_from_git_is_not_shadowed(tmp_path):
    project = make_project(tmp_path / "game", listed=True)
    assert [finding.code for finding in install(project).findings] == ["unity-already-listed"]
    assert not (project / "Packages" / PACKAGE).exists()


def test_a_project_without_mlagents_gets_a_warning(tmp_path):
    result = install(make_project(tmp_path / "game", None))
    assert (result.ok, [finding.code for finding in result.findings]) == (True, ["unity-no-mlagents"])


@pytest.mark.parametrize("version", ["1.0.8", "3.0.0-exp.1"])
def test_versions_that_the_package_does_not_serve_are_refused(tmp_path, version):
    with pytest.raises(InputError, match=f"has ML-Agents {version}"):
        install(make_project(tmp_path / "game", version))


def test_a_folder_that_is_no_project_is_bad_input(project, tmp_path):
    for path in (tmp_path, project / "mistyped"):
        run = CliRunner().invoke(app, ["unity", "install", str(path), "--json"])
        assert (run.exit_code, json.loads(run.stdout)["results"][0]["findings"][0]["code"]) == (2, "not-a-project")


def test_a_place_that_cannot_be_written_is_reported(project):
    (project / "Packages" / PACKAGE).write_text("in the way")
    with pytest.raises(InputError) as caught:
        install(project)
    assert caught.value.code == "cannot-write"


def test_the_templates_are_found_inside_a_wheel(tmp_path, monkeypatch):
    inside = shutil.copytree(templates(), tmp_path / "bridge" / "unity_templates")
    monkeypatch.setattr(module, "__file__", str(tmp_path / "bridge" / "unity" / "install.py"))
    assert templates() == inside.resolve()
