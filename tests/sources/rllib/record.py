"""Makes the archives in `recorded`: checkpoints that the test environment's Ray cannot save, and what they played.

Run it in an environment of its own, once for each of `tf` and `tf2` (Ray 2.10, tensorflow 2.15) and `torch` (Ray 2.40):

    python tests/sources/rllib/record.py tf
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from training import BOUNDED, box, image, play_and_save, ray, spaces

CHOICE = spaces.Discrete(6)
CONV = {"conv_filters": [[4, [3, 3], 2], [5, [4, 3], 1]]}
LSTM = {"use_lstm": True, "lstm_cell_size": 4}
MIXED = spaces.Tuple([box(4), image(7, 6, 3), box(2, 2)])
FILTER = {"observation_filter": "MeanStdFilter"}
ACTOR = {"policy_model_config": {"fcnet_hiddens": [5, 4]}, "q_model_config": {"fcnet_hiddens": [3]}}
OLD = {
    "free_log_std": ("PPO", box(5), BOUNDED, {"fcnet_activation": "leaky_relu", "free_log_std": True}, {}),
    "shared": (
        "PPO",
        spaces.Tuple([box(5), box(3)]),
        CHOICE,
        {"vf_share_layers": True, "post_fcnet_hiddens": [4]},
        FILTER,
    ),
    "square": ("PPO", box(6), BOUNDED, {"fcnet_hiddens": [6, 6, 6]}, {}),
    "no_final_linear": ("PPO", box(5), BOUNDED, {"no_final_linear": True}, {}),
    "vision": ("PPO", image(7, 6, 3), BOUNDED, CONV, {}),
    "vision_post": ("PPO", image(7, 6, 3), BOUNDED, CONV | {"post_fcnet_hiddens": [5, 4]}, {}),
    "lstm": ("PPO", box(5), BOUNDED, LSTM | {"lstm_use_prev_action": True}, {}),
    "vision_lstm": ("PPO", image(7, 6, 3), BOUNDED, CONV | LSTM | {"post_fcnet_hiddens": [5]}, {}),
    "wide_vision_lstm": ("PPO", image(9, 8, 3), BOUNDED, CONV | LSTM | {"vf_share_layers": True}, {}),
    "mixed": ("PPO", MIXED, BOUNDED, CONV | {"post_fcnet_hiddens": [5]}, {}),
    "no_connectors": ("PPO", box(128, low=0, high=255), BOUNDED, {}, {"enable_connectors": False}),
    "distributional": ("DQN", box(5), CHOICE, {}, {"num_atoms": 5}),
    "noisy": ("DQN", box(5), CHOICE, {}, {"noisy": True}),
    "dqn_vision": ("DQN", image(7, 6, 3), CHOICE, CONV, {"dueling": False}),
    "sac": ("SAC", box(5), BOUNDED, {}, ACTOR),
}
NEW = {
    "distributional": ("DQN", box(5), CHOICE, {}, {"num_atoms": 5}),
    "noisy": ("DQN", box(5), CHOICE, {"head_fcnet_hiddens": [4]}, {"noisy": True}),
    "sac": ("SAC", box(5), BOUNDED, {}, {}),
    "appo_lstm": ("APPO", box(5), BOUNDED, LSTM, {}),
}
# The rest is not read, and holds paths of the machine that saved it.
KEPT = ("policy_state.pkl", "default_policy/*", "*_connector/class_and_ctor_args.pkl", "rllib_checkpoint.json")


def main(framework):
    if framework == "tf2":
        import tensorflow

        tensorflow.compat.v1.enable_eager_execution()
    stack, cases = ("new", NEW) if framework == "torch" else ("old", OLD)
    with tempfile.TemporaryDirectory() as name:
        for case, (algorithm, observed, acted, model, settings) in cases.items():
            folder = Path(name) / case
            episode = play_and_save(folder, algorithm, stack, observed, acted, model, framework=framework, **settings)
            for file in [file for file in folder.rglob("*") if file.is_file() and not any(map(file.match, KEPT))]:
                file.unlink()
            for file in folder.glob("*.pkl"):  # A function is pickled with its file's path.
                file.write_bytes(file.read_bytes().replace(sys.prefix.encode(), b"_" * len(sys.prefix)))
            np.savez(Path(name) / f"{case}.npz", **episode)
        shutil.make_archive(Path(__file__).parent / "recorded" / f"ray-{ray.__version__}-{framework}", "zip", name)


if __name__ == "__main__":
    main(sys.argv[1])
