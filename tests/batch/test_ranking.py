import numpy as np
import pytest

from bridge.findings import Finding
from bridge.ranking import ScoredResult, chance_of_lead, rank_results


def scored(rewards, *errors, played=""):
    findings = tuple(Finding(code, "error", "") for code in errors)
    figures = {"episodes": len(rewards), "mean_reward": np.mean(rewards), "reward_std": np.std(rewards)}
    return ScoredResult(input="", findings=findings, played=played, **figures)


def standings(*results):
    return [(result.rank, result.winner, result.leader) for result in rank_results(results)]


# The 5% and 1% points of Student's t, from the usual table.
@pytest.mark.parametrize(
    ("freedom", "t", "chance"),
    [(1, 12.706, 0.05), (2, 4.303, 0.05), (5, 4.032, 0.01), (10, 2.228, 0.05), (23, 2.807, 0.01)],
)
def test_the_chance_of_a_lead_is_students(freedom, t, chance):
    varied = ScoredResult(input="", episodes=freedom + 1, mean_reward=t, reward_std=freedom**0.5)
    assert chance_of_lead(varied, scored([0] * 9)) == pytest.approx(chance, rel=2e-3)


def test_luck_seldom_makes_a_clear_winner_and_a_real_lead_does():
    random = np.random.default_rng(0)

    def clear_wins(means, episodes):
        contests = [standings(*(scored(random.normal(mean, 1, episodes)) for mean in means)) for _ in range(300)]
        return np.mean([sum(leader for _, _, leader in contest) == 1 for contest in contests])

    assert max(clear_wins([0, 0], 4), clear_wins([0, 0], 24), clear_wins([0] * 10, 24)) < 0.075
    assert clear_wins([2, 0, 0, 0], 24) > 0.99


def test_equal_means_share_a_rank_and_the_latest_wins():
    full, rounded, one_fall, poor = [20] * 24, [20.0000003] * 24, [20] * 23 + [1], [1, 2] * 12
    wanted = [(1, False, True), (1, True, True), (3, False, True), (4, False, False)]
    assert standings(*map(scored, (rounded, full, one_fall, poor))) == wanted


@pytest.mark.parametrize(("episodes", "tied"), [(1, True), (3, True), (4, False)])
def test_a_few_episodes_without_spread_prove_nothing(episodes, tied):
    assert standings(scored([1] * episodes), scored([0] * episodes))[1] == (2, False, tied)


def test_a_failed_model_has_no_rank_and_other_games_are_ranked_apart():
    results = scored([9] * 5, "player-failed"), scored([1] * 5, "low-reward"), scored([5] * 5, played="Goalie")
    assert standings(*results) == [(None, False, False), (1, False, True), (1, True, True)]
    assert [result.below_minimum for result in results] == [False, True, False]
