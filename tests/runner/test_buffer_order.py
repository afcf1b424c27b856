"""A Transpose of a buffer is Barracuda's order only at the very start of an ML-Agents model."""

import numpy as np
import onnxruntime
import pytest

import bridge
from tests.runner.sketch import Sketch, echo, floats

ENTITIES = floats(np.arange(12).reshape(2, 3, 2) / 20)
CENTER = floats([0.1, 0.2])
SWAP = {"perm": [0, 2, 1]}


def plain_onnx():
    sketch = Sketch().input("obs_0", "batch", 3, 2).set("seen", "Transpose", "obs_0", **SWAP)
    return sketch.output("action", "Reshape", "seen", np.array([-1, 6]))


def normalized_first():
    return echo(3, 2).set("centered", "Sub", "obs_0", CENTER).set("seen", "Transpose", "centered", **SWAP)


@pytest.mark.parametrize(("sketch", "center"), [(plain_onnx, 0), (normalized_first, CENTER)])
def test_a_networks_own_transpose_survives_conversion(tmp_path, sketch, center):
    source = sketch().save(tmp_path / "source.onnx")
    result = bridge.convert(source, tmp_path / "m.onnx", target="sentis-2.1.3", actions={"continuous": 6})
    session = onnxruntime.InferenceSession(result.output)
    (actions,) = session.run(["deterministic_continuous_actions"], {"obs_0": ENTITIES})
    np.testing.assert_allclose(actions, (ENTITIES - center).transpose(0, 2, 1).reshape(2, 6), atol=1e-6)


def test_the_runner_and_check_agree_on_which_family_a_model_is_for(tmp_path):
    path = normalized_first().save(tmp_path / "m.onnx")
    (finding,) = [finding for finding in bridge.check(path).findings if finding.code == "buffer-order"]
    assert finding.runtimes == ("barracuda-2.0.0", "barracuda-3.0.0")
    wanted = (ENTITIES - CENTER).transpose(0, 2, 1).reshape(2, 6)
    np.testing.assert_allclose(bridge.Runner(path).act(ENTITIES).continuous, wanted, atol=1e-6)
