"""Train against a Unity build with RLlib, convert each behavior's policy with no profile, and validate them.

python configs/train_rllib.py simulated
python configs/train_rllib.py builds/Game --steps 2000000

It runs in one process and does not start Ray. For a cluster, remove the lines that say so and raise num_env_runners.
"""

import argparse
import os
from pathlib import Path

# Without Ray. It reads these when it is imported; the last keeps it from looking up this machine's address.
os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.tune.registry import register_env

import bridge
import bridge.envs

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("build", help="The player, or `simulated`.")
parser.add_argument("--steps", type=int, default=40_000, help="Decisions to train on, of all agents together.")
parser.add_argument("--episodes", type=int, default=24, help="Episodes to validate on.")
parser.add_argument("--graphics", action="store_true", help="Cameras need this.")
parser.add_argument("--out", type=Path, default=Path("out/rllib"), help="The folder for the checkpoint and the models.")
args = parser.parse_args()


def never_start(*args, **kwargs):
    raise RuntimeError("Something tried to start Ray, which this script does without.")


# Without Ray. With no remote workers, RLlib uses it only to pass values to itself.
ray.init = never_start
ray.put = ray.get = lambda value, **_: value


def behavior_of(agent, *args, **kwargs):
    """One policy for each behavior, which its teams share: `Striker` for the agent `Striker?team=0_1`."""
    return agent.partition("?")[0]


build, graphics = args.build, args.graphics
with bridge.envs.make_rllib(build, graphics=graphics) as env:
    behaviors = sorted(set(map(behavior_of, env.possible_agents)))
register_env("unity", lambda config: bridge.envs.make_rllib(build, graphics=graphics))
batch = min(2048, args.steps)
config = (
    PPOConfig()
    .environment("unity")
    .multi_agent(policies=set(behaviors), policy_mapping_fn=behavior_of, count_steps_by="agent_steps")
    # RLlib's stock networks take one vector. Leave this connector out to give a lone camera to their CNN.
    .env_runners(num_env_runners=0, env_to_module_connector=lambda *_, **__: FlattenObservations(multi_agent=True))
    # These settings suit the simulated balancing task. Tune them for your game.
    .rl_module(model_config={"fcnet_hiddens": [32, 32]})
    .training(train_batch_size_per_learner=batch, minibatch_size=batch // 8, num_epochs=8)
    .training(lr=3e-3, gamma=0.95, lambda_=0.9)
    .debugging(seed=0)
)
algorithm = config.build_algo()
try:
    for iteration in range(args.steps // batch):
        returns = algorithm.train()["env_runners"].get("module_episode_returns_mean")
        print(f"iteration {iteration + 1}: each behavior's reward, summed over its agents: {returns}", flush=True)
    checkpoint = algorithm.save_to_path(args.out.absolute() / "checkpoint")
finally:
    algorithm.stop()

models = {}
for behavior in behaviors:
    converted = bridge.convert(checkpoint, args.out / f"{behavior}.onnx", policy=behavior)
    models[behavior] = converted.output
    for finding in converted.findings:
        print(f"{finding.severity}: {finding.message}")
played = bridge.validate(models, build, episodes=args.episodes, graphics=graphics)
for finding in played.findings:
    print(f"{finding.severity}: {finding.message}")
if not played.ok:
    raise SystemExit(f"The models were written to {args.out}, but failed their validation.")
for score in played.behaviors:
    print(f"{score.model}: mean reward {score.mean_reward:.2f} over {len(score.rewards)} episodes")
