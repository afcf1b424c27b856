"""RLlib's surprises and their keys, and which agent's spaces and filter belong to a policy."""

import numpy as np
import pytest

import bridge
from bridge.errors import InputError, MissingKeyError
from bridge.sources.rllib.layouts import MODULES
from tests.paths import CASES
from tests.sources.rllib.playing import assert_plays, codes
from tests.sources.rllib.training import BOUNDED, Replay, box, configure, new_algorithm, recorded, without_ray

# isort: split
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env import MultiAgentEnv


def greedy(name, folder, transform=lambda x: x, **source):
    """The findings, the model's actions for the case's observations, RLlib's own, and the bounds."""
    case = CASES / f"rllib_{name}"
    result = bridge.convert(case / "checkpoint_000000", folder / "model.onnx", source=source)
    episode, head = np.load(case / "reference.npz"), bridge.build(case / "checkpoint_000000").policy.heads[0]
    observations = [episode[key] for key in sorted(episode) if key.startswith("obs_")]
    actions = bridge.Runner(result.output, deterministic=True).act([transform(observations[0]), *observations[1:]])
    return codes(result), actions.continuous, episode["continuous"], head.bounds


def test_sac_tanh_squashes_the_greedy_action(tmp_path):
    assert greedy("new261_sac", tmp_path)[0] == ["sac-skips-tanh"]
    assert greedy("new261_sac", tmp_path, sac_tanh=False)[0] == []
    found, ours, theirs, (low, high) = greedy("new261_sac", tmp_path, sac_tanh=True)
    inside = (theirs > low) & (theirs < high)
    expected = low + (np.tanh((theirs - low) / (high - low) * 2 - 1) + 1) * (high - low) / 2
    assert found == [] and inside.any()
    np.testing.assert_allclose(ours[inside], expected[inside], atol=1e-5)


def test_atari_ram_can_be_left_to_the_game(tmp_path):
    assert greedy("old210_ppo_128", tmp_path)[0] == ["atari-ram-rescale"]
    for wanted, transform in ((True, lambda x: x), (False, lambda x: (x - 128) / 128)):
        found, ours, theirs, _ = greedy("old210_ppo_128", tmp_path, transform, atari_ram=wanted)
        assert found == []
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_normalize_actions_overrules_the_checkpoint(tmp_path):
    _, ours, theirs, (low, high) = greedy("new261_ppo_filter", tmp_path, normalize_actions=False)
    np.testing.assert_allclose(np.clip(low + (ours + 1) * (high - low) / 2, low, high), theirs, atol=1e-5)


class Team(MultiAgentEnv):
    """Each agent sees other values, so each has another filter."""

    def __init__(self, _):
        super().__init__()
        self.envs = Team.latest = {"Keeper?0": Replay(box(3), BOUNDED), "red": Replay(box(3, low=1, high=9), BOUNDED)}
        self.envs["blue"] = Replay(box(3, low=-5, high=0), BOUNDED)
        self.agents = self.possible_agents = list(self.envs)
        self.observation_spaces = dict.fromkeys(self.envs, box(3))
        self.action_spaces = dict.fromkeys(self.envs, BOUNDED)

    def reset(self, *, seed=None, options=None):
        return {agent: env.reset()[0] for agent, env in self.envs.items()}, {}

    def step(self, actions):
        steps = {agent: env.step(actions[agent]) for agent, env in self.envs.items()}
        observations, rewards, done = ({agent: step[at] for agent, step in steps.items()} for at in range(3))
        return observations, rewards, done | {"__all__": all(done.values())}, {"__all__": False}, {}


def test_an_agents_filter_is_found_by_name_or_asked_for(tmp_path):
    config, _ = configure("PPO", "new", box(3), BOUNDED, connectors=lambda: [MeanStdFilter(multi_agent=True)])
    config.environment(Team).multi_agent(
        policies={"Keeper", "field"}, policy_mapping_fn=lambda agent, *_, **__: "Keeper" if "?" in agent else "field"
    )
    with without_ray():
        algorithm = new_algorithm(config)
        algorithm.env_runner.sample(num_episodes=1, explore=False)
        algorithm.save_to_path(str(tmp_path / "saved"))
        algorithm.cleanup()
    episodes = {agent: recorded(env.observations, env.played) for agent, env in Team.latest.items()}
    assert_plays(tmp_path / "saved", episodes["Keeper?0"], tmp_path, policy="Keeper")
    with pytest.raises(MissingKeyError, match=r"(?s)own MeanStdFilter.*blue, red.*agent_id:"):
        bridge.build(tmp_path / "saved", policy="field")
    assert_plays(tmp_path / "saved", episodes["red"], tmp_path, policy="field", source={"agent_id": "red"})
    (tmp_path / "saved" / MODULES / "field").rename(tmp_path / "saved" / MODULES / "team_red")
    with pytest.raises(MissingKeyError, match='agent_id: "red"'):
        bridge.build(tmp_path / "saved", policy="team_red")
    with pytest.raises(InputError, match=r"source\.agent_id is green"):
        bridge.build(tmp_path / "saved", policy="team_red", source={"agent_id": "green"})
