"""Files that release 0.1.0 wrote, and that break a rule which it did not know."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import bridge
from tests.lowering.harness import faults, run

FOLDER = Path(__file__).with_name("written_by_0.1.0")


@pytest.mark.parametrize(("name", "target"), [("narrow_convolution", None), ("buffer_for_barracuda", "2.0.1")])
def test_an_old_file_is_mended(tmp_path, name, target):
    path = FOLDER / f"{name}.onnx"
    assert not bridge.check(path, target=target).ok
    result = bridge.convert(path, tmp_path / "m.onnx", target=target)
    assert "mended" in " ".join(result.facts)
    assert bridge.check(result.output, target=target).ok

    old, new = onnx.load(path), onnx.load(result.output)
    assert faults(new) == []
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    random, feed = np.random.default_rng(1), {}
    for value in old.graph.input:
        values = random.random((9, *(dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])), np.float32)
        feed[value.name] = np.ones_like(values) if value.name == "action_masks" else values
    for got, wanted in zip(run(new, feed), run(old, feed), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)
