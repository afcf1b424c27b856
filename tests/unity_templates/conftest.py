import functools

import pytest

from tests.unity_templates import csharp


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """A function from an ML-Agents version to the package compiled for it, as in a player or in the Editor."""
    if csharp.DOTNET is None:
        pytest.skip("the .NET SDK's `dotnet` is not on PATH")

    @functools.cache
    def program(version, *, editor, runtime=None):
        return csharp.compile_package(
            csharp.packages(version, runtime), tmp_path_factory.mktemp("csharp"), editor=editor
        )

    return program


@pytest.fixture
def stand_in_editor(compiled, tmp_path, monkeypatch):
    """A function from an ML-Agents version to a project, and to an "Editor" that runs the package's real C#."""

    def make(version):
        for name, value in csharp.ENVIRONMENT.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("STANDIN_ENGINE_VERSION", csharp.VERSIONS[version].rpartition("-")[2])
        editor = csharp.executable(tmp_path / "Unity", csharp.DOTNET, compiled(version, editor=True))
        return csharp.make_project(tmp_path / "My Game é", version, listed=True), editor

    return make
