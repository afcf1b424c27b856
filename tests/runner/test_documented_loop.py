import contextlib
import re

from bridge.unity import simulated
from bridge.unity.player import envs
from bridge.unity.player.link import Link
from bridge.unity.player.process import launch
from tests.paths import ROOT
from tests.validate.models import balancing_model


def test_the_documented_loop_keeps_the_ball_up_in_the_simulated_player(tmp_path, monkeypatch):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "runner.md").read_text("utf-8"), re.DOTALL)[0]
    balancing_model(tmp_path / "3DBall.onnx")
    monkeypatch.chdir(tmp_path)
    link, last_rewards = Link(0, 60), []

    class OnLoopback(envs.UnityEnvironment):
        """mlagents-envs' own communicator would listen on every interface, at the Editor's fixed port."""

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
