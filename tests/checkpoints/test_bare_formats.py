"""Seeded damage to the formats that hold only numbers and names."""

import json

import msgpack
import numpy as np
import pytest

from bridge.checkpoints.msgpack_files import load_msgpack
from bridge.checkpoints.raw_tensors import load_safetensors
from bridge.errors import InputError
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
@pytest.mark.parametrize(("load", "write"), [(load_safetensors, safetensors), (load_msgpack, message_pack)])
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


@pytest.mark.parametrize(
    "data",
    [
        b"\x91" * 200 + b"\xc0",
        b"\xdd" + (5_000_001).to_bytes(4, "big") + b"\xc0" * 5_000_001,
        b"\x96" + (b"\xdd" + (1_000_000).to_bytes(4, "big") + b"\xc0" * 1_000_000) * 6,
    ],
    ids=["deep", "one long list", "many lists"],
)
def test_msgpack_over_a_limit_is_refused(data):
    with pytest.raises(InputError) as caught:
        load_msgpack(data, "file")
    assert caught.value.code == "too-large"
