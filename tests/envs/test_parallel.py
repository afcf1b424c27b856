"""The PettingZoo environment, against simulated players."""

import pytest
from pettingzoo.test import parallel_api_test

import bridge
from bridge.envs import make_parallel, make_rllib
from tests.envs.games import PlayedBack, SensorGame, decides, ends
from tests.sources.rllib.training import Replay, latest_env, without_ray

A0, A1, A2 = (f"Agent?team=0_{number}" for number in range(3))
GOALIE = "Goalie?team=1_0"


def goalie(report, *values, **more):
    return report(8, *values, behavior="Goalie?team=1", **more)


def comings_and_goings():
    return PlayedBack(
        [decides(5, 50), decides(4, 40)],
        [decides(4, 41, reward=1, group_reward=10)],  # 5 waits.
        [ends(4, 42, reward=2), decides(4, 43), decides(5, 51, reward=3), goalie(decides, 80, 99)],
        [decides(4, 44)],  # Nobody but one that has ended.
        [decides(6, 60), ends(5, 52, reward=4, max_step_reached=True)],
        [ends(6, 61, reward=5), goalie(ends, 81, 6)],
    )


def test_agents_come_go_and_decide_at_their_own_times(connect):
    env = connect(make_parallel, game := comings_and_goings())
    assert env.reset()[0] == {A0: [40], A1: [50]}

    observations, rewards, _, _, infos = env.step({A0: [0.25], A1: [0.5]})
    assert (observations, observations[A1], rewards) == ({A0: [41]}, [50], {A0: 11, A1: 0})
    assert infos == {A0: {"deciding": True, "group_reward": 10}, A1: {"deciding": False, "group_reward": 0}}

    observations, rewards, terminated, truncated, _ = env.step({A0: [0.75], A1: [-1]})
    assert (observations, rewards) == ({A0: [42], A1: [51], GOALIE: [80]}, {A0: 2, A1: 3, GOALIE: 0})
    assert (terminated, any(truncated.values())) == ({A0: True, A1: False, GOALIE: False}, False)
    assert env.agents == [A1, GOALIE]

    with pytest.warns(UserWarning, match="idles until the next reset.*`max_agents`"):
        observations, rewards, terminated, truncated, _ = env.step({A1: [1], GOALIE: [-0.5]})
    assert (observations, rewards) == ({A1: [52], A2: [60]}, {A1: 4, A2: 0, GOALIE: 0})
    assert (any(terminated.values()), truncated) == (False, {A1: True, A2: False, GOALIE: False})

    observations, rewards, terminated, _, _ = env.step({A2: [0.5]})
    assert (observations, rewards) == ({A2: [61], GOALIE: [81]}, {A2: 5, GOALIE: 6})
    assert (all(terminated.values()), env.agents) == (True, [])
    assert env.possible_agents == [A0, A1, GOALIE, A2]
    assert game.received == [{4: [0.25], 5: [0.5]}, {4: [0.75]}, {4: [0], 5: [1], 8: [-0.5]}, {4: [0]}, {6: [0.5]}]
    assert (env.reset()[0], game.resets) == ({A0: [40], A1: [50]}, 2)


def test_an_agent_that_waits_keeps_its_mask(connect):
    first, second = decides(1, action_mask=[False, True]), decides(2, action_mask=[True, False])
    env = connect(make_parallel, PlayedBack([first, second], [first], continuous=0, branches=(2,)))
    env.reset()
    info = env.step({A0: 0, A1: 1})[4][A1]
    assert (info["deciding"], info["action_mask"].tolist()) == (False, [0, 1])


def test_with_spare_names_a_restarted_agent_plays_on(connect):
    env = connect(
        make_parallel,
        game := PlayedBack([decides(1), decides(2)], [ends(1, 11), decides(1, 12), decides(2)]),
        max_agents=3,
    )
    assert env.possible_agents == [A0, A1, A2]
    env.reset()
    observations, _, terminated, _, _ = env.step({A0: [0], A1: [0]})
    assert (observations[A0], observations[A2], terminated) == ([11], [12], {A0: True, A1: False, A2: False})
    env.step({A2: [0.5], A1: [0]})
    assert (game.received[-1][1], env.agents) == ([0.5], [A1])


