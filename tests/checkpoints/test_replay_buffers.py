"""A replay buffer beside the weights is passed over, and nothing else is lost."""

import collections
import io
import pickle

import numpy as np
import pytest
import torch

from bridge.checkpoints import archives, pickles
from bridge.checkpoints.records import LEFT_OUT
from bridge.checkpoints.torch_files import load_torch_file

Transition = collections.namedtuple("Transition", "state action reward next_state done")
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)


def transitions(count, convert=lambda state: state):
    """Each shares its next state with the one after it. The numbers' bytes include those of MARK and APPENDS."""
    states = [convert(np.frombuffer(b"(e\x94\n" * 2, np.float32).copy()) for _ in range(count + 1)]
    return [Transition(states[step], 40, 0.5, states[step + 1], False) for step in range(count)]


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("container", [list, collections.deque])
def test_what_follows_a_buffer_is_whole(container, protocol, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_VALUES", 100_000)  # Too few for the whole buffer.
    steps = transitions(12_001)
    shared = ["after"]
    value = {"replay": container(steps), "last": steps[9000].state, "weight": WEIGHT, "twice": [shared, shared]}
    loaded = load_torch_file(pickle.dumps(value, protocol), "test")
    np.testing.assert_array_equal(loaded["weight"], WEIGHT)
    assert (loaded["twice"], loaded["last"]) == ([["after"], ["after"]], LEFT_OUT)


def test_a_dtype_and_a_key_that_first_stood_in_a_buffer_are_still_read():
    key = "weight"
    for late in (key, np.zeros(1, np.float16)):
        value = {"replay": [*[(0.5,)] * 5500, (late,), *[(0.5,)] * 1000], key: WEIGHT.astype(np.float16)}
        np.testing.assert_array_equal(load_torch_file(pickle.dumps(value), "test")["weight"], WEIGHT)


def test_long_lists_of_numbers_and_short_lists_of_anything_are_kept():
    value = {"mean": [0.5] * 9000, "table": [[1, 2]] * 3000}
    assert load_torch_file(pickle.dumps(value), "test") == value


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_buffer_of_tensors_is_no_reason_to_refuse_a_file(as_zip, monkeypatch):
    monkeypatch.setitem(archives.Archive.__init__.__kwdefaults__, "max_members", 100)
    value = {"replay": collections.deque(transitions(5200, torch.from_numpy)), "weight": torch.tensor(WEIGHT)}
    loaded = load_torch_file(saved(value, _use_new_zipfile_serialization=as_zip), "test")
    np.testing.assert_array_equal(loaded["weight"], WEIGHT)
