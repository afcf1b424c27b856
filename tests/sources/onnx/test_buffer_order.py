"""A Transpose and a Reshape on a buffer: the mark of a file for Barracuda, or the start of the network itself."""

import numpy as np
import pytest

import bridge
from bridge.errors import InputError
from tests.policies import File
from tests.runner.sketch import echo
from tests.sources.onnx.playing import GREEDY, normal

ENTITIES = normal(4, 3, 2)
TRANSPOSED = ENTITIES.swapaxes(1, 2)


def transposing(folder):
    return echo(3, 2).set("seen", "Transpose", "obs_0", perm=[0, 2, 1]).save(folder / "m.onnx")


def for_sentis(path, **source):
    """What the converted file makes of ENTITIES, the warnings about their order, and the result."""
    result = bridge.convert(path, path.with_name(f"{path.stem}.out.onnx"), source=source, target="3.0.0")
    warnings = [finding.message for finding in result.findings if finding.code == "buffer-order-assumed"]
    return File(result.output)(ENTITIES)[GREEDY].ravel(), warnings, result


def test_an_ambiguous_file_is_warned_of_until_the_profile_chooses(tmp_path):
    path = transposing(tmp_path)
    seen, (warning,), _ = for_sentis(path)
    assert np.array_equal(seen, ENTITIES.ravel())
    assert "obs_0" in warning and "source.buffer_order" in warning
    for order, expected in (("barracuda", ENTITIES), ("sentis", TRANSPOSED)):
        seen, warnings, _ = for_sentis(path, buffer_order=order)
        assert np.array_equal(seen, expected.ravel()) and not warnings


def test_a_reshape_back_to_the_sensors_shape_is_the_trainers_and_is_only_noted(tmp_path):
    sketch = echo(3, 2).set("turned", "Transpose", "obs_0", perm=[0, 2, 1])
    sketch.set("seen", "Reshape", "turned", np.array([-1, 3, 2]))
    seen, warnings, result = for_sentis(sketch.save(tmp_path / "m.onnx"))
    assert np.array_equal(seen, ENTITIES.ravel()) and not warnings
    assert any("obs_0" in fact and "Barracuda" in fact for fact in result.facts)


@pytest.mark.parametrize("target", ["2.0.1", "3.0.0"])
def test_our_own_file_is_never_in_doubt(target, tmp_path):
    ours = tmp_path / "ours.onnx"
    bridge.convert(transposing(tmp_path), ours, source={"buffer_order": "sentis"}, target=target)
    seen, warnings, _ = for_sentis(ours, input_roles={})  # Any key keeps it from being copied.
    assert np.array_equal(seen, TRANSPOSED.ravel()) and not warnings


def test_barracuda_is_refused_for_a_file_without_the_transpose(tmp_path):
    path = echo(3, 2).save(tmp_path / "m.onnx")
    assert not for_sentis(path)[1]
    with pytest.raises(InputError, match=r"source\.buffer_order"):
        for_sentis(path, buffer_order="barracuda")
