import contextlib
import re

import numpy as np
import pytest

from bridge.unity import simulated
from bridge.unity.player import envs
from bridge.unity.player.link import Link
from bridge.unity.player.process import launch
from tests.envs.games import BEHAVIOR, SensorGame
from tests.paths import ROOT
from tests.unity.simulated.scripted import editor
from tests.validate.models import balancing_model


def test_the_documented_loop_keeps_the_ball_up_in_the_simulated_player(tmp_path, monkeypatch):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/runner.md").read_text("utf-8"), re.DOTALL)[0]
    balancing_model(tmp_path / "3DBall.onnx")
    monkeypatch.chdir(tmp_path)
    link, last_rewards = Link(0, 60), []

    class OnLoopback(envs.UnityEnvironment):
        """The class would listen at the Editor's fixed port."""

        @staticmethod
        def _get_communicator(worker_id, base_port, timeout_wait):
            return link

        def get_steps(self, name):
            steps, ended = super().get_steps(name)
            last_rewards.extend(ended.reward.tolist())
            return steps, ended

    monkeypatch.setattr(envs, "UnityEnvironment", OnLoopback)
    with contextlib.ExitStack() as stack:
        stack.callback(link.stop)
        link.has_exited = stack.enter_context(
            launch(simulated.command(), (), port=link.port, graphics=False)
        ).has_exited
        exec(code, {})
    # An episode that ends in a fall ends with -1.
    assert len(last_rewards) >= 12
    assert min(last_rewards) > 0


@pytest.mark.parametrize("version", ["2.0.1", "3.0.0", "4.0.1"])
def test_the_documented_class_decodes_cameras_and_grids(version):
    game = SensorGame([(3, 3, 3), (3, 6, 5), (4, 4, 4), (2,)], continuous=1, version=version)
    with editor(game, package_version=version) as port:
        env = envs.UnityEnvironment(base_port=port)
        try:
            env.reset()
            for _ in range(4):
                env.step()
            deciding, ended = env.get_steps(BEHAVIOR)
        finally:
            env.close()
    shapes = [sensor.shape for sensor in env.behavior_specs[BEHAVIOR].observation_specs]
    for steps, sent in ((deciding, game.sent), (ended, game.last_of_episode)):
        assert [values.shape[1:] for values in steps.obs] == shapes
        for values, wanted in zip(env.model_inputs(BEHAVIOR, steps.obs), sent, strict=True):
            np.testing.assert_array_equal(values, wanted)
