"""The single and the two vector environments, against simulated players."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

import bridge
from bridge.envs import make, make_sb3, make_vector
from tests.envs.games import PlayedBack, SensorGame, decides, ends


def column(*values):
    return np.array(values, np.float32)[:, None]


def two_agents():
    """Agent 7 ends and decides in one step. Agent 9 then reaches its step limit between two decisions."""
    return PlayedBack(
        [decides(9, 90, reward=50), decides(7, 70)],
        [ends(7, 71, reward=1, group_reward=10), decides(7, 72, reward=50), decides(9, 91, reward=2, group_reward=20)],
        [ends(9, 92, reward=3, max_step_reached=True)],
        [decides(9, 93, reward=50), decides(7, 73, reward=4)],
    )


def test_a_vector_step_has_last_observations_flags_and_group_rewards(connect):
    env = connect(make_vector, game := two_agents())
    assert env.reset()[0].tolist() == [[70], [90]]

    observations, rewards, terminated, truncated, info = env.step(column(0.25, 0.5))
    assert (observations.tolist(), rewards.tolist()) == ([[72], [91]], [11, 22])
    assert info["group_reward"].tolist() == [10, 20]
    assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, False])
    assert (info["final_obs"][0].tolist(), info["_final_obs"].tolist()) == ([71], [True, False])

    observations, rewards, terminated, truncated, info = env.step(column(-0.25, -0.5))
    assert (observations.tolist(), rewards.tolist()) == ([[73], [93]], [4, 3])
    assert (terminated.tolist(), truncated.tolist()) == ([False, False], [False, True])
    assert (info["final_obs"][1].tolist(), info["_final_obs"].tolist()) == ([92], [False, True])
    assert game.received == [{7: [0.25], 9: [0.5]}, {7: [-0.25], 9: [-0.5]}, {}]
    assert game.resets == 1


def test_sb3_is_told_the_same_in_its_own_words(connect):
    env = connect(make_sb3, two_agents())
    assert env.reset().tolist() == [[70], [90]]
    for row, last, rewarded, truncated in ((0, 71, [11, 22], False), (1, 92, [4, 3], True)):
        _, rewards, dones, infos = env.step(column(0, 0))
        assert (rewards.tolist(), np.flatnonzero(dones).tolist()) == (rewarded, [row])
        assert (infos[row]["terminal_observation"].tolist(), infos[row]["TimeLimit.truncated"]) == ([last], truncated)
        assert "terminal_observation" not in infos[1 - row]


def test_a_single_episode_ends_on_its_last_observation_and_the_next_is_not_skipped(connect):
    game = PlayedBack(
        [decides(1, 10)],
        [ends(1, 11, reward=1, group_reward=2), decides(1, 20)],
        [ends(1, 21, reward=3, max_step_reached=True)],
        [decides(1, 30)],
    )
    env = connect(make, game, seed=5, environment_parameters={"wind": 2})
    assert env.reset()[0] == [10]
    assert env.step([0.5]) == ([11], 3, True, False, {"group_reward": 2})
    with pytest.raises(bridge.InputError, match="Call reset"):
        env.step([0.5])
    assert env.reset()[0] == [20]
    assert env.step([0.5]) == ([21], 3, False, True, {"group_reward": 0})
    assert (env.reset()[0], game.resets) == ([30], 1)
    assert (env.reset()[0], game.resets) == ([10], 2)  # In mid-episode, the game is reset.
    assert (game.seed, game.parameters) == (5, {"wind": 2})
    with pytest.warns(UserWarning, match="The Editor keeps the seed 5"):
        env.reset(seed=6)


def test_an_agent_that_is_enabled_again_under_a_new_id_keeps_its_row(connect):
    game = PlayedBack(
        [decides(1, 10), decides(2, 20)], [ends(1, 11), decides(2, 21), decides(3, 30)], [decides(2), decides(3)]
    )
    env = connect(make_vector, game)
    env.reset()
    assert env.step(column(0, 0))[0].tolist() == [[30], [21]]
    env.step(column(0.25, 0.5))
    assert game.received[-1] == {3: [0.25], 2: [0.5]}


@pytest.mark.parametrize("make_env", [make_vector, make_sb3])
@pytest.mark.parametrize(
    "then",
    [
        [decides(1)],
        [decides(1), ends(2)],
        [decides(1), decides(3)],
        [decides(1), decides(2), decides(3)],
    ],
    ids=["one waits", "one leaves", "one waits and one comes", "one comes"],
)
def test_no_step_is_made_up_for_agents_that_do_not_decide_together(connect, make_env, then):
    env = connect(make_env, PlayedBack([decides(1), decides(2)], then))
    env.reset()
    with pytest.raises(bridge.UnsupportedError, match=r"do not decide together.*make_parallel"):
        env.step(column(0, 0))


def test_one_environment_points_to_the_vector_ones_for_several_agents(connect):
    with pytest.raises(bridge.InputError, match=r"has 2 agents.*make_vector, or make_sb3"):
        connect(make, two_agents())


def test_teams_share_a_batch_and_another_behavior_must_be_left_out_by_name(connect):
    def game():
        rival = decides(2, 20, behavior="Agent?team=1")
        other = decides(3, behavior="Goalie?team=0", action_mask=[True, False, False])
        return PlayedBack([other], [rival, decides(1, 10), other], continuous=0, branches=(3,))

    with pytest.raises(bridge.InputError, match=r"several behaviors.*make_parallel"):
        env = connect(make_vector, game())
        env.reset()
        env.step([1])
    env = connect(make_vector, played := game(), behavior_name="Agent")
    assert env.reset()[0].tolist() == [[10], [20]]
    env.step([2, 0])
    assert played.received[-1] == {1: [2], 2: [0], 3: [1]}  # The goalie idles on an action that is allowed.
    assert connect(make_vector, game(), behavior_name="Agent?team=1").num_envs == 1
    with pytest.raises(bridge.PlayerError, match=r"Striker asked for no decision.*Goalie\?team=0"):
        connect(make_vector, game(), behavior_name="Striker", timeout=0.5)


def test_masks_follow_their_agents_and_a_masked_action_is_warned_of(connect):
    from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported

    first, second = [True, False, False, False, True], [False, True, True, True, False]
    steps = [decides(1, action_mask=first), decides(2)], [decides(2, action_mask=second), decides(1)]
    env = connect(make_sb3, PlayedBack(*steps, continuous=0, branches=(3, 2)))
    env.reset()
    assert is_masking_supported(env)
    assert (~get_action_masks(env)).tolist() == [first, [False] * 5]
    with pytest.warns(UserWarning, match="had masked"):
        env.step(np.array([[1, 1], [0, 0]]))
    assert (~get_action_masks(env)).tolist() == [[False] * 5, second]


@pytest.mark.filterwarnings("error:An agent of")
@pytest.mark.parametrize(("continuous", "branches"), [(0, (4,)), (0, (3, 2)), (2, (3, 2))])
def test_the_mask_in_info_is_one_that_the_space_samples_by(connect, continuous, branches):
    env = connect(make, game := SensorGame([(2,)], continuous, branches, agents=1))
    _, info = env.reset()
    for _ in range(20):
        assert env.action_masks().tolist() == game.allowed[0].tolist()
        _, _, terminated, _, info = env.step(env.action_space.sample(info["action_mask"]))
        if terminated:
            _, info = env.reset()
    assert game.forbidden_actions == 0


def test_hybrid_actions_are_a_tuple_which_sb3_lacks(connect):
    env = connect(make_vector, game := PlayedBack([decides(1), decides(2)], continuous=1, branches=(3,)))
    env.reset()
    env.step((column(0.25, 0.5), np.array([2, 1])))
    assert game.received == [{1: [0.25, 2], 2: [0.5, 1]}]
    with pytest.raises(bridge.UnsupportedError, match=r"both continuous and discrete.*RLlib"):
        connect(make_sb3, PlayedBack([decides(1)], continuous=1, branches=(3,)))


@pytest.mark.parametrize(
    ("branches", "actions", "problem"),
    [
        ((), [[0.0]], "shape is"),
        ((), [[0.0, 0.0]], "shape is"),
        ((), [[0.0], [np.nan]], "NaN"),
        ((3,), [0, 3], "a choice"),
        ((3,), [0, 0.5], "a choice"),
    ],
)
def test_bad_actions_are_refused_and_the_game_goes_on(connect, branches, actions, problem):
    game = PlayedBack([decides(1), decides(2)], continuous=int(not branches), branches=branches)
    env = connect(make_vector, game)
    env.reset()
    with pytest.raises(bridge.InputError, match=problem):
        env.step(actions)
    env.step([0, 0])
    assert game.received == [{1: [0], 2: [0]}]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"time_scal": 1}, "no option"),
        ({"players": 0}, "players"),
        ({"images": "rgb"}, "images"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_named(options, problem):
    with pytest.raises(bridge.InputError, match=problem):
        make_vector("simulated", **options)


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
def test_the_libraries_own_checks_pass(connect):
    with make("simulated") as env:
        check_env(env)
        check_env_for_sb3(env)
    check_env_for_sb3(connect(make, SensorGame([(3, 36, 36), (2,)], branches=(3, 2), agents=1, masks=False)))


def test_a_seed_decides_the_game_and_each_player_has_its_own():
    with make_vector("simulated", players=2, seed=3, player_args=["--agents", "2"]) as env:
        first, _ = env.reset()
        assert env.num_envs == 4
        stepped = env.step(np.array([[0, 0], [0, 0], [1, 1], [0, 0]]))[0]
        assert (stepped[:, :2] != first[:, :2]).any(axis=1).tolist() == [False, False, True, False]
        assert not np.isin(env.reset()[0], first).any()
        again, _ = env.reset(seed=4)
    np.testing.assert_array_equal(again[:2], first[2:])
    assert not np.isin(again[2:], first).any()


def test_torchrl_collects_from_the_vector_environment(connect):
    from torchrl.envs import GymWrapper

    env = GymWrapper(connect(make_vector, game := SensorGame([(3,)], continuous=2)))
    rollout = env.rollout(5, break_when_any_done=False)
    assert rollout["next", "terminated"][0].ravel().tolist() == [False, False, False, True, False]
    np.testing.assert_array_equal(rollout["next", "observation"][:, 3], game.last_of_episode[0])


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([[ends(1), decides(1)]], "Decide On Episode Begin"),
        ([[ends(1), ends(2)], []], "only when the game is reset"),
    ],
)
def test_a_game_that_restarts_agents_in_its_own_way_gets_the_cause(connect, steps, words):
    env = connect(make_vector, PlayedBack([decides(1), decides(2)], *steps), timeout=1)
    env.reset()
    with pytest.raises(bridge.BridgeError, match=words):
        env.step(column(0, 0))
