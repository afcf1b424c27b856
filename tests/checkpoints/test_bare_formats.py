"""Seeded damage to the formats that hold only numbers and names."""

import json

import msgpack
import numpy as np
import pytest

from bridge.checkpoints.raw_tensors import load_safetensors
from bridge.errors import InputError
from bridge.sources.rllib.message_pack import load_message_pack
from tests.mutations import mutations

WEIGHT = np.arange(6, dtype="<f4").reshape(2, 3)


def safetensors():
    kinds = {"weight": ("F32", [2, 3], [0, 24]), "half": ("BF16", [2], [24, 28]), "count": ("I64", [], [28, 36])}
    entries = {name: dict(zip(("dtype", "shape", "data_offsets"), kind, strict=True)) for name, kind in kinds.items()}
    index = json.dumps(entries | {"__metadata__": {"format": "pt"}}).encode()
    return len(index).to_bytes(8, "little") + index + WEIGHT.tobytes() + bytes(12)


def message_pack():
    array = {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": WEIGHT.shape, b"data": WEIGHT.tobytes()}
    scalar = {b"nd": False, b"type": "<i8", b"data": bytes(8)}
    return msgpack.packb({"weight": array, "count": scalar, "more": [None, 1.5, -3, 1 << 40, "é" * 20, {(1, 2): True}]})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("load", "write"), [(load_safetensors, safetensors), (load_message_pack, message_pack)])
def test_damage_gives_a_value_or_our_error(load, write):
    np.testing.assert_array_equal(load(write(), "file")["weight"], WEIGHT)
    outcomes = set()
    for data in mutations(write(), 1000):
        try:
            load(data, "file")
            outcomes.add("read")
        except InputError as error:
            outcomes.add(error.code)
    assert outcomes == {"read", "damaged-file"}
