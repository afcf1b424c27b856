"""Train against a Unity build with Stable-Baselines3, convert the checkpoint with no profile, and validate it.

python configs/train_sb3.py simulated
python configs/train_sb3.py builds/Game --steps 2000000 --players 4
"""

import argparse
from pathlib import Path

from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecMonitor

import bridge
import bridge.envs

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("build", help="The player, or `simulated`.")
parser.add_argument("--steps", type=int, default=40_000, help="Decisions to train on, of all agents together.")
parser.add_argument("--players", type=int, default=1, help="Copies of the game to run side by side.")
parser.add_argument("--episodes", type=int, default=24, help="Episodes to validate on.")
parser.add_argument("--graphics", action="store_true", help="Cameras need this.")
parser.add_argument("--out", type=Path, default=Path("out/sb3"), help="The folder for the checkpoint and the model.")
args = parser.parse_args()

with bridge.envs.make_sb3(args.build, players=args.players, graphics=args.graphics) as env:
    policy = "MlpPolicy"
    if isinstance(env.observation_space, spaces.Dict):
        policy = "MultiInputPolicy"
    elif is_image_space(env.observation_space):
        policy = "CnnPolicy"
    algorithm = MaskablePPO if env.behavior.branches else PPO
    # These settings suit the simulated balancing task. Tune them for your game.
    settings = {"n_steps": 128, "batch_size": 128, "learning_rate": 2e-3, "gamma": 0.95, "gae_lambda": 0.9}
    model = algorithm(policy, VecMonitor(env), seed=0, verbose=1, **settings)
    model.learn(args.steps)
    model.save(args.out / "model.zip")

converted = bridge.convert(args.out / "model.zip", args.out / "Agent.onnx")
played = bridge.validate(converted.output, args.build, episodes=args.episodes, graphics=args.graphics)
for finding in (*converted.findings, *played.findings):
    print(f"{finding.severity}: {finding.message}")
if not played.ok:
    raise SystemExit(f"{converted.output} was written, but failed its validation.")
print(f"{converted.output}: mean reward {played.mean_reward:.2f} over {played.episodes} episodes")
