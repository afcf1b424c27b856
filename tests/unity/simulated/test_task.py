import numpy as np
import pytest

from bridge.runner import Runner
from bridge.unity.simulated.task import MAX_DECISIONS, BalanceTask
from tests.paths import SHARED, needs_shared
from tests.validate.models import BALANCING


def first_returns(policy, agents=200):
    task, totals, running = BalanceTask(agents), np.zeros(agents), np.ones(agents, bool)
    for _ in range(MAX_DECISIONS):
        outcome = task.step(policy(task.observe()))
        totals += outcome.rewards * running
        running &= ~outcome.ended
    assert not running.any()
    return totals


def test_a_controller_keeps_every_ball_up():
    assert first_returns(lambda observations: observations @ BALANCING) == pytest.approx(20)


@needs_shared
def test_a_model_trained_in_unitys_3dball_keeps_them_up_too():
    runner = Runner(SHARED / "unity" / "assets" / "3.0.0" / "3DBall.onnx", seed=0)
    assert first_returns(lambda observations: runner.act([observations]).continuous).mean() > 18


@pytest.mark.parametrize("size", [0, 1])
def test_random_or_no_actions_clearly_fail(size):
    random = np.random.default_rng(0)
    assert 0 < first_returns(lambda observations: random.uniform(-size, size, (200, 2))).mean() < 2


def test_the_ball_rolls_downhill_by_unitys_signs():
    task = BalanceTask(1)
    for _ in range(4):
        before = task.observe()[0]
        after = task.step([[1, 1]]).observations[0]
    assert after[5] < before[5] and after[7] > before[7]


def test_actions_are_clamped():
    assert (BalanceTask(1).step([[7, -7]]).observations == BalanceTask(1).step([[1, -1]]).observations).all()
