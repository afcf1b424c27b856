"""Makes the archives in `recorded`: checkpoints that the test environment's Ray cannot save, and what they played.

Run it in an environment of its own, once for each of `tf` and `tf2` (Ray 2.10, tensorflow 2.15) and `torch` (Ray 2.38,
2.39 and 2.40). Naming cases records only those, and keeps the archive's others:

    python tests/sources/rllib/record.py tf [CASE...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from training import BOUNDED, box, image, masked, play_and_save, ray, spaces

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
# The rest is not read.
KEPT = ("policy_state.pkl", "default_policy/*", "*_connector/class_and_ctor_args.pkl", "rllib_checkpoint.json")
KEPT_BEFORE_2_40 = ("*_connector/*/class_and_ctor_args.pkl", "MeanStdFilter/state.pkl")


def old_stack_cases():
    from ray.rllib.examples.models.action_mask_model import ActionMaskModel

    raw = {"enable_connectors": False, "preprocessor_pref": None}
    return OLD | {
        "action_mask": ("PPO", masked(6), CHOICE, {"custom_model": ActionMaskModel}, {}),
        "no_preprocessor": ("PPO", box(128, low=0, high=2), BOUNDED, {}, raw),
    }


def cases_before_2_40():
    """These Rays do not save a connector's arguments, and 2.38 not their order either."""
    from ray.rllib.connectors import env_to_module
    from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule

    flatten, normalize = env_to_module.FlattenObservations, env_to_module.MeanStdFilter
    previous = env_to_module.PrevActionsPrevRewards

    def with_connectors(observed, acted, make, model=None):
        return "PPO", observed, acted, model, {"connectors": make}

    return {
        "default": ("PPO", box(4), BOUNDED, {}, {}),
        "clipped": ("PPO", box(4), BOUNDED, {}, {"normalize_actions": False, "clip_actions": True}),
        "flatten_filter": with_connectors(spaces.Tuple([box(2), CHOICE]), BOUNDED, lambda: [flatten(), normalize()]),
        "frames": with_connectors(image(7, 6, 1), BOUNDED, lambda: [FrameStackingEnvToModule(num_frames=3)], CONV),
        "filter_action": with_connectors(box(3), CHOICE, lambda: [normalize(), previous(n_prev_rewards=0), flatten()]),
        # As wide as one previous action would be.
        "refused_rewards": with_connectors(
            box(3), CHOICE, lambda: [previous(n_prev_actions=0, n_prev_rewards=6), flatten()]
        ),
    }


def without_paths(data):
    """A function is pickled with its file's path."""
    for folder in (Path(ray.__file__).parents[1], Path(__file__).absolute().parent, sys.prefix, tempfile.gettempdir()):
        data = data.replace(str(folder).encode(), b"_" * len(str(folder)))
    return data


def main(framework, *wanted):
    if framework == "tf2":
        import tensorflow

        tensorflow.compat.v1.enable_eager_execution()
    if framework != "torch":
        stack, cases, kept = "old", old_stack_cases(), KEPT
    elif ray.__version__ < "2.40":
        stack, cases, kept = "new", cases_before_2_40(), KEPT + KEPT_BEFORE_2_40
    else:
        stack, cases, kept = "new", NEW, KEPT
    archive = Path(__file__).parent / "recorded" / f"ray-{ray.__version__}-{framework}"
    with tempfile.TemporaryDirectory() as name:
        if wanted:
            shutil.unpack_archive(f"{archive}.zip", name)
        for case in wanted or cases:
            algorithm, observed, acted, model, settings = cases[case]
            folder = Path(name) / case
            episode = play_and_save(folder, algorithm, stack, observed, acted, model, framework=framework, **settings)
            for file in [file for file in folder.rglob("*") if file.is_file()]:
                if any(map(file.match, kept)) or (stack == "new" and file == folder / "class_and_ctor_args.pkl"):
                    file.write_bytes(without_paths(file.read_bytes()))
                else:
                    file.unlink()
            if not case.startswith("refused"):
                np.savez(Path(name) / f"{case}.npz", **episode)
        shutil.make_archive(archive, "zip", name)


if __name__ == "__main__":
    main(*sys.argv[1:])
