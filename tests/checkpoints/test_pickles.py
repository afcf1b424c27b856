import collections
import contextlib
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from bridge.checkpoints.pickles import load_pickle
from bridge.checkpoints.records import Record
from bridge.errors import InputError
from tests.command import ENVIRONMENT
from tests.mutations import mutations
from tests.paths import CASES

ARRAYS = {
    "plain": np.arange(6, dtype=np.float32).reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "turned": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    "big-endian": np.arange(3, dtype=">i4"),
    "half": np.array([0.5, -2], np.float16),
    "truth": np.array([True, False]),
    "no axes": np.array(3.5),
    "empty": np.zeros((0, 2)),
}


@pytest.mark.parametrize("protocol", range(6))
def test_data_comes_back_as_python_would_load_it(protocol):
    plain = {"ordered": collections.OrderedDict(b=1, a=[2, (3,)]), "scalar": np.float32(1.5), (1, "k"): b"\xff\x00"}
    loaded = load_pickle(pickle.dumps([ARRAYS, plain], protocol), "test")
    assert loaded[1] == plain
    assert list(loaded[1]["ordered"]) == ["b", "a"]
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[0][name], array)
        assert loaded[0][name].shape == array.shape


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def marker_pickles(marker):
    """Pickles that write `marker` when Python loads them."""
    script = f"open({str(marker)!r}, 'w').close()"
    direct = [Calls(exec, (script,)), Calls(open, (str(marker), "w")), Calls(os.mkdir, (str(marker),))]
    nested = Calls(pickle.loads, (pickle.dumps(direct[0]),))
    hidden = np.array([None, direct[0]], object)
    by_instance = b"(V" + script.encode("raw_unicode_escape").replace(b"\\", b"\\u005c") + b"\nibuiltins\nexec\n."
    return [*(pickle.dumps(one, p) for one in (*direct, nested, hidden) for p in (0, 2, 5)), by_instance]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_pickle_runs_code(tmp_path):
    marker = tmp_path / "marker"
    for data in marker_pickles(marker):
        load_pickle(data, "test")
        assert not marker.exists()
        pickle.loads(data)  # The control: this pickle does work.
        marker.rmdir() if marker.is_dir() else marker.unlink()


def test_no_pickle_imports_a_module():
    record = load_pickle(b"cthis\ns\n.", "test")
    assert isinstance(record, Record)
    assert record.name == "this.s"
    assert "this" not in sys.modules


def doubling(levels):
    """A tuple of two of the last tuple, again and again."""
    return b"\x80\x04)" + b"2\x86" * levels


BOMBS = {
    "deep list": b"\x80\x04" + b"]" * 100_000 + b"a" * 99_999 + b".",
    "deep key": b"\x80\x04})" + b"\x85" * 500_000 + b"Ns.",
    "doubling value": doubling(64) + b".",
    "doubling key": b"\x80\x04}" + doubling(64)[2:] + b"Ns.",
    "doubling member": b"\x80\x04\x8f(" + doubling(64)[2:] + b"\x90.",
    "circle": b"\x80\x04]2a.",
    "huge bytes": b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little") + b".",
    "huge bytearray": b"\x80\x05\x96" + (1 << 33).to_bytes(8, "little") + b".",
    "huge memo": b"\x80\x04Nr\xff\xff\xff\x7f",
    "many sets": b"\x80\x04" + b"\x8f" * 20_000_000 + b".",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_bombs_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    for name, data in BOMBS.items():
        (tmp_path / name).write_bytes(data)
    script = """
import pathlib, resource, sys
from bridge.checkpoints.pickles import read_pickle
from bridge.errors import InputError
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        read_pickle(path)
    except InputError as error:
        print(path.name, isinstance(error.__cause__, MemoryError))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], env=ENVIRONMENT, capture_output=True, text=True)
    assert sorted(done.stdout.splitlines()) == sorted(f"{name} False" for name in BOMBS), done.stderr


def test_a_cut_off_pickle_is_named_as_such():
    with pytest.raises(InputError, match=r"state\.pkl is cut off"):
        load_pickle(pickle.dumps(ARRAYS)[:200], "state.pkl")


@pytest.mark.parametrize(
    "name", ["sb3_ppo_vecnormalize/vecnormalize.pkl", "rllib_new261_rlmodule_hybrid/rl_module/class_and_ctor_args.pkl"]
)
def test_damage_gives_a_value_or_our_error(name):
    refused = 0
    for data in mutations((CASES / name).read_bytes()):
        refused += 1
        with contextlib.suppress(InputError):
            load_pickle(data, name)
            refused -= 1
    assert refused
