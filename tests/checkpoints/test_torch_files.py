import io
import zipfile

import numpy as np
import pytest
import torch

from bridge.checkpoints.torch_files import load_torch_file
from bridge.errors import InputError
from tests.mutations import mutations
from tests.nested import zipped


def tensors():
    torch.manual_seed(0)
    base = torch.randn(4, 6)
    views = {"whole": base, "turned": base.t(), "part": base[1:3, ::2], "repeated": base[0].expand(3, 6)}
    kinds = {str(kind): base.to(kind) for kind in (torch.float64, torch.half, torch.bfloat16, torch.int64, torch.bool)}
    return views | kinds | {"parameter": torch.nn.Parameter(base + 1), "no axes": torch.tensor(2.5)}


def saved(value, as_zip=True):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=as_zip)
    return file.getvalue()


def with_index(data, change):
    """The same archive with another data.pkl."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {name: archive.read(name) for name in archive.namelist()}
    return zipped(members | {"archive/data.pkl": change(members["archive/data.pkl"])})


@pytest.mark.parametrize("as_zip", [True, False])
def test_tensors_are_what_torch_saved(as_zip):
    loaded = load_torch_file(saved({"model": tensors(), "best": np.float64(0.8)}, as_zip), "test")
    assert loaded["best"] == 0.8
    for name, tensor in tensors().items():
        np.testing.assert_array_equal(loaded["model"][name], tensor.detach().double().numpy())


def test_a_file_from_a_gpu_is_read():
    data = with_index(saved(tensors()), lambda index: index.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0"))
    assert b"cuda:0" in data
    np.testing.assert_array_equal(load_torch_file(data, "test")["whole"], tensors()["whole"].numpy())


def test_a_view_outside_its_storage_is_refused():
    data = with_index(saved(torch.zeros(77)), lambda index: index.replace(b"KM\x85", b"K\xff\x85"))
    with pytest.raises(InputError, match="damaged"):
        load_torch_file(data, "test")


def test_a_tiny_file_cannot_claim_a_vast_tensor():
    with pytest.raises(InputError, match="no real checkpoint"):
        load_torch_file(saved({"weight": torch.zeros(1).expand(100_000, 100_000)}), "test")


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_half_copied_file_is_named_as_such(as_zip):
    data = saved(tensors(), as_zip)
    for length in (len(data) // 2, len(data) - 3):
        with pytest.raises(InputError, match="cut off"):
            load_torch_file(data[:length], "test")


def test_damage_gives_a_value_or_our_error():
    whole = saved(tensors())
    index = zipfile.ZipFile(io.BytesIO(whole)).read("archive/data.pkl")
    inner = [with_index(whole, lambda _, changed=changed: changed) for changed in mutations(index)]
    outcomes = set()
    for data in (*mutations(whole), *mutations(saved(tensors(), as_zip=False)), *inner):
        try:
            load_torch_file(data, "test")
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