def test_a_game_whose_agents_all_end_together_is_not_reset(connect):
    steps = [decides(1), decides(2)], [ends(1, 11), ends(2, 21), decides(3, 30), decides(4, 40)]
    env = connect(make_parallel, game := PlayedBack(*steps))
    env.reset()
    assert (env.step({A0: [0], A1: [0]})[0], env.agents) == ({A0: [11], A1: [21]}, [])
    assert (env.reset()[0], game.resets) == ({A0: [30], A1: [40]}, 1)


def test_a_missing_action_is_refused(connect):
    env = connect(make_parallel, comings_and_goings())
    env.reset()
    with pytest.raises(bridge.InputError, match=r"team=0_1 asks for a decision"):
        env.step({A0: [0]})


def test_a_survey_finds_late_agents_for_rllib(connect):
    env = connect(make_rllib, comings_and_goings(), survey_steps=5)
    assert env.possible_agents == [A0, A1, GOALIE]
    assert env.reset()[0] == {A0: [40], A1: [50]}
    over = []
    for _ in range(4):
        _, _, terminated, truncated, _ = env.step(dict.fromkeys(env.possible_agents, (0,)))
        over.append(terminated["__all__"] or truncated["__all__"])
    assert over == [False, False, False, True]

    env = connect(make_rllib, comings_and_goings(), survey_steps=1)
    env.reset()
    with pytest.raises(bridge.InputError, match=r"Goalie.*Raise `survey_steps`"):
        for _ in range(2):
            env.step(dict.fromkeys(env.possible_agents, (0,)))


@pytest.mark.filterwarnings("error")
def test_pettingzoos_own_check_passes_without_a_warning():
    with make_parallel("simulated") as env:
        parallel_api_test(env, num_cycles=250)


@pytest.mark.filterwarnings("error")
def test_pettingzoos_own_check_finds_the_masks(connect):
    pytest.importorskip("pettingzoo", minversion="1.28", reason="earlier checks read no mask from the infos")
    game = SensorGame([(3, 6, 5), (2,)], continuous=2, branches=(3, 2))
    parallel_api_test(connect(make_parallel, game), num_cycles=10)
    assert game.forbidden_actions == 0


@pytest.mark.filterwarnings("ignore:Live agent was not given observation")
@pytest.mark.filterwarnings("ignore:An agent of")
def test_pettingzoos_own_check_passes_where_agents_wait(connect):
    parallel_api_test(connect(make_parallel, comings_and_goings()), num_cycles=10)


@pytest.mark.filterwarnings("ignore:The Editor keeps the seed")
def test_rllib_gets_each_agents_own_steps_and_no_others(connect, monkeypatch):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune.registry import register_env

    game = PlayedBack(
        [decides(1, 10)],
        [decides(2, 20), goalie(decides, 80)],
        [ends(1, 11, reward=1)],
        [decides(1, 30), decides(2, 21, reward=2)],
        [ends(2, 22, reward=3, max_step_reached=True), goalie(decides, 81, 4)],
        [ends(1, 31, reward=5), goalie(ends, 82, 6)],
    )
    env = connect(make_rllib, game, survey_steps=5, max_agents=3)
    monkeypatch.setattr(Replay, "latest", env, raising=False)
    register_env("game", latest_env)
    config = (
        PPOConfig()
        .environment("game")
        .multi_agent(policies={"Agent", "Goalie"}, policy_mapping_fn=lambda agent, *_, **__: agent.partition("?")[0])
        .env_runners(num_env_runners=0)
        .rl_module(model_config={"fcnet_hiddens": [4]})
    )
    with without_ray():
        algorithm = config.build_algo()
        (episode,) = algorithm.env_runner.sample(num_episodes=1)
        algorithm.cleanup()
    played = {}
    for agent, own in episode.agent_episodes.items():
        played[agent] = own.get_observations().ravel().tolist(), own.get_rewards().tolist(), own.is_terminated
    assert played == {
        A0: ([10, 11], [1], True),
        A1: ([20, 21, 22], [2, 3], False),
        A2: ([30, 31], [5], True),
        GOALIE: ([80, 81, 82], [4, 6], True),
    }
