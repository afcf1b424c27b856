"""Sound files of formats that we do not read are named, and not called damaged."""

import pickle

import numpy as np
import pytest

import bridge
from bridge.errors import UnsupportedError

# Stable Baselines 2 pickled (data, parameters), with its policy's class in the data.
DATA = {"gamma": 0.99, "policy": "stable_baselines.common.policies", "observation_space": None}
FILES = {
    "Stable Baselines 2": pickle.dumps((DATA, [np.ones(3)]), 4),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(800),
}


@pytest.mark.parametrize("name", FILES)
def test_the_format_is_named_with_the_way_out(name, tmp_path):
    (tmp_path / "model").write_bytes(FILES[name])
    with pytest.raises(UnsupportedError, match=f"{name}.*to ONNX"):
        bridge.build(tmp_path / "model")
