"""A profile's code sees the modules beside it, whatever the caller has imported, and leaves the caller's alone."""

import importlib
import sys

import pytest

from bridge.errors import InputError
from bridge.sources.user_code import call_user_code, imported, running_user_code


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def caller(tmp_path, monkeypatch):
    """Imports a module from the caller's own folder."""
    before = set(sys.modules)

    def load(name, files, folder="caller"):
        monkeypatch.syspath_prepend(write(tmp_path / folder, files))
        return importlib.import_module(name)

    yield load
    for name in set(sys.modules) - before:
        if name.startswith("nets"):
            del sys.modules[name]


PARENT = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1]))\n"


@pytest.mark.parametrize(
    ("module", "files", "agent", "header"),
    [
        ("nets", ["nets.py"], "agent.py", ""),
        ("nets.actor", ["nets/__init__.py", "nets/actor.py"], "agent.py", ""),
        ("nets.actor", ["nets/actor.py"], "agent.py", ""),
        ("nets", ["nets.py"], "scripts/agent.py", PARENT),
    ],
    ids=["module", "package", "namespace", "parent folder"],
)
@pytest.mark.parametrize("callers_folder", ["caller", "site-packages"])
def test_the_runs_own_modules_are_used(tmp_path, caller, module, files, agent, header, callers_folder):
    if callers_folder == "site-packages" and (header or files == ["nets/actor.py"]):
        callers_folder = "other"  # Only a module or package right beside the file replaces an installed one.
    callers = caller(module, dict.fromkeys(files, "WHO = 'caller'"), callers_folder)
    path = list(sys.path)
    for run in ("first", "other"):
        code = f"{header}from {module} import WHO\ndef late():\n    from {module} import WHO\n    return WHO\n"
        folder = write(tmp_path / f"run_{run}", dict.fromkeys(files, f"WHO = '{run}'") | {agent: code})
        with imported(f"{folder / agent}:late") as late:
            assert late.__globals__["WHO"] == run
        assert late() == run
        assert sys.modules[module] is callers
        assert sys.path == path
        assert "agent" not in sys.modules


def test_a_file_edited_since_the_caller_imported_it_is_read_again(tmp_path, caller):
    callers = caller("nets", {"nets.py": "WHO = 'old'", "agent.py": "from nets import WHO"})
    write(tmp_path / "caller", {"nets.py": "WHO = 'new'"})
    with imported(f"{tmp_path}/caller/agent.py:WHO") as who:
        assert (who, callers.WHO) == ("new", "old")


def test_a_module_of_the_callers_that_nothing_replaces_is_not_run_again(tmp_path, caller):
    callers = caller("nets.actor", {"nets/__init__.py": "", "nets/actor.py": ""})
    write(tmp_path / "run", {"agent.py": "import nets.actor as actor"})
    with imported(f"{tmp_path}/run/agent.py:actor") as actor:
        assert actor is callers


def test_the_callers_modules_come_back_after_a_failure(tmp_path, caller):
    callers = caller("nets", {"nets.py": ""})
    write(tmp_path / "run", {"agent.py": "import nets", "nets.py": "\n1 / 0"})
    with pytest.raises(InputError, match=r"nets\.py, line 2: ZeroDivision"), imported(f"{tmp_path}/run/agent.py:x"):
        pass
    assert sys.modules["nets"] is callers


def test_only_the_users_failures_are_called_theirs():
    from bridge.messages import listing

    with pytest.raises(InputError, match="Your code failed while it ran"), running_user_code("it ran"):
        call_user_code(lambda: None, "one argument too many")
    with pytest.raises(TypeError), running_user_code("it ran"):
        call_user_code(lambda: listing(None))  # Our code, called back from theirs, as the recorder is.
